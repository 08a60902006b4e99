"""A Unit as a torch module, with fresh weights or with a checkpoint's."""

import math
from typing import Any

import torch
from msgspec import Struct, structs
from torch import Tensor, nn

from glucli.errors import InputError, UsageError
from glucli.ffn.model import Unit
from glucli.formats.binary.tensors import TensorIndex
from glucli.nn import ACTIVATIONS, XIELU, FeedForward
from glucli.reading.stored import Projection, StoredUnit, projections_of
from glucli.weights.values import open_matrix, read_bias, stored_slices

_STAND_IN = "name one to stand in for it with --activation"


class FreshWeights(Struct, frozen=True):
    """How fresh weights start. These are FeedForward's options of the same names."""

    beta: float | None = None
    learn_beta: bool = False
    layers: int | None = None
    gate_bias: float | None = None
    init_scale: float = 1.0


class TrainedWeights(Struct, frozen=True):
    """A checkpoint's unit."""

    index: TensorIndex
    unit: StoredUnit
    gelu_new: bool = False
    """The model's own code works the tanh GELU out step by step."""


class _SteppedGelu(nn.GELU):
    """The values of gelu_new to the last bit, and the backward pass of torch's fused kernel.

    The two differ only in rounding, but flan-T5's outputs are large enough to make that 0.008.
    """

    def forward(self, z: Tensor) -> Tensor:
        y = super().forward(z)
        with torch.no_grad():
            inner = math.sqrt(2 / math.pi) * (z + 0.044715 * z.pow(3))
            y.copy_(0.5 * z * (1 + inner.tanh()))
        return y


def network_of(unit: Unit, weights: FreshWeights | TrainedWeights) -> FeedForward:
    """Fresh weights are float32 and drawn on the CPU, so a seed means the same on every device."""
    if isinstance(weights, FreshWeights):
        return _build(unit, **structs.asdict(weights))
    return _stored_network(unit, weights)


def _build(unit: Unit, **options: Any) -> FeedForward:
    """Build a unit whose facts are all known."""
    assert unit.d_model
    return FeedForward(
        unit.d_model,
        unit.d_ff,
        "swiglu" if unit.gated else "gelu",
        activation=_activation(unit),
        bias=unit.biases,
        d_out=unit.d_out,
        **options,
    )


def _stored_network(unit: Unit, trained: TrainedWeights) -> FeedForward:
    """Read one unit's values, and no other part of the checkpoint."""
    network, index, stored = _build(unit, device="meta"), trained.index, trained.unit
    for matrix, projection in projections_of(stored).items():
        linear, bias = network.get_submodule(matrix), load_bias(index, projection)
        linear.weight = nn.Parameter(load_matrix(index, projection))
        linear.register_parameter("bias", None if bias is None else nn.Parameter(bias))
    if trained.gelu_new and unit.activation == "gelu_tanh":
        network.activation = _SteppedGelu("tanh")
    _load_activation(network.activation, index, stored)
    return network


def load_matrix(index: TensorIndex, projection: Projection) -> Tensor:
    """Return a whole matrix in float32, as [out, in]."""
    grid = open_matrix(index, projection)
    return torch.from_numpy(grid.corner(*grid.shape))


def load_bias(index: TensorIndex, projection: Projection) -> Tensor | None:
    bias = read_bias(index, projection)
    return None if bias is None else torch.from_numpy(bias)


def _activation(unit: Unit) -> str | nn.Module:
    if unit.activation not in ACTIVATIONS:
        cause = f"glu can't compute this model's activation ({unit.activation}) exactly"
        raise UsageError(f"{cause}; {_STAND_IN}")
    return ACTIVATIONS[unit.activation](*unit.constants) if unit.constants else unit.activation


def _load_activation(activation: nn.Module, index: TensorIndex, stored: StoredUnit) -> None:
    """Read what an activation learns or keeps, which is stored beside the up projection."""
    parent = stored.up.weight.rsplit(".", 2)[0]
    for name, _ in list(activation.named_parameters()):
        if (values := _of_activation(index, parent, name)) is None:
            cause = f"the activation is learnt, but {parent} holds no {name} for it"
            raise InputError(index.name, f"{cause}; {_STAND_IN}")
        activation.register_parameter(name, nn.Parameter(values))
    for name in ("beta", "eps") if isinstance(activation, XIELU) else ():
        if (values := _of_activation(index, parent, name)) is not None:
            if values.numel() != 1:
                raise InputError(index.name, f"{name} in {parent} should be one number")
            setattr(activation, name, values.item())


def _of_activation(index: TensorIndex, parent: str, name: str) -> Tensor | None:
    tensors = (f"{parent}.{module}.{name}" for module in ("act_fn", "act", "activation_fn"))
    found = next(filter(index.find, tensors), None)
    return torch.tensor(stored_slices(index, found)[0].floats()) if found else None
