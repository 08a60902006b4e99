"""The header of a GGUF file, as laid out in ggml's docs/gguf.md."""

import struct
from itertools import repeat
from math import prod
from typing import Any

from glucli.errors import InputError
from glucli.ffn.ggml import GGML_TYPES
from glucli.formats.binary.tensors import ByteSource, Header, Shard, Tensor, require_bytes
from glucli.limits import MAX_GGUF_KEYS, MAX_HEADER_BYTES, MAX_LAYERS, MAX_TENSORS

_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_MOST_DIMENSIONS = 4
_MOST_NUMBERS = 100 * MAX_LAYERS
_FIRST_READ = 2**16

_Entry = tuple[int, str, tuple[int, ...], int]
"""A tensor's offset, name, dimensions (innermost first) and type."""


class _Cursor:
    """Reads on as needed, since no field says where the header ends."""

    def __init__(self, source: ByteSource) -> None:
        self.source = source
        self.position = 0
        self._start = 0
        self._window = b""

    def damaged(self, cause: str) -> InputError:
        return InputError(self.source.name, f"the header is damaged: {cause}")

    def require(self, length: int) -> None:
        if self.position + length > MAX_HEADER_BYTES:
            raise self.damaged(f"it claims to run past the limit of {MAX_HEADER_BYTES:,} bytes")
        require_bytes(self.source, self.position + length)

    def skip(self, length: int) -> None:
        self.require(length)
        self.position += length

    def take(self, length: int) -> bytes:
        if self.position + length > self._start + len(self._window):
            self.require(length)
            # Growing reads keep a server's requests few, and the weights fetched in passing small.
            ahead = min(max(_FIRST_READ, 4 * len(self._window)), 2**21)
            self._window = self.source.read(self.position, max(length, ahead))
            self._start = self.position
        offset = self.position - self._start
        self.position += length
        return self._window[offset : offset + length]

    def unpack(self, fields: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{fields}", self.take(struct.calcsize(f"<{fields}")))

    def string(self) -> str:
        return self.take(*self.unpack("Q")).decode(errors="replace")

    def skip_strings(self, count: int) -> None:
        """Step over a vocabulary, which is nearly all of a header, without decoding it."""
        self.require(8 * count)
        length_at = struct.Struct("<Q").unpack_from
        strings = repeat(None, count)
        while True:
            window, offset = self._window, self.position - self._start
            try:
                for _ in strings:
                    offset += length_at(window, offset)[0] + 8
                break
            except (struct.error, OverflowError):
                pass
            finally:
                self.position = self._start + offset
            self.skip(*self.unpack("Q"))  # This string's length lay beyond the window.
        self.require(0)


def read_gguf(source: ByteSource) -> Header:
    cursor = _Cursor(source)
    version, tensor_count, key_count = cursor.unpack("4xIQQ")
    if version not in (2, 3):
        kind = "a big-endian GGUF" if version >= 2**24 else f"GGUF version {version}"
        raise InputError(source.name, f"{kind}; glu reads little-endian versions 2 and 3")
    if tensor_count > MAX_TENSORS or key_count > MAX_GGUF_KEYS:
        raise cursor.damaged(f"it claims {tensor_count:,} tensors and {key_count:,} keys")
    metadata = _metadata(cursor, key_count)
    entries = _entries(cursor, tensor_count)
    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1:
        raise cursor.damaged("general.alignment is not a positive number")
    data_start = cursor.position + -cursor.position % alignment
    tensors = _place(cursor, entries, data_start)
    return Header("gguf", Shard(source, data_start, tensors), metadata)


def _metadata(cursor: _Cursor, count: int) -> dict[str, object]:
    metadata: dict[str, object] = {}
    numbers = 0
    for _ in range(count):
        key, value = cursor.string(), _value(cursor)
        numbers += len(value) if isinstance(value, list) else 0
        if numbers > _MOST_NUMBERS:
            raise cursor.damaged(f"its arrays hold more than {_MOST_NUMBERS:,} numbers")
        if value is not None and not key.startswith("tokenizer."):
            metadata[key] = value
    return metadata


def _value(cursor: _Cursor) -> object:
    (kind,) = cursor.unpack("I")
    if kind == _STRING:
        return cursor.string()
    if kind == _ARRAY:
        return _array(cursor)
    return cursor.unpack(_number(cursor, kind))[0]


def _array(cursor: _Cursor) -> list[float] | None:
    """Return numbers few enough to be one for each layer, and step over all else."""
    kind, count = cursor.unpack("IQ")
    if kind == _STRING:
        cursor.skip_strings(count)
    elif count > MAX_LAYERS:
        cursor.skip(count * struct.calcsize(_number(cursor, kind)))
    else:
        return list(cursor.unpack(f"{count}{_number(cursor, kind)}"))
    return None


def _number(cursor: _Cursor, kind: int) -> str:
    if kind not in _NUMBERS:
        what = "an array of arrays" if kind == _ARRAY else f"of the unknown type {kind}"
        raise cursor.damaged(f"a value is {what}")
    return _NUMBERS[kind]


def _entries(cursor: _Cursor, count: int) -> list[_Entry]:
    """Return the tensors in the order of their data."""
    entries: dict[str, _Entry] = {}
    for _ in range(count):
        name, (rank,) = cursor.string(), cursor.unpack("I")
        if name in entries:
            raise cursor.damaged(f"tensor {name} is listed twice")
        if rank > _MOST_DIMENSIONS:
            raise cursor.damaged(f"tensor {name} claims {rank:,} dimensions")
        *dimensions, kind, offset = cursor.unpack(f"{rank}QIQ")
        entries[name] = (offset, name, tuple(dimensions), kind)
    return sorted(entries.values())


def _place(cursor: _Cursor, entries: list[_Entry], data_start: int) -> dict[str, Tensor]:
    """Work out where each tensor ends, and check that it fits there."""
    tensors: dict[str, Tensor] = {}
    # A type from a newer ggml, or from a fork, is taken to fill the room up to the next tensor.
    limits = [*(entry[0] for entry in entries), cursor.source.size - data_start][1:]
    position = 0
    for (start, name, dimensions, kind), limit in zip(entries, limits, strict=True):
        dtype, block, block_bytes = GGML_TYPES.get(kind, (f"GGML_{kind}", 1, 0))
        if prod(dimensions[:1]) % block:
            raise cursor.damaged(f"the rows of {name} are not whole {dtype} blocks of {block}")
        values = prod(dimensions)
        if start < position and values:
            raise cursor.damaged(f"tensor {name} overlaps the tensor before it")
        end = start + values // block * block_bytes if block_bytes else max(start, limit)
        tensors[name] = Tensor(dtype, dimensions[::-1], (start, end))
        position = max(position, end)
    if tensors:
        require_bytes(cursor.source, data_start + position)
    return tensors
