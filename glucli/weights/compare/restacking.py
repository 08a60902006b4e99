"""Which of the reference's layers each of the candidate's came from, when numbers don't tell."""

from collections.abc import Iterator, Mapping

import numpy as np

from glucli.formats.binary.tensors import TensorIndex
from glucli.reading.stored import StoredUnit
from glucli.results.places import grouped
from glucli.weights.arrays import Floats
from glucli.weights.compare.matching import ALIKE, likeness, nearest, sketch, spread_over, unit_rows
from glucli.weights.compare.record import Indexes
from glucli.weights.engine import Engine, squarable
from glucli.weights.values import UndecodedError, open_channels
from glucli.wording import listed, numbered, ranges

_CORNER = (16, 64)
_PROBES = 8
_LEAST_WIDTH = 32  # Shorter rows resemble one another by chance.
_CLEARLY_BETTER = 0.002

Firsts = Mapping[int, StoredUnit]
"""A unit of each layer."""


def origins(engine: Engine, indexes: Indexes, before: Firsts, after: Firsts) -> dict[int, int]:
    """Map the candidate's layers to the reference's. One that is new has no entry."""
    try:
        found = _sought(engine, indexes, before, after)
    except UndecodedError:
        found = {}
    given_away = {old for new, old in found.items() if old != new and old not in after}
    shifted = before.keys() != after.keys() and any(old != new for new, old in found.items())
    taken = set(found.values()) if shifted else given_away
    return {n: n for n in after if n in before and n not in taken} | found


def _sought(engine: Engine, indexes: Indexes, before: Firsts, after: Firsts) -> dict[int, int]:
    """Look for a few channels of each layer in doubt among those of every layer."""
    in_doubt = [
        layer
        for layer, unit in after.items()
        if before.keys() != after.keys() or not _alike(indexes, before[layer], unit)
    ]
    probes = {layer: _probes(indexes[1], after[layer]) for layer in in_doubt}
    scores: dict[int, dict[int, float]] = {layer: {} for layer in in_doubt}
    for old, unit in before.items() if probes else ():
        channels = sketch(open_channels(indexes[0], "down", unit.down))
        width = channels.shape[1]
        fitting = [new for new, own in probes.items() if own.shape == (_PROBES, width)]
        if fitting and width >= _LEAST_WIDTH:
            cosines = nearest(engine, np.concatenate([probes[new] for new in fitting]), channels)[1]
            for new, own in zip(fitting, cosines.reshape(-1, _PROBES), strict=True):
                scores[new][old] = float(np.median(own)) + _CLEARLY_BETTER * (old == new)
    best = {new: max(own, key=own.__getitem__) for new, own in scores.items() if own}
    return {new: old for new, old in best.items() if scores[new][old] > ALIKE}


def _alike(indexes: Indexes, *units: StoredUnit) -> bool:
    sides = zip(indexes, units, strict=True)
    grids = (open_channels(index, "down", unit.down) for index, unit in sides)
    before, after = (unit_rows(squarable(grid.corner(*_CORNER))) for grid in grids)
    return before.shape == after.shape and bool(np.median(likeness(before, after)) > ALIKE)


def _probes(index: TensorIndex, unit: StoredUnit) -> Floats:
    channels = sketch(open_channels(index, "down", unit.down))
    return spread_over(channels[channels.any(axis=1)], _PROBES)


def describe(before: Firsts, after: Firsts, origin: Mapping[int, int]) -> str:
    """Say what became of the layers: layer 1 dropped, 2-3 moved to 1-2."""
    phrases = []
    if dropped := before.keys() - set(origin.values()):
        phrases.append(f"{numbered('layer', dropped)} dropped")
    phrases += _moves(origin, named=bool(dropped))
    if added := after.keys() - origin.keys():
        phrases.append(f"{numbered('layer', added)} added")
    return listed(phrases) if len(phrases) > 8 else ", ".join(phrases)


def _moves(origin: Mapping[int, int], *, named: bool) -> Iterator[str]:
    homes: dict[int, int] = {old: new for new, old in origin.items() if old == new}
    for new in sorted(origin):
        homes.setdefault(origin[new], new)
    astray = (new for new in sorted(origin) if origin[new] != new)
    kinds = grouped(astray, lambda new: (new - origin[new], homes[origin[new]] == new))
    for (_, first), own in kinds.items():
        olds = [origin[new] for new in own]
        which = ranges(olds) if named else numbered("layer", olds)
        yield f"{which} {'moved to' if first else 'repeated as'} {ranges(own)}"
        named = True
