"""Formats whose weight is (level − zero point) × scale, or level × scale + offset."""

from collections.abc import Callable

import numpy as np

from glucli.ffn.quantization import Packing
from glucli.weights.arrays import Raw
from glucli.weights.dequantize.fields import Unpack, in_planes, low_first, turned
from glucli.weights.dequantize.scaling import (
    Companions,
    UnsupportedError,
    factors,
    in_groups,
    indexed,
    numbers,
    spread,
    tiled,
    weight_scale,
)
from glucli.weights.grids import Grid
from glucli.weights.tensors import StoredTensor, covering, held

_AWQ_ORDER = (0, 4, 1, 5, 2, 6, 3, 7)  # The field of a word that holds each of its 8 outputs.
_RUN = 32  # So many fields fill whole words, whatever their bits.


def _levels(
    words: Callable[[range, range], Raw],
    shape: tuple[int, int],
    bits: int,
    zero: int = 0,
    unpack: Unpack = low_first,
) -> Grid:
    """Unpack rows of 32-bit words, less `zero`: none, or the middle level.

    They stay bytes if a byte has room to subtract a zero point, which is far faster there.
    """
    row_words = -(-shape[1] * bits // 32)

    def decode(rows: range, runs: range) -> Raw:
        span = spread(runs, bits)
        levels = unpack(words(rows, range(span.start, min(span.stop, row_words))), bits)
        if zero:
            levels = np.subtract(levels, zero, out=levels).view(np.int8)
        return levels.view(np.int8) if bits < 8 else levels.astype(np.float32)

    return in_groups(shape, _RUN, decode)


def _as_floats(levels: Grid) -> Grid:
    return Grid(levels.shape, lambda r, c: levels.read(r, c).astype(np.float32, copy=False))


def _affine(
    levels: Grid, zeros: Grid | None, scales: Grid, packing: Packing, group_of: Raw | None
) -> Grid:
    """Zero points and scales are [O, groups]. Groups are runs, unless they are listed."""
    block = packing.block or (0, max(packing.group_size or 0, 0))

    def combined(operation: np.ufunc, grid: Grid, groups: Grid) -> Grid:
        if group_of is None:
            return tiled(operation, grid, groups, block)
        return indexed(operation, grid, groups, group_of)

    centred = combined(np.subtract, levels, zeros) if zeros else levels
    return combined(np.multiply, _as_floats(centred), scales)


def _group_order(companions: Companions) -> Raw | None:
    """compressed-tensors marks an order that was never set with -1."""
    order = companions["weight_g_idx"].window() if "weight_g_idx" in companions else None
    return None if order is None or -1 in order else order


def compressed_tensors(weight: StoredTensor, companions: Companions, packing: Packing) -> Grid:
    """weight_packed [O, I·b/32], weight_scale [O, I/g] and weight_zero_point [O·b/32, I/g]."""
    if not packing.bits:
        raise UnsupportedError
    bits, inputs = int(packing.bits), int(companions["weight_shape"].window().flat[-1])
    outputs, words = weight.shape
    if words != -(-inputs * bits // 32):  # Early versions left the last bits of a word unused.
        raise UnsupportedError
    stored, middle = companions.get("weight_zero_point"), 2 ** (bits - 1)
    levels = _levels(weight.window, (outputs, inputs), bits, middle)
    if stored and stored.dtype == "I32":
        unpacked = low_first(stored.window().T, bits)[:, :outputs].T
        stored = held("I8", (unpacked - middle).view(np.int8))
    else:  # Such a zero point may be any number.
        levels = _as_floats(levels)
    zeros, scales = factors(stored) if stored else None, factors(companions["weight_scale"])
    return _affine(levels, zeros, scales, packing, _group_order(companions))


def int8(weight: StoredTensor, companions: Companions, packing: Packing) -> Grid:
    """A byte a weight, with scales for the tensor, each row or each group."""
    scale = weight_scale(companions)
    assert scale  # The format is known by it.
    stored = companions.get("weight_zero_point") or companions.get("zero_point")
    zeros = factors(stored) if stored and stored.window().any() else None
    order = _group_order(companions)
    return _affine(numbers(weight), zeros, factors(scale), packing, order)


def mlx(weight: StoredTensor, companions: Companions, packing: Packing) -> Grid:
    """weight [O, I·b/32], with scales and offsets (`biases`) [O, I/g]."""
    if not packing.bits:
        raise UnsupportedError
    bits, (outputs, words) = int(packing.bits), weight.shape
    levels = _levels(weight.window, (outputs, 32 * words // bits), bits)
    grid = tiled(np.multiply, _as_floats(levels), factors(companions["scales"]))
    return tiled(np.add, grid, factors(companions["biases"]))


def gptq(weight: StoredTensor, companions: Companions, packing: Packing) -> Grid:
    """qweight [I·b/32, O], qzeros [I/g, O·b/32], scales [I/g, O], and each input's group."""
    if "qzeros" not in companions or weight.dtype != "I32":  # Repacked for a kernel.
        raise UnsupportedError
    scales, words = companions["scales"], companions["qzeros"].window()
    outputs = scales.shape[1]
    bits = 32 * words.shape[1] // outputs
    planar = bits in (5, 6, 7) or (bits == 3 and packing.format.planar)
    unpack = in_planes if planar else low_first
    if not packing.format.zeros_less_one:
        zeros = unpack(words, bits)
    elif 32 % bits:
        zeros = (unpack(words, bits) + 1) & (2**bits - 1)
    else:  # The loader adds to whole words, so a field that overflows carries into the next.
        zeros = unpack(words.view(np.uint32) + (2**32 - 1) // (2**bits - 1), bits)
    symmetric = bool((zeros == 2 ** (bits - 1)).all())
    shape, middle = (outputs, 32 * weight.shape[0] // bits), symmetric * 2 ** (bits - 1)
    return _affine(
        _levels(lambda rows, span: turned(weight.window(span, rows)), shape, bits, middle, unpack),
        None if symmetric else factors(held("U8", zeros)).transposed(),
        factors(scales).transposed(),
        packing,
        companions["g_idx"].window() if "g_idx" in companions else None,
    )


def awq(weight: StoredTensor, companions: Companions, packing: Packing) -> Grid:
    """qweight [I, O/8], qzeros [I/g, O/8] and scales [I/g, O]: the GEMM layout."""
    scales, zeros = companions["scales"], companions["qzeros"]
    (groups, outputs), (inputs, words) = scales.shape, weight.shape
    if zeros.shape != (groups, words) or 8 * words != outputs:  # A GEMV layout.
        raise UnsupportedError

    def read(rows: range, columns: range) -> Raw:
        # Turn the words over, not the values: the other side of a comparison lies by outputs.
        spans, wanted = covering(rows, 8)
        return _awq_fields(weight.window(columns, spans))[wanted]

    offsets = factors(held("U8", _awq_fields(zeros.window())))
    return _affine(
        Grid((outputs, inputs), read), offsets, factors(scales).transposed(), packing, None
    )


def _awq_fields(words: Raw) -> Raw:
    """From [N, O/8] to [O, N]."""
    rows = turned(words).view(np.uint32)
    fields = np.empty((len(rows), 8, rows.shape[1]), np.uint8)
    for output, field in enumerate(_AWQ_ORDER):
        fields[:, output] = rows >> 4 * field
    fields &= 15
    return fields.view(np.int8).reshape(-1, rows.shape[1])
