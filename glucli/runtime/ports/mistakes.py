"""What a port of an FFN computes after each of the usual mistakes."""

from collections.abc import Callable, Iterator, Mapping
from itertools import combinations, product

import torch
from msgspec import Struct
from torch import Tensor

from glucli import nn
from glucli.ffn.activations import ACTIVATIONS
from glucli.results.forward import PortCause
from glucli.runtime.ports.wiring import Elementwise, Wiring, gated
from glucli.wording import listed

ByMatrix = Mapping[str, Tensor]

_JOINS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "halves": lambda gate, up: torch.cat([gate, up]),
    "alternating rows": lambda gate, up: torch.stack([gate, up], 1).flatten(0, 1),
}
_SPLITS: dict[str, Callable[[Tensor], tuple[Tensor, ...]]] = {
    "halves": lambda fused: fused.chunk(2),
    "alternating rows": lambda fused: (fused[0::2], fused[1::2]),
}
# Values stored [in, out] and read as [out, in], and the reverse. For a square, each is a transpose.
TURNS: tuple[Elementwise, ...] = (
    lambda weight: weight.T.reshape(weight.shape),
    lambda weight: weight.reshape(weight.shape[::-1]).T,
)


class Mistake(Struct, frozen=True):
    cause: PortCause
    what: str
    wiring: Wiring


def mistakes_in(network: nn.FeedForward, activation: str | None) -> Iterator[Mistake]:
    """Yield the likelier first. Each holds its own copy of any matrix that it rearranges."""
    right = Wiring.of(network)
    if network.gate is not None:
        yield from _mixed_halves(right)
        yield from _miswired(right, network)
    if isinstance(network.activation, nn.ClampedSwish):
        yield from _unclamped(right, network.activation)
    for names in _subsets(right.biases):
        kept = {name: bias for name, bias in right.biases.items() if name not in names}
        what = f"the bias of {listed(names)} is left out"
        yield Mistake("bias-dropped", what, right.but(biases=kept))
    for name in ACTIVATIONS:
        if name not in (activation, "swish_beta", "clamped_swiglu"):
            other = nn.ACTIVATIONS[name]()
            hidden = other if network.gate is None else gated(other)
            yield Mistake(
                "activation", f"it runs {name}, not {activation}", right.but(hidden=hidden)
            )
    yield from _transposed(right)


def _subsets(tensors: ByMatrix) -> Iterator[tuple[str, ...]]:
    """All of them first, which is the usual way for a mistake to go."""
    return (names for n in range(len(tensors), 0, -1) for names in combinations(tensors, n))


def _remade(tensors: ByMatrix, remake: Callable[[Tensor, Tensor], tuple[Tensor, ...]]) -> ByMatrix:
    if not tensors.keys() >= {"gate", "up"}:
        return tensors
    gate, up = remake(tensors["gate"], tensors["up"])
    return {**tensors, "gate": gate, "up": up}


def _mixed_halves(right: Wiring) -> Iterator[Mistake]:
    def mixed(
        cause: PortCause, what: str, remake: Callable[[Tensor, Tensor], tuple[Tensor, ...]]
    ) -> Iterator[Mistake]:
        weights, biases = _remade(right.weights, remake), _remade(right.biases, remake)
        yield Mistake(cause, what, right.but(weights=weights, biases=biases))
        if biases is not right.biases:
            yield Mistake(cause, f"{what}, in the weights only", right.but(weights=weights))
            yield Mistake(cause, f"{what}, in the biases only", right.but(biases=biases))

    yield from mixed("gate-up-swapped", "gate and up are exchanged", lambda gate, up: (up, gate))
    for (stored, join), (read, split) in product(_JOINS.items(), _SPLITS.items()):
        for first, then in product((1, -1), repeat=2) if stored != read else ():
            yield from mixed(
                "interleaved",
                f"gate and up are fused as {stored}, but read as {read}",
                lambda *both, j=join, s=split, a=first, b=then: s(j(*both[::a]))[::b],
            )


def _miswired(right: Wiring, network: nn.FeedForward) -> Iterator[Mistake]:
    act, carried = network.activation, network.carried
    ways: tuple[tuple[PortCause, str, Callable[[Tensor, Tensor], Tensor]], ...] = (
        ("activation-on-product", "it runs act(gate ⊙ up)", lambda gate, up: act(gate * up)),
        ("ungated", "it runs act(up), and never uses gate", lambda _, up: act(up)),
        ("ungated", "it runs act(gate), and never uses up", lambda gate, _: act(gate)),
        ("ungated", "it passes up on as it is, with no gate", lambda _, up: carried(up)),
        ("ungated", "it adds up to act(gate), not multiplies", lambda gate, up: act(gate) + up),
        ("activation", "up goes through the activation too", gated(act, act)),
    )
    return (Mistake(cause, what, right.but(hidden=hidden)) for cause, what, hidden in ways)


def _unclamped(right: Wiring, act: nn.ClampedSwish) -> Iterator[Mistake]:
    free, carried, limit = nn.Swish(float(act.beta)), act.carried(), act.limit
    ways: tuple[tuple[PortCause, str, Elementwise, Elementwise], ...] = (
        ("clamp-dropped", f"gate and up are not clamped at {limit:g}", free, lambda up: up + 1),
        ("clamp-dropped", f"gate is not clamped at {limit:g}", free, carried),
        ("clamp-dropped", f"up is not clamped at ±{limit:g}", act, lambda up: up + 1),
        ("activation", "1 is not added to up", act, lambda up: carried(up) - 1),
        (
            "activation",
            f"the sigmoid lacks its factor of {act.beta:g}",
            nn.ClampedSwish(1, limit),
            carried,
        ),
    )
    return (Mistake(cause, what, right.but(hidden=gated(*both))) for cause, what, *both in ways)


def _transposed(right: Wiring) -> Iterator[Mistake]:
    def turned(names: str, weights: ByMatrix) -> Mistake:
        what = f"the values of {names} are read in the other order, [in, out] for [out, in]"
        return Mistake("transposed", what, right.but(weights={**right.weights, **weights}))

    for turn in TURNS:
        every = {name: turn(weight) for name, weight in right.weights.items()}
        for names in _subsets(every):
            yield turned(listed(names), {name: every[name] for name in names})
        for layout, join in _JOINS.items() if "gate" in every else ():
            gate, up = _SPLITS[layout](turn(join(right.weights["gate"], right.weights["up"])))
            yield turned("the fused gate and up", {"gate": gate, "up": up})
            yield turned("the fused gate and up, and of down", every | {"gate": gate, "up": up})
