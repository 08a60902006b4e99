"""The grid of where a model can be deployed, for the terminal and for Markdown alike."""

from itertools import groupby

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
    "refused": ("no", BAD, ""),
    "unknown": ("?", QUIET, "the input can't tell"),
}


def deployment_rules(cells: list[Deployment]) -> str:
    engine = next((cell.engine for cell in cells if cell.engine), None)
    return f"by {ENGINES[engine].title}'s rules" if engine else "by the format's own rules"


def deployment_grid(cells: list[Deployment]) -> TextTable:
    """A row for each quantization and a column for each tp. Equal ones are merged."""
    stored = any("quantization" in cell.causes for cell in cells)
    plain = "as stored" if stored else "unquantized"
    drawn = {(cell.quant or plain, cell.tp): _deployment_cell(cell) for cell in cells}
    names, ranks = dict.fromkeys(name for name, _ in drawn), sorted({tp for _, tp in drawn})

    def column(tp: int) -> list[Styled]:
        return [drawn.get((name, tp), ("-", QUIET)) for name in names]

    columns = {
        f"tp {', '.join(map(str, alike))}" if ranks != [1] else "fits": shown
        for shown, alike in groupby(ranks, column)
    }
    rows = dict(zip(names, zip(*columns.values(), strict=True), strict=True))
    widths = (max(len(unstyled(cell)) for cell in (tp, *each)) for tp, each in columns.items())
    room = _GRID_COLUMNS - sum(2 + width for width in widths)
    merged: list[list[Styled]] = [
        [label, *row]
        for row, alike in grouped(rows, rows.__getitem__).items()
        for label in _packed(alike, ", ", room)
    ]
    return TextTable(["", *columns], merged, 1 + len(columns))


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
    padding = "".join(map(str, padded[:1])) + "…" * (len(padded) > 1)
    word, style, _ = _STATUSES[cell.status]
    cause = _cause(cell)
    if cell.status == "unknown":
        return f"{cause}{word}", style
    return word + (f" →{padding}" if padding else f": {cause}" if cause else ""), style


def _cause(cell: Deployment) -> str:
    """Return the first cause that padding can't remove, as a cell has room for one."""
    cause = min(cell.causes, key=lambda cause: cause == "d_ff", default="")
    return {"vocabulary": "vocab", "quantization": "quant"}.get(cause, cause)


def deployment_key(cells: list[Deployment]) -> list[str]:
    seen = {cell.status for cell in cells}
    parts = [f"{word} = {key}" for s, (word, _, key) in _STATUSES.items() if key and s in seen]
    if any(cell.pad_to for cell in cells):
        parts.append("→N = works with d_ff padded to N")
    if any(len({*cell.pad_to.values()}) > 1 for cell in cells):
        parts.append("… = and other widths too")
    if len(cells) < len({cell.quant for cell in cells}) * len({cell.tp for cell in cells}):
        parts.append("- = not judged")
    return _packed(parts, "; ", _GRID_COLUMNS)
