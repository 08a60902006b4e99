"""The one way of reading a projection's values: whole, or a block at a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import prod

import numpy as np

from glucli.errors import InputError
from glucli.ffn.model import Matrix
from glucli.formats.binary.tensors import TensorIndex
from glucli.reading.stored import FusedPart, Projection, StoredUnit, projections_of
from glucli.results.scan import CONVERT, undecoded
from glucli.weights.arrays import FLOAT_TYPES, Floats
from glucli.weights.dequantize import decode
from glucli.weights.dequantize.scaling import Companions, UnsupportedError
from glucli.weights.grids import Grid, stacked
from glucli.weights.tensors import StoredTensor, open_tensor


class UndecodedError(InputError):
    """The weights are in a format that glu doesn't decode."""


def open_matrix(index: TensorIndex, projection: Projection) -> Grid:
    """Return a matrix as [out, in], with nothing decoded yet."""
    with _explained(index, projection):
        slices = [_slice(projection, *rank) for rank in _tensors(index, projection)]
        whole = _joined(slices, projection.shape)

    def read(rows: range, columns: range) -> Floats:
        with _explained(index, projection):
            return whole.read(rows, columns)

    return Grid(whole.shape, read, whole.by_columns)


def open_channels(index: TensorIndex, matrix: Matrix, projection: Projection) -> Grid:
    """Return a matrix as [F, D], a row for each channel, which turns the down matrix over."""
    grid = open_matrix(index, projection)
    return grid.transposed() if matrix == "down" else grid


def read_bias(index: TensorIndex, projection: Projection) -> Floats | None:
    if projection.bias is None:
        return None
    size = projection.shape[0]
    with _explained(index, projection):
        slices = [bias.floats().ravel() for bias in stored_slices(index, projection.bias)]
        if projection.expert and slices[0].size > size:  # Otherwise the experts share it.
            slices = [bias[_share(bias.size, *projection.expert)] for bias in slices]
        slices = [bias[part_of(bias.size, projection.part)] for bias in slices]
        return np.concatenate(slices[:1] if slices[0].size == size else slices).reshape(size)


def read_scales(index: TensorIndex, projection: Projection) -> Iterator[tuple[str, Floats]]:
    """Yield the quantizer's floating-point tensors. Packed integers are never read as floats."""
    if not projection.companions:
        return
    microscaled = projection.packing and projection.packing.format.exponent_scales
    with _explained(index, projection):
        for _, companions, _ in _tensors(index, projection):
            for key, scale in companions.items():
                if scale.dtype in FLOAT_TYPES:
                    yield projection.companions[key], scale.floats()
                elif microscaled and scale.dtype == "U8":
                    yield projection.companions[key], scale.retyped("F8_E8M0").floats()


def stored_slices(index: TensorIndex, name: str) -> list[StoredTensor]:
    """Open a tensor: one, or one for each tensor-parallel rank."""
    found = [
        open_tensor(shard, real)
        for shard in index.shards
        if (real := shard.aliases.get(name, name)) in shard.tensors
    ]
    if not found:
        raise InputError(index.name, f"has no tensor {name}")
    return found


def weights_in(units: Iterable[StoredUnit]) -> int:
    return sum(prod(each.shape) for unit in units for each in projections_of(unit).values())


def storage_of(index: TensorIndex, projection: Projection) -> str:
    """Name a projection's format: its quantizer, or else its number type."""
    if projection.packing:
        return projection.packing.format.name
    name = projection.weight
    found = (shard.tensors.get(shard.aliases.get(name, name)) for shard in index.shards)
    return next(filter(None, found)).dtype


@contextmanager
def _explained(index: TensorIndex, projection: Projection) -> Iterator[None]:
    """Word what goes wrong in decoding. NaN and infinity are values here, not accidents."""
    try:
        with np.errstate(all="ignore"):
            yield
    except UnsupportedError as error:
        cause = f"{projection.weight} is {undecoded(storage_of(index, projection))}; {CONVERT}"
        raise UndecodedError(index.name, cause) from error
    except (ValueError, LookupError, ZeroDivisionError) as error:
        cause = f"the tensors of {projection.weight} don't fit together: {error}"
        raise InputError(index.name, cause) from error


def _tensors(
    index: TensorIndex, projection: Projection
) -> Iterator[tuple[StoredTensor, Companions, bool]]:
    """Yield what each rank holds, and whether an axis of experts let it be cut to this one."""
    others = {key: stored_slices(index, name) for key, name in projection.companions.items()}
    for rank, weight in enumerate(stored_slices(index, projection.weight)):
        companions = {key: slices[rank] for key, slices in others.items()}
        if projection.expert and len(weight.shape) > 2:
            number, count = projection.expert
            for key, tensor in companions.items():
                if tensor.shape[:1] == (count,) and key != "weight_shape":
                    companions[key] = tensor.at(number)
            yield weight.at(number), companions, True
        else:
            yield weight, companions, False


def _slice(projection: Projection, weight: StoredTensor, companions: Companions, cut: bool) -> Grid:
    grid = decode(weight, companions, projection.packing)
    if projection.expert and not cut:  # The experts lie end to end.
        grid = grid.take_rows(_share(grid.shape[0], *projection.expert))
    if projection.transposed:
        grid = grid.transposed()
    if projection.last_inputs:
        grid = grid.transposed().take_rows(slice(-projection.shape[1], None)).transposed()
    return grid.take_rows(part_of(grid.shape[0], projection.part))


def _share(size: int, number: int, count: int) -> slice:
    return slice(size // count * number, size // count * (number + 1))


def part_of(size: int, part: FusedPart) -> slice:
    return {
        "whole": slice(None),
        "first-half": _share(size, 0, 2),
        "second-half": _share(size, 1, 2),
        "even": slice(0, None, 2),
        "odd": slice(1, None, 2),
    }[part]


def _joined(slices: list[Grid], shape: tuple[int, int]) -> Grid:
    """Join tensor-parallel slices along the axis on which they fall short."""
    if slices[0].shape == shape:
        return slices[0]
    if slices[0].shape[0] == shape[0]:
        return _joined([grid.transposed() for grid in slices], shape[::-1]).transposed()
    whole = stacked(slices)
    if whole.shape != shape:
        raise ValueError(f"they hold {list(whole.shape)} values, not {list(shape)}")
    return whole
