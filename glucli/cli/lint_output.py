"""Where the result of `glu lint` goes: findings to stdout or a file, the rest to stderr."""

import io
import json
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout

from msgspec import Struct, structs

from glucli.cli.output import print_aside, print_error, print_json, print_screen
from glucli.formats.text.document import spell
from glucli.report import lint_lines
from glucli.results.common import Result
from glucli.results.lint import Lint
from glucli.settings.resolved import Settings
from glucli.sources.output import is_stdout, write_whole
from glucli.wording import printable

_MOST_NOTICES = 5
_MOST_IN_A_LINE = 4
_LINE_FORMATS = {
    "concise": lint_lines.concise,
    "github": lint_lines.github,
    "markdown": lint_lines.as_markdown,
}


class View(Struct, frozen=True):
    format: str
    statistics: bool = False
    quiet: bool = False
    verbose: bool = False
    color: str = "auto"


def print_result(result: Lint, view: View, output: str | None, named: Sequence[str]) -> None:
    if view.quiet:
        result = structs.replace(
            result, findings=[f for f in result.findings if f.severity != "note"]
        )
    if output is None or is_stdout(output):
        _print_report(result, view)
    else:
        with redirect_stdout(io.StringIO()) as report:
            _print_report(
                result, view if view.color == "always" else structs.replace(view, color="never")
            )
        unread = (notice.file for notice in (*result.errors, *result.notices))
        write_whole(output, report.getvalue(), [*named, *result.files_read, *unread])
    _print_asides(result, view)


def _print_report(result: Lint, view: View) -> None:
    if view.format == "text":
        from glucli.report.lint import lint_screen

        screen = lint_screen(
            result, statistics=view.statistics, quiet=view.quiet, verbose=view.verbose
        )
        print_screen(screen, color={"always": True, "never": False}.get(view.color))
    elif view.statistics:
        counts = Counter(finding.rule for finding in result.findings).most_common()
        if view.format == "json":
            print_json({"schema_version": result.schema_version, "statistics": dict(counts)})
        else:
            sys.stdout.writelines(f"{count}\t{rule}\n" for rule, count in counts)
    elif view.format == "json":
        print_json(result)
    elif view.format == "sarif":
        from glucli.report.sarif import sarif

        print_json(sarif(result))
    else:
        sys.stdout.writelines(f"{line}\n" for line in _LINE_FORMATS[view.format](result))


def _print_asides(result: Lint, view: View) -> None:
    asides = [f"note: {notice.file}: {notice.message}" for notice in result.notices]
    if len(asides) > _MOST_NOTICES + 1:
        more = len(asides) - _MOST_NOTICES
        asides[_MOST_NOTICES:] = [f"note: and {more:,} more, which --format json lists"]
    if view.format == "concise":
        asides += (f"{lint_lines.title_of(c)}: {c.change.summary}" for c in result.changes)
    if view.format in ("concise", "github"):
        asides += filter(None, (lint_lines.comparison(result), lint_lines.summary(result)))
        asides += filter(None, [lint_lines.coverage(result)])
    for aside in () if view.quiet else asides:
        print_aside(aside)
    for error in result.errors:
        print_error(f"{error.file}: {error.message}")


def print_files(result: Lint) -> None:
    sys.stdout.writelines(f"{printable(entry.file)}\n" for entry in result.checked)
    _print_asides(result, View("text"))


def print_settings(settings: Settings, output_format: str) -> None:
    """Print the outcome as a glu.toml that would give it."""
    values = settings.as_written()
    if output_format == "json":
        print_json({"schema_version": Result().schema_version, "files": settings.files} | values)
        return
    print(printable(f"# From {', '.join(settings.files) or 'the defaults'}."))
    tables = {name: value for name, value in values.items() if isinstance(value, dict)}
    for name, value in values.items():
        if isinstance(value, list | tuple) and len(value) > _MOST_IN_A_LINE:
            print(f"{name} = {json.dumps(value, indent=2)}")
        elif name not in tables:
            print(f"# {name} is not set" if value is None else spell("toml", name, value))
    for name, table in tables.items():
        if entries := [spell("toml", json.dumps(key), value) for key, value in table.items()]:
            print(f"\n[{name}]", *entries, sep="\n")
