"""The header of a safetensors file: a 64-bit length, then that much JSON."""

from math import prod

import msgspec
from msgspec import Raw

from glucli.errors import InputError
from glucli.formats.tensors import ByteSource, Header, Shard, Tensor, require_bytes
from glucli.limits import MAX_HEADER_BYTES

DTYPE_BITS = {
    dtype: bits
    for bits, dtypes in {
        4: "F4",
        6: "F6_E2M3 F6_E3M2",
        8: "BOOL U8 I8 F8_E4M3 F8_E5M2 F8_E8M0 F8_E4M3FNUZ F8_E5M2FNUZ",
        16: "F16 BF16 I16 U16",
        32: "F32 I32 U32",
        64: "F64 I64 U64 C64",
    }.items()
    for dtype in dtypes.split()
}

_ENTRIES = msgspec.json.Decoder(dict[str, Raw])
_TENSOR = msgspec.json.Decoder(Tensor)


def read_safetensors(source: ByteSource) -> Header:
    length = int.from_bytes(source.read(0, 8), "little")
    if length > MAX_HEADER_BYTES:
        raise InputError(source.name, f"not a safetensors file: its header claims {length:,} bytes")
    require_bytes(source, 8 + length)
    try:
        entries = _ENTRIES.decode(source.read(8, length))
        metadata = msgspec.json.decode(entries.pop("__metadata__", b"null")) or {}
        tensors = {name: _TENSOR.decode(entry) for name, entry in entries.items()}
    except msgspec.DecodeError as error:
        raise InputError(source.name, f"the header is damaged: {error}") from None
    for name, tensor in tensors.items():
        if prod(tensor.shape) * DTYPE_BITS.get(tensor.dtype, 0) != 8 * tensor.stored_bytes:
            raise InputError(source.name, f"{name} does not fill its bytes")
    end = max((tensor.data_offsets[1] for tensor in tensors.values()), default=0)
    require_bytes(source, 8 + length + end)
    return Header(Shard(source, 8 + length, tensors), metadata)
