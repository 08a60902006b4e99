"""Damage to a few groups or values of a quantized matrix, which its overall error doesn't show."""

import numpy as np

from glucli.weights.compare.measure import Measure
from glucli.weights.compare.rounding import SHORTEST_RUN
from glucli.weights.engine import Engine, squarable
from glucli.weights.grids import Grid, as_slice

_LARGE = 2  # Times the matrix's RMS. No smaller difference is looked into.
_STEPS = 3  # Rounding moves a value by half a step, and calibration by a few.
_BEYOND_ITS_LINES = 8  # Times what its row and column suggest. GPTQ stays under 6 in SmolLM2.
_TYPICAL = 0.75  # The quantile of a row's differences that is a little over their RMS.
_FEWEST = 3


def has_large_change(found: Measure) -> bool:
    return bool(found.peak**2 * found.size > _LARGE**2 * found.total_before)


def spoilt(engine: Engine, before: Grid, after: Grid, found: Measure, bits: float) -> str | None:
    """Name what no rounding, clipping or calibration does to an [out, in] matrix."""
    rms, width = np.sqrt(found.total_before / found.size), before.shape[1]
    columns, suspects = np.zeros(width), []
    for rows, across in engine.windows(Grid(before.shape, before.read)):
        old, new = before.read(rows, across), after.read(rows, across)
        if any(found.non_finite):
            old, new = squarable(old), squarable(new)
        change = new - old
        columns += engine.row_squares(engine.put(np.abs(change, out=change)).T)
        large = change.max(axis=1) > _LARGE * rms
        old, new, change = old[large], new[large], change[large]
        peaks = np.abs(old).max(axis=1, keepdims=True)
        far = change > np.maximum(_LARGE * rms, _STEPS * 2 * peaks / (2**bits - 1))
        if not far.any():
            continue
        whole = as_slice(range(width // SHORTEST_RUN * SHORTEST_RUN))
        zeroed = ~new[:, whole].reshape(len(new), -1, SHORTEST_RUN).any(axis=2)
        # A row that is mostly zero shares its scale with far larger ones.
        zeroed &= np.count_nonzero(new, axis=1)[:, None] > width / 4
        if (zeroed & far[:, whole].reshape(*zeroed.shape, SHORTEST_RUN).any(axis=2)).any():
            return "are zero"
        flipped = (old * new < 0) & (np.minimum(np.abs(old), np.abs(new)) > _LARGE * rms)
        at = np.nonzero(far & (flipped | (np.abs(new) > 2 * peaks)))
        if not len(at[0]):
            continue
        own, places = np.unique(at[0], return_inverse=True)
        usual = np.quantile(change[own], _TYPICAL, axis=1)[places]  # The damage would raise a mean.
        suspects.append((at[1], np.square(change[at] / usual)))
    # Calibration can bury a column in noise, and most where it crosses a row of large weights.
    limits = _BEYOND_ITS_LINES**2 * columns / columns.mean()
    beyond = sum(np.count_nonzero(each > limits[at]) for at, each in suspects)
    return "have the wrong sign or size" if beyond >= _FEWEST else None
