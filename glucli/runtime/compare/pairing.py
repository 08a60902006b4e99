"""Which of the candidate's units stands for which of the reference's."""

from collections.abc import Iterator

from msgspec import Struct, structs

from glucli.ffn.model import Matrix, Role
from glucli.formats.tensors import TensorIndex
from glucli.identify.stored import Projection, StoredUnit, StoredWeights
from glucli.results.places import Place, grouped
from glucli.runtime.values import projections_of


class Counterpart(Struct, frozen=True):
    unit: StoredUnit
    turned: tuple[Matrix, ...] = ()
    """The matrices that have the reference's shape only when read transposed, as they now are."""


class Bank(Struct, frozen=True):
    """The units of one role in one layer, by their number."""

    place: Place
    reference: dict[int, StoredUnit]
    candidate: dict[int, Counterpart]


def pair_banks(reference: StoredWeights, candidate: StoredWeights) -> tuple[list[Bank], list[str]]:
    """Return the banks of the stacks that both sides have, and a note for each other stack."""
    before, after = (
        grouped(side.units(), lambda unit: unit.stack) for side in (reference, candidate)
    )
    if before and after and not before.keys() & after.keys():
        # Without a config a stack's name is a guess, so the main ones stand for each other.
        after[next(iter(before))] = after.pop(next(iter(after)))
    banks: list[Bank] = []
    notes = [f"only the candidate has the {stack} stack" for stack in after if stack not in before]
    for stack, units in before.items():
        found = list(_banks(stack, units, after.get(stack, []), reference.index, candidate.index))
        if not after or any(bank.candidate for bank in found):
            banks += found
        else:
            notes.append(f"only the reference has the {stack} stack")
    return banks, [f"{note}, so it was not compared" for note in notes]


def _banks(
    stack: str,
    before: list[StoredUnit],
    after: list[StoredUnit],
    old: TensorIndex,
    new: TensorIndex,
) -> Iterator[Bank]:
    def key(unit: StoredUnit) -> tuple[int, Role]:
        return unit.layer, unit.role

    references, candidates = grouped(before, key), grouped(after, key)
    for layer, role in sorted(references | candidates):
        units = {unit.number: unit for unit in references.get((layer, role), [])}
        others = {unit.number: Counterpart(unit) for unit in candidates.get((layer, role), [])}
        for number, unit in units.items():
            fits = number in others and others[number].unit.up.shape == unit.up.shape
            if not fits and (namesake := _namesake(unit, old, new)):
                others[number] = namesake
        yield Bank(Place(stack, layer, role), units, others)


def _namesake(unit: StoredUnit, old: TensorIndex, new: TensorIndex) -> Counterpart | None:
    """Find a unit under the reference's names, when a transposed shape hid it from the reader."""
    projections: dict[Matrix, Projection] = {}
    turned: list[Matrix] = []
    for matrix, projection in projections_of(unit).items():
        before, after = old.find(projection.weight), new.find(projection.weight)
        if not before or len(before) != len(after) or projection.packing:
            return None
        shape, other = before[0][1].shape, after[0][1].shape
        if other not in (shape, shape[:-2] + shape[:-3:-1]):
            return None
        if other != shape:
            turned.append(matrix)
        bias = projection.bias if projection.bias and new.find(projection.bias) else None
        transposed = projection.transposed != (other != shape)
        projections[matrix] = structs.replace(projection, transposed=transposed, bias=bias)
    return Counterpart(with_projections(unit, projections), tuple(turned))


def with_projections(unit: StoredUnit, projections: dict[Matrix, Projection]) -> StoredUnit:
    return structs.replace(unit, **{str(name): each for name, each in projections.items()})
