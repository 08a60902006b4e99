"""Units of different widths: padded with zeros, pruned or grown."""

import numpy as np

from glucli.weights.arrays import Raw
from glucli.weights.compare.matching import found_among, sketch, unit_rows
from glucli.weights.compare.measure import OpenUnit
from glucli.weights.engine import Engine, count_non_finite
from glucli.weights.survey import survey


def same_shapes(before: OpenUnit, after: OpenUnit, axes: slice = slice(None)) -> bool:
    old, new = ({n: g.shape[axes] for n, g in side.matrices.items()} for side in (before, after))
    return old == new


def drop_padding(engine: Engine, before: OpenUnit, after: OpenUnit) -> bool:
    """Leave out channels that do nothing, if that makes the two widths the same."""
    narrow, wide = sorted((before, after), key=lambda side: side.width)
    if not len(_working_channels(engine, wide, first=narrow.width)):
        wide.keep(np.arange(narrow.width))
        return True
    kept = _working_channels(engine, wide)
    if len(kept) != narrow.width:
        if len(kept) != len(own := _working_channels(engine, narrow)):
            return False
        narrow.keep(own)
    wide.keep(kept)
    return True


def _working_channels(engine: Engine, side: OpenUnit, first: int = 0) -> Raw:
    """Zero times NaN or infinity is not zero, so with any of those no channel counts as idle."""
    part = slice(first, None)
    found = {name: survey(engine, grid.take_rows(part)) for name, grid in side.matrices.items()}
    biases = (bias[part] for name, bias in side.biases.items() if name != "down")
    if any(each.non_finite.count for each in found.values()) or any(map(count_non_finite, biases)):
        return np.arange(first, side.width)
    feeds = found["up"].live | (side.biases["up"][part] != 0)
    return first + np.flatnonzero(found["down"].live & feeds)


def keep_shared_channels(engine: Engine, before: OpenUnit, after: OpenUnit) -> str | None:
    """Cut both sides down to the channels that they share, if most are, and say what happened."""
    widths = before.width, after.width
    narrow, wide = sorted((before, after), key=lambda side: side.width)
    sought, among = (
        unit_rows(np.hstack([sketch(grid) for grid in side.matrices.values()]))
        for side in (narrow, wide)
    )
    own, theirs = found_among(engine, sought, among)
    if 2 * len(own) < narrow.width:
        return None
    what = f"{len(own):,} of {widths[0]:,} channels kept"
    narrow.keep(own)
    wide.keep(theirs)
    return f"{what}, {added:,} added" if (added := widths[1] - len(own)) else what
