"""An FFN as a few tensors and one function, each of which a mistake can replace."""

from collections.abc import Callable, Mapping
from typing import Self

import torch
from msgspec import Struct, structs
from torch import Tensor

from glucli.nn import FeedForward

Elementwise = Callable[[Tensor], Tensor]


class Wiring(Struct, frozen=True):
    weights: Mapping[str, Tensor]
    """Gate, up and down as [out, in]."""
    biases: Mapping[str, Tensor]
    hidden: Callable[..., Tensor]
    """From gate(x), if there is a gate, and up(x), to what enters down."""

    @classmethod
    def of(cls, network: FeedForward) -> Self:
        named = {"gate": network.gate, "up": network.up, "down": network.down}
        linears = {name: linear for name, linear in named.items() if linear is not None}
        return cls(
            {name: linear.weight for name, linear in linears.items()},
            {name: each.bias for name, each in linears.items() if each.bias is not None},
            gated(network.activation, network.carried) if network.gate else network.activation,
        )

    def but(self, **changes: object) -> Self:
        return structs.replace(self, **changes)

    def __call__(self, x: Tensor, rounded: Elementwise | None = None) -> Tensor:
        """With `rounded`, the weights and every step lose digits as in a narrower type."""
        keep = rounded or (lambda values: values)

        def project(name: str, values: Tensor) -> Tensor:
            product = torch.nn.functional.linear(keep(values), keep(self.weights[name]))
            return keep(product + keep(self.biases[name]) if name in self.biases else product)

        inputs = (project(name, x) for name in ("gate", "up") if name in self.weights)
        return project("down", self.hidden(*inputs))


def gated(activation: Elementwise, carried: Elementwise = lambda up: up) -> Callable[..., Tensor]:
    return lambda gate, up: activation(gate) * carried(up)
