"""A matrix of which any window can be read alone, and views of one that copy nothing."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

import numpy as np
from msgspec import Struct

from glucli.weights.arrays import Floats, Raw

_BLOCK_VALUES = 2**19  # Small enough to stay in cache, large enough that threads seldom meet.
_PACKED_RUN = 32  # Blocks start where packed words and most quantization groups do.
_GAP_WORTH_READING = 16


def as_slice(span: range) -> slice:
    return slice(span.start, span.stop, span.step)


class Grid(Struct, frozen=True):
    shape: tuple[int, int]
    read: Callable[[range, range], Floats]
    """Decode these rows and columns. The caller may write over the result, if NumPy lets it."""
    by_columns: bool = False
    """It is stored a column at a time, and is fastest read that way."""

    def windows(self) -> Iterator[tuple[range, range]]:
        """Cut it into blocks of whole rows, or of whole columns."""
        count, length = self.shape[::-1] if self.by_columns else self.shape
        step = max(1, _BLOCK_VALUES // max(1, length) // _PACKED_RUN) * _PACKED_RUN
        for start in range(0, count if length else 0, step):
            block = range(start, min(start + step, count))
            yield (range(length), block) if self.by_columns else (block, range(length))

    def corner(self, rows: int, columns: int) -> Floats:
        """Return a copy of the first rows and columns, or of as many as there are."""
        rows, columns = min(rows, self.shape[0]), min(columns, self.shape[1])
        if 0 < rows * columns <= _BLOCK_VALUES:
            return self.read(range(rows), range(columns)).copy("K")
        values = self._empty(rows, columns)
        for down, across in Grid((rows, columns), self.read, self.by_columns).windows():
            values[as_slice(down), as_slice(across)] = self.read(down, across)
        return values

    def with_head_kept(self) -> "Grid":
        """Decode the first window only once. Samples come from it, and a full pass starts there."""
        if not (head := next(self.windows(), None)) or not all(head):
            return self
        values = self.read(*head)
        values.flags.writeable = False

        def read(rows: range, columns: range) -> Floats:
            if rows.stop <= head[0].stop and columns.stop <= head[1].stop:
                return values[as_slice(rows), as_slice(columns)]
            return self.read(rows, columns)

        return Grid(self.shape, read, self.by_columns)

    def _empty(self, rows: int, columns: int) -> Floats:
        return np.empty((rows, columns), np.float32, "F" if self.by_columns else "C")

    def transposed(self) -> "Grid":
        return Grid(self.shape[::-1], lambda r, c: self.read(c, r).T, not self.by_columns)

    def take_rows(self, kept: slice) -> "Grid":
        rows = range(self.shape[0])[kept]
        shape = len(rows), self.shape[1]
        if rows == range(self.shape[0]):
            return self
        return Grid(shape, lambda r, c: self.read(rows[as_slice(r)], c), self.by_columns)

    def gather_rows(self, order: Raw) -> "Grid":
        """View the rows in any order. Those that lie near each other are read together."""

        def read(rows: range, columns: range) -> Floats:
            wanted = order[as_slice(rows)]
            values = self._empty(len(rows), len(columns))
            places = np.argsort(wanted)
            gaps = np.flatnonzero(np.diff(wanted[places]) > _GAP_WORTH_READING) + 1
            for run in np.split(places, gaps):
                first, last = int(wanted[run[0]]), int(wanted[run[-1]])
                values[run] = self.read(range(first, last + 1), columns)[wanted[run] - first]
            return values

        return Grid((len(order), self.shape[1]), read, self.by_columns)

    def reshaped(self, shape: tuple[int, int]) -> "Grid":
        """View the same values, in row order, under another shape."""
        old, new = self.shape[1], shape[1]

        def read(rows: range, columns: range) -> Floats:
            start, stop = rows[0] * new, (rows[-1] + 1) * new
            flat = self.read(range(start // old, -(-stop // old)), range(old)).ravel()
            whole_rows = flat[start % old :][: stop - start].reshape(-1, new)
            return whole_rows[:: rows.step, as_slice(columns)]

        return Grid(shape, read)

    def times(self, row_factors: Floats, column_factors: Floats) -> "Grid":
        def read(rows: range, columns: range) -> Floats:
            values = self.read(rows, columns) * row_factors[as_slice(rows), None]
            values *= column_factors[as_slice(columns)]
            return values

        return Grid(self.shape, read, self.by_columns)


def stacked(grids: Sequence[Grid]) -> Grid:
    """View matrices of one width, each under the last."""
    *starts, total = accumulate((grid.shape[0] for grid in grids), initial=0)

    def read(rows: range, columns: range) -> Floats:
        blocks = []
        for start, grid in zip(starts, grids, strict=True):
            if own := range(max(rows.start - start, 0), min(rows.stop - start, grid.shape[0])):
                blocks.append(grid.read(own, columns))
        return (np.concatenate(blocks) if len(blocks) > 1 else blocks[0])[:: rows.step]

    return Grid((total, grids[0].shape[1]), read, grids[0].by_columns)
