"""What a checkpoint's headers say: names, types, shapes and places, but no values."""

from collections.abc import Mapping
from typing import Literal, Protocol, TypeGuard

from msgspec import Struct

from glucli.errors import InputError
from glucli.limits import MAX_DIMENSIONS

Series = Literal["shards", "slices"]
CheckpointFormat = Literal["safetensors", "gguf", "pytorch"]


class ByteSource(Protocol):
    """A file, here or on a server, that can be read a range at a time."""

    name: str
    """What to call it in a message; a local file's path."""
    size: int

    def read(self, offset: int, length: int) -> bytes:
        """Return `length` bytes, or fewer at the end of the file."""


class Tensor(Struct, frozen=True, gc=False):
    """One stored tensor. The fields are those of a safetensors entry, which decodes into it."""

    dtype: str
    """The safetensors name (BF16, F8_E4M3) or the GGML one (Q4_K)."""
    shape: tuple[int, ...]
    """In PyTorch's order, whatever the format."""
    data_offsets: tuple[int, int]
    """Start and end, counted from the shard's `data_start`."""

    @property
    def stored_bytes(self) -> int:
        return self.data_offsets[1] - self.data_offsets[0]


class Chunk(Struct, frozen=True):
    """One rank's box of a tensor, saved as an archive within a file."""

    source: ByteSource
    start: int
    length: int
    corner: tuple[int, ...]
    shape: tuple[int, ...]


class Shard(Struct, frozen=True):
    source: ByteSource
    data_start: int
    tensors: Mapping[str, Tensor]
    aliases: Mapping[str, str] = {}
    """Names tied to a tensor in `tensors`, and not themselves listed there."""
    strides: Mapping[str, tuple[int, ...]] = {}
    """In elements, for the few tensors that are not contiguous."""
    chunks: Mapping[str, tuple[Chunk, ...]] = {}
    """Where a distributed checkpoint keeps the values. Its offsets then give only their size."""


class Header(Struct, frozen=True):
    """What one file says."""

    format: CheckpointFormat
    shard: Shard
    metadata: Mapping[str, object] = {}
    notes: tuple[str, ...] = ()
    slices: int | None = None
    """The number of tensor-parallel slices, where the trainer recorded it."""


class TensorIndex(Struct, frozen=True):
    """The headers of one whole set of weights."""

    name: str
    format: CheckpointFormat
    shards: tuple[Shard, ...]
    metadata: Mapping[str, object] = {}
    """GGUF keys without the vocabulary, or safetensors' `__metadata__`."""
    sliced: bool = False
    """The shards are tensor-parallel slices, in rank order: each has every name."""
    may_lack: Series | None = None
    """It was saved in numbered files, and nothing records how many there were."""

    def find(self, name: str) -> list[tuple[Shard, Tensor]]:
        """Return where a tensor is stored: in one shard, or in all when they are slices."""
        return [(shard, shard.tensors[name]) for shard in self.shards if name in shard.tensors]

    def read(self, name: str) -> bytes:
        """Return the bytes of a small tensor, such as a shape, or none if it lies in chunks."""
        if not (found := self.find(name)):
            raise InputError(self.name, f"has no tensor {name}")
        shard, tensor = found[0]
        if name in shard.chunks:
            return b""
        return shard.source.read(shard.data_start + tensor.data_offsets[0], tensor.stored_bytes)

    def sample(self, name: str, length: int, *, middle: bool = True) -> bytes:
        """Return some bytes of a tensor, or none if its values don't lie in order."""
        shard, tensor = self.find(name)[0]
        if name in shard.chunks or name in shard.strides:
            return b""
        length = min(length, tensor.stored_bytes)
        skipped = (tensor.stored_bytes - length) // 16 * 8 if middle else 0
        return shard.source.read(shard.data_start + tensor.data_offsets[0] + skipped, length)


def require_bytes(source: ByteSource, needed: int) -> None:
    """Refuse a file that ends before the data that it announces."""
    if needed > source.size:
        cause = f"truncated: it has {source.size:,} bytes of at least {needed:,}"
        raise InputError(source.name, f"{cause}; download or copy it again")


def is_shape(sizes: object) -> TypeGuard[tuple[int, ...]]:
    """Say whether a value from a file could be a tensor's shape, or its strides."""
    return (
        isinstance(sizes, tuple)
        and len(sizes) <= MAX_DIMENSIONS
        and all(type(size) is int and 0 <= size < 2**63 for size in sizes)
    )
