"""Formats of 8-bit and 4-bit floats."""

from functools import lru_cache
from math import prod

import numpy as np

from glucli.ffn.quantization import Packing
from glucli.weights.arrays import FLOAT_TYPES, Floats, Raw, looked_up
from glucli.weights.dequantize.scaling import (
    Companions,
    UnsupportedError,
    factors,
    in_groups,
    kept,
    numbers,
    scaled,
    tiled,
    weight_scale,
)
from glucli.weights.grids import Grid
from glucli.weights.tensors import StoredTensor

_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def nibble_values(octets: Raw, codebook: Floats, *, high_first: bool = False) -> Floats:
    """Replace each half of each byte with its entry of 16."""
    codes = octets if octets.shape[-1] % 2 else np.ascontiguousarray(octets).view("<u2")
    return looked_up(_code_values(codebook.tobytes(), codes.itemsize, high_first), codes)


@lru_cache(8)
def _code_values(codebook: bytes, code_bytes: int, high_first: bool) -> Floats:
    entries = np.frombuffer(codebook, np.float32).reshape(16)
    shifts = 4 * (np.arange(2 * code_bytes) ^ high_first)
    return entries.take(np.arange(256**code_bytes)[:, None] >> shifts & 15)


def fp8(weight: StoredTensor, companions: Companions, packing: Packing) -> Grid:
    values = weight if weight.dtype in FLOAT_TYPES else weight.retyped("F8_E4M3")  # MLX's words.
    return scaled(numbers(values), weight_scale(companions), packing.block)


def _e2m1(weight: StoredTensor) -> Grid:
    """Two values a byte, the low half first. gpt-oss gives each 16 bytes an axis of their own."""
    octets = weight.retyped("U8")
    size = 2 * prod(octets.shape[2:])
    shape = octets.shape[0], octets.shape[1] * size
    return in_groups(shape, size, lambda r, c: nibble_values(octets.window(r, c), _E2M1))


def mxfp4(weight: StoredTensor, companions: Companions, packing: Packing) -> Grid:
    """A power of two for each 32 values."""
    if (scales := weight_scale(companions)) is None:
        raise UnsupportedError
    return scaled(_e2m1(weight), scales, (1, 32))


def nvfp4(weight: StoredTensor, companions: Companions, packing: Packing) -> Grid:
    """An FP8 scale for each 16 values, and one for the tensor."""
    if (scales := weight_scale(companions, "F8_E4M3")) is None:
        raise UnsupportedError
    groups = numbers(scales)
    # compressed-tensors stores the inverse of what ModelOpt does, and MLX has neither.
    for name, operation in (("weight_global_scale", np.divide), ("weight_scale_2", np.multiply)):
        if name in companions:
            groups = tiled(operation, groups, factors(companions[name]))
    return tiled(np.multiply, _e2m1(weight), kept(groups), (1, 16))
