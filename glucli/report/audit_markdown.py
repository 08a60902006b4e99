"""An audit for a model card or a pull request."""

from collections.abc import Iterator

from glucli.report import audit_tables as tables
from glucli.report.audit_deployment import deployment_grid, deployment_key, deployment_rules
from glucli.report.markdown import code, escape, findings_list, table
from glucli.report.scan import scan_markdown
from glucli.report.styles import TextTable, unstyled
from glucli.results.audit import Audit, ModelReport


def audit_markdown(audit: Audit) -> str:
    parts = [part for model in audit.models for part in _model(model)]
    if len(audit.models) > 1:
        parts.insert(0, _table(tables.comparison_grid(audit.models)))
    return "\n\n".join(parts) + "\n"


def _model(model: ModelReport) -> Iterator[str]:
    yield f"### Feed-forward networks of {code(model.source)}"
    if model.error:
        yield f"Could not be read: {escape(model.error)}"
        return
    certainty = "" if model.certain else "; not certain"
    yield f"**{escape(tables.verdict(model))}** ({escape(tables.provenance(model))}{certainty})"
    yield table(["", "exact", "about", ""], (figure[:4] for figure in tables.figures(model)))
    for title, remark, grid in tables.sections(model):
        if title:
            yield f"{title}, {remark}:"
        yield _table(grid)
    if model.deployment:
        yield f"Deployment, {deployment_rules(model.deployment)}:"
        yield _table(deployment_grid(model.deployment))
        if key := deployment_key(model.deployment):
            yield escape("; ".join(key))
    if model.scan:
        yield from scan_markdown(model.scan)
    if model.layers:
        yield _table(tables.layer_grid(model))
    remarks = [*model.notes, *(f"{doubt.what}: {doubt.how_to_know}" for doubt in model.unknowns)]
    if remarks:
        yield "\n".join(f"- {escape(remark)}" for remark in remarks)
    if model.findings:
        yield findings_list(model.findings)


def _table(grid: TextTable) -> str:
    return table(grid.headers, ([*map(unstyled, row)] for row in grid.rows), grid.left)
