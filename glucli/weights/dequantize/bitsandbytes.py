"""The 4-bit and 8-bit formats of bitsandbytes."""

from math import prod

import numpy as np

from glucli.checkpoints.packing import quant_state
from glucli.ffn.quantization import Packing
from glucli.weights.arrays import Floats
from glucli.weights.dequantize.floats import nibble_values
from glucli.weights.dequantize.scaling import Companions, UnsupportedError, factors, numbers, tiled
from glucli.weights.grids import Grid, as_slice
from glucli.weights.tensors import StoredTensor, covering, held


def eight_bit(weight: StoredTensor, companions: Companions, packing: Packing) -> Grid:
    """SCB is each row's largest magnitude."""
    if "weight_format" in companions and companions["weight_format"].window().any():
        raise UnsupportedError  # Tiled for one generation of GPUs.
    steps = held("F32", companions["SCB"].floats() / 127)
    return tiled(np.multiply, numbers(weight), factors(steps))


def four_bit(weight: StoredTensor, companions: Companions, packing: Packing) -> Grid:
    """The matrix is flattened, so blocks run across rows. Its bytes may be typed as floats."""
    records = (each for name, each in companions.items() if name.startswith("quant_state"))
    state = quant_state(b"".join(record.window().tobytes() for record in records))
    if min(state.shape) < 1 or not state.blocksize:
        raise UnsupportedError
    codebook, peaks = companions["quant_map"].floats(), companions["absmax"]
    if "nested_absmax" in companions:
        if peaks.dtype != "U8":
            raise ValueError(f"a nested absmax holds bytes, not {peaks.dtype}")
        outer = numbers(companions["nested_absmax"]).transposed()
        codes = companions["nested_quant_map"].floats().take(peaks.window().ravel())
        nested = tiled(np.multiply, _row(codes), outer, (1, state.nested_blocksize))
        blocks = nested.read(range(1), range(len(codes)))[0] + np.float32(state.nested_offset)
    else:
        blocks = peaks.floats()
    octets, width = weight.retyped("U8"), state.shape[1]

    def read(_: range, places: range) -> Floats:
        items, wanted = covering(places, 2 * octets.shape[1])
        values = nibble_values(octets.window(items).reshape(1, -1), codebook, high_first=True)
        return values[:, wanted]

    flat = tiled(
        np.multiply, Grid((1, prod(state.shape)), read), _row(blocks), (1, state.blocksize)
    )

    def whole_rows(rows: range, columns: range) -> Floats:
        values = flat.read(range(1), range(rows[0] * width, (rows[-1] + 1) * width))
        return values.reshape(-1, width)[:: rows.step, as_slice(columns)]

    return Grid(state.shape, whole_rows)


def _row(values: Floats) -> Grid:
    return numbers(held("F32", values[None]))
