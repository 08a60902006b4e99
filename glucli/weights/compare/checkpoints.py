"""Compare every unit of two checkpoints, and come to one verdict."""

from collections.abc import Iterable, Iterator
from functools import partial

from msgspec import structs

from glucli.errors import InputError
from glucli.progress import Progress, silent
from glucli.reading.stored import StoredUnit, StoredWeights, projections_of
from glucli.results.diff import Comparison, Fault, LayerComparison, Likeness
from glucli.results.places import describe_places, grouped
from glucli.results.scan import Unread
from glucli.weights.compare.damage import MatrixChange, TypicalChange, damage
from glucli.weights.compare.experts import Indexes, line_up_experts
from glucli.weights.compare.measure import relative_error
from glucli.weights.compare.pairing import LayerPair, pair_banks
from glucli.weights.compare.unit import UnitComparison, compare_unit, share_channels
from glucli.weights.engine import Engine
from glucli.weights.values import storage_of

_CLOSEST_FIRST: tuple[Likeness, ...] = ("identical", "equal", "fine-tuned")


def compare_weights(
    reference: StoredWeights,
    candidate: StoredWeights,
    engine: Engine,
    progress: Progress = silent,
) -> Comparison:
    indexes = reference.index, candidate.index
    banks, notes = pair_banks(reference, candidate)
    if not banks:
        raise InputError(reference.index.name, "has no complete FFN; `glu audit` says why")
    compared = engine.map(partial(_compare_bank, engine, indexes), banks, "Comparing", progress)
    units = [unit for bank in compared for unit in bank]
    outcomes = [outcome for unit in units for outcome in unit.outcomes]
    layers = grouped(units, lambda unit: (unit.place.stack, unit.place.layer))
    before = [unit for bank in banks for unit in bank.reference.values()]
    after = [other.unit for bank in banks for other in bank.candidate.values()]
    unread = Unread.totals(each for unit in units for each in unit.unread)
    if outcomes or unread:
        unrelated = _strangers(outcomes)
    else:
        unrelated = bool(after) and not share_channels(engine, indexes, before[0], after[0])
    _settle_faults(units, TypicalChange.of(outcomes), unrelated)
    error = relative_error(sum(o.change for o in outcomes), sum(o.before for o in outcomes))
    return Comparison(
        likeness=_likeness(units, unrelated),
        device=engine.name,
        weights_compared=sum(outcome.size for outcome in outcomes),
        reference_storage=_storage(reference, before),
        candidate_storage=_storage(candidate, after),
        quantized=any(p.packing for unit in before + after for p in projections_of(unit).values()),
        error=error if outcomes else None,
        layers=tuple(
            LayerComparison(
                *layer,
                _likeness(own, unrelated),
                max((outcome.error for unit in own for outcome in unit.outcomes), default=None),
            )
            for layer, own in layers.items()
        ),
        faults=tuple(fault for unit in units for fault in unit.faults),
        unread=unread,
        notes=(*notes, *_notes(units)),
    )


def _compare_bank(engine: Engine, indexes: Indexes, bank: LayerPair) -> list[UnitComparison]:
    whole = UnitComparison(bank.place)
    if bank.place.role == "routed":
        bank, remark = line_up_experts(engine, indexes, bank)
        whole.faults = [remark] if isinstance(remark, Fault) else []
        whole.notes = [remark] if isinstance(remark, str) else []
    units = [whole]
    for number in sorted(bank.reference | bank.candidate):
        reference, candidate = bank.reference.get(number), bank.candidate.get(number)
        if reference and candidate:
            units.append(compare_unit(engine, indexes, reference, candidate))
        else:
            units.append(UnitComparison(structs.replace(bank.place, number=number)))
            what = "the FFN is missing or incomplete" if reference else "an FFN was added"
            units[-1].fault("structure-changed", what)
    if len(bank.reference) > 1:
        _fold_into(whole, units[1:])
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


def _settle_faults(units: list[UnitComparison], usual: TypicalChange, unrelated: bool) -> None:
    """Add each unit's damage to its faults. Between strangers nothing is a fault."""
    for unit in units:
        unit.faults += filter(None, (damage(unit.place, each, usual) for each in unit.outcomes))
        if unrelated:
            unit.faults, unit.notes = [], []


def _likeness(units: list[UnitComparison], unrelated: bool) -> Likeness:
    if unrelated:
        return "unrelated"
    if any(unit.faults for unit in units):
        return "broken"
    if any(unit.unread for unit in units):
        return "unknown"
    found = [outcome.likeness for unit in units for outcome in unit.outcomes]
    found.append("equal" if any(unit.notes for unit in units) else "identical")
    return max(found, key=_CLOSEST_FIRST.index)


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
