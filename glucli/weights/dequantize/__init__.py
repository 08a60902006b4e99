"""Each storage format as a grid of values, of which any window can be decoded alone.

A file is decoded as its loader would, and never repaired. O and I are a layer's outputs and
inputs, g the group size and b the bits of a weight.
"""

import numpy as np

from glucli.ffn.quantization import Packing
from glucli.weights.arrays import FLOAT_TYPES
from glucli.weights.dequantize import bitsandbytes, floats, ggml, integers
from glucli.weights.dequantize.scaling import Companions, UnsupportedError, numbers, tiled
from glucli.weights.grids import Grid
from glucli.weights.tensors import StoredTensor

DECODERS = {
    "awq": integers.awq,
    "bnb-4bit": bitsandbytes.four_bit,
    "bnb-8bit": bitsandbytes.eight_bit,
    "ct-int": integers.compressed_tensors,
    "fp8": floats.fp8,
    "ggml": ggml.blocks,
    "gptq": integers.gptq,
    "int8": integers.int8,
    "mlx": integers.mlx,
    "mxfp4": floats.mxfp4,
    "nvfp4": floats.nvfp4,
}
# ModelOpt's and torchao's AWQ multiply the layer's inputs by these.
INPUT_FACTORS = ("pre_quant_scale", "act_pre_scale")


def decode(weight: StoredTensor, companions: Companions, packing: Packing | None) -> Grid:
    """Return the values of one stored matrix, unpacked but otherwise as they lie."""
    if packing is None and weight.dtype in FLOAT_TYPES:
        return numbers(weight)
    if packing is None or packing.format.decoder is None:
        raise UnsupportedError
    grid = DECODERS[packing.format.decoder](weight, companions, packing)
    for name in companions.keys() & INPUT_FACTORS:
        grid = tiled(np.multiply, grid, numbers(companions[name]).reshaped((1, grid.shape[1])))
    return grid
