"""What a unit costs to run and to train."""

import re

from glucli.ffn.dtypes import BITS, bytes_of
from glucli.ffn.model import Unit, known_product

OPTIMIZER_STATES = {"adamw": 2, "momentum": 1, "sgd": 0}
"""Float32 values that each optimizer keeps for a parameter."""

# The [F] vectors that a plain network saves for each token; a gate adds the product's two factors.
# Some activations differentiate from their output. Most keep their input too, a scaled sigmoid
# keeps that sigmoid, and each clamp keeps its input.
_SAVED_WIDTHS = {
    activation: widths
    for widths, activations in {
        1: "identity relu sigmoid tanh",
        2: "gelu gelu_tanh hardswish laplace leaky_relu mish prelu relu2 relu6 silu sqrtsoftplus",
        3: "gelu_10 quick_gelu swish",
        5: "clamped_swiglu",
    }.items()
    for activation in activations.split()
}


def forward_flops(unit: Unit, tokens: int = 1) -> int | None:
    """Count a multiply and an add for each weight; biases and activations are left out."""
    return known_product(unit.weights, 2 * tokens)


def saved_values(unit: Unit, tokens: int = 1) -> int | None:
    """Count the values that eager PyTorch keeps for the backward pass: x, and some of width F."""
    # A clamped gate's name may end in its own α and limit.
    widths = _SAVED_WIDTHS.get(re.sub(r"(?<=clamped_swiglu)_.*", "", unit.activation or ""))
    if widths is None or unit.gated is None or unit.d_model is None or unit.d_ff is None:
        return None
    return tokens * (unit.d_model + (widths + 2 * unit.gated) * unit.d_ff)


def compute_dtype(dtype: str) -> str:
    """Gradients and activations take at least 16 bits, however small the weights are."""
    return dtype if BITS[dtype] >= 16 else "bfloat16"


def optimizer_bytes(params: int, dtype: str, optimizer: str) -> int:
    """Count the optimizer's state, and the float32 master copy that narrower weights need."""
    if BITS[dtype] >= 32:
        return bytes_of(params * OPTIMIZER_STATES[optimizer], dtype)
    return bytes_of(params * (OPTIMIZER_STATES[optimizer] + 1), "float32")


def decode_seconds(active_bytes: int, gigabytes_per_second: float) -> float:
    """Return the floor on a token's latency: decoding reads every active weight once."""
    return active_bytes / (gigabytes_per_second * 1e9)
