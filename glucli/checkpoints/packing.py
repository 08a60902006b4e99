"""What a quantized module holds, from the names, types and shapes of its tensors.

O and I are a matrix's outputs and inputs. Configs exempt modules from quantization, so each
module is judged by itself.
"""

import struct
from collections.abc import Callable, Mapping
from math import prod

import msgspec
from msgspec import Struct

from glucli.ffn.quantization import FORMATS, Packing, ggml_format
from glucli.formats.binary.tensors import Tensor

Shape = tuple[int | None, ...]
UNKNOWN_SHAPE: Shape = (None, None)
_MAX_RECORD_BYTES = 4096


class PackedModule(Struct, frozen=True):
    """One module's tensors, and the means to learn what their headers don't say."""

    tensors: Mapping[str, Tensor]
    """By suffix."""
    read: Callable[[str], bytes]
    declared: Packing
    """What the config says of this module."""

    def shape(self, suffix: str) -> tuple[int, ...]:
        return self.tensors[suffix].shape if suffix in self.tensors else ()

    def record(self, suffix: str) -> bytes:
        """Return the data of a small tensor that describes the others, or nothing."""
        small = suffix in self.tensors and self.tensors[suffix].stored_bytes <= _MAX_RECORD_BYTES
        return self.read(suffix) if small else b""

    def recorded_shape(self, suffix: str) -> tuple[int, int] | None:
        data = self.record(suffix)
        code = {8: "<2i", 16: "<2q"}.get(len(data))
        rows, columns = struct.unpack(code, data) if code else (0, 0)
        return (rows, columns) if rows > 0 and columns > 0 else None


class Layout(Struct, frozen=True):
    shape: Shape
    """Logical, with None for a size that can't be told."""
    packing: Packing | None = None
    count: int | None = None
    """Its weights, where they are known but the shape is not."""
    dtype: str = ""
    """The number type, where the format leaves it open."""

    @property
    def label(self) -> str:
        """For people only."""
        return self.packing.label(self.dtype) if self.packing else self.dtype

    @property
    def weights(self) -> int | None:
        sizes = [size for size in self.shape if size is not None]
        return prod(sizes) if len(sizes) == len(self.shape) else self.count


def layout_of(suffix: str, stored: PackedModule) -> Layout:
    """Describe a module whose values are in the tensor with this suffix."""
    return READERS[suffix](stored) or _packed("unknown", UNKNOWN_SHAPE)


def _packed(name: str, shape: Shape, bits: int | None = None, group: int | None = None) -> Layout:
    return Layout(shape, Packing(FORMATS[name], bits, group))


def _grouped(name: str, shape: tuple[int, ...], bits: int, groups: int) -> Layout:
    """Find the inputs that share a scale. A last, shorter group leaves a power of two."""
    if groups <= 1:
        return _packed(name, shape, bits, -1)
    size, rest = divmod(shape[-1], groups)
    return _packed(name, shape, bits, 1 << size.bit_length() if rest else size)


def _gptq_or_awq(stored: PackedModule) -> Layout | None:
    shapes = stored.shape("qweight"), stored.shape("scales")
    if [len(shape) for shape in shapes] != [2, 2] or 0 in shapes[0] + shapes[1]:
        return None
    (rows, columns), (groups, outputs) = shapes
    if stored.tensors["qweight"].dtype == "I16":  # Its scales are padded, as are GEMV's.
        return _packed("awq-gemv-fast", (4 * rows, columns), 4)
    zeros = stored.shape("qzeros")
    if len(zeros) == 2 and rows == groups == zeros[0]:
        return _packed("awq-gemv", (rows, 8 * columns), 4)
    if outputs == 8 * columns:
        return _grouped("awq", (outputs, rows), 4, groups)
    bits = 32 * zeros[-1] // outputs if zeros else stored.declared.bits
    if outputs != columns or not isinstance(bits, int) or not 1 < bits <= 8:
        return None
    # Its versions have the same shapes.
    name = stored.declared.format.name if stored.declared.format.decoder == "gptq" else "gptq"
    return _grouped(name, (outputs, 32 * rows // bits), bits, groups)


def _marlin(stored: PackedModule) -> Layout | None:
    match stored.shape("B"), stored.shape("s"):
        case (rows, columns), (groups, outputs) if columns == 2 * outputs:
            return _grouped("marlin", (outputs, 16 * rows), 4, groups)
    return None


def _float4(packed: tuple[int, ...], scales: tuple[int, ...]) -> Layout | None:
    """Two values a byte, with a scale for every 16 in NVFP4 and for every 32 in MXFP4."""
    if len(packed) < 2 or not scales or not scales[-1]:
        return None
    group = 2 * packed[-1] // scales[-1]
    name = {16: "nvfp4", 32: "mxfp4"}.get(group)
    shape = (*packed[:-1], 2 * packed[-1])
    return _packed(name, shape, 4, group) if name else None


def _compressed_tensors(stored: PackedModule) -> Layout | None:
    packed, scales = stored.shape("weight_packed"), stored.shape("weight_scale")
    if stored.tensors["weight_packed"].dtype == "U8":
        return _float4(packed, scales)
    if len(packed) < 2 or not scales:
        return None
    recorded = stored.recorded_shape("weight_shape")
    if recorded and 0 < (bits := 32 * packed[-1] // recorded[1]) <= 8:
        return _grouped("ct-int", (*packed[:-1], recorded[1]), bits, scales[-1])
    return _packed("ct-int", (*packed[:-1], None))


def _mxfp4_blocks(stored: PackedModule) -> Layout | None:
    match stored.shape("blocks"):
        case (*outer, blocks, 16) if outer:
            return _packed("mxfp4", (*outer, 32 * blocks), 4, 32)
    return None


def _hqq(stored: PackedModule) -> Layout:
    return _packed("hqq", stored.recorded_shape("shape") or UNKNOWN_SHAPE)


def _exl2(stored: PackedModule) -> Layout:
    """The outputs are padded, so only the partner matrix can tell them."""
    return _packed("exl2", (None, next(iter(stored.shape("q_invperm")), None)))


class _QuantState(Struct):
    shape: tuple[int, int] = (0, 0)
    blocksize: int | None = None


def _bitsandbytes(stored: PackedModule) -> Layout:
    """The packed bytes can be labelled as any type, and the shape is in a JSON record."""
    suffix = next((name for name in stored.tensors if name.startswith("quant_state")), "")
    count, kind = 2 * stored.tensors["weight"].stored_bytes, suffix[-3:].upper() or "4-bit"
    try:
        state = msgspec.json.decode(stored.record(suffix), type=_QuantState)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        state = _QuantState()
    fits = min(state.shape) > 0 and 0 <= count - prod(state.shape) <= 1
    packing = Packing(FORMATS["bnb-4bit"], 4, state.blocksize)
    return Layout(state.shape if fits else UNKNOWN_SHAPE, packing, count, kind)


def _mlx(stored: PackedModule) -> Layout | None:
    """Shapes give only the product of bits and group size, so the config must tell one."""
    packed, scales = stored.shape("weight"), stored.shape("scales")
    if len(packed) < 2 or not scales or not scales[-1]:
        return None
    group = stored.declared.group_size
    if not group or group < 1 or 32 * packed[-1] % (scales[-1] * group):
        return _packed("mlx", (*packed[:-1], None))
    inputs = scales[-1] * group
    return _packed("mlx", (*packed[:-1], inputs), 32 * packed[-1] // inputs, group)


def _tile(size: int, tiles: int, declared: int) -> int:
    """Return one side of a scaling tile. The last may be short, so dividing can mislead."""
    sides = (side for side in (declared, 128, 64, 32) if side)
    return next((side for side in sides if -(-size // side) == tiles), -(-size // tiles))


def _float8(stored: PackedModule, scales: tuple[int, ...]) -> Layout:
    shape = stored.shape("weight")
    if len(scales) == len(shape) >= 2 and scales[-1] > 1 and scales[-2] > 0:
        rows, columns = stored.declared.block or (0, 0)
        block = _tile(shape[-2], scales[-2], rows), _tile(shape[-1], scales[-1], columns)
        powers = any(tensor.dtype in ("U8", "F8_E8M0") for tensor in stored.tensors.values())
        name = "mxfp8" if powers and block == (1, 32) else "fp8"
        return Layout(shape, Packing(FORMATS[name], 8, block=block))
    return _packed("fp8", shape, 8)


def _weight(stored: PackedModule) -> Layout | None:
    """A tensor called weight may be packed too: its siblings tell."""
    weight = stored.tensors["weight"]
    scales = next((stored.shape(name) for name in _SCALES if name in stored.tensors), None)
    if "absmax" in stored.tensors:
        return _bitsandbytes(stored)
    if weight.dtype == "U32" and "scales" in stored.tensors:
        return _mlx(stored)
    if weight.dtype.startswith("F8"):
        return _float8(stored, scales or ())
    if "SCB" in stored.tensors:
        return _packed("bnb-8bit", weight.shape, 8)
    if weight.dtype == "I8" and scales is not None:
        # DeepSeek's FP4 experts are labelled I8, beside exponent-only scales.
        packed = any(tensor.dtype == "F8_E8M0" for tensor in stored.tensors.values())
        return _float4(weight.shape, scales) if packed else _packed("int8", weight.shape, 8)
    if weight.dtype in _INTEGERS and len(weight.shape) > 1:
        return _float4(weight.shape, scales or ()) if weight.dtype == "U8" else None
    if weight.dtype in _PLAIN:
        return Layout(weight.shape, dtype=weight.dtype)
    bits = 8 * weight.stored_bytes / (prod(weight.shape) or 1)
    kind = FORMATS["narrow-float"] if weight.dtype.startswith("F") else ggml_format(weight.dtype)
    return Layout(weight.shape, Packing(kind, bits), dtype=weight.dtype)


_SCALES = ("weight_scale_inv", "weight_scale", "scale", "scales")
_INTEGERS = frozenset({"U8", "I8", "U16", "I16", "U32", "I32"})
_PLAIN = _INTEGERS | {"F64", "F32", "F16", "BF16", "I64", "U64", "BOOL", "C64"}

READERS: dict[str, Callable[[PackedModule], Layout | None]] = {
    "qweight": _gptq_or_awq,
    "weight_packed": _compressed_tensors,
    "blocks": _mxfp4_blocks,
    "B": _marlin,
    "W_q": _hqq,
    "q_weight": _exl2,
    "weight": _weight,
    # AQLM, EXL3, quanto and torchao: known to be packed, in ways that glu doesn't read.
    **dict.fromkeys(("codes", "trellis", "_data", "_data._data", "qdata"), lambda stored: None),
}
"""By the suffix of the tensor that holds the values."""

# What quantizers store beside a weight. Some, such as scale, are parameters anywhere else.
_SIDE_TENSORS = """qzeros scales g_idx biases SCB weight_format weight_scale weight_scale_inv
    weight_scale_2 weight_shape weight_zero_point weight_g_idx weight_global_scale input_scale
    input_zero_point input_global_scale pre_quant_scale output_scale activation_scale input_scale_ub
    q_invperm q_perm q_scale q_scale_max q_groups codebooks suh svh workspace k_scale v_scale
    kv_scale k_zero_point v_zero_point input_min input_max output_min output_max _extra_state"""
QUANTIZER_ONLY = frozenset(_SIDE_TENSORS.split())
_HQQ = """zero shape nbits group_size axis packing unpack_view_dtype view_as_float quant_scale
    quant_zero channel_wise optimize round_zero compute_dtype encoded_state_dict offload_meta
    stores_quant_config"""
SUFFIXES = frozenset({"bias", "scale", "s", *READERS, *QUANTIZER_ONLY, *_HQQ.split()})
