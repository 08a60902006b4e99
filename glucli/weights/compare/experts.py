"""Experts that have changed places, were left out, or copy one another."""

import numpy as np
from msgspec import structs

from glucli.ffn.model import Matrix
from glucli.reading.stored import StoredUnit, projections_of
from glucli.results.places import grouped
from glucli.weights.arrays import Floats, Raw
from glucli.weights.compare.matching import ALIKE, found_among, likeness, match, moved, unit_rows
from glucli.weights.compare.pairing import LayerPair
from glucli.weights.compare.record import Indexes, UnitComparison
from glucli.weights.engine import Engine, squarable
from glucli.weights.values import UndecodedError, open_matrix
from glucli.wording import listed, numbered

Fingerprints = dict[Matrix, tuple[Floats, Floats]]
"""A row for each expert, on both sides."""

_FINGERPRINT = (16, 64)
_TWINS = 0.9995  # Rounding could make one of two experts so alike.


def line_up_experts(
    engine: Engine, indexes: Indexes, bank: LayerPair, result: UnitComparison
) -> tuple[LayerPair, dict[int, int] | None]:
    """Put the candidate's experts in the reference's order, without those that need no more words.

    Also map the reference's numbers to the candidate's, unless no one order holds.
    """
    as_numbered = {number: number for number in bank.reference}
    sides = list(bank.reference.values()), [other.unit for other in bank.candidate.values()]
    counted = all([unit.number for unit in side] == list(range(len(side))) for side in sides)
    kinds = {(unit.gate is None, unit.up.shape[1]) for side in sides for unit in side}
    if len(sides[0]) < 2 or not counted or len(kinds) > 1:
        return bank, as_numbered
    try:
        prints = _both_fingerprints(indexes, sides)
    except UndecodedError:  # Each expert says so for itself.
        return bank, as_numbered
    if len(sides[0]) != len(sides[1]):
        return _kept_experts(engine, bank, prints, result)
    if copies := _copies(prints, result):
        return _only(bank, {n: n for n in as_numbered if n not in copies}), as_numbered
    orders = _orders(engine, prints, sides[0])
    candidate = {}
    for number, old in bank.candidate.items():
        taken = {name: projections_of(sides[1][o[number]])[name] for name, o in orders.items()}
        candidate[number] = structs.replace(old, unit=old.unit.with_projections(taken))
    lined_up = structs.replace(bank, candidate=candidate)
    order = next((order for order in orders.values() if len(moved(order))), orders["down"])
    if any((other != order).any() for other in orders.values()):
        apart = listed(name for name, other in orders.items() if (other == order).all())
        result.fault("experts-reordered", f"experts are reordered in {apart} only", moves(order))
        return lined_up, None
    return lined_up, dict(enumerate(order.tolist()))


def _only(bank: LayerPair, pairs: dict[int, int]) -> LayerPair:
    reference = {old: bank.reference[old] for old in pairs}
    candidate = {old: bank.candidate[new] for old, new in pairs.items()}
    return structs.replace(bank, reference=reference, candidate=candidate)


def _kept_experts(
    engine: Engine, bank: LayerPair, prints: Fingerprints, result: UnitComparison
) -> tuple[LayerPair, dict[int, int] | None]:
    before, after = prints["down"]
    new, old = found_among(engine, after, before)
    if 2 * len(old) < min(len(before), len(after)):
        return bank, None
    what = f"{len(old)} of {len(before)} experts kept"
    result.remodelled(f"{what}, {added} added" if (added := len(after) - len(old)) else what)
    pairs = dict(zip(old.tolist(), new.tolist(), strict=True))
    return _only(bank, pairs), pairs


def _copies(prints: Fingerprints, result: UnitComparison) -> set[int]:
    """Name the experts that hold another's very values, where the reference's differ."""
    sources: dict[Matrix, dict[int, int]] = {name: {} for name in prints}
    for name, (before, after) in prints.items():
        live = np.flatnonzero(after.any(axis=1)).tolist()
        contents = [row.tobytes() for row in after]
        for alike in grouped(live, contents.__getitem__).values():
            if len(alike) > 1 and (before[alike] @ before[alike[0]]).min() < _TWINS:
                original = alike[int(np.argmax(before[alike] @ after[alike[0]]))]
                sources[name] |= {number: original for number in alike if number != original}
    copied = (name for name in sources if sources[name])
    for names in grouped(copied, lambda name: frozenset(sources[name].items())).values():
        copies = sources[names[0]]
        verb = "are copies" if len(copies) > 1 else "is a copy"
        where = "" if len(names) == len(prints) else f" in {listed(names)}"
        what = f"{numbered('expert', copies)} {verb} of {numbered('expert', copies.values())}"
        mend = "look in the converter's loop over the experts"
        result.fault("weights-damaged", what + where, mend)
    return {number for copies in sources.values() for number in copies}


def _orders(engine: Engine, prints: Fingerprints, units: list[StoredUnit]) -> dict[Matrix, Raw]:
    """Match each matrix by itself. One that tells nothing, as a swapped gate, follows the rest."""
    kept = np.arange(len(units))
    telling = {}
    for name, (before, after) in prints.items():
        order = kept if (found := match(engine, before, after)) is None else found
        if np.median(likeness(before, after[order])) > ALIKE:
            telling[name] = order
    usual = next(iter(telling.values()), kept)
    return {name: telling.get(name, usual) for name in projections_of(units[0])}


def _both_fingerprints(
    indexes: Indexes, sides: tuple[list[StoredUnit], list[StoredUnit]]
) -> Fingerprints:
    prints = {}
    for name in projections_of(sides[0][0]):
        own = [[projections_of(unit)[name] for unit in side] for side in sides]
        shapes = [_FINGERPRINT, *(each.shape for side in own for each in side)]
        rows, columns = map(min, zip(*shapes, strict=True))
        before, after = (
            np.stack([open_matrix(index, each).corner(rows, columns).ravel() for each in side])
            for index, side in zip(indexes, own, strict=True)
        )
        prints[name] = unit_rows(squarable(before)), unit_rows(squarable(after))
    return prints


def moves(order: Raw, what: str = "experts") -> str:
    places = moved(order)
    if len(places) == 2:
        return f"exchange {what} {places[0]} and {places[1]}"
    moves = listed((f"{order[place]} to {place}" for place in places), most=12)
    return f"move the candidate's {what} {moves}"
