"""Copy safetensors files with zeros after each run of channels, a piece at a time."""

import json
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from math import prod
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from glucli.errors import InputError, reading
from glucli.formats.binary.tensors import Shard, Tensor, TensorIndex
from glucli.progress import Progress
from glucli.reading.stored import StoredUnit, projections_of
from glucli.results.places import grouped
from glucli.weights.workers import Workers

_PIECE_BYTES = 2**20  # Small enough to stay in cache between the read and the write.
_PORTION_BYTES = 2**27


class Stretch(Struct, frozen=True):
    """Along one axis a tensor holds runs of `before` values, and each is to grow to `after`.

    There are several runs where halves, or experts, lie end to end.
    """

    axis: int
    before: int
    after: int

    def shape_of(self, tensor: Tensor) -> list[int]:
        shape = list(tensor.shape)
        shape[self.axis] = shape[self.axis] // self.before * self.after
        return shape

    def bytes_of(self, tensor: Tensor) -> int:
        return tensor.stored_bytes // self.before * self.after


def stretches_of(index: TensorIndex, unit: StoredUnit, d_ff: int) -> Iterator[tuple[str, Stretch]]:
    """Yield each tensor that has a value for every channel of this unit."""
    for matrix, projection in projections_of(unit).items():
        together = 2 if projection.part in ("even", "odd") else 1
        run = together * unit.up.shape[0], together * d_ff
        stacked = bool(projection.expert) and len(index.find(projection.weight)[0][1].shape) > 2
        yield (
            projection.weight,
            Stretch(stacked + ((matrix == "down") != projection.transposed), *run),
        )
        if projection.bias and matrix != "down":
            yield projection.bias, Stretch(len(index.find(projection.bias)[0][1].shape) - 1, *run)


def padded_bytes(shard: Shard, stretches: Mapping[str, Stretch]) -> int:
    return sum(_size(tensor, stretches.get(name)) for name, tensor in shard.tensors.items())


class _Portion(Struct, frozen=True):
    """Tensors that one worker writes, one after another."""

    shard: Shard
    path: Path
    start: int
    names: list[str]


def write_padded(
    copies: Mapping[Path, Shard], stretches: Mapping[str, Stretch], progress: Progress
) -> None:
    """Write each shard to its new path, with its tensors' order and its metadata kept."""
    by_shard = [list(_begin(path, shard, stretches)) for path, shard in copies.items()]
    # Writers of one file wait for each other, so the shards take turns.
    portions = [each for turn in zip_longest(*by_shard) for each in turn if each]
    workers = Workers()

    def write(portion: _Portion) -> None:
        shard = portion.shard
        with reading(shard.source.name):
            source = open(shard.source.name, "rb")  # noqa: SIM115
        with source, portion.path.open("r+b") as out:
            out.seek(portion.start)
            for name in portion.names:
                source.seek(shard.data_start + shard.tensors[name].data_offsets[0])
                for piece in _pieces(source, shard.tensors[name], stretches.get(name)):
                    workers.check_running()
                    out.write(piece)

    weights = sum(prod(t.shape) for shard in copies.values() for t in shard.tensors.values())
    workers.map(write, portions, weights, "Padding", progress)


def _begin(path: Path, shard: Shard, stretches: Mapping[str, Stretch]) -> Iterator[_Portion]:
    """Write a copy's header, and yield what is to follow it."""
    header = json.loads(shard.source.read(8, shard.data_start - 8))
    names, end = sorted(shard.tensors, key=lambda name: shard.tensors[name].data_offsets), 0
    for name in names:
        tensor = shard.tensors[name]
        if name in stretches:
            header[name]["shape"] = stretches[name].shape_of(tensor)
        header[name]["data_offsets"] = [end, end := end + _size(tensor, stretches.get(name))]
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    path.parent.mkdir(parents=True, exist_ok=True)
    data_start = path.write_bytes(len(text).to_bytes(8, "little") + text)
    starts = {name: header[name]["data_offsets"][0] for name in names}
    for own in grouped(names, lambda name: starts[name] // _PORTION_BYTES).values():
        yield _Portion(shard, path, data_start + starts[own[0]], own)


def _size(tensor: Tensor, stretch: Stretch | None) -> int:
    return stretch.bytes_of(tensor) if stretch else tensor.stored_bytes


def _pieces(source: BinaryIO, tensor: Tensor, stretch: Stretch | None) -> Iterator[bytes]:
    if stretch is None:
        yield from _copied(source, tensor.stored_bytes)
        return
    runs = prod(tensor.shape[: stretch.axis + 1]) // stretch.before
    length = tensor.stored_bytes // runs
    zeros = stretch.bytes_of(tensor) // runs - length
    if at_once := _PIECE_BYTES // (length + zeros):
        for first in range(0, runs, at_once):
            data = memoryview(_read(source, length * min(at_once, runs - first)))
            yield bytes(zeros).join(
                [*(data[i : i + length] for i in range(0, len(data), length)), b""]
            )
        return
    for _ in range(runs):
        yield from _copied(source, length)
        yield from map(bytes, _lengths(zeros))


def _copied(source: BinaryIO, size: int) -> Iterator[bytes]:
    return (_read(source, length) for length in _lengths(size))


def _lengths(size: int) -> Iterator[int]:
    return (min(_PIECE_BYTES, size - done) for done in range(0, size, _PIECE_BYTES))


def _read(source: BinaryIO, size: int) -> bytes:
    with reading(source.name):
        data = source.read(size)
    if len(data) != size:
        raise InputError(source.name, "it was cut short while glu read it")
    return data
