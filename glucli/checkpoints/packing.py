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
from glucli.formats.binary.tensors import Tensor, is_shape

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
    described: object = None
    """What the file's metadata says of its weight."""

    def shape(self, suffix: str) -> tuple[int, ...]:
        return self.tensors[suffix].shape if suffix in self.tensors else ()

    def record(self, suffix: str) -> bytes:
        """Return the data of a small tensor that describes the others, or nothing."""
        small = suffix in self.tensors and self.tensors[suffix].stored_bytes <= _MAX_RECORD_BYTES
        return self.read(suffix) if small else b""

    def recorded_shape(self, suffix: str) -> tuple[int, int] | None:
        """Return the last two sizes that a tensor of integers lists."""
        data = self.record(suffix)
        code = {"I32": "<2i", "I64": "<2q"}.get(self.tensors[suffix].dtype) if data else None
        if not code or len(data) < struct.calcsize(code):
            return None
        rows, columns = struct.unpack(code, data[-struct.calcsize(code) :])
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


class QuantState(Struct):
    """The JSON record of a bitsandbytes 4-bit weight."""

    shape: tuple[int, int] = (0, 0)
    blocksize: int | None = None
    nested_blocksize: int = 0
    nested_offset: float = 0.0


def quant_state(record: bytes) -> QuantState:
    try:
        return msgspec.json.decode(record, type=QuantState)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return QuantState()


def _bitsandbytes(stored: PackedModule) -> Layout:
    """The packed bytes can be labelled as any type, and the shape is in a JSON record."""
    suffix = next((name for name in stored.tensors if name.startswith("quant_state")), "")
    count, kind = 2 * stored.tensors["weight"].stored_bytes, suffix[-3:].upper() or "4-bit"
    state = quant_state(stored.record(suffix))
    fits = min(state.shape) > 0 and 0 <= count - prod(state.shape) <= 1
    packing = Packing(FORMATS["bnb-4bit"], 4, state.blocksize)
    return Layout(state.shape if fits else UNKNOWN_SHAPE, packing, count, kind)


def _mlx(stored: PackedModule) -> Layout | None:
    """Shapes give only the product of bits and group size, so the config must tell one."""
    packed, scales = stored.shape("weight"), stored.shape("scales")
    if len(packed) < 2 or not scales or not scales[-1]:
        return None
    if stored.tensors["scales"].dtype == "U8":
        return _mlx_floats(packed, scales)
    group = stored.declared.group_size
    if not group or group < 1 or 32 * packed[-1] % (scales[-1] * group):
        return _packed("mlx", (*packed[:-1], None))
    inputs = scales[-1] * group
    return _packed("mlx", (*packed[:-1], inputs), 32 * packed[-1] // inputs, group)


def _mlx_floats(packed: tuple[int, ...], scales: tuple[int, ...]) -> Layout | None:
    """A scale is for 32 bytes in MXFP8, 16 in MXFP4 and 8 in NVFP4."""
    octets = (*packed[:-1], 4 * packed[-1])
    if octets[-1] == 32 * scales[-1]:
        return Layout(octets, Packing(FORMATS["mxfp8"], 8, block=(1, 32)))
    return _float4(octets, scales)


def _tile(size: int, tiles: int, declared: int) -> int:
    """Return one side of a scaling tile. The last may be short, so dividing can mislead."""
    sides = (side for side in (declared, 128, 64, 32) if side)
    return next((side for side in sides if -(-size // side) == tiles), -(-size // tiles))


def _block(stored: PackedModule, shape: tuple[int, ...]) -> tuple[int, int] | None:
    """Return the tile that shares a scale, unless that is a whole row or the whole matrix."""
    scales = _scales(stored) or ()
    if not (len(scales) == len(shape) >= 2 and scales[-1] > 1 and scales[-2] > 0):
        return None
    rows, columns = stored.declared.block or (0, stored.declared.group_size or 0)
    return _tile(shape[-2], scales[-2], rows), _tile(shape[-1], scales[-1], max(columns, 0))


def _scales(stored: PackedModule) -> tuple[int, ...] | None:
    return next((stored.shape(name) for name in SCALES if name in stored.tensors), None)


def _float8(stored: PackedModule, shape: tuple[int, ...]) -> Layout:
    block = _block(stored, shape)
    powers = any(tensor.dtype in ("U8", "F8_E8M0") for tensor in stored.tensors.values())
    plain = "ct-fp8" if stored.declared.format.name == "ct-fp8" else "fp8"  # Stored alike.
    name = "mxfp8" if powers and block == (1, 32) else plain
    return Layout(shape, Packing(FORMATS[name], 8, block=block))


def _int8(stored: PackedModule, shape: tuple[int, ...], bits: float | None = None) -> Layout:
    """Narrower integers may take a byte each too, which only their description shows."""
    block, bits = _block(stored, shape), min(bits or 8, 8)
    if block and block[0] > 1:
        return Layout(shape, Packing(FORMATS["int8"], bits, block=block))
    return Layout(shape, Packing(FORMATS["int8"], bits, block[1] if block else -1))


class _TorchaoFields(Struct):
    shape: tuple[int, ...] | None = None
    target_dtype: dict[str, str] = {}


class _TorchaoTensor(Struct):
    kind: str = msgspec.field(default="", name="_type")
    fields: _TorchaoFields = msgspec.field(default_factory=_TorchaoFields, name="_data")


def _torchao(stored: PackedModule) -> Layout:
    """Only the tensor's class, in the file's metadata, tells whether a byte is one weight."""
    try:
        tensor = msgspec.json.decode(str(stored.described), type=_TorchaoTensor)
    except (msgspec.DecodeError, RecursionError):
        tensor = _TorchaoTensor()
    shape = stored.shape("qdata")
    if tensor.kind == "Float8Tensor":
        return _float8(stored, shape)
    if tensor.kind in ("Int8Tensor", "IntxUnpackedToInt8Tensor") and "scale" in stored.tensors:
        width = tensor.fields.target_dtype.get("_data", "")[-1:]  # As in int4.
        return _int8(stored, shape, int(width) if width.isdecimal() else None)
    sizes = tensor.fields.shape or ()
    return _packed("torchao", sizes if is_shape(sizes) and len(sizes) > 1 else UNKNOWN_SHAPE)


def _quanto(stored: PackedModule) -> Layout | None:
    """Its 8-bit weights are plain. Narrower ones are packed under another suffix."""
    data = stored.tensors["_data"]
    if "_scale" not in stored.tensors:
        return None
    return (_int8 if data.dtype == "I8" else _float8)(stored, data.shape)


def _weight(stored: PackedModule) -> Layout | None:
    """A tensor called weight may be packed too: its siblings tell."""
    weight, scales = stored.tensors["weight"], _scales(stored)
    if "absmax" in stored.tensors:
        return _bitsandbytes(stored)
    if weight.dtype == "U32" and "scales" in stored.tensors:
        return _mlx(stored)
    if weight.dtype.startswith("F8"):
        return _float8(stored, weight.shape)
    if "SCB" in stored.tensors:
        return _packed("bnb-8bit", weight.shape, 8)
    if weight.dtype == "I8" and scales is not None:
        # DeepSeek's FP4 experts are labelled I8, beside exponent-only scales.
        if any(tensor.dtype == "F8_E8M0" for tensor in stored.tensors.values()):
            return _float4(weight.shape, scales)
        return _int8(stored, weight.shape, stored.declared.bits)
    if weight.dtype in INTEGERS and len(weight.shape) > 1:
        return _float4(weight.shape, scales or ()) if weight.dtype == "U8" else None
    if weight.dtype in _PLAIN:
        return Layout(weight.shape, dtype=weight.dtype)
    bits = 8 * weight.stored_bytes / (prod(weight.shape) or 1)
    kind = FORMATS["narrow-float"] if weight.dtype.startswith("F") else ggml_format(weight.dtype)
    return Layout(weight.shape, Packing(kind, bits), dtype=weight.dtype)


SCALES = ("weight_scale_inv", "weight_scale", "scale", "scales", "_scale")
INTEGERS = frozenset({"U8", "I8", "U16", "I16", "U32", "I32", "U64", "I64"})
_PLAIN = INTEGERS | {"F64", "F32", "F16", "BF16", "BOOL", "C64"}

READERS: dict[str, Callable[[PackedModule], Layout | None]] = {
    "qweight": _gptq_or_awq,
    "weight_packed": _compressed_tensors,
    "blocks": _mxfp4_blocks,
    "B": _marlin,
    "W_q": _hqq,
    "q_weight": _exl2,
    "weight": _weight,
    "qdata": _torchao,
    "_data": _quanto,
    "_data._data": lambda stored: _packed("quanto", UNKNOWN_SHAPE),
    # AQLM and EXL3: known to be packed, in ways that glu doesn't read.
    **dict.fromkeys(("codes", "trellis"), lambda stored: None),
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
