"""Units of different widths: padded with zeros, pruned or grown."""

import numpy as np

from glucli.weights.arrays import Raw
from glucli.weights.compare.matching import found_among, sketch, unit_rows
from glucli.weights.compare.measure import OpenUnit
from glucli.weights.engine import Engine
from glucli.weights.survey import survey


def same_shapes(before: OpenUnit, after: OpenUnit, axes: slice = slice(None)) -> bool:
    old, new = ({n: g.shape[axes] for n, g in side.matrices.items()} for side in (before, after))
    return old == new


def drop_padding(engine: Engine, before: OpenUnit, after: OpenUnit) -> bool:
    """Leave out channels that do nothing, if that makes the two widths the same."""
    narrow, wide = sorted((before, after), key=lambda side: side.width)
    kept = _working_channels(engine, wide)
    if not len(kept) or kept[-1] < narrow.width:
        wide.keep(np.arange(narrow.width))
        return True
    if len(kept) != narrow.width:
        if len(kept) != len(own := _working_channels(engine, narrow)):
            return False
        narrow.keep(own)
    wide.keep(kept)
    return True


def _working_channels(engine: Engine, side: OpenUnit) -> Raw:
    down, up = (survey(engine, side.matrices[name]) for name in ("down", "up"))
    if down.non_finite.count or up.non_finite.count:
        return np.arange(side.width)
    return np.flatnonzero(down.live & (up.live | (side.biases["up"] != 0)))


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
