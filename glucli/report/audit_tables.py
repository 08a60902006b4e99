"""An audit as sentences and tables of plain text, for the terminal and for Markdown alike."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from glucli.reading.stored import Adapter
from glucli.report.styles import Styled, TextTable
from glucli.results.audit import BlockReport, ModelReport
from glucli.wording import byte_size, change, listed, plural, ranges, ratio, rounded


class Figure(NamedTuple):
    label: str
    exact: str
    rough: str
    remark: str
    share: float | None = None


def _filled_columns(
    rows: list[dict[str, str]], left: int, spare: tuple[str, ...] = ()
) -> TextTable:
    """Make a table of cells by header, without the columns that are blank throughout."""
    headers = list(rows[0])
    kept = [header for header in headers if any(row[header] for row in rows)]
    cells: list[list[Styled]] = [[row[header] for header in kept] for row in rows]
    return TextTable(kept, cells, sum(header in kept for header in headers[:left]), spare)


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
    one_a_layer = all(b.count == len(b.layers or ()) and b.uses == 1 for b in blocks)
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
            "units": "" if one_a_layer else _units(b),
            "params": _known(b.params, rounded),
        }
        for b in blocks
    ]
    return _filled_columns(rows, left=4, spare=(parity, "ratio"))


def _units(block: BlockReport) -> str:
    return _known(block.count, "{:,}".format) + (f" ×{block.uses}" if block.uses > 1 else "")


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
