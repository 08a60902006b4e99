"""What a unit costs to run and to train."""

from math import ceil

from glucli.ffn.activations import ACTIVATIONS
from glucli.ffn.dtypes import BITS, bytes_of
from glucli.ffn.model import Unit, known_product
from glucli.ffn.schemes import SCHEMES, MatrixSite


def forward_flops(unit: Unit, tokens: int = 1) -> int | None:
    """Count a multiply and an add for each weight; biases and activations are left out."""
    return known_product(unit.weights, 2 * tokens)


# transformers writes these out step by step, and each step keeps its input.
_SAVED_WIDTHS_AS_SPELT = {
    "gelu_new": 5,
    "gelu_python_tanh": 5,
    "gelu_accurate": 5,
    "gelu_python": 4,
    "gelu_fast": 8,
}


def saved_hidden_values(unit: Unit, fused: bool = False, spelling: str | None = None) -> int | None:
    """Count the values of width F that the backward pass needs for one token."""
    known = ACTIVATIONS.get(unit.activation or "")
    widths = _SAVED_WIDTHS_AS_SPELT.get(spelling or "", known.saved_widths if known else None)
    if unit.gated is None or unit.d_ff is None:
        return None
    if fused:  # What enters the activation and the product, and what enters down.
        return (3 if unit.gated else 1 if widths == 1 else 2) * unit.d_ff
    return None if widths is None else (widths + 2 * unit.gated) * unit.d_ff


def saved_values(unit: Unit, tokens: int = 1) -> int | None:
    """Count the values that eager PyTorch keeps for the backward pass: x, and some of width F."""
    hidden = saved_hidden_values(unit)
    return None if hidden is None or unit.d_model is None else tokens * (unit.d_model + hidden)


def compute_dtype(dtype: str) -> str:
    """Gradients and activations take at least 16 bits, however small the weights are."""
    return dtype if BITS[dtype] >= 16 else "bfloat16"


def quantized_bytes(
    unit: Unit, quant: str, group_size: int | None, layer: int = 0, depth: int = 1
) -> int:
    """Count a unit in a scheme, with its scales. Biases stay at 16 bits."""
    scheme, bits = SCHEMES[quant], 0.0
    chosen = group_size if group_size and scheme.group_sizes else scheme.group
    for name, (rows, columns) in (unit.shapes or {}).items():
        site = MatrixSite(columns, name == "down", layer, depth)
        group = columns if chosen < 0 else chosen
        stored = scheme.substitute(site) if columns % group else None
        whole, scales = divmod(scheme.meant_bits(site), 1)
        bits += rows * columns * (stored.bits if stored else whole + scales * scheme.group / group)
    return ceil(bits / 8) + bytes_of((unit.params or 0) - (unit.weights or 0), "bfloat16")


def decode_seconds(active_bytes: int, gigabytes_per_second: float) -> float:
    """Return the floor on a token's latency: decoding reads every active weight once."""
    return active_bytes / (gigabytes_per_second * 1e9)
