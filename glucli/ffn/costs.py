"""What a unit costs to run and to train."""

from glucli.ffn.activations import ACTIVATIONS
from glucli.ffn.dtypes import BITS, bytes_of
from glucli.ffn.model import Unit, known_product

OPTIMIZER_STATES = {"adamw": 2, "momentum": 1, "sgd": 0}
"""Float32 values that each optimizer keeps for a parameter."""


def forward_flops(unit: Unit, tokens: int = 1) -> int | None:
    """Count a multiply and an add for each weight; biases and activations are left out."""
    return known_product(unit.weights, 2 * tokens)


def saved_values(unit: Unit, tokens: int = 1) -> int | None:
    """Count the values that eager PyTorch keeps for the backward pass: x, and some of width F."""
    known = ACTIVATIONS.get(unit.activation or "")
    widths = known.saved_widths if known else None
    if widths is None or unit.gated is None or unit.d_model is None or unit.d_ff is None:
        return None
    # A gate adds the product's two factors.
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
