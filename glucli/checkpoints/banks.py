"""Work out what a set of matrices is, from their shapes: gated or plain, how wide, how many."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Literal

from msgspec import Struct, structs

from glucli.checkpoints.modules import Module
from glucli.checkpoints.namings import Naming
from glucli.checkpoints.packing import Shape
from glucli.ffn import words
from glucli.ffn.model import NO_BIASES, Matrix, Role, Unit
from glucli.ffn.traits import traits_of
from glucli.ffn.words import mentions

_UNKNOWN = Unit(None, None, None, None)


class Clues(Struct, frozen=True):
    """What helps to read matrices whose own shapes leave a choice."""

    family: str = ""
    declared: frozenset[tuple[int | None, int | None]] = frozenset()
    """Each d_model and d_ff of the config."""
    slices: int = 1
    width: int | None = None
    """That of the layer's norms."""
    router: Module | None = None


class Bank(Struct, frozen=True):
    """The equal units that one set of names holds in a layer: one, or many experts."""

    parent: str
    """How the names of its modules begin, within the layer."""
    naming: Naming
    modules: Mapping[Matrix, Module]
    role: Role
    unit: Unit = _UNKNOWN
    """Without an activation, which weights never reveal."""
    stacked: int | None = None
    """The units in each tensor, where it has an axis or a run of rows for them."""
    transposed: frozenset[Matrix] = frozenset()
    flaw: Literal["incomplete", "misshapen"] | None = None
    guessed: Literal["orientation", "gate"] | None = None
    """What neither its names nor its shapes tell."""

    @property
    def first(self) -> Module:
        return self.modules.get("up") or next(iter(self.modules.values()))

    @property
    def count(self) -> int:
        return (len(self.first.group.experts) or 1) * (self.stacked or 1)

    @property
    def fused(self) -> bool:
        return bool(self.unit.gated) and self.naming.gate is None

    @property
    def stored_bytes(self) -> int:
        size = sum(module.stored_bytes for module in self.modules.values())
        if self.naming.shares_down and self.unit.d_model and self.unit.d_ff:
            down = self.modules["down"]
            matrix = down.stored_bytes - (down.tensor("bias").stored_bytes if down.biased else 0)
            size -= matrix * self.unit.d_model // (self.unit.d_model + self.unit.d_ff)
        return size * (len(self.first.group.experts) or 1)

    def fits_bias(self, module: Module) -> bool:
        """Tell whether a module's bias, if it has one, has a value for each output."""
        if "bias" not in module.names or self.naming.flattened:
            return True
        outputs = module.shape[-1 if self.transposed else -2]
        return not outputs or prod(module.tensor("bias").shape) == outputs * (self.stacked or 1)


def bank_of(parent: str, naming: Naming, modules: Mapping[Matrix, Module], clues: Clues) -> Bank:
    bank = Bank(parent, naming, modules, _role(modules, naming, clues))
    if len(modules) < len(naming.names):
        return structs.replace(bank, flaw="incomplete")
    readings = list(_readings(bank, clues))
    if not readings:
        return structs.replace(bank, flaw="misshapen")
    bank = readings[0] if len(readings) == 1 else _likelier(readings[0], readings[1], clues)
    biases = frozenset(name for name, module in modules.items() if module.biased)
    unit = structs.replace(
        bank.unit,
        d_ff=bank.unit.d_ff and bank.unit.d_ff * clues.slices,
        biases=biases | {"gate"} if bank.fused and "up" in biases else biases,
    )
    return structs.replace(bank, unit=unit, flaw=None if _biases_fit(bank) else "misshapen")


def _role(modules: Mapping[Matrix, Module], naming: Naming, clues: Clues) -> Role:
    module = next(iter(modules.values()))
    if mentions(module.name, words.SHARED):
        return "shared"
    stacked = len(module.shape) == 3 and (clues.router or mentions(module.name, words.MOE))
    return "routed" if module.group.experts or naming.flattened or stacked else "dense"


def _readings(bank: Bank, clues: Clues) -> Iterator[Bank]:
    """Yield each way round in which the matrices make a unit, [out, in] first."""
    shapes = {name: module.shape for name, module in bank.modules.items()}
    if any(len(shape) not in (2, 3) or 0 in shape for shape in shapes.values()):
        return
    if len({shape[:-2] for shape in shapes.values()}) > 1:
        return
    stacked = shapes["up"][0] if len(shapes["up"]) == 3 else None
    packing = bank.first.layout.packing
    as_saved = packing is None or packing.format.as_saved
    ways = [frozenset(bank.naming.input_first if as_saved else ())]
    if as_saved and not ways[0] and (bank.naming.either_way or stacked):
        ways.append(frozenset(shapes))
    if bank.naming.flattened and not stacked:
        stacked = _flattened_experts(bank, clues)
        if not stacked or any((rows or 0) % stacked for rows, _ in shapes.values()):
            return
        shapes = {name: (rows and rows // stacked, cols) for name, (rows, cols) in shapes.items()}
    for way in ways:
        matrices = {n: shape[:-3:-1] if n in way else shape[-2:] for n, shape in shapes.items()}
        if unit := _unit(bank.naming, matrices):
            yield structs.replace(bank, unit=unit, stacked=stacked, transposed=way)


def _flattened_experts(bank: Bank, clues: Clues) -> int | None:
    if bank.naming.flattened == "rows":
        return bank.first.shape[0]
    return routed_by(clues.router) if clues.router else None


def routed_by(router: Module) -> int | None:
    """Return how many experts a router scores."""
    return router.shape[-1 if router.name.lower().endswith(words.INPUT_FIRST_ROUTERS) else 0]


def _unit(naming: Naming, matrices: Mapping[Matrix, Shape]) -> Unit | None:
    """Return the unit that these [out, in] shapes make, if they make one."""
    (rows, d_model), (d_out, d_ff) = matrices["up"], matrices["down"]
    if matrices.get("gate", matrices["up"]) != matrices["up"]:
        return None
    d_model = d_model or d_out
    if naming.shares_down and d_ff and d_model:
        d_ff = max(d_ff - d_model, 0)
    d_out = None if d_out == d_model else d_out
    gated = True if naming.gate or naming.fused else None
    if rows is None or d_ff is None:  # A packed format gave one side of each matrix.
        d_ff = d_ff or (rows // (1 + naming.fused) if rows and gated else None)
    elif rows == 2 * d_ff and not (naming.gate or naming.shares_down) and d_out is None:
        gated = True
    elif rows == d_ff and not naming.fused:
        gated = bool(gated)
    else:
        return None
    return Unit(gated, None, d_model, d_ff, NO_BIASES, d_out)


def _likelier(usual: Bank, transposed: Bank, clues: Clues) -> Bank:
    """Choose between [out, in] and [in, out], which for an unfused unit exchange D and F."""
    tests = (
        lambda bank: bank.unit.d_out is None,
        _biases_fit,
        lambda bank: (bank.unit.d_model, bank.unit.d_ff) in clues.declared,
        lambda bank: bank.unit.d_model == clues.width,
        lambda bank: any(bank.unit.d_model == d_model for d_model, _ in clues.declared),
    )
    for test in tests:
        if test(usual) != test(transposed):
            return usual if test(usual) else transposed
    if clues.family:
        return transposed if traits_of(clues.family).input_first else usual
    return structs.replace(usual, guessed="orientation")


def _biases_fit(bank: Bank) -> bool:
    return all(map(bank.fits_bias, bank.modules.values()))
