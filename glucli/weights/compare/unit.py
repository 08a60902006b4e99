"""Compare one unit with its counterpart, undoing whatever rearrangement can be found."""

from math import prod

import numpy as np
from msgspec import Struct

from glucli.checkpoints.counterparts import Counterpart
from glucli.formats.binary.tensors import TensorIndex
from glucli.reading.stored import StoredUnit, projections_of
from glucli.results.diff import Fault, FaultKind
from glucli.results.places import Place
from glucli.results.scan import Unread
from glucli.weights import values
from glucli.weights.arrays import Raw
from glucli.weights.compare.damage import MatrixChange, outcome_of
from glucli.weights.compare.experts import Indexes
from glucli.weights.compare.matching import rows_recur, sketch
from glucli.weights.compare.measure import Pair, Side
from glucli.weights.compare.repairs import Repair, rearrange, rearrange_biases
from glucli.weights.compare.rescaling import undo_rescaling
from glucli.weights.engine import Engine, count_non_finite
from glucli.weights.survey import survey
from glucli.wording import listed

_SCALE_FREE = ("relu", "identity")


class UnitComparison(Struct):
    place: Place
    outcomes: list[MatrixChange] = []
    faults: list[Fault] = []
    notes: list[str] = []
    unread: list[Unread] = []

    def fault(self, kind: FaultKind, what: str, mend: str = "", *, certain: bool = True) -> None:
        self.faults.append(Fault(kind, self.place, what, mend, certain))


def compare_unit(
    engine: Engine, indexes: Indexes, reference: StoredUnit, counterpart: Counterpart
) -> UnitComparison:
    candidate = counterpart.unit
    result = UnitComparison(Place.of(reference))
    if _activations_differ(indexes, reference, candidate):
        old, new = reference.unit.activation_label, candidate.unit.activation_label
        what = f"the activation {old} became {new}"
        result.fault("structure-changed", what, certain=False)
    if turned := listed(counterpart.turned):
        what = f"the shape of {turned} is transposed"
        result.fault("matrix-transposed", what, "transpose it back")
    try:
        before, after = _open(indexes[0], reference), _open(indexes[1], candidate)
    except values.UndecodedError:
        return _without_values(result, indexes, reference, candidate)
    if not _same_shapes(before, after):
        if not _drop_padding(engine, before, after):
            result.fault("structure-changed", f"{_outline(reference)} became {_outline(candidate)}")
            return result
        result.notes.append("the widths differ only by channels of zeros")

    pair = Pair(engine, before, after)
    repairs = list(rearrange(pair))
    if any(found.error > pair.tolerances[name] / 2 for name, found in pair.measures.items()):
        packing = candidate.down.packing
        result.notes += undo_rescaling(
            pair,
            through_activation=bool(reference.gate) or reference.unit.activation in _SCALE_FREE,
            inside_activation=bool(packing and packing.format.rescales_channels),
        )
    guess = next((unit.caveat for unit in (reference, candidate) if unit.gate_guessed), None)
    for repair in [*repairs, *rearrange_biases(pair)]:
        _record(result, repair, guess)
    result.outcomes = [outcome_of(pair, name) for name in pair.measures]
    return result


def _without_values(
    result: UnitComparison, indexes: Indexes, reference: StoredUnit, candidate: StoredUnit
) -> UnitComparison:
    """Check what can be of a format that glu can't dequantize: its shapes and its scales."""
    if _outline(reference) != _outline(candidate):  # The new channels may only be padding.
        what = f"{_outline(reference)} became {_outline(candidate)}"
        result.fault("structure-changed", what, certain=False)
    for index, unit in zip(indexes, (reference, candidate), strict=True):
        for name, projection in projections_of(unit).items():
            scales = [each for _, each in values.read_scales(index, projection)]
            if unit is candidate and any(map(count_non_finite, scales)):
                result.fault("weights-damaged", f"the scales of {name} hold NaN or infinity")
            try:
                values.open_matrix(index, projection)
            except values.UndecodedError:
                storage, checked = values.storage_of(index, projection), sum(s.size for s in scales)
                result.unread.append(Unread(storage, 1, prod(projection.shape), checked))
    return result


def _open(index: TensorIndex, unit: StoredUnit) -> Side:
    side = Side({}, {}, {})
    for name, projection in projections_of(unit).items():
        side.matrices[name] = values.open_channels(index, name, projection)
        side.packings[name] = projection.packing
        bias = values.read_bias(index, projection)
        side.biases[name] = np.zeros(projection.shape[0], np.float32) if bias is None else bias
    return side


def _record(result: UnitComparison, repair: Repair, guess: str | None) -> None:
    """`guess` is the reader's caveat, if it could not be sure which rows are the gate."""
    if repair.kind == "gate-up-swapped" and guess:
        result.fault(repair.kind, f"{repair.what}, but {guess}", repair.mend, certain=False)
    elif repair.kind:
        result.fault(repair.kind, repair.what, repair.mend)
    else:
        result.notes.append(repair.what)


def _same_shapes(before: Side, after: Side, axes: slice = slice(None)) -> bool:
    old, new = ({n: g.shape[axes] for n, g in side.matrices.items()} for side in (before, after))
    return old == new


def _activations_differ(indexes: Indexes, *units: StoredUnit) -> bool:
    """Only configs can disagree: llama.cpp fixes the activation for each architecture."""
    named = {unit.unit.activation_label for unit in units} - {None}
    return len(named) > 1 and all(index.format != "gguf" for index in indexes)


def _outline(unit: StoredUnit) -> str:
    d_ff, d_model = unit.up.shape
    return f"{'gated' if unit.gate else 'plain'} {d_model} → {d_ff}"


def _drop_padding(engine: Engine, before: Side, after: Side) -> bool:
    """Leave out channels that do nothing, if that makes the two widths the same."""
    if not _same_shapes(before, after, slice(1, None)):
        return False
    narrow, wide = sorted((before, after), key=lambda side: side.width)
    kept = _working_channels(engine, wide)
    if not len(kept) or kept[-1] < narrow.width:
        _keep(wide, np.arange(narrow.width))
        return True
    if len(kept) != narrow.width:
        if len(kept) != len(own := _working_channels(engine, narrow)):
            return False
        _keep(narrow, own)
    _keep(wide, kept)
    return True


def _working_channels(engine: Engine, side: Side) -> Raw:
    down, up = (survey(engine, side.matrices[name]) for name in ("down", "up"))
    if down.non_finite.count or up.non_finite.count:
        return np.arange(side.width)
    return np.flatnonzero(down.live & (up.live | (side.biases["up"] != 0)))


def _keep(side: Side, channels: Raw) -> None:
    side.matrices = {name: grid.gather_rows(channels) for name, grid in side.matrices.items()}
    side.biases = {n: bias if n == "down" else bias[channels] for n, bias in side.biases.items()}


def share_channels(engine: Engine, indexes: Indexes, *units: StoredUnit) -> bool:
    """Say whether one unit was cut from, or grown out of, another of a different shape."""
    sides = zip(indexes, units, strict=True)
    grids = (values.open_channels(index, "down", unit.down) for index, unit in sides)
    narrow, wide = sorted(grids, key=lambda grid: grid.shape)
    return narrow.shape[1] == wide.shape[1] and rows_recur(engine, sketch(narrow), sketch(wide))
