"""`glu lint` for people."""

from collections import Counter
from collections.abc import Iterator

from rich.console import RenderableType

from glucli.report.diagnostics import SEVERITY_STYLES, diagnostic
from glucli.report.findings import left_out, sifted
from glucli.report.lint_lines import comparison, cost_step, coverage, summary, title_of
from glucli.report.styles import BAD, GOOD, QUIET
from glucli.report.terminal import add_row, indented, line, table
from glucli.results.lint import Lint


def lint_screen(
    result: Lint, *, statistics: bool = False, quiet: bool = False, verbose: bool = False
) -> Iterator[RenderableType]:
    if statistics and result.findings:
        yield _statistics(result)
        yield line()
    shown, hidden = sifted(result.findings, verbose=verbose or statistics, failed=result.failed)
    for finding in () if statistics else shown:
        yield diagnostic(finding)
        yield line()
    if not quiet:
        yield from _changes(result)
        yield line((summary(result), f"bold {BAD if result.failed or result.errors else GOOD}"))
        if covered := coverage(result):
            yield line((covered, QUIET))
        if hidden:
            yield line((left_out(hidden), QUIET))


def _statistics(result: Lint) -> RenderableType:
    grid = table("Rule", "Severity", "Findings", left=2)
    counts = Counter((finding.rule, finding.severity) for finding in result.findings)
    for (rule, severity), count in sorted(counts.items(), key=lambda row: (-row[1], row[0])):
        add_row(grid, rule, (severity, SEVERITY_STYLES[severity]), f"{count:,}")
    return grid


def _changes(result: Lint) -> Iterator[RenderableType]:
    if result.base is None:
        return
    for entry in result.changes:
        yield line((title_of(entry), "bold"), (f"  against {result.base[:7]}", QUIET))
        yield indented(line(entry.change.summary))
        yield indented(line((cost_step(entry.change), QUIET)))
        yield line()
    if compared := comparison(result):
        yield line(compared)
