"""One pass over one matrix: the size of each channel, and the values that are out of range."""

import numpy as np
from msgspec import Struct

from glucli.weights.arrays import Floats, Raw
from glucli.weights.engine import Engine, peak_of, squarable
from glucli.weights.grids import Grid, as_slice

FP16_OVERFLOW = 65520.0  # The least that rounds to infinity.


class Hits(Struct):
    count: int = 0
    first: tuple[int, ...] = ()

    def add(self, found: Raw, rows: range, columns: range) -> None:
        if count := int(np.count_nonzero(found)):
            row, column = np.unravel_index(found.argmax(), found.shape)
            self.count += count
            self.first = self.first or (rows[row], columns[column])


class Survey(Struct):
    squares: Raw
    """For each row, the sum of its finite values' squares."""
    live: Raw
    """For each row, whether anything in it is not exactly zero."""
    non_finite: Hits
    beyond_fp16: Hits
    max_abs: float = 0.0


def survey(engine: Engine, grid: Grid) -> Survey:
    found = Survey(np.zeros(grid.shape[0]), np.zeros(grid.shape[0], bool), Hits(), Hits())
    for rows, columns in engine.windows(grid):
        values = grid.read(rows, columns)
        if (peak := peak_of(values)) < FP16_OVERFLOW:
            squares = engine.row_squares(engine.put(values))
        else:  # A NaN comes this way too.
            peak = _count_extremes(found, values, rows, columns)
            squares = engine.row_squares(engine.put(squarable(values)))
        found.squares[as_slice(rows)] += squares
        # The square of a tiny value is zero too, so a zero sum needs a second look.
        found.live[as_slice(rows)] |= True if squares.all() else values.any(axis=1)
        found.max_abs = max(found.max_abs, peak)
    return found


def _count_extremes(found: Survey, values: Floats, rows: range, columns: range) -> float:
    finite = np.isfinite(values)
    sizes = np.where(finite, np.abs(values), 0)
    found.non_finite.add(~finite, rows, columns)
    found.beyond_fp16.add(sizes >= FP16_OVERFLOW, rows, columns)
    return float(sizes.max())
