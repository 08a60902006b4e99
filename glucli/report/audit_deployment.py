"""The grid of where a model can be deployed, for the terminal and for Markdown alike."""

from glucli.ffn.engines import ENGINES
from glucli.report.styles import BAD, CAUTION, GOOD, QUIET, Styled, TextTable, unstyled
from glucli.results.audit import Deployment
from glucli.results.places import grouped

_GRID_COLUMNS = 78  # Of 80, less the indent.
# Each status has a word, a style, and a meaning for the key.
_STATUSES = {
    "ok": ("ok", GOOD, ""),
    "padded": ("ok+", GOOD, "padded in memory"),
    "fallback": ("poor", CAUTION, "larger or slower than asked"),
    "doubtful": ("risk", CAUTION, "some versions refuse it"),
    "refused": ("no", BAD, "refused"),
    "unknown": ("?", CAUTION, "the input can't tell"),
}


def deployment_rules(cells: list[Deployment]) -> str:
    engine = next((cell.engine for cell in cells if cell.engine), None)
    return f"by {ENGINES[engine].title}'s rules" if engine else "by the format's own rules"


def deployment_grid(cells: list[Deployment]) -> TextTable:
    """One row for each quantization, with equal rows merged, and one column for each tp."""
    ranks = sorted({cell.tp for cell in cells})
    rows: dict[str, tuple[Styled, ...]] = {}
    for quant, own in grouped(cells, lambda cell: cell.quant).items():
        by_tp = {cell.tp: _deployment_cell(cell) for cell in own}
        stored = any("quantization" in cell.causes for cell in own)
        name = quant or ("as stored" if stored else "unquantized")
        rows[name] = tuple(by_tp.get(tp, ("-", QUIET)) for tp in ranks)
    headers = [f"tp {tp}" if ranks != [1] else "fits" for tp in ranks]
    columns = zip(headers, *rows.values(), strict=True)
    room = _GRID_COLUMNS - sum(2 + max(len(unstyled(cell)) for cell in each) for each in columns)
    merged: list[list[Styled]] = [
        [label, *row]
        for row, names in grouped(rows, rows.__getitem__).items()
        for label in _packed(names, ", ", room)
    ]
    return TextTable(["", *headers], merged, 1)


def _packed(parts: list[str], joint: str, room: int) -> list[str]:
    """Join as many parts into each line as have room, so that nothing has to be wrapped."""
    lines: list[str] = []
    for part in parts:
        if lines and len(lines[-1] + joint + part) <= room:
            lines[-1] += joint + part
        else:
            lines.append(part)
    return lines


def _deployment_cell(cell: Deployment) -> Styled:
    padded = list(dict.fromkeys(cell.pad_to.values()))
    padding = "/".join(map(str, padded[:2])) + "…" * (len(padded) > 2)
    word, style, _ = _STATUSES[cell.status]
    cause = _cause(cell)
    return word + (f" →{padding}" if padding else f":{cause}" if cause else ""), style


def _cause(cell: Deployment) -> str:
    """Return the first cause that padding can't remove, as a cell has room for one."""
    cause = min(cell.causes, key=lambda cause: cause == "d_ff", default="")
    return {"vocabulary": "vocab", "quantization": "quant"}.get(cause, cause)


def deployment_key(cells: list[Deployment]) -> list[str]:
    seen = {cell.status for cell in cells} - {"ok"}
    parts = [f"{word} = {key}" for status, (word, _, key) in _STATUSES.items() if status in seen]
    if any(cell.pad_to for cell in cells):
        parts.append("→N = works with d_ff padded to N")
    if any(cell.causes and not cell.pad_to for cell in cells):
        parts.append("after a colon is the cause")
    return _packed(parts, "; ", _GRID_COLUMNS)
