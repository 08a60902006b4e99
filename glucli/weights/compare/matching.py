"""Finding which of a candidate's rows is which of the reference's, from a sample of each."""

from math import exp, log, sqrt

import numpy as np

from glucli.weights.arrays import Floats, Raw
from glucli.weights.engine import Engine, squarable
from glucli.weights.grids import Grid

ALIKE = 0.75
"""A cosine that 2-bit quantization stays above, and that half of the right values don't reach."""

_SKETCH_WIDTH = 128
_PROBES = 64
_SCORES_AT_ONCE = 2**22
_ROUNDS = 4
_STAY = 1e-4  # What another row must win by, so that equal rows keep their places.


def unit_rows(rows: Floats) -> Floats:
    norms: Floats = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    norms[norms == 0] = 1
    return rows / norms[:, None]


def sketch(grid: Grid) -> Floats:
    """Return a short unit vector for each channel, blind to rescaled rows and columns."""
    sample = unit_rows(squarable(grid.corner(grid.shape[0], _SKETCH_WIDTH)))
    return unit_rows(unit_rows(sample.T).T)


def likeness(before: Floats, after: Floats) -> Raw:
    """Return the cosine of each pair of unit rows. Two empty rows are alike."""
    cosines: Raw = np.einsum("ij,ij->i", before, after)
    zero = np.flatnonzero(cosines == 0)
    cosines[zero] = ~(before[zero].any(axis=1) | after[zero].any(axis=1))
    return cosines


def spread_over(items: Raw, most: int) -> Raw:
    """Pick a few items with a fixed seed: a stride could fall in step with a layout."""
    return np.random.default_rng(0).permutation(items)[:most]


def rows_recur(engine: Engine, before: Floats, after: Floats) -> bool:
    """Say whether a fair share of a few of these rows can be found among those."""
    probes = spread_over(before[before.any(axis=1)], _PROBES)
    scores = nearest(engine, probes, after)[1] if len(probes) else np.zeros(1)
    return bool((scores > _beyond_chance(after)).mean() >= 0.25)


def match(engine: Engine, before: Floats, after: Floats) -> Raw | None:
    """Return the order that makes `after` match `before`, or None if no row has moved."""
    order = np.arange(len(before))
    own = likeness(before, after)
    seeking = free = np.flatnonzero(own < 1 - _STAY)
    astray = np.flatnonzero(own < ALIKE)
    # The search is quadratic, so a long one must first show some promise.
    if len(astray) > _PROBES and not rows_recur(engine, before[astray], after[astray]):
        return None
    for _ in range(_ROUNDS):
        if not len(seeking):
            break
        best, scores = nearest(engine, before[seeking], after[free])
        stays = (scores <= own[seeking] + _STAY) & np.isin(seeking, free)
        wanted = np.where(stays, seeking, free[best])
        ranked = np.argsort(-scores)[: np.count_nonzero(scores > _beyond_chance(after))]
        winners = ranked[np.unique(wanted[ranked], return_index=True)[1]]
        if not len(winners):
            break
        order[seeking[winners]] = wanted[winners]
        seeking, free = np.delete(seeking, winners), np.setdiff1d(free, wanted[winners])
    # Rows that match nothing stay where they are if they can, and else fill the gaps.
    order[np.setdiff1d(seeking, free)] = np.setdiff1d(free, seeking)
    return order if len(moved(order)) else None


def found_among(engine: Engine, sought: Floats, among: Floats) -> tuple[Raw, Raw]:
    """Return the rows that recur among others, and where. No row is found twice."""
    if not rows_recur(engine, sought, among):
        return np.arange(0), np.arange(0)
    best, scores = nearest(engine, sought, among)
    ranked = np.argsort(-scores)[: np.count_nonzero(scores > _beyond_chance(among))]
    places, first = np.unique(best[ranked], return_index=True)
    return ranked[first], places


def moved(order: Raw) -> Raw:
    return np.flatnonzero(order != np.arange(len(order)))


def nearest(engine: Engine, before: Floats, after: Floats) -> tuple[Raw, Raw]:
    """For each row of `before`, return the row of `after` that is most like it, and the cosine."""
    others, step = engine.put(after).T, max(1, _SCORES_AT_ONCE // len(after))
    found = []
    for start in range(0, len(before), step):
        engine.workers.check_running()
        found.append(engine.get((engine.put(before[start : start + step]) @ others).argmax(1)))
    best = np.concatenate(found)
    return best, np.einsum("ij,ij->i", before, after[best])


def _beyond_chance(rows: Floats) -> float:
    """Return a cosine that the best of so many unrelated rows reaches once in a thousand times."""
    count, width = rows.shape
    return max(0.6, sqrt(1 - exp(-2 * log(1000 * count) / width)))
