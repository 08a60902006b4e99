"""What all decoders share: a tensor as a grid, and one number for each tile of a grid."""

from collections.abc import Callable, Mapping
from math import prod

import numpy as np

from glucli.checkpoints.packing import SCALES
from glucli.weights.arrays import Floats, Raw
from glucli.weights.grids import Grid, as_slice
from glucli.weights.tensors import StoredTensor, covering, held

Companions = Mapping[str, StoredTensor]
"""A quantizer's other tensors, by suffix."""

_SHORTER_THAN_A_ROW = 1024  # NumPy then leaves a row's one scale uncopied, and is twice as fast.
_FEW_VALUES = 2**20  # As many scales are read once, and not again for each window.


class UnsupportedError(Exception):
    """The format is sound, but glu has no decoder for it."""


def numbers(tensor: StoredTensor) -> Grid:
    """View a tensor's own values, with a row for each entry of its first axis."""
    if len(tensor.shape) == 2:
        return Grid((tensor.shape[0], tensor.shape[1]), tensor.floats)
    if not tensor.shape:
        return numbers(held("F32", tensor.floats().reshape(1, 1)))
    shape = tensor.shape[0], prod(tensor.shape[1:])  # A 1x1 convolution has two more axes.
    return Grid(shape, lambda r, c: tensor.floats(r).reshape(len(r), -1)[:, as_slice(c)])


def factors(tensor: StoredTensor) -> Grid:
    """View scales or zero points."""
    return kept(numbers(tensor))


def kept(grid: Grid) -> Grid:
    if prod(grid.shape) > _FEW_VALUES:
        return grid
    values = grid.read(*map(range, grid.shape))
    return Grid(grid.shape, lambda r, c: values[as_slice(r), as_slice(c)])


def weight_scale(companions: Companions, as_bytes: str = "F8_E8M0") -> StoredTensor | None:
    """Find the weights' scale among its many names. Plain bytes hold the type `as_bytes`."""
    scale = next((companions[name] for name in SCALES if name in companions), None)
    return scale.retyped(as_bytes) if scale and scale.dtype == "U8" else scale


def in_groups(shape: tuple[int, int], size: int, decode: Callable[[range, range], Floats]) -> Grid:
    """Make a grid whose columns can only be decoded `size` at a time."""

    def read(rows: range, columns: range) -> Floats:
        groups, wanted = covering(columns, size)
        return decode(rows, groups).reshape(len(rows), -1)[:, wanted]

    return Grid(shape, read)


def spread(groups: range, size: int) -> range:
    """Return the places that groups of `size` take."""
    return range(groups.start * size, groups.stop * size)


def scaled(grid: Grid, scale: StoredTensor | None, block: tuple[int, int] | None = None) -> Grid:
    """Multiply by one scale for the tensor, for each row or for each tile."""
    return tiled(np.multiply, grid, factors(scale), block) if scale else grid


def tiled(
    operation: np.ufunc, grid: Grid, tiles: Grid, block: tuple[int, int] | None = None
) -> Grid:
    """Combine each value with its tile's number, in place."""
    if tiles.shape == (grid.shape[1], 1) and grid.shape[0] != grid.shape[1]:
        tiles = tiles.transposed()  # One for each output of a matrix that is stored [I, O].
    height, width = map(_side, grid.shape, tiles.shape, block or (0, 0))

    def read(rows: range, columns: range) -> Floats:
        values, (across, wanted) = grid.read(rows, columns), covering(columns, width)
        if height == 1:
            own = tiles.read(rows, across)
        else:
            down = covering(rows, height)[0]
            own = tiles.read(down, across)
            if len(down) > 1:
                own = own[np.arange(rows.start, rows.stop, rows.step) // height - down.start]
        own = own.astype(values.dtype, copy=False)
        if len(across) > 1:  # NumPy repeats a number faster than it broadcasts one over a group.
            own = own.repeat(width, axis=1)[:, wanted]
        with np.errstate():  # It restores the size of the buffer.
            np.setbufsize(_SHORTER_THAN_A_ROW)
            operation(values, own, out=values)
        return values

    return Grid(grid.shape, read, grid.by_columns)


def indexed(operation: np.ufunc, grid: Grid, groups: Grid, group_of: Raw) -> Grid:
    """Combine each value with its row's number for the group that its column is in."""
    count = groups.shape[1]
    if group_of.shape != grid.shape[1:] or not 0 <= group_of.min() <= group_of.max() < count:
        raise ValueError(f"g_idx doesn't put {grid.shape[1]} inputs in {count} groups")
    size = int(np.count_nonzero(group_of == 0)) or 1
    if group_of[-1] == count - 1 and (group_of == np.arange(len(group_of)) // size).all():
        return tiled(operation, grid, groups, (1, size))
    places = group_of.astype(np.intp)

    def read(rows: range, columns: range) -> Floats:
        values = grid.read(rows, columns)
        own = groups.read(rows, range(count)).astype(values.dtype, copy=False)
        operation(values, own.take(places[as_slice(columns)], axis=1, mode="wrap"), out=values)
        return values

    return Grid(grid.shape, read)


def _side(size: int, tiles: int, known: int) -> int:
    """Check the side that the header reader found. Without one, the tiles must be equal."""
    side = known or size // tiles
    if not side or -(-size // side) != tiles:
        raise ValueError(f"{tiles} scales don't tile {size} values")
    return side
