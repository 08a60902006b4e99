"""Experts that have changed places, and whether the router followed them."""

from collections.abc import Sequence

import numpy as np
from msgspec import structs

from glucli.ffn.model import Matrix
from glucli.formats.binary.tensors import TensorIndex
from glucli.reading.stored import Router, StoredUnit, projections_of
from glucli.results.diff import Fault
from glucli.weights.arrays import Floats, Raw
from glucli.weights.compare.matching import ALIKE, likeness, match, moved, unit_rows
from glucli.weights.compare.pairing import LayerPair
from glucli.weights.engine import Engine, squarable
from glucli.weights.values import UndecodedError, open_channels, read_router
from glucli.wording import listed

Indexes = tuple[TensorIndex, TensorIndex]

_FINGERPRINT = (16, 64)
_LEAST_ROUTER_LIKENESS = 0.2
_NOTE = "experts are in another order, and the router with them"


def line_up_experts(
    engine: Engine, indexes: Indexes, bank: LayerPair
) -> tuple[LayerPair, Fault | str | None]:
    """Put the candidate's experts in the reference's order. Return a fault, or a note."""
    numbers = list(range(len(bank.reference)))
    if len(numbers) < 2 or not numbers == sorted(bank.reference) == sorted(bank.candidate):
        return bank, None
    sides = [bank.reference[n] for n in numbers], [bank.candidate[n].unit for n in numbers]
    if len({(unit.gate is None, unit.up.shape[1]) for side in sides for unit in side}) > 1:
        return bank, None
    try:
        orders = _orders(engine, indexes, sides)
    except UndecodedError:  # Each expert says so for itself.
        return bank, None
    candidate = {}
    for number in numbers:
        taken = {name: projections_of(sides[1][o[number]])[name] for name, o in orders.items()}
        old = bank.candidate[number]
        candidate[number] = structs.replace(old, unit=old.unit.with_projections(taken))
    lined_up = structs.replace(bank, candidate=candidate)
    order = next((order for order in orders.values() if len(moved(order))), orders["down"])
    if any((other != order).any() for other in orders.values()):
        apart = listed(name for name, other in orders.items() if (other == order).all())
        what = f"experts are reordered in {apart} only"
        return lined_up, Fault("experts-reordered", bank.place, what, _mend(order))
    return lined_up, _judge_router(engine, indexes, bank, order)


def _orders(
    engine: Engine, indexes: Indexes, sides: tuple[list[StoredUnit], list[StoredUnit]]
) -> dict[Matrix, Raw]:
    """Match each matrix by itself. One that tells nothing, as a swapped gate, follows the rest."""
    kept = np.arange(len(sides[0]))
    names = list(projections_of(sides[0][0]))
    telling = {}
    for name in names:
        before, after = (_fingerprints(*side, name) for side in zip(indexes, sides, strict=True))
        if before.shape == after.shape:
            order = kept if (found := match(engine, before, after)) is None else found
            if np.median(likeness(before, after[order])) > ALIKE:
                telling[name] = order
    return {name: telling.get(name, next(iter(telling.values()), kept)) for name in names}


def _fingerprints(index: TensorIndex, units: list[StoredUnit], name: Matrix) -> Floats:
    grids = (open_channels(index, name, projections_of(unit)[name]) for unit in units)
    corners = [grid.corner(*_FINGERPRINT) for grid in grids]
    size = min(corner.size for corner in corners)
    return unit_rows(squarable(np.stack([corner.ravel()[:size] for corner in corners])))


def _judge_router(
    engine: Engine, indexes: Indexes, bank: LayerPair, order: Raw
) -> Fault | str | None:
    stored = [each for each in (bank.reference[0].router, bank.candidate[0].unit.router) if each]
    names = [router.logits.weight for router in stored]
    reordered = len(moved(order)) > 0

    def fault(what: str, mend: str, certain: bool = True) -> Fault:
        return Fault("experts-reordered", bank.place, what, mend, certain)

    if not (routers := _per_expert(indexes, names, len(order))):
        what = "experts are reordered, and the router could not be read to see if it followed"
        return fault(what, _mend(order), certain=False) if reordered else None
    before, after = map(unit_rows, routers)
    if (left_behind := match(engine, before, after[order])) is not None:
        if reordered:
            what = "experts are reordered, but the router is not in their order"
            return fault(what, _mend(order))
        what = "the router is reordered, but its experts are not"
        return fault(what, _mend(left_behind, "router rows"))
    if np.median(likeness(before, after[order])) < _LEAST_ROUTER_LIKENESS:
        what = "the router is unrelated to the reference's"
        return Fault("weights-damaged", bank.place, what, certain=False)
    if reordered and (bias := _bias_left_behind(indexes, stored, order)):
        what = f"experts and router are reordered, but the router's {bias} is not"
        return fault(what, f"reorder {bias} with them")
    return _NOTE if reordered else None


def _per_expert(indexes: Indexes, names: Sequence[str | None], experts: int) -> list[Floats] | None:
    """Return a tensor from each side with a row for each expert, if both have one."""
    found = (read_router(index, name) for index, name in zip(indexes, names, strict=False))
    rows = [squarable(t if len(t) == experts else t.T) for t in found if t is not None]
    paired = len(rows) == 2 and rows[0].shape == rows[1].shape
    return rows if paired and len(rows[0]) == experts else None


def _bias_left_behind(indexes: Indexes, routers: list[Router], order: Raw) -> str | None:
    for names in ([r.logits.bias for r in routers], [r.selection_bias for r in routers]):
        if biases := _per_expert(indexes, names, len(order)):
            before, after = biases
            if np.abs(before - after).sum() < np.abs(before - after[order]).sum() / 2:
                return str(names[1]).rpartition(".")[2]
    return None


def _mend(order: Raw, what: str = "experts") -> str:
    places = moved(order)
    if len(places) == 2:
        return f"exchange {what} {places[0]} and {places[1]}"
    moves = listed((f"{order[place]} to {place}" for place in places), most=12)
    return f"move the candidate's {what} {moves}"
