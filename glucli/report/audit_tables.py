"""An audit as sentences and tables of plain text, for the terminal and for Markdown alike."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import Struct

from glucli.ffn.engines import ENGINES
from glucli.reading.stored import Adapter
from glucli.report.styles import BAD, CAUTION, GOOD, QUIET, Styled, unstyled
from glucli.results.audit import BlockReport, Deployment, ModelReport
from glucli.results.places import grouped
from glucli.wording import byte_size, change, listed, plural, ranges, ratio, rounded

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


class TextTable(Struct):
    headers: list[str]
    rows: list[list[Styled]]
    left: int
    """How many columns are words, not figures."""


class Figure(NamedTuple):
    label: str
    exact: str
    rough: str
    remark: str
    share: float | None = None


def _filled_columns(rows: list[dict[str, str]], left: int) -> TextTable:
    """Make a table of cells by header, without the columns that are blank throughout."""
    headers = list(rows[0])
    kept = [header for header in headers if any(row[header] for row in rows)]
    cells: list[list[Styled]] = [[row[header] for header in kept] for row in rows]
    return TextTable(kept, cells, sum(header in kept for header in headers[:left]))


def _known(value: int | None, write: Callable[[int], str] = str) -> str:
    return "?" if value is None else write(value)


def _sizes(model: ModelReport, block: BlockReport) -> Iterator[str]:
    """Yield d_model and d_ff, each as a range if it varies among the stack's units of this role."""
    alike = [b for b in model.blocks if (b.stack, b.role) == (block.stack, block.role)]
    for sizes in ([b.d_model for b in alike], [b.d_ff for b in alike]):
        known = sorted(set(filter(None, sizes)))
        yield "-".join(map(str, known[:1] + known[1:][-1:])) or "?"


def _variant(block: BlockReport) -> str:
    return block.title + (" + bias" if block.biases else "")


def verdict(model: ModelReport) -> str:
    """Name the main FFN in one sentence."""
    if model.adapter:
        reached = dict.fromkeys(name for reach in model.adapter.reached for name in reach.matrices)
        return f"{model.adapter.method} adapter on {listed(reached) or 'no FFN matrix'}"
    if not model.blocks:
        return "No FFN in this model" if model.ffn.params == 0 else "FFN unknown"
    main = [block for block in model.blocks if block.stack == model.blocks[0].stack]
    block = max(main, key=lambda block: block.params or 0)
    title = _variant(block)
    parts = [title[0].upper() + title[1:] if block.variant is None else title]
    parts.append(" → ".join(_sizes(model, block)))
    if block.role == "routed":
        parts.append(f"{_known(block.per_layer)} experts, {_known(block.top_k)} active")
    if layers := {layer for other in main for layer in other.layers or ()}:
        parts.append(plural(len(layers), "layer"))
    others = dict.fromkeys(other.stack for other in model.blocks if other.stack != block.stack)
    return ", ".join(parts) + (f" in {block.stack}; also {listed(others)}" if others else "")


def provenance(model: ModelReport) -> str:
    read = f"{model.format} checkpoint" if model.format else f"{model.origin} config"
    read = "built and watched" if model.origin == "built" else read
    return ", ".join(filter(None, (model.family, read)))


def figures(model: ModelReport) -> Iterator[Figure]:
    """Yield a label, the exact figure, the rounded one and a remark. ~ marks an inferred one."""
    ffn, total, mark = model.ffn, model.total, "" if model.certain else "~"

    # The FFN may be known while the rest of the model, or a config's bytes, are not.
    teller = "the loaded model" if model.format else "the checkpoint"
    way_out = f"{teller} would tell" if ffn.active_params else ""

    def row(label: str, value: int | None, write: Callable[[int], str], remark: str = "") -> Figure:
        if value is None:
            return Figure(label, "unknown", "", way_out)
        return Figure(label, f"{mark}{value:,}", f"{mark}{write(value)}", remark)

    if model.adapter:
        yield row("Adapter parameters", total.params, rounded)
        yield row("On FFN matrices", model.adapter.ffn_params, rounded)
        return
    if ffn.params is None and len(model.blocks) == 1 and model.blocks[0].unit_params:
        yield row("Parameters of one FFN", model.blocks[0].unit_params, rounded)
    share = "" if ffn.share is None else f"{ffn.share:.0%} of the model"
    yield row("FFN parameters", ffn.params, rounded, share)._replace(share=ffn.share)
    sparse = any(block.role == "routed" for block in model.blocks)
    if sparse:
        yield row("FFN active", ffn.active_params, rounded, "for each token")
    formats = (name for b in model.blocks if b.storage for name in b.storage.split(" + "))
    storages = listed(dict.fromkeys(formats), most=3)
    density = f"{storages}, {ffn.bits_per_weight:.3g} bits a weight" if ffn.bits_per_weight else ""
    yield row("FFN bytes", ffn.bytes, byte_size, density)
    yield row("Total parameters", total.params, rounded)
    if sparse and total.params is not None:
        yield row("Total active", total.active_params, rounded, "for each token")


def block_grid(blocks: list[BlockReport], *, several: bool) -> TextTable:
    """`several` says that the model has more variants than the verdict names."""
    stacks, roles = {block.stack for block in blocks}, {block.role for block in blocks}
    stored = {block.storage for block in blocks}
    runs = 2 if len(stored) > 1 else 3  # The formats take the room.
    parity = "vs 8d/3" if all(block.gated for block in blocks) else "vs parity"
    parity = "vs 4d" if not any(block.gated for block in blocks) else parity
    rows = [
        {
            "": " ".join([b.stack] * (len(stacks) > 1) + [b.role] * (roles != {"dense"})),
            "variant": _variant(b).replace("_", " ") if several else "",
            "layers": "?" if b.layers is None else ranges(b.layers, most=runs),
            "stored": (b.storage or "?") if len(stored) > 1 else "",
            "d_model": _known(b.d_model),
            "d_ff": _known(b.d_ff),
            "ratio": ratio(b.d_ff, b.d_model) if b.d_ff and b.d_model else "?",
            parity: "" if b.parity is None or b.role != "dense" else change(b.parity),
            "units": _known(b.count, "{:,}".format) + (f" ×{b.uses}" if b.uses > 1 else ""),
            "params": _known(b.params, rounded),
        }
        for b in blocks
    ]
    return _filled_columns(rows, left=4)


def adapter_grid(adapter: Adapter) -> TextTable:
    rows: list[list[Styled]] = [
        [
            r.module,
            listed(r.matrices),
            r.stack,
            r.role,
            ranges(r.layers),
            _known(r.rank),
            f"{r.params:,}",
        ]
        for r in adapter.reached
    ]
    return TextTable(["module", "reaches", "stack", "role", "layers", "rank", "params"], rows, 5)


def sections(model: ModelReport) -> Iterator[tuple[str, str, TextTable]]:
    """Yield the title, a remark and the table for each account of the model's blocks."""
    several = len({*map(_variant, [*model.blocks, *model.prediction_blocks])}) > 1
    if model.blocks:
        yield "", "", block_grid(model.blocks, several=several)
    if model.prediction_blocks:
        grid = block_grid(model.prediction_blocks, several=several)
        yield "Multi-token prediction", "not in the totals", grid
    if model.adapter and model.adapter.reached:
        yield "", "", adapter_grid(model.adapter)


def evidence(blocks: list[BlockReport]) -> dict[str, str]:
    """Gather each fact's evidence over all blocks, and name facts with the same evidence once."""
    texts: dict[str, dict[str, None]] = {}
    for block in blocks:
        for fact, text in block.evidence.items():
            texts.setdefault(fact, {})[text] = None
    facts: dict[str, list[str]] = {}
    for fact, distinct in texts.items():
        shown = list(distinct)
        facts.setdefault("; ".join(shown[:3] + ["…"] * (len(shown) > 3)), []).append(fact)
    return {", ".join(names): text for text, names in facts.items()}


def layer_grid(model: ModelReport) -> TextTable:
    layers = model.layers or []
    several, sparse = len({r.stack for r in layers}) > 1, any(r.role != "dense" for r in layers)
    rows = [
        {
            "stack": row.stack if several else "",
            "layer": str(row.layer),
            "role": row.role if sparse else "",
            "stored": row.storage or "",
            "units": _known(row.units),
            "d_ff": _known(row.d_ff),
            "params": _known(row.params, "{:,}".format),
            "active": _known(row.active_params, rounded) if sparse else "",
            "bytes": _known(row.bytes, byte_size),
        }
        for row in layers
    ]
    return _filled_columns(rows, left=4)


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


def comparison_grid(models: list[ModelReport]) -> TextTable:
    folder = models[0].source.rstrip("/")
    while folder and not all(model.source.rstrip("/").startswith(f"{folder}/") for model in models):
        folder = folder.rpartition("/")[0]
    headers = ["source", "variant", "d→d_ff", "FFN", "active", "share", "bytes"]
    start = len(folder) + 1 if folder else 0
    rows = ([model.source[start:], *_comparison_cells(model)] for model in models)
    return _filled_columns([dict(zip(headers, row, strict=True)) for row in rows], left=2)


def _comparison_cells(model: ModelReport) -> list[str]:
    if not model.blocks:
        return ["unreadable" if model.error else verdict(model), *[""] * 5]
    block, ffn = max(model.blocks, key=lambda block: block.params or 0), model.ffn
    mark = "" if model.certain else "~"
    return [
        (block.title if block.variant or not block.gated else "gated")
        + (f" ×{_known(block.per_layer)}" if block.role == "routed" else ""),
        "→".join(_sizes(model, block)),
        _known(ffn.params, lambda count: mark + rounded(count)),
        _known(ffn.active_params, rounded) if ffn.active_params != ffn.params else "",
        "?" if ffn.share is None else f"{ffn.share:.0%}",
        _known(ffn.bytes, lambda size: mark + byte_size(size)),
    ]
