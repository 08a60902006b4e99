"""Units that a transposed matrix keeps from being read, found with another model to go by."""

from collections.abc import Iterator

from msgspec import Struct, structs

from glucli.checkpoints.banks import Bank
from glucli.checkpoints.blocks import PlacedBank
from glucli.checkpoints.namings import NAMINGS
from glucli.checkpoints.weights import Weights
from glucli.ffn.model import Matrix
from glucli.formats.binary.tensors import TensorIndex
from glucli.reading.stored import Projection, StoredUnit, StoredWeights, projections_of


class Counterpart(Struct, frozen=True):
    unit: StoredUnit
    turned: tuple[Matrix, ...] = ()
    """The matrices that have the right shape only when read transposed, as they now are."""


def under_same_names(like: StoredUnit, old: TensorIndex, new: TensorIndex) -> Counterpart | None:
    """Find a unit of `old` in `new`. This also finds one misshapen expert among sound ones."""
    projections: dict[Matrix, Projection] = {}
    turned: list[Matrix] = []
    for matrix, projection in projections_of(like).items():
        before, after = old.find(projection.weight), new.find(projection.weight)
        if not before or len(before) != len(after) or projection.packing:
            return None
        shape, other = before[0][1].shape, after[0][1].shape
        if other not in (shape, shape[:-2] + shape[:-3:-1]) or after[0][1].dtype.startswith("F8"):
            return None
        if other != shape:
            turned.append(matrix)
        bias = projection.bias if projection.bias and new.find(projection.bias) else None
        transposed = projection.transposed != (other != shape)
        projections[matrix] = structs.replace(projection, transposed=transposed, bias=bias)
    return Counterpart(like.with_projections(projections), tuple(turned))


def under_own_names(like: StoredUnit, weights: StoredWeights) -> Iterator[Counterpart]:
    """Yield the units in the place of `like` that transposing would give its shapes."""
    if not isinstance(weights, Weights):
        return
    for placed in weights.stacks.get(like.stack, ()):
        here = like.layer in placed.run.heads and placed.role == like.role
        if not here or placed.bank.flaw == "incomplete":
            continue
        for bank in _namings(placed.bank):
            if turned := _to_turn(bank, like):
                alone = {like.stack: [_mended(placed, bank, turned, like)]}
                for found in structs.replace(weights, stacks=alone).units(like.stack, like.layer):
                    yield Counterpart(found, turned)
                break


def _namings(bank: Bank) -> Iterator[Bank]:
    """Yield each reading of its names, commonest first: a turned w1 passes for xformers."""
    modules = {name: bank.modules[matrix] for matrix, name in bank.naming.names.items()}
    for naming in NAMINGS:
        if set(naming.names.values()) == modules.keys():
            renamed = {matrix: modules[name] for matrix, name in naming.names.items()}
            yield structs.replace(bank, naming=naming, modules=renamed)
    yield bank


def _mended(
    placed: PlacedBank, bank: Bank, turned: tuple[Matrix, ...], like: StoredUnit
) -> PlacedBank:
    biased = (name for name in projections_of(like) if bank.modules.get(name, bank.first).biased)
    unit = structs.replace(
        like.unit,
        activation=placed.unit.activation,
        constants=placed.unit.constants,
        biases=frozenset(biased),
    )
    stacked = bank.first.shape[0] if len(bank.first.shape) == 3 else None
    way = frozenset(bank.naming.input_first) ^ frozenset(turned)
    bank = structs.replace(bank, unit=unit, stacked=stacked, transposed=way, flaw=None)
    return structs.replace(placed, bank=bank, unit=unit)


def _to_turn(bank: Bank, like: StoredUnit) -> tuple[Matrix, ...]:
    """Return the matrices whose shape is the wanted one reversed; none if that won't do."""
    turned: list[Matrix] = []
    for name, module in bank.modules.items():
        if name not in projections_of(like):
            return ()
        rows, columns = projections_of(like)[name].shape
        fused = name == "up" and like.gate is not None and "gate" not in bank.modules
        wanted = ((1 + fused) * rows, columns)[:: -1 if name in bank.naming.input_first else 1]
        if module.shape[-2:] not in (wanted, wanted[::-1]):
            return ()
        if module.shape[-2:] != wanted:
            turned.append(name)
    return tuple(turned)
