"""Which of the candidate's units stands for which of the reference's."""

from collections.abc import Iterator

from msgspec import Struct

from glucli.checkpoints.counterparts import Counterpart, under_own_names, under_same_names
from glucli.ffn.model import Role
from glucli.reading.stored import StoredUnit, StoredWeights
from glucli.results.places import Place, grouped


class LayerPair(Struct, frozen=True):
    """The units of one role in one layer, by their number."""

    place: Place
    reference: dict[int, StoredUnit]
    candidate: dict[int, Counterpart]


def pair_banks(
    reference: StoredWeights, candidate: StoredWeights
) -> tuple[list[LayerPair], list[str]]:
    """Return the banks of the stacks that both sides have, and a note for each other stack."""
    before = grouped(reference.units(), lambda unit: unit.stack)
    after = grouped(candidate.units(), lambda unit: unit.stack)
    if before and after and not before.keys() & after.keys():
        # Without a config a stack's name is a guess, so the main ones stand for each other.
        after[next(iter(before))] = after.pop(next(iter(after)))
    banks: list[LayerPair] = []
    notes = [f"only the candidate has the {stack} stack" for stack in after if stack not in before]
    for stack, units in before.items():
        found = list(_banks(stack, units, after.get(stack, [])))
        for bank in found:
            _add_transposed(bank, reference, candidate)
        if not after or any(bank.candidate for bank in found):
            banks += found
        else:
            notes.append(f"only the reference has the {stack} stack")
    return banks, [f"{note}, so it was not compared" for note in notes]


def _banks(stack: str, before: list[StoredUnit], after: list[StoredUnit]) -> Iterator[LayerPair]:
    def key(unit: StoredUnit) -> tuple[int, Role]:
        return unit.layer, unit.role

    references, candidates = grouped(before, key), grouped(after, key)
    for place in sorted(references | candidates):
        units = {unit.number: unit for unit in references.get(place, [])}
        others = {unit.number: Counterpart(unit) for unit in candidates.get(place, [])}
        yield LayerPair(Place(stack, *place), units, others)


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
