"""A Reading, worked out into the figures of an audit."""

from collections.abc import Iterator
from typing import get_args

from glucli.ffn.dtypes import bytes_of
from glucli.ffn.model import Block, SizeFact, Stack, known_sum
from glucli.ffn.sizing import drift
from glucli.reading.reading import Reading
from glucli.results.audit import BlockReport, FfnFigures, LayerReport, TotalFigures

_SHOWN = get_args(SizeFact)


def ffn_figures(reading: Reading) -> FfnFigures:
    if (model := reading.model) is None:
        return FfnFigures()
    params, total = model.params, reading.total_params
    size = known_sum(_bytes(reading, block) for _, block in model.blocks())
    return FfnFigures(
        params,
        model.active_params,
        size,
        bits_per_weight=8 * size / params if size and params else None,
        share=params / total if params is not None and total else None,
    )


def total_figures(total: int | None, ffn: FfnFigures) -> TotalFigures:
    if total is None or ffn.params is None or ffn.active_params is None:
        return TotalFigures(total)
    return TotalFigures(total, total - ffn.params + ffn.active_params)


def _layer_bytes(reading: Reading, block: Block) -> tuple[int, ...] | None:
    """Return the stored bytes, or else what the declared dtype implies."""
    if block.layer_bytes is not None or reading.quantized or reading.dtype is None:
        return block.layer_bytes
    if block.layer_params is None or block.depth is None:
        return None
    return (bytes_of(block.layer_params, reading.dtype),) * block.depth


def _bytes(reading: Reading, block: Block) -> int | None:
    sizes = _layer_bytes(reading, block)
    return None if sizes is None else sum(sizes)


def _storage(reading: Reading, block: Block) -> str | None:
    return block.storage or (None if reading.quantized else reading.dtype)


def _blocks(reading: Reading) -> Iterator[tuple[Stack, Block]]:
    stacks = reading.model.stacks if reading.model else ()
    return ((stack, block) for stack in stacks for block in stack.blocks)


def block_reports(reading: Reading, *, prediction: bool) -> list[BlockReport]:
    wanted = (pair for pair in _blocks(reading) if (pair[0].kind == "mtp") == prediction)
    return [_block_report(reading, stack, block) for stack, block in wanted]


def _block_report(reading: Reading, stack: Stack, block: Block) -> BlockReport:
    unit, parity = block.unit, None
    if unit.d_model and unit.d_ff and unit.gated is not None:
        parity = drift(unit.d_model, unit.d_ff, unit.gated)
    return BlockReport(
        stack=stack.name,
        role=block.role,
        variant=unit.variant.name if unit.variant else None,
        title=unit.title,
        gated=unit.gated,
        activation=unit.activation_label,
        d_model=unit.d_model,
        d_ff=unit.d_ff,
        biases=[name for name in ("gate", "up", "down") if name in unit.biases],
        count=block.count,
        layers=None if block.layers is None else list(block.layers),
        per_layer=block.per_layer,
        top_k=block.top_k,
        uses=block.uses,
        unit_params=unit.params,
        params=block.params,
        active_params=block.active_params,
        bytes=_bytes(reading, block),
        storage=_storage(reading, block),
        parity=parity,
        evidence={fact: each.text for fact, each in block.evidence.items() if fact in _SHOWN},
    )


def layer_reports(reading: Reading) -> list[LayerReport]:
    order: dict[str, int] = {}
    rows = []
    for stack, block in _blocks(reading):
        order.setdefault(stack.name, len(order))
        sizes = _layer_bytes(reading, block)
        figures = block.per_layer, block.unit.d_ff, block.layer_params, block.layer_active_params
        for position, layer in enumerate(block.layers or ()):
            stored = sizes[position] if sizes else None, _storage(reading, block)
            rows.append(LayerReport(stack.name, layer, block.role, *figures, *stored))
    return sorted(rows, key=lambda row: (order[row.stack], row.layer))
