"""What lies between a projection and those before it, found by running that stretch again."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from msgspec import Struct
from torch import Tensor

from glucli.ffn.model import Matrix, Unit
from glucli.observe.curves import UNLISTED, Gating, Joint, curve_of, gating_of
from glucli.observe.tape import Matmul, Operation, Tape, mapped, reach, storage_of, tensors_in

_SMOOTH = ("gelu", "silu", "sigmoid", "tanh", "elu", "mish", "softplus", "glu")
NONLINEAR = (*_SMOOTH, "relu", "leaky_relu", "hardtanh", "hardswish", "hardsigmoid")


class Circuit(Struct, frozen=True):
    """Projections that make a unit."""

    unit: Unit
    ups: tuple[Operation, ...]
    """The gate, if there is one, and then up. A fused matrix is both."""
    joint: Joint = "product"
    order: str = ""
    """How a fused matrix is laid out."""
    guessed: bool = False
    """The activation depends on a whole row, so single values don't show it."""


class Oddity(Struct, frozen=True):
    """Projections that are placed as an FFN's are, with something else between them."""

    ups: tuple[Operation, ...]
    reason: str
    mixes_tokens: bool = False


def projection_of(step: Operation) -> Matmul:
    assert step.projection
    return step.projection


class Replay:
    """The steps that lead to one projection's operand, as a function of earlier answers."""

    def __init__(self, tape: Tape, down: Operation) -> None:
        self.tape, self._down = tape, projection_of(down)
        steps = reach(self._down.makers, "parents", lambda step: step.kind == "plain")
        self.plain = [step for step in steps if step.kind == "plain"]
        answers = [step for step in steps if step.projection and step.outputs[0].numel()]
        self.silenced = [s for s in answers if _is_low_rank(s) and len(answers) > 1]
        answers = [step for step in answers if step not in self.silenced]
        widths = Counter[frozenset[int]]()  # A matrix may be applied in slices.
        for answer in map(projection_of, answers):
            widths[answer.slots] += answer.d_out
        widest = min(max(widths.values(), default=0), self._down.d_in)
        # A narrower one, such as a router, only scales.
        self.sources = [step for step in answers if widths[projection_of(step).slots] >= widest]
        self.is_scaled = len(self.sources) < len(answers)
        self.foreign = [step for step in steps if self._is_foreign(step)]
        self.has_statistics = any(
            step.kind == "statistic"
            or (step.kind == "selection" and self._down.d_in in step.args[0].shape)
            for step in steps
        )
        self._written = {storage_of(s.args[0]) for s in self.plain if s.outputs[0] is s.args[0]}
        self.sizes = [step.outputs[0].numel() for step in self.sources]

    def _is_foreign(self, step: Operation) -> bool:
        """Whether it brings values for each channel, and not a scale for a whole row."""
        if step.kind != "statistic" or step.name == "linalg_vector_norm":
            return step.kind in ("input", "mixing") and step.outputs[0].is_floating_point()
        size, width = step.outputs[0].numel(), self._down.d_in
        return size % width == 0 and size != self._down.operand.numel() // width

    @property
    def numbers(self) -> list[float]:
        given = [arg for step in self.plain for arg in (*step.args, *step.kwargs.values())]
        single = [t.item() for t in tensors_in(given) if t.numel() == 1]
        return [abs(float(n)) for n in (*given, *single) if type(n) in (int, float)]

    def __call__(self, answers: Tensor, *, shift: float = 0) -> Tensor:
        """Return the operand as [rows, d_in], given all the sources' values end to end."""
        values: dict[int, Tensor] = {}
        for step, part in zip(self.sources, torch.split(answers, self.sizes), strict=True):
            values[id(step.outputs[0])] = part.view(step.outputs[0].shape).clone()
        for step in self.silenced:
            values[id(step.outputs[0])] = torch.zeros_like(step.outputs[0])
        for tensor in (tensor for step in self.foreign for tensor in step.outputs):
            if tensor.is_floating_point():
                values[id(tensor)] = tensor + shift
        for step in self.plain:
            self._again(step, values)
        operand = self._present(self._down.operand, values)
        return operand.movedim(self._down.axis, -1).reshape(-1, self._down.d_in)

    def _present(self, tensor: Tensor, values: dict[int, Tensor]) -> Tensor:
        """A buffer that is filled in place is copied whole, so that its views stay views."""
        if id(tensor) in values or (storage := storage_of(tensor)) not in self._written:
            return values.get(id(tensor), tensor)
        if storage not in values:
            values[storage] = tensor.new_empty(0).set_(tensor.untyped_storage()).clone()
        return values[storage].as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def _again(self, step: Operation, values: dict[int, Tensor]) -> None:
        def present(tensor: Tensor) -> Tensor:
            is_bias = step.name in ("add", "sub") and self.tape.learnt(tensor)
            if tensor.numel() > 1 and _scales_an_answer(step) and self.tape.learnt(tensor):
                return torch.ones_like(tensor)
            return torch.zeros_like(tensor) if is_bias else self._present(tensor, values)

        args: Any = mapped(present, step.args)
        if step.name.endswith(("_norm", "_no_training")) and step.name != "linalg_vector_norm":
            results = [args[0].clone()]
        elif step.name == "detach" and [parent.name for parent in step.parents] == ["sub"]:
            results = [torch.zeros_like(args[0])]  # The rounding of a straight-through quantizer.
        elif step.name == "convolution":
            results = [step.func(*args[:2], None, *args[3:])]
        else:
            results = list(tensors_in(step.func(*args, **mapped(present, step.kwargs))))
        values.update(zip(map(id, step.outputs), results, strict=False))


def _scales_an_answer(step: Operation) -> bool:
    """A learnt scale on all that a projection gives could be folded into its matrix."""
    if step.name != "mul":
        return False
    before = [s for s in reach(step.parents, "parents", is_view) if s.kind != "constant"]
    return all((s.projection or is_view(s)) and len(s.children) == 1 for s in before)


def _is_low_rank(step: Operation) -> bool:
    """An adapter's second matrix, whose answer is added to that of the matrix it adapts."""
    before = reach(step.parents, "parents", is_view)
    narrow = projection_of(step).d_in
    return any(s.projection and s.projection.d_in > narrow for s in before)


def is_view(step: Operation) -> bool:
    copies = step.name in ("_unsafe_view", "clone", "_to_copy")
    return step.kind == "plain" and (copies or step.func.is_view)


def wiring_into(tape: Tape, down: Operation) -> Circuit | Oddity | None:
    """Return the unit whose down projection this is, if it is one."""
    replay, last = Replay(tape, down), projection_of(down)
    if not replay.sources or not last.operand.numel():
        return None
    start = torch.rand(sum(replay.sizes)) + 0.5
    usual = replay(start)
    own = _differs(replay(start + 3), usual)
    if replay.foreign:
        foreign = _differs(replay(start, shift=0.7), usual).any(0)
        own &= ~foreign & foreign.any()  # Where it left no trace, the replay is not faithful.
    if not own.any():
        return None
    row = int(own.any(1).nonzero()[-1])
    columns = own[row].nonzero().flatten().tolist()
    inputs = _inputs_of(replay, start, usual, (row, columns[0]))
    ups = tuple(_locate(replay, at)[0] for at in inputs)
    nudged = start.clone()
    nudged[inputs] += 3
    moved = _differs(replay(nudged), usual)
    if not ups or moved.any(1).sum() > 1 or not _side_by_side(ups):
        return None
    if len(ups) > 2 or moved.sum() > 1:
        return None if _convolves(replay) else Oddity(ups, "its channels are mixed")
    if own.any(0).sum() > len(columns):
        return Oddity(ups, "each token uses other channels")
    wiring = _wiring(replay, down, start, inputs, (row, columns[0]), len(columns))
    far = _inputs_of(replay, start, usual, (row, columns[-1])) if len(replay.plain) > 6 else None
    if far and isinstance(wiring, Circuit):
        other = _wiring(replay, down, start, far[:2], (row, columns[-1]), len(columns))
        if not isinstance(other, Circuit) or other.unit != wiring.unit:
            return Oddity(ups, "its channels compute different functions")
    return wiring


def _wiring(
    replay: Replay,
    down: Operation,
    start: Tensor,
    inputs: list[int],
    at: tuple[int, int],
    d_ff: int,
) -> Circuit | Oddity | None:
    @cache
    def function(*values: float) -> float:
        answers = start.clone()
        answers[inputs] = torch.tensor(values, dtype=answers.dtype)
        return float(replay(answers)[at])

    gated = len(inputs) == 2
    ups, places = zip(*(_locate(replay, at) for at in inputs), strict=True)
    numbers = replay.numbers
    gating = (
        gating_of(function, numbers) if gated else Gating(curve_of(function, numbers), "product")
    )
    if convolutions := _convolves(replay):
        before = reach(convolutions, "parents", lambda step: step.kind == "plain")
        early = any(step.name in NONLINEAR for step in before)
        if early or gated or d_ff <= projection_of(down).d_out:
            return Oddity(ups, "a convolution mixes its tokens", mixes_tokens=True)
    if gating is None:
        return Oddity(ups, "two projections are joined, but not as a gate")
    if replay.is_scaled and not gated and gating.curve.name == "identity":
        return Oddity(ups, "a narrower projection gates it")
    order = ""
    if gated and ups[0] is ups[1] and gating.curve.name != "identity":
        halves = ("gate first", "up first")[gating.gate]
        order = f"interleaved, {halves}" if places[1] - places[0] == 1 < d_ff else halves
    ups = ups[::-1] if gating.gate else ups
    names: tuple[Matrix, ...] = ("gate", "up", "down") if gated else ("up", "down")
    d_model, d_out = projection_of(ups[0]).d_in, projection_of(down).d_out
    unit = Unit(
        gated,
        gating.curve.name,
        d_model,
        d_ff,
        frozenset(n for n, s in zip(names, (*ups, down), strict=True) if _has_bias(replay, s)),
        None if d_out == d_model else d_out,
        gating.curve.constants,
    )
    guessed = gating.curve.name == UNLISTED and replay.has_statistics
    return Circuit(unit, ups, gating.joint, order, guessed)


def _differs(a: Tensor, b: Tensor) -> Tensor:
    return (a != b) & ~(a.isnan() & b.isnan())


def _inputs_of(replay: Replay, start: Tensor, usual: Tensor, at: tuple[int, int]) -> list[int]:
    """Find by bisection up to three of the answers that one hidden value depends on."""

    def matters(low: int, high: int) -> bool:
        answers = start.clone()
        answers[low:high] += 3
        return bool(_differs(replay(answers)[at], usual[at]))

    found: list[int] = []
    low = 0
    while len(found) < 3 and low < len(start) and matters(low, high := len(start)):
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if matters(low, middle) else (middle, high)
        found.append(low)
        low += 1
    return found


def _locate(replay: Replay, at: int) -> tuple[Operation, int]:
    for step, size in zip(replay.sources, replay.sizes, strict=True):
        if at < size:
            return step, at
        at -= size
    raise IndexError(at)


def _convolves(replay: Replay) -> list[Operation]:
    return [step for step in replay.plain if step.name == "convolution"]


def _side_by_side(ups: tuple[Operation, ...]) -> bool:
    """A gate and its up read one input. Along a residual stream, one feeds the next."""
    before = [set(reach(up.parents, "parents", lambda step: step.kind == "plain")) for up in ups]
    widths = {projection_of(up).d_in for up in ups}
    chained = any(up in steps for up in ups for steps in before)
    return len(widths) == 1 and not chained and bool(set.intersection(*before))


def _has_bias(replay: Replay, step: Operation) -> bool:
    return bool(projection_of(step).biases) or any(_added_to(replay.tape, step))


def _added_to(tape: Tape, step: Operation) -> Iterator[frozenset[int]]:
    def keeps(later: Operation) -> bool:
        return is_view(later) or (later.name in ("mul", "div") and type(later.args[1]) is float)

    for later in reach(step.children, "children", keeps):
        if later.name == "add":
            for operand in tensors_in(later.args[:2]):
                if operand.numel() > 1:
                    yield tape.learnt(operand)
