"""A Unit as a torch module, with fresh weights or with a checkpoint's."""

from collections.abc import Mapping
from typing import Any

import torch
from msgspec import Struct, structs
from torch import nn

from glucli.errors import InputError, UsageError, choose
from glucli.ffn.model import Unit
from glucli.formats.tensors import TensorIndex
from glucli.identify.stored import StoredUnit
from glucli.nn import ACTIVATIONS, ClampedSwish, FeedForward
from glucli.runtime.values import load_bias, load_matrix, stored_slices


class Start(Struct, frozen=True):
    """How fresh weights start. These are FeedForward's options of the same names."""

    beta: float | None = None
    learn_beta: bool = False
    layers: int | None = None
    gate_bias: float | None = None
    init_scale: float = 1.0


def activation_named(name: str) -> str:
    """Return the one name that glu uses for an activation: gelu_tanh for gelu_new."""
    make = choose("activation", name, ACTIVATIONS)
    return next(first for first, other in ACTIVATIONS.items() if other is make)


def network_of(unit: Unit, config: Mapping[str, Any], **options: Any) -> FeedForward:
    """Build a unit whose facts are all known. `config` may hold its activation's constants."""
    assert unit.d_model
    if unit.activation not in ACTIVATIONS:
        raise UsageError(
            f"glu can't compute this model's activation ({unit.activation}) exactly; "
            "name one to stand in for it with --activation"
        )
    activation: str | nn.Module | None = unit.activation
    if activation == "clamped_swiglu":
        keys = {"beta": "swiglu_alpha", "limit": "swiglu_limit"}
        activation = ClampedSwish(**{k: float(config[v]) for k, v in keys.items() if config.get(v)})
    return FeedForward(
        unit.d_model,
        unit.d_ff,
        "swiglu" if unit.gated else "gelu",
        activation=activation,
        bias=unit.biases,
        d_out=unit.d_out,
        **options,
    )


def fresh_network(unit: Unit, config: Mapping[str, Any], start: Start) -> FeedForward:
    """Draw float32 weights on the CPU, so that a seed means the same on every device."""
    return network_of(unit, config, **structs.asdict(start))


def stored_network(
    unit: Unit, config: Mapping[str, Any], index: TensorIndex, stored: StoredUnit
) -> FeedForward:
    """Read one unit's values, and no other part of the checkpoint."""
    network = network_of(unit, config, device="meta")
    for name, projection in {"gate": stored.gate, "up": stored.up, "down": stored.down}.items():
        if projection:
            linear, bias = network.get_submodule(name), load_bias(index, projection)
            linear.weight = nn.Parameter(load_matrix(index, projection))
            linear.register_parameter("bias", None if bias is None else nn.Parameter(bias))
    for name, _ in list(network.activation.named_parameters()):
        network.activation.register_parameter(name, _learnt(index, stored, name))
    return network


def _learnt(index: TensorIndex, stored: StoredUnit, name: str) -> nn.Parameter:
    """Read a parameter of the activation, which is stored beside the up projection."""
    parent = stored.up.weight.rsplit(".", 2)[0]
    for tensor in (f"{parent}.{module}.{name}" for module in ("act_fn", "act", "activation_fn")):
        if index.find(tensor):
            return nn.Parameter(torch.tensor(stored_slices(index, tensor)[0].floats()))
    raise InputError(
        index.name,
        f"the activation is learnt, but {parent} holds no {name} for it; "
        "name one to stand in for it with --activation",
    )
