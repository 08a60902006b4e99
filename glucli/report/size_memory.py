"""What one device holds in training, as bars against its memory."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table

from glucli.ffn.memory import Parallelism
from glucli.report.styles import BAD, CAUTION, QUIET
from glucli.report.terminal import add_row, heading, indented, line, share_bar
from glucli.results.size import Memory, Size, Training
from glucli.wording import byte_size, plural


def spread_over(parallelism: Parallelism) -> str:
    ranks = {"tp": parallelism.tp, "ep": parallelism.ep, "pp": parallelism.pp}
    return ", ".join(f"{name} {count}" for name, count in ranks.items() if count > 1)


def memory_verdict(size: Size) -> Iterator[RenderableType]:
    """Much is never counted, so a model can be shown not to fit, and never to fit."""
    memory, held = size.memory, size.per_device
    if not (memory and held) or memory.capacity is None or memory.room is None:
        return
    where = f"{memory.device} ({byte_size(memory.capacity)})"
    if memory.room >= 0:
        left = f"{_counted(size, memory)} leaves at most {byte_size(memory.room)} on each {where}"
        yield indented(line(left))
        return
    unless = f", {memory.condition}" if memory.condition else ""
    guess = ", as glu reads the model" if memory.assumed else ""
    verdict = (f"training does not fit on {where}", f"bold {BAD}")
    if unless or guess:
        verdict = (f"not checked: training may not fit on {where}", f"bold {CAUTION}")
    yield indented(line(verdict, f": {byte_size(-memory.room)} over{guess}{unless}"))


def _counted(size: Size, memory: Memory) -> str:
    """Name what the room is left by, where that is less than the whole model."""
    if memory.rest:
        return "training"
    return f"training {'the FFNs' if size.source or size.layers > 1 else 'one FFN layer'} alone"


def memory_bars(size: Size) -> Iterator[RenderableType]:
    memory, held, parallelism = size.memory, size.per_device, size.parallelism
    if not (memory and held):
        return
    many = parallelism.gpus > 1
    where = f"the fullest of {parallelism.gpus:,} devices" if many else "one device"
    yield heading(f"Training memory on {where}")
    groups = f" in groups of {parallelism.zero_group:,}" if parallelism.zero_group else ""
    setup = [
        spread_over(parallelism),
        f"ZeRO-{parallelism.zero}{groups}" if parallelism.zero and many else "",
        size.dtype,
        "recomputed" if memory.recompute else memory.kernel,
        plural(size.tokens, "token"),
        f"{memory.defaults}'s defaults" if memory.defaults else "",
    ]
    yield indented(line((", ".join(filter(None, setup)), QUIET)))
    yield indented(_bars(size, memory, held))
    unknown = "the rest of the model" if memory.rest is None else "attention's activations, logits"
    yield indented(line((f"not counted: {unknown} and passing buffers", QUIET)))


def _bars(size: Size, memory: Memory, held: Training) -> Table:
    scope = "FFN " if size.source or size.layers > 1 else "one layer's "
    parts = {
        f"{scope}weights": held.weights,
        f"{scope}gradients": held.gradients,
        f"{scope}{size.optimizer} state": held.optimizer,
        f"{scope}activations": held.activations,
    }
    if memory.rest:
        parts["the rest's state"] = memory.rest.total
    counted = sum(part or 0 for part in parts.values())
    whole = memory.capacity or counted
    full_bar = max(whole, *filter(None, parts.values()))  # Or all could be full alike.
    grid = Table.grid(padding=(0, 2))
    for justify in ("left", "right", "left", "right"):
        grid.add_column(justify=justify)
    for label, part in (*parts.items(), ("counted", counted)):
        if part is None:
            add_row(grid, label, "unknown", ("--kernel fused counts them", QUIET), "")
        else:
            bar = share_bar(part / full_bar, 30)
            add_row(grid, label, byte_size(part), bar, _share(part / whole))
    return grid


def _share(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction < 10 else f"{fraction:,.0f}×"
