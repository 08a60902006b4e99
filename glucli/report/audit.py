"""An audit on the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table

from glucli.report import audit_tables as tables
from glucli.report.audit_tables import TextTable
from glucli.report.diagnostics import diagnostic
from glucli.report.findings import tally
from glucli.report.styles import ACCENT, CAUTION, GOOD, QUIET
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


def audit_screen(audit: Audit) -> Iterator[RenderableType]:
    readable = [model for model in audit.models if not model.error]
    if len(audit.models) == 1:
        for model in readable:
            yield from _summary(model)
            yield from _details(model)
    elif readable:
        yield _table(tables.comparison_grid(audit.models))
        if not all(model.certain for model in readable):
            yield line(("~ inferred: audit that source alone to see what was assumed", QUIET))
        for model in readable:
            if details := list(_details(model)):
                yield heading(model.source)
                yield from details
    for finding in (finding for model in readable for finding in model.findings):
        yield line()
        yield diagnostic(finding)


def _summary(model: ModelReport) -> Iterator[RenderableType]:
    certainty = ("certain", GOOD) if model.certain else ("not certain", CAUTION)
    findings = tally(model.findings), CAUTION if fails(model.findings) else GOOD
    yield line((tables.verdict(model), ACCENT))
    yield unbroken(line((model.source, QUIET)))
    yield line(f"{tables.provenance(model)}: ", certainty, ", ", findings)
    if model.blocks or model.total.params:
        yield line()
        yield indented(_figures(model))
    for title, remark, grid in tables.sections(model):
        yield heading(title, remark) if title else line()
        yield indented(_table(grid))
    if evidence := tables.evidence(model.blocks):
        yield heading("Evidence")
        yield indented(facts(*evidence.items()))
    if model.deployment:
        yield heading("Deployment", tables.deployment_rules(model.deployment))
        yield indented(_table(tables.deployment_grid(model.deployment)))
        for key in tables.deployment_key(model.deployment):
            yield indented(line((key, QUIET)))
    if model.unknowns:
        yield heading("Assumed or unknown")
        for doubt in model.unknowns:
            yield indented(line(f"{doubt.what}: ", (doubt.how_to_know, QUIET)))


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
        yield indented(_table(tables.layer_grid(model)))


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


def _table(grid: TextTable) -> Table:
    drawn = table(*grid.headers, left=grid.left)
    for row in grid.rows:
        add_row(drawn, *row)
    return drawn
