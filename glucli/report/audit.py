"""An audit on the terminal."""

from collections.abc import Iterator
from typing import get_args

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.table import Table

from glucli.reading.problems import Severity
from glucli.report import audit_tables as tables
from glucli.report.audit_deployment import deployment_grid, deployment_key, deployment_rules
from glucli.report.diagnostics import diagnostic
from glucli.report.findings import left_out, sifted, tally
from glucli.report.styles import ACCENT, BAD, CAUTION, GOOD, QUIET, TextTable, unstyled
from glucli.report.terminal import (
    add_row,
    facts,
    heading,
    indented,
    line,
    share_bar,
    table,
    unbroken,
)
from glucli.results.audit import Audit, ModelReport
from glucli.results.common import fails


def audit_screen(audit: Audit, *, verbose: bool = False) -> Iterator[RenderableType]:
    readable = [model for model in audit.models if not model.error]
    findings = [finding for model in readable for finding in model.findings]
    shown, hidden = sifted(findings, verbose=verbose, failed=audit.failed)
    if not readable:
        return
    alone = len(audit.models) == 1
    yield from _verdict(readable[0]) if alone else _comparison(audit.models)
    if hidden:
        yield line((left_out(hidden), QUIET))
    for finding in sorted(shown, key=lambda each: get_args(Severity).index(each.severity)):
        yield line()
        yield diagnostic(finding)
    if alone:
        yield from _account(readable[0], titled=bool(shown), verbose=verbose)
        return
    for model in readable:
        if details := [*_details(model), *(_evidence(model) if verbose else ())]:
            yield from (line(), unbroken(line((model.source, ACCENT))), *details)


def _verdict(model: ModelReport) -> Iterator[RenderableType]:
    certainty = ("certain", GOOD) if model.certain else ("not certain", CAUTION)
    style = BAD if fails(model.findings, "error") else CAUTION if fails(model.findings) else GOOD
    yield line((tables.verdict(model), ACCENT))
    yield unbroken(line((model.source, QUIET)))
    yield line(f"{tables.provenance(model)}: ", certainty, ", ", (tally(model.findings), style))


def _comparison(models: list[ModelReport]) -> Iterator[RenderableType]:
    yield _FittedTable(tables.comparison_grid(models))
    if not all(model.certain or model.error for model in models):
        yield line(("~ inferred: audit that source alone to see what was assumed", QUIET))


def _account(model: ModelReport, *, titled: bool, verbose: bool) -> Iterator[RenderableType]:
    if model.blocks or model.total.params:
        yield heading("Sizes") if titled else line()
        yield indented(_figures(model))
    for title, remark, grid in tables.sections(model):
        yield heading(title, remark) if title else line()
        yield indented(_FittedTable(grid))
    if model.unknowns:
        yield heading("Assumed or unknown")
        for doubt in model.unknowns:
            yield indented(line(f"{doubt.what}: ", (doubt.how_to_know, QUIET)))
    if verbose or not model.certain:
        yield from _evidence(model)
    yield from _details(model)
    if model.deployment:
        yield heading("Deployment", deployment_rules(model.deployment))
        yield indented(_FittedTable(deployment_grid(model.deployment)))
        yield from (indented(line((key, QUIET))) for key in deployment_key(model.deployment))


def _evidence(model: ModelReport) -> Iterator[RenderableType]:
    if evidence := tables.evidence(model.blocks):
        yield heading("Evidence")
        yield indented(facts(*evidence.items()))


def _details(model: ModelReport) -> Iterator[RenderableType]:
    """What is shown for each source, also beside a comparison."""
    if model.notes:
        yield heading("Notes")
        yield from (indented(line(note)) for note in model.notes)
    if model.scan:
        from glucli.report.scan import scan_screen

        yield from scan_screen(model.scan)
    if model.layers:
        yield heading("Layers")
        yield indented(_FittedTable(tables.layer_grid(model)))


def _figures(model: ModelReport) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True, justify="right")
    grid.add_column(no_wrap=True, justify="right")
    grid.add_column(overflow="fold")
    for label, exact, rough, remark, share in tables.figures(model):
        aside = line((remark, QUIET))
        if share is not None:
            aside = share_bar(share, 12) + line(" ") + aside
        add_row(grid, label, (exact, "bold" if rough else QUIET), rough, aside)
    return grid


class _FittedTable:
    def __init__(self, grid: TextTable) -> None:
        self._grid = grid

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        grid = self._grid
        columns = {header: cells for header, *cells in zip(grid.headers, *grid.rows, strict=True)}
        for header in grid.spare:
            widths = (max(map(len, map(unstyled, (h, *cells)))) for h, cells in columns.items())
            if sum(2 + width for width in widths) - 2 > options.max_width:
                columns.pop(header, None)
        drawn = table(*columns, left=grid.left)
        for row in zip(*columns.values(), strict=True):
            add_row(drawn, *row)
        yield drawn
