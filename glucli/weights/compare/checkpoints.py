"""Compare every unit of two checkpoints, and come to one verdict."""

from collections.abc import Iterable, Iterator
from functools import partial

from msgspec import Struct, structs

from glucli.errors import InputError
from glucli.progress import Progress, silent
from glucli.reading.reading import Reading
from glucli.reading.stored import StoredUnit, StoredWeights, projections_of
from glucli.results.diff import Comparison, Fault, LayerComparison, Likeness, Movement, Omission
from glucli.results.places import describe_places, grouped
from glucli.results.scan import Unread
from glucli.weights.compare.constants import compare_constants
from glucli.weights.compare.damage import MatrixChange, TypicalChange, damage, misfits
from glucli.weights.compare.experts import line_up_experts
from glucli.weights.compare.measure import relative_error
from glucli.weights.compare.neighbours import LayerNames
from glucli.weights.compare.norms import Surroundings
from glucli.weights.compare.pairing import LayerPair, pair_banks
from glucli.weights.compare.record import Indexes, UnitComparison
from glucli.weights.compare.routers import compare_routers
from glucli.weights.compare.settings import RunSettings, compare_settings
from glucli.weights.compare.unit import Inputs, compare_unit, share_channels
from glucli.weights.engine import Engine
from glucli.weights.values import storage_of, weights_in


class _Context(Struct, frozen=True):
    engine: Engine
    indexes: Indexes
    layers: tuple[LayerNames, LayerNames]
    settings: tuple[RunSettings, RunSettings]


def compare_weights(
    reference: Reading, candidate: Reading, engine: Engine, progress: Progress = silent
) -> Comparison:
    """Both readings must have weights."""
    old, new = reference.weights, candidate.weights
    assert old
    assert new
    indexes = old.index, new.index
    pairing = pair_banks(engine, old, new)
    if not (banks := pairing.banks):
        raise InputError(old.index.name, "has no complete FFN; `glu audit` says why")
    before = [unit for bank in banks for unit in bank.reference.values()]
    after = [other.unit for bank in banks for other in bank.candidate.values()]
    around = LayerNames(old.index, before), LayerNames(new.index, after)
    context = _Context(engine, indexes, around, (RunSettings(reference), RunSettings(candidate)))
    job, size = partial(_compare_bank, context), weights_in(before)
    compared = engine.map(job, banks, size, "Comparing", progress)
    units = [unit for bank in compared for unit in bank]
    outcomes = [outcome for unit in units for outcome in unit.outcomes]
    layers = grouped(units, lambda unit: (unit.place.stack, unit.place.layer))
    unread = Unread.totals(each for unit in units for each in unit.unread)
    if outcomes or unread:
        unrelated = _strangers(outcomes)
    else:
        named = any(fault.kind == "weights-damaged" for unit in units for fault in unit.faults)
        unrelated = bool(after) and not named
        unrelated = unrelated and not share_channels(engine, indexes, before[0], after[0])
    _settle(units, TypicalChange.of(outcomes), unrelated)
    restacked = [] if unrelated else pairing.restacked
    error = relative_error(sum(o.change for o in outcomes), sum(o.before for o in outcomes))
    notes, omissions = _lone_stacks(pairing.lone_stacks, reference, candidate)
    return Comparison(
        likeness=_likeness(units, unrelated, restacked),
        device=engine.name,
        weights_compared=sum(outcome.size for outcome in outcomes),
        reference_storage=_storage(old, before),
        candidate_storage=_storage(new, after),
        quantized=any(p.packing for unit in before + after for p in projections_of(unit).values()),
        error=error if outcomes else None,
        layers=tuple(
            LayerComparison(
                *layer,
                _likeness(own, unrelated, []),
                max((outcome.error for unit in own for outcome in unit.outcomes), default=None),
            )
            for layer, own in layers.items()
        ),
        faults=tuple(dict.fromkeys([*restacked, *(f for unit in units for f in unit.faults)])),
        unread=unread,
        notes=(*notes, *_notes(units)),
        movements=tuple(dict.fromkeys(_movements(units))),
        omissions=tuple(dict.fromkeys([*omissions, *(o for u in units for o in u.omissions)])),
    )


def _lone_stacks(
    lone: dict[str, str], reference: Reading, candidate: Reading
) -> tuple[list[str], list[Omission]]:
    """Layers that predict further tokens take no part in the model's own output."""
    models = filter(None, (reference.model, candidate.model))
    drafts = {stack.name for model in models for stack in model.stacks if stack.kind == "mtp"}
    notes = [f"only the {lone[s]} has the {s} stack" for s in lone if s in drafts]
    advice = "if it was left out on purpose, or is in a file of its own, ignore not-checked"
    return notes, [
        Omission(f"the {stack} stack", f"only the {side} has it", advice)
        for stack, side in lone.items()
        if stack not in drafts
    ]


def _compare_bank(context: _Context, bank: LayerPair) -> list[UnitComparison]:
    engine, indexes, whole = context.engine, context.indexes, UnitComparison(bank.place)
    if not bank.reference or not bank.candidate:
        return [whole, *_unpaired(bank, whole)]
    firsts = [next(iter(bank.reference.values())), next(iter(bank.candidate.values())).unit]
    # A norm or a setting is the layer's, and not that of the role that happens to meet it.
    layer = UnitComparison(structs.replace(bank.place, role="dense"))
    sides = [each.around(unit) for each, unit in zip(context.layers, firsts, strict=True)]
    compare_settings(context.settings, firsts, layer, learnt_scale=sides[0].scales_experts)
    old, new = (s.constants(unit.stack) for s, unit in zip(context.settings, firsts, strict=True))
    multipliers = compare_constants(old, new, layer)
    around = Surroundings(layer, firsts, sides)
    tuned = any(side.tuned_rounding for side in context.settings)
    inputs = Inputs(around.folds(), around.has_norm, around.divisors(), multipliers, tuned)
    experts = None
    if bank.place.role == "routed":
        bank, experts = line_up_experts(engine, indexes, bank, whole)
    compared = [
        compare_unit(engine, indexes, unit, bank.candidate[number], inputs)
        for number, unit in bank.reference.items()
        if number in bank.candidate
    ]
    folds = [fold for unit, fold in compared if unit.outcomes]
    fold = folds[0] if folds and all(folds) else None
    if folds or not inputs.folds:  # Unread matrices may well make up for a changed norm.
        around.settle(fold)
    if experts:
        routers = [unit.router for unit in firsts]
        compare_routers(engine, indexes, routers, experts, fold.factors if fold else None, whole)
    units = [unit for unit, _ in compared] + _unpaired(bank, whole)
    if len(bank.reference) > 1:
        _fold_into(whole, units)
    return [layer, whole, *units]


def _unpaired(bank: LayerPair, whole: UnitComparison) -> list[UnitComparison]:
    units = []
    for number in sorted(bank.reference.keys() ^ bank.candidate.keys()):
        unit = UnitComparison(structs.replace(bank.place, number=number))
        what = (
            "the FFN is missing or incomplete" if number in bank.reference else "an FFN was added"
        )
        if bank.reference and bank.candidate:
            unit.fault("structure-changed", what)
            units.append(unit)
        elif not whole.faults:
            whole.fault("structure-changed", what)
    return units


def _fold_into(whole: UnitComparison, experts: list[UnitComparison]) -> None:
    """What befell every expert of a layer is said of the layer."""
    for fault in list(experts[0].faults):
        own = [structs.replace(fault, place=expert.place) for expert in experts]
        if all(each in expert.faults for each, expert in zip(own, experts, strict=True)):
            whole.faults.append(structs.replace(fault, place=whole.place))
            for each, expert in zip(own, experts, strict=True):
                expert.faults.remove(each)


def _strangers(outcomes: list[MatrixChange]) -> bool:
    """Zeros and NaN show no other ancestry: that takes a sound matrix that differs."""
    return not any(o.related for o in outcomes) and any(o.change and not o.ruin for o in outcomes)


def _settle(units: list[UnitComparison], usual: TypicalChange, unrelated: bool) -> None:
    """Sort what is left in each matrix into damage and change. Between strangers it is neither."""
    for unit in units:
        unit.faults += misfits(unit.place, unit.outcomes)
        for outcome in unit.outcomes:
            if outcome.misfit:
                continue
            if fault := damage(unit.place, outcome, usual):
                unit.faults.append(fault)
            elif outcome.moved:
                unit.moved.append(outcome.matrix)
            elif outcome.bias_moved:
                unit.moved.append(f"the bias of {outcome.matrix}")
        if unrelated:
            unit.faults, unit.notes, unit.moved, unit.omissions = [], [], [], []


def _movements(units: list[UnitComparison]) -> Iterator[Movement]:
    for unit in units:
        yield from (Movement(structs.replace(unit.place, number=None), p) for p in unit.moved)


def _likeness(units: list[UnitComparison], unrelated: bool, restacked: list[Fault]) -> Likeness:
    faults = [*restacked, *(fault for unit in units for fault in unit.faults)]
    if unrelated:
        return "unrelated"
    if not all(fault.deliberate for fault in faults):
        return "broken"
    if faults or any(unit.moved for unit in units):
        return "changed"
    if any(unit.unread for unit in units):
        return "unknown"
    differs = any(o.change or o.bias_error for unit in units for o in unit.outcomes)
    return "equal" if differs or any(u.notes or u.rounded for u in units) else "identical"


def _notes(units: list[UnitComparison]) -> Iterator[str]:
    noted = [(note, unit.place) for unit in units for note in unit.notes]
    noted += [
        ("the reference holds NaN or infinity, which was taken as zero", unit.place)
        for unit in units
        if any(outcome.reference_non_finite for outcome in unit.outcomes)
    ]
    for note, own in grouped(noted, lambda pair: pair[0]).items():
        yield f"{describe_places(structs.replace(place, number=None) for _, place in own)}: {note}"


def _storage(weights: StoredWeights, units: Iterable[StoredUnit]) -> tuple[str, ...]:
    projections = (each for unit in units for each in projections_of(unit).values())
    return tuple(sorted({storage_of(weights.index, projection) for projection in projections}))
