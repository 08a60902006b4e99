"""Findings for people: where, why, and what to write instead."""

from collections.abc import Iterator

from rich.cells import cell_len
from rich.console import RenderableType, group

from glucli.report.findings import place
from glucli.report.styles import BAD, CAUTION, GOOD, QUIET
from glucli.report.terminal import Hanging, line, unbroken
from glucli.results.common import Excerpt, Finding
from glucli.wording import printable

SEVERITY_STYLES = {"error": f"bold {BAD}", "warning": f"bold {CAUTION}", "note": "bold cyan"}
_HANG = len("help: ")
_SOURCE_COLUMNS = 74  # Of 80, less the line number.


@group()
def diagnostic(finding: Finding) -> Iterator[RenderableType]:
    style = SEVERITY_STYLES[finding.severity]
    gutter = " " * len(str(finding.line or 1))
    label = f"{finding.severity}[{finding.rule}]"
    yield Hanging(line((label, style), (f": {finding.message}", "bold")), _HANG)
    yield unbroken(line((f"{gutter}--> ", QUIET), place(finding)))
    if finding.excerpt:
        source, marks = _underlined(finding.excerpt)
        yield line((f"{gutter} |", QUIET))
        yield unbroken(line((f"{finding.line} | ", QUIET), source))
        yield unbroken(line((f"{gutter} | ", QUIET), (marks, style)))
    for fix in finding.fix:
        yield unbroken(line((f"{gutter} + {fix}", GOOD)))
    if finding.help:
        yield Hanging(line(("help", "bold"), f": {finding.help}"), _HANG)


def _underlined(excerpt: Excerpt) -> tuple[str, str]:
    text, start, end = excerpt.text.replace("\t", " "), excerpt.start, excerpt.end
    indent, width = cell_len(printable(text[:start])), cell_len(printable(text[start:end]))
    marks, label = "^" * max(1, width), excerpt.label
    if len(label) < indent and indent + width + len(label) >= _SOURCE_COLUMNS:
        return text, f"{label} ".rjust(indent) + marks
    return text, f"{' ' * indent}{marks} {label}".rstrip()
