"""GGML's types. The gguf package decodes them all; the commonest are decoded faster here."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from glucli.ffn.quantization import Packing
from glucli.weights.arrays import Floats, Raw, widened
from glucli.weights.dequantize.scaling import (
    Companions,
    UnsupportedError,
    in_groups,
    scaled,
    spread,
    weight_scale,
)
from glucli.weights.grids import Grid
from glucli.weights.tensors import GGML_BLOCKS, StoredTensor

_Decode = Callable[[Raw], Floats]
"""From a row of bytes for each block, to their values in order."""


def blocks(weight: StoredTensor, companions: Companions, packing: Packing) -> Grid:
    decode = _OWN.get(weight.dtype) or _by_library(weight.dtype)
    (size, size_bytes), (rows, row_bytes) = GGML_BLOCKS[weight.dtype], weight.shape
    grid = in_groups(
        (rows, row_bytes // size_bytes * size),
        size,
        lambda r, c: decode(weight.window(r, spread(c, size_bytes)).reshape(-1, size_bytes)),
    )
    if weight.width:
        grid = grid.reshaped((rows * size // weight.width, weight.width))
    return scaled(grid, weight_scale(companions))


def _by_library(dtype: str) -> _Decode:
    import gguf

    try:
        kind = gguf.GGMLQuantizationType[dtype]
        # This also builds the lookup tables of the IQ types, before threads can race to.
        gguf.dequantize(np.zeros(GGML_BLOCKS[dtype][1], np.uint8), kind)
    except (KeyError, NotImplementedError) as error:
        raise UnsupportedError from error
    # gguf loops over rows, 16 at a time, so it gets them as one.
    return lambda packed: gguf.dequantize(packed.reshape(1, -1), kind)


def _part(packed: Raw, start: int, stop: int) -> Raw:
    """Copy the same bytes out of each block. NumPy is fast only if it moves them as one item."""
    return packed[:, start:stop].view(f"V{stop - start}").copy().view(np.uint8)


def _half(packed: Raw, at: int, count: int = 1) -> Floats:
    return widened("F16", _part(packed, at, at + 2 * count).view("<f2"))


def _layers(octets: Raw, bits: int, run: int) -> Raw:
    """Unpack bytes of which each `run` gives all its lowest fields, then the next, and so on."""
    words = octets.view(f"V{run}").repeat(8 // bits).view(np.uint64)
    words >>= _shifts(bits, run, len(words))
    words &= (2**bits - 1) * 0x0101010101010101
    return words.view(np.uint8).reshape(len(octets), -1)


@lru_cache(16)
def _shifts(bits: int, run: int, words: int) -> Raw:
    once = np.arange(0, 8, bits, dtype=np.uint64).repeat(run // 8)
    return np.tile(once, words // len(once))


def _values(levels: Raw, zero: int, scales: Floats, offsets: Floats | None = None) -> Floats:
    """Each scale and offset is for an equal run of the levels."""
    if zero:
        levels -= zero
    run = levels.size // scales.size
    values = scales.repeat(run)  # Faster than broadcasting over so short a run.
    values *= levels.view(np.int8).ravel()
    if offsets is not None:
        values -= offsets.repeat(run)
    return values


def _q4_0(packed: Raw) -> Floats:
    return _values(_layers(_part(packed, 2, 18), 4, 16), 8, _half(packed, 0))


def _q5_0(packed: Raw) -> Floats:
    levels = _layers(_part(packed, 6, 22), 4, 16)
    levels |= np.unpackbits(_part(packed, 2, 6), bitorder="little").reshape(levels.shape) * 16
    return _values(levels, 16, _half(packed, 0))


def _q8_0(packed: Raw) -> Floats:
    return _values(_part(packed, 2, 34), 0, _half(packed, 0))


def _k_quant(packed: Raw, *, fifth_bit: bool) -> Floats:
    """Eight runs of 32, whose 6-bit scales and offsets share three words."""
    levels = _layers(_part(packed, packed.shape[1] - 128, packed.shape[1]), 4, 32)
    if fifth_bit:
        levels |= _layers(_part(packed, 16, 48), 1, 32) * 16
    words = _part(packed, 4, 16).view("<u4").T.copy()
    own, shared = words[:2], words[2] >> np.array([[0], [4]], np.uint32)
    six_bits = np.empty((2, len(packed), 2), np.uint32)
    six_bits[..., 0] = own & 0x3F3F3F3F
    six_bits[..., 1] = shared & 0x0F0F0F0F | own >> 2 & 0x30303030
    scales, offsets = _values(six_bits.view(np.uint8), 0, _half(packed, 0, 2).T).reshape(2, -1)
    return _values(levels, 0, scales, offsets)


def _q6_k(packed: Raw) -> Floats:
    levels = _layers(_part(packed, 0, 128), 4, 64)
    levels |= _layers(_part(packed, 128, 192), 2, 32) * 16
    return _values(levels, 32, _values(_part(packed, 192, 208), 0, _half(packed, 208)))


_OWN: dict[str, _Decode] = {
    "Q4_0": _q4_0,
    "Q5_0": _q5_0,
    "Q8_0": _q8_0,
    "Q4_K": partial(_k_quant, fifth_bit=False),
    "Q5_K": partial(_k_quant, fifth_bit=True),
    "Q6_K": _q6_k,
}
