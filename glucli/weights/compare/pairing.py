"""Which of the candidate's units stands for which of the reference's."""

from collections.abc import Iterator

from msgspec import Struct, structs

from glucli.checkpoints.counterparts import Counterpart, under_own_names, under_same_names
from glucli.ffn.model import Role
from glucli.reading.stored import Projection, StoredUnit, StoredWeights, projections_of
from glucli.results.diff import Fault
from glucli.results.places import Place, grouped
from glucli.weights.compare import restacking
from glucli.weights.engine import Engine


class LayerPair(Struct, frozen=True):
    """The units of one role in one layer, by their number."""

    place: Place
    reference: dict[int, StoredUnit]
    candidate: dict[int, Counterpart]


class Pairing(Struct):
    banks: list[LayerPair] = []
    restacked: list[Fault] = []
    lone_stacks: dict[str, str] = {}
    """Those that only one side has, and which side."""


def pair_banks(engine: Engine, reference: StoredWeights, candidate: StoredWeights) -> Pairing:
    before = grouped(_units(reference), lambda unit: unit.stack)
    after = grouped(_units(candidate), lambda unit: unit.stack)
    if before and after and not before.keys() & after.keys():
        # Without a config a stack's name is a guess, so the main ones stand for each other.
        after[next(iter(before))] = after.pop(next(iter(after)))
    pairing = Pairing(lone_stacks={stack: "candidate" for stack in after if stack not in before})
    for stack, units in before.items():
        old, new = (grouped(own, lambda unit: unit.layer) for own in (units, after.get(stack, [])))
        found = list(_banks(stack, old, new, {layer: layer for layer in sorted(old | new)}))
        for bank in found:
            _add_transposed(bank, reference, candidate)
        if after and not any(bank.candidate for bank in found):
            pairing.lone_stacks[stack] = "reference"
            continue
        firsts = [{layer: _telling(own) for layer, own in side.items()} for side in (old, new)]
        origin = restacking.origins(engine, (reference.index, candidate.index), *firsts)
        if _is_restacked(found, origin):
            what = restacking.describe(firsts[0], firsts[1], origin)
            place = Place(stack, min(old), units[0].role)
            fault = Fault("structure-changed", place, what, deliberate=True, whole_stack=True)
            pairing.restacked.append(fault)
            found = list(_banks(stack, old, new, origin))
        pairing.banks += found
    return pairing


def _units(weights: StoredWeights) -> Iterator[StoredUnit]:
    units = weights.units()
    return map(_without_learnt_scales, units) if weights.index.format == "gguf" else units


def _without_learnt_scales(unit: StoredUnit) -> StoredUnit:
    """Only GGML's small floats need a scale. Beside other types it is a tensor of the model's."""

    def bare(projection: Projection) -> Projection:
        kind = projection.packing.format.name if projection.packing else ""
        own = "fp" in kind.lower()
        return projection if own else structs.replace(projection, companions={})

    unit = unit.with_projections({name: bare(each) for name, each in projections_of(unit).items()})
    router = unit.router and structs.replace(unit.router, logits=bare(unit.router.logits))
    return structs.replace(unit, router=router)


def _telling(units: list[StoredUnit]) -> StoredUnit:
    """Return the unit to know a layer by: experts may have changed places."""
    return min(units, key=lambda unit: unit.role == "routed")


def _is_restacked(by_number: list[LayerPair], origin: dict[int, int]) -> bool:
    """A gap in the candidate's numbers is a loss, and no one's design."""
    if any(new != old for new, old in origin.items()):
        return True
    old = {bank.place.layer for bank in by_number if bank.reference}
    new = {bank.place.layer for bank in by_number if bank.candidate}
    return bool(new) and old != new and min(old ^ new) > max(old & new, default=-1) >= 0


def _banks(
    stack: str,
    before: dict[int, list[StoredUnit]],
    after: dict[int, list[StoredUnit]],
    origin: dict[int, int],
) -> Iterator[LayerPair]:
    """A pair takes the number of the reference's layer."""
    for new, old in sorted(origin.items()):
        sides = before.get(old, []), after.get(new, [])
        references, candidates = (grouped(units, _role) for units in sides)
        for role in sorted(references | candidates):
            units = {unit.number: unit for unit in references.get(role, [])}
            others = {unit.number: Counterpart(unit) for unit in candidates.get(role, [])}
            yield LayerPair(Place(stack, old, role), units, others)


def _role(unit: StoredUnit) -> Role:
    return unit.role


def _add_transposed(bank: LayerPair, reference: StoredWeights, candidate: StoredWeights) -> None:
    """Look again for the units that the candidate seems to lack, or to have in another shape."""
    unmatched = [
        unit
        for number, unit in bank.reference.items()
        if number not in bank.candidate or bank.candidate[number].unit.up.shape != unit.up.shape
    ]
    if not unmatched:
        return
    renamed = {each.unit.number: each for each in under_own_names(unmatched[0], candidate)}
    for unit in unmatched:
        same = under_same_names(unit, reference.index, candidate.index)
        if found := same or renamed.get(unit.number):
            bank.candidate[unit.number] = found
