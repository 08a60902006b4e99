"""A stored tensor, of which any box can be read alone.

Files are read and not mapped: touching a mapped file that was cut short kills the process.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from math import prod

import numpy as np
from msgspec import Struct

from glucli.errors import InputError
from glucli.ffn.ggml import GGML_TYPES
from glucli.formats.binary.tensors import ByteSource, Chunk, Shard, Tensor
from glucli.sources.local import LocalFile
from glucli.weights.arrays import HELD_AS, Floats, Raw, widened
from glucli.weights.grids import as_slice

Box = tuple[range, ...]
"""Consecutive places along each axis."""

GGML_BLOCKS = {name: (size, size_bytes) for name, size, size_bytes in GGML_TYPES.values()}
_GAP_WORTH_READING = 2**13  # Bytes. Copying them costs less than another call to the system.
_BAND_BYTES = 2**24


class StoredTensor(Struct, frozen=True):
    dtype: str
    shape: tuple[int, ...]
    """For types that share bytes among values, such as GGML's, the last axis counts bytes."""
    read: Callable[[Box], Raw]
    """The result is the caller's own."""
    width: int | None = None
    """The values in a row, if rows are not whole blocks. `shape` then has a row for each block."""

    def window(self, *spans: range) -> Raw:
        """Read these places along the first axes, and all of the others."""
        box = (*spans, *map(range, self.shape[len(spans) :]))
        stepped = False
        for axis, span in enumerate(box):
            if axis == len(self.shape) or (span and span[-1] >= self.shape[axis]):
                raise IndexError(f"one has the shape {list(self.shape)}, which is too small")
            stepped = stepped or span.step != 1
        if not stepped:
            return self.read(box)
        values = self.read(tuple(range(span[0], span[-1] + 1) if span else span for span in box))
        return values[tuple(slice(None, None, span.step) for span in box)]

    def floats(self, *spans: range) -> Floats:
        return widened(self.dtype, self.window(*spans))

    def at(self, number: int) -> "StoredTensor":
        """View one entry of the first axis."""
        first = range(number, number + 1)
        return StoredTensor(self.dtype, self.shape[1:], lambda b: self.window(first, *b)[0, ...])

    def retyped(self, dtype: str) -> "StoredTensor":
        """View the bytes as values of an 8-bit type, which lengthens the last axis."""
        size = np.dtype(HELD_AS[self.dtype]).itemsize
        if size == 1 and HELD_AS[dtype] == HELD_AS[self.dtype]:
            return StoredTensor(dtype, self.shape, self.read)

        def read(box: Box) -> Raw:
            items, kept = covering(box[-1], size)
            return np.ascontiguousarray(self.read((*box[:-1], items))).view("u1")[..., kept]

        return StoredTensor(dtype, (*self.shape[:-1], self.shape[-1] * size), read)


def covering(span: range, size: int) -> tuple[range, slice]:
    """Return the groups of `size` that a span touches, and its place once they are decoded."""
    groups = range(span[0] // size, span[-1] // size + 1)
    skipped = groups.start * size
    return groups, slice(span.start - skipped, span.stop - skipped, span.step)


def held(dtype: str, array: Raw) -> StoredTensor:
    """Treat an array in memory as a stored tensor."""
    return StoredTensor(dtype, array.shape, lambda box: _part(array, map(as_slice, box)).copy())


def _part(array: Raw, cuts: Iterable[slice]) -> Raw:
    return array[tuple(cuts)] if array.ndim else array


def open_tensor(shard: Shard, name: str) -> StoredTensor:
    tensor = shard.tensors[name]
    shape, width = tensor.shape, None
    if not prod(shape):
        return held(tensor.dtype, np.empty(shape, HELD_AS.get(tensor.dtype, "u1")))
    if name in shard.chunks:
        return _from_chunks(tensor, shard.chunks[name])
    if tensor.dtype not in HELD_AS:
        block = GGML_BLOCKS.get(tensor.dtype, (1, 0))[0]
        if shape[-1] % block:  # ComfyUI quantizes such a matrix under another shape.
            shape, width = (prod(shape) // block, block), shape[-1]
        shape = (*shape[:-1], tensor.stored_bytes // prod(shape[:-1]))
    start = shard.data_start + tensor.data_offsets[0]
    extent = _Extent(shard.source, start, tensor.dtype, shape, shard.strides.get(name))
    return StoredTensor(tensor.dtype, shape, extent.read, width)


def _from_chunks(tensor: Tensor, chunks: Sequence[Chunk]) -> StoredTensor:
    from glucli.formats.binary.distributed import locate

    @cache
    def extent(chunk: Chunk) -> _Extent:
        start, strides = locate(chunk, tensor.dtype)
        return _Extent(chunk.source, start, tensor.dtype, chunk.shape, strides)

    def read(box: Box) -> Raw:
        values = np.zeros([len(span) for span in box], HELD_AS[tensor.dtype])
        for chunk in chunks:
            axes = zip(box, chunk.corner, chunk.shape, strict=True)
            common = [range(max(s.start, at), min(s.stop, at + size)) for s, at, size in axes]
            if all(common):
                place = map(as_slice, _counted_from([span.start for span in box], common))
                _part(values, place)[...] = extent(chunk).read(_counted_from(chunk.corner, common))
        return values

    return StoredTensor(tensor.dtype, tensor.shape, read)


def _counted_from(corner: Sequence[int], box: Sequence[range]) -> Box:
    return tuple(range(s.start - at, s.stop - at) for s, at in zip(box, corner, strict=True))


class _Band(Struct, frozen=True):
    """A run of bytes from each of several rows."""

    rows: range
    """Where each row starts in the file."""
    run: range
    """Counted from a row's start."""
    data: Raw


class _Extent:
    """Values that lie in one file, at even steps along each axis."""

    def __init__(
        self,
        source: ByteSource,
        start: int,
        dtype: str,
        shape: Sequence[int],
        strides: Sequence[int] | None,
    ) -> None:
        if not isinstance(source, LocalFile):
            cause = "weight values are read from disk: fetch them with `hf download` first"
            raise InputError(source.name, cause)
        self._file, self._start, self._type = source, start, np.dtype(HELD_AS.get(dtype, "u1"))
        size = self._type.itemsize
        if strides:
            self._steps = [stride * size for stride in strides]
        else:
            self._steps = [prod(shape[axis + 1 :], start=size) for axis in range(len(shape))]
        self._band: _Band | None = None

    def read(self, box: Box) -> Raw:
        shape, steps, size = tuple(map(len, box)), self._steps, self._type.itemsize
        if 0 in shape:
            return np.empty(shape, self._type)
        first, length = self._start, size
        for span, step in zip(box, steps, strict=True):
            first += span.start * step
            length += (len(span) - 1) * step
        if length <= 2 * prod(shape) * size + _GAP_WORTH_READING:
            values: Raw = np.ndarray(shape, self._type, self._rows([first], length), 0, steps)
            return values.copy() if 0 in steps else values  # An expanded tensor shares its values.
        reaches = [(count - 1) * step for count, step in zip(shape, steps, strict=True)]
        outer = reaches.index(max(reaches))
        step = steps[outer]
        skipped = (first - self._start) % step
        rows = range(first - skipped, first - skipped + shape[outer] * step, step)
        band = self._band_with(rows, range(skipped, skipped + length - reaches[outer]))
        strides = [*steps[:outer], band.data.shape[1], *steps[outer + 1 :]]
        return np.ndarray(shape, self._type, band.data, skipped - band.run.start, strides).copy("K")

    def _band_with(self, rows: range, run: range) -> _Band:
        """Read a few columns. Who asks for others of the same rows will go on, so read ahead."""
        band = self._band
        if band and band.rows == rows:
            if band.run.start <= run.start and run.stop <= band.run.stop:
                return band
            run = range(
                run.start, max(run.stop, min(run.start + _BAND_BYTES // len(rows), rows.step))
            )
        starts = range(rows.start + run.start, rows.stop + run.start, rows.step)
        if 0 <= rows.step - len(run) <= _GAP_WORTH_READING:
            data = self._rows(starts[:1], len(rows) * rows.step).reshape(len(rows), -1)
        else:
            data = self._rows(starts, len(run))
        self._band = band = _Band(rows, run, data)
        return band

    def _rows(self, starts: Sequence[int], length: int) -> Raw:
        data = np.empty((len(starts), length), np.uint8)
        with self._file.opened() as file:
            for row, start in enumerate(starts):
                file.seek(start)
                file.readinto(data[row].data)
        return data
