"""The header of a safetensors file: a 64-bit length, then that much JSON.

It is held to the rules of the safetensors library, so that a file passes only if it would load.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from math import prod
from operator import attrgetter

import msgspec
from msgspec import Raw

from glucli.errors import InputError
from glucli.formats.binary.tensors import ByteSource, Header, Shard, Tensor, is_shape, require_bytes
from glucli.limits import MAX_HEADER_BYTES
from glucli.wording import plural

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

_METADATA = "__metadata__"
_FLAT_OBJECT = r'\{(?:[^"{}]++|"(?:[^"\\]++|\\.)*+")*+\}'
_METADATA_ENTRY = re.compile(rf'"(?<!\\"){_METADATA}"\s*:\s*(null|{_FLAT_OBJECT})?')
_EMPTY_ENTRY = '{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'
_ENTRIES = msgspec.json.Decoder(dict[str, Tensor])
_STRINGS: msgspec.json.Decoder[dict[str, str] | None] = msgspec.json.Decoder(dict[str, str] | None)


def read_safetensors(source: ByteSource) -> Header:
    length = int.from_bytes(source.read(0, 8), "little")
    if length > MAX_HEADER_BYTES:
        claim = f"its header claims {length:,} bytes (limit {MAX_HEADER_BYTES:,})"
        raise InputError(source.name, f"damaged, or not a safetensors file: {claim}")
    data_start = 8 + length
    require_bytes(source, data_start)
    try:
        tensors, metadata = _decode(source.read(8, length).decode())
        size = data_start + _data_bytes(tensors)
    except ValueError as error:
        raise InputError(source.name, f"the header is damaged: {error}") from None
    except RecursionError:
        raise InputError(source.name, "the header is damaged: it is nested too deeply") from None
    require_bytes(source, size)
    if source.size > size:
        extra = plural(source.size - size, "byte")
        raise InputError(source.name, f"has {extra} after its last tensor, so it will not load")
    return Header("safetensors", Shard(source, data_start, tensors), metadata)


def _decode(text: str) -> tuple[dict[str, Tensor], dict[str, str]]:
    metadata = None
    # Swap out the one entry that is no tensor, so that the rest decodes in one typed pass.
    if entry := _METADATA_ENTRY.search(text):
        try:
            metadata = _STRINGS.decode(entry[1] or "")
        except msgspec.DecodeError:
            raise ValueError(f"{_METADATA} must map strings to strings") from None
        text = text[: entry.start(1)] + _EMPTY_ENTRY + text[entry.end(1) :]
    try:
        tensors = _ENTRIES.decode(text)
    except msgspec.ValidationError:
        _blame_entry(text)
        raise
    tensors.pop(_METADATA, None)
    return tensors, metadata or {}


def _blame_entry(text: str) -> None:
    """Name the malformed entry, which msgspec's own message leaves out."""
    for name, entry in msgspec.json.decode(text, type=dict[str, Raw]).items():
        try:
            msgspec.json.decode(entry, type=Tensor)
        except msgspec.ValidationError as error:
            raise ValueError(f"tensor {name}: {error}") from None


def _data_bytes(tensors: dict[str, Tensor]) -> int:
    """Check that the tensors lie end to end, each as long as its shape says."""
    position, misfit = _follow(tensors.values())  # Most writers list them in order.
    if misfit:
        position, misfit = _follow(sorted(tensors.values(), key=attrgetter("data_offsets")))
    if misfit:
        name = next(name for name, tensor in tensors.items() if tensor is misfit)
        raise ValueError(f"tensor {name} {_fault(misfit, position)}")
    return position


def _follow(tensors: Iterable[Tensor]) -> tuple[int, Tensor | None]:
    """Return how far the tensors run soundly, and the first that does not."""
    position = 0
    for tensor in tensors:
        start, end = tensor.data_offsets
        if start != position or end - start != _bytes_needed(tensor.dtype, tensor.shape):
            return position, tensor
        position = end
    return position, None


@lru_cache(1024)
def _bytes_needed(dtype: str, shape: tuple[int, ...]) -> int | None:
    if dtype not in DTYPE_BITS or not is_shape(shape):
        return None
    size, spare_bits = divmod(prod(shape) * DTYPE_BITS[dtype], 8)
    return None if spare_bits else size


def _fault(tensor: Tensor, position: int) -> str:
    if tensor.dtype not in DTYPE_BITS:
        return f"has the unknown dtype {tensor.dtype}"
    needed = _bytes_needed(tensor.dtype, tensor.shape)
    if needed is None:
        return f"has a shape that no {tensor.dtype} tensor can have"
    if not is_shape(tensor.data_offsets):
        return "has impossible offsets"
    if needed != tensor.stored_bytes:
        form = f"{tensor.dtype} {list(tensor.shape)}"
        return f"is {form}, which takes {plural(needed, 'byte')}, not {tensor.stored_bytes:,}"
    gap = tensor.data_offsets[0] - position
    if gap < 0:
        return "overlaps the tensor before it"
    return f"follows {plural(gap, 'byte')} that no tensor owns"
