"""Each storage format as a grid of values, of which any window can be decoded alone.

O and I are a layer's outputs and inputs, g the group size and b the bits of a weight.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from glucli.ffn.quantization import Packing
from glucli.weights.arrays import FLOAT_TYPES, Floats, MappedTensor, Raw
from glucli.weights.grids import Grid, as_slice

Companions = Mapping[str, MappedTensor]

_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)
_E2M1_PAIRS = _E2M1[np.stack([np.arange(256) % 16, np.arange(256) // 16], axis=1)]
_AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]  # The field of a word that holds each of its 8 outputs.


class UnsupportedError(Exception):
    """The format is sound, but glu has no decoder for it."""


def _covering(span: range, size: int) -> tuple[range, slice]:
    """Return the groups of `size` that a span touches, and its place once they are decoded."""
    groups = range(span[0] // size, span[-1] // size + 1)
    skipped = groups.start * size
    return groups, slice(span.start - skipped, span.stop - skipped, span.step)


def _in_groups(shape: tuple[int, int], size: int, decode: Callable[[Any, range], Floats]) -> Grid:
    """Make a grid whose columns can only be decoded `size` at a time."""

    def read(rows: range, columns: range) -> Floats:
        groups, kept = _covering(columns, size)
        return decode(as_slice(rows), groups).reshape(len(rows), -1)[:, kept]

    return Grid(shape, read)


def _cut(groups: range, size: int) -> slice:
    return slice(groups.start * size, groups.stop * size)


def _fields(words: Raw, bits: int) -> Raw:
    """Split 32-bit words into unsigned fields along the last axis, lowest bits first."""
    octets = np.ascontiguousarray(words).view(np.uint8)
    if bits == 3:  # Fields straddle bytes, and words too.
        digits = np.unpackbits(octets, axis=-1, bitorder="little")
        return digits[..., 0::3] | digits[..., 1::3] << 1 | digits[..., 2::3] << 2
    parts = [octets >> shift & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(parts, axis=-1).reshape(*words.shape[:-1], -1)


def _plain(weight: MappedTensor) -> Grid:
    if weight.dtype not in FLOAT_TYPES:
        raise UnsupportedError
    matrix = weight.reshape(len(weight.raw), -1)  # A 1x1 convolution has two more axes.
    rows, columns = matrix.raw.shape
    across, along = matrix.raw.strides
    return Grid(
        (rows, columns), lambda r, c: matrix[as_slice(r), as_slice(c)].floats(), across < along
    )


def weight_scale(companions: Companions) -> MappedTensor | None:
    """Find the weights' scale among the many names that it has, and those of the inputs."""
    for name, scale in companions.items():
        if "scale" in name and not any(word in name for word in ("input", "act", "pre_", "_ub")):
            return MappedTensor("F8_E8M0", scale.raw) if scale.dtype == "U8" else scale
    return None


def _scaled(grid: Grid, scale: MappedTensor | None, block: tuple[int, int] | None = None) -> Grid:
    """Multiply by one scale for the tensor, for each row or for each tile."""
    if scale is None:
        return grid
    scales = scale.floats().reshape(len(scale.raw) if scale.raw.ndim else 1, -1)
    if scales.shape == (grid.shape[1], 1) and grid.shape[0] != grid.shape[1]:
        scales = scales.T  # One for each output of a matrix that is stored [I, O].
    height, width = map(_tile, grid.shape, scales.shape, block or (0, 0))

    def read(rows: range, columns: range) -> Floats:
        tiles, kept = _covering(columns, width)
        factors = scales[np.arange(rows.start, rows.stop, rows.step) // height, as_slice(tiles)]
        if len(tiles) > 1:
            factors = factors.repeat(width, axis=1)[:, kept]
        return grid.read(rows, columns) * factors

    return Grid(grid.shape, read, grid.by_columns)


def _tile(size: int, tiles: int, known: int) -> int:
    """Check the side that the header reader found. Without one, the tiles must be equal."""
    side = known or size // tiles
    if -(-size // side) != tiles:
        raise ValueError(f"{tiles} scales don't tile {size} values")
    return side


def _fp8(weight: MappedTensor, companions: Companions, packing: Packing) -> Grid:
    return _scaled(_plain(weight), weight_scale(companions), packing.block)


def _ggml(weight: MappedTensor, companions: Companions, packing: Packing) -> Grid:
    import gguf

    try:
        kind = gguf.GGMLQuantizationType[weight.dtype]
        size, size_bytes = gguf.GGML_QUANT_SIZES[kind]
        # This also builds the lookup tables of the IQ types, before threads can race to.
        gguf.dequantize(np.zeros(size_bytes, np.uint8), kind)
    except (KeyError, NotImplementedError) as error:
        raise UnsupportedError from error

    def decode(rows: slice, blocks: range) -> Floats:
        # gguf loops over rows, 16 at a time, so it gets them as one.
        packed = weight.raw[rows, _cut(blocks, size_bytes)]
        return gguf.dequantize(packed.reshape(1, -1), kind)

    rows, row_bytes = weight.raw.shape
    grid = _in_groups((rows, row_bytes // size_bytes * size), size, decode)
    return _scaled(grid, weight_scale(companions))


def _mxfp4(weight: MappedTensor, companions: Companions, packing: Packing) -> Grid:
    """Two E2M1 values a byte, low half first, and a power of two for each 32 of them."""
    octets = weight.raw.view(np.uint8).reshape(len(weight.raw), -1, 16)
    if (scales := weight_scale(companions)) is None:
        raise KeyError("scales")

    def decode(rows: slice, blocks: range) -> Floats:
        at = rows, as_slice(blocks)
        values = _E2M1_PAIRS.take(octets[at], axis=0)
        values *= scales[at].floats()[..., None, None]
        return values

    return _in_groups((len(octets), octets.shape[1] * 32), 32, decode)


def _gptq(weight: MappedTensor, companions: Companions, packing: Packing) -> Grid:
    """qweight [I·b/32, O], qzeros [I/g, O·b/32], scales [I/g, O], and each input's group."""
    if "qzeros" not in companions:  # Repacked for the Marlin kernel.
        raise UnsupportedError
    scales, packed_zeros = companions["scales"], companions["qzeros"].raw
    groups, outputs = scales.raw.shape
    bits = 32 * packed_zeros.shape[1] // outputs
    if bits not in (2, 3, 4, 8):
        raise UnsupportedError
    inputs = 32 * len(weight.raw) // bits
    zeros = _fields(packed_zeros, bits)
    # Version 1 stores each zero point less one. Symmetric ones show the version by themselves.
    if packing.format.zeros_less_one and not (zeros == 2 ** (bits - 1)).all():
        zeros = (zeros + 1) & (2**bits - 1)
    if "g_idx" in companions:
        group_of = companions["g_idx"].raw.astype(np.uint32)  # So that -1 is no index.
    else:
        group_of = np.arange(inputs) // _tile(inputs, groups, max(packing.group_size or 0, 0))

    def decode(rows: slice, spans: range) -> Floats:
        levels = _fields(weight.raw[_cut(spans, bits), rows].T, bits).astype(np.float32)
        used, group = np.unique(group_of[_cut(spans, 32)], return_inverse=True)
        levels -= zeros[used, rows].T.take(group, axis=1)
        levels *= scales[used, rows].floats().T.take(group, axis=1)
        return levels

    return _in_groups((outputs, inputs), 32, decode)


def _awq(weight: MappedTensor, companions: Companions, packing: Packing) -> Grid:
    """qweight [I, O/8], qzeros [I/g, O/8] and scales [I/g, O]: the GEMM layout."""
    scales, zeros = companions["scales"], companions["qzeros"]
    groups, outputs = scales.raw.shape
    inputs, words = weight.raw.shape
    if zeros.raw.shape != (groups, words) or 8 * words != outputs:  # A GEMV layout.
        raise UnsupportedError
    group_of = np.arange(inputs) // (inputs // groups)

    def unpack(packed: Raw) -> Floats:
        return _fields(packed, 4).reshape(-1, 8).take(_AWQ_ORDER, axis=1).astype(np.float32)

    def decode(rows: slice, spans: range) -> Floats:
        used, group = np.unique(group_of[rows], return_inverse=True)
        levels = unpack(weight.raw[rows, as_slice(spans)]).reshape(len(group), -1)
        levels -= unpack(zeros.raw[used, as_slice(spans)]).reshape(len(used), -1)[group]
        levels *= scales[used, _cut(spans, 8)].floats()[group]
        return levels

    return _in_groups((inputs, outputs), 8, decode).transposed()


DECODERS = {"fp8": _fp8, "ggml": _ggml, "mxfp4": _mxfp4, "gptq": _gptq, "awq": _awq}


def decode(weight: MappedTensor, companions: Companions, packing: Packing | None) -> Grid:
    """Return the values of one stored matrix, unpacked but otherwise as they lie."""
    if packing is None:
        return _plain(weight)
    if packing.format.decoder is None:
        raise UnsupportedError
    return DECODERS[packing.format.decoder](weight, companions, packing)
