"""Compare one unit with its counterpart, undoing whatever rearrangement can be found."""

from itertools import islice
from math import prod

import numpy as np
from msgspec import Struct

from glucli.checkpoints.counterparts import Counterpart
from glucli.ffn.model import Matrix
from glucli.formats.binary.tensors import TensorIndex
from glucli.reading.stored import StoredUnit, projections_of
from glucli.results.diff import Omission
from glucli.results.places import Place, grouped
from glucli.results.scan import Unread
from glucli.weights import values
from glucli.weights.arrays import Floats, Raw
from glucli.weights.compare import widths
from glucli.weights.compare.constants import Multipliers
from glucli.weights.compare.damage import outcome_of, worth_a_look
from glucli.weights.compare.levels import Origin, origin_of
from glucli.weights.compare.matching import rows_recur, sketch
from glucli.weights.compare.measure import OpenUnit, Pair
from glucli.weights.compare.record import Indexes, UnitComparison
from glucli.weights.compare.repairs import Repair, rearrange, rearrange_biases
from glucli.weights.compare.rescaling import (
    Fold,
    apply_divisors,
    fold_constant,
    fold_norm,
    undo_rescaling,
)
from glucli.weights.engine import Engine, count_non_finite
from glucli.wording import listed

_SCALE_FREE = ("relu", "identity")
_CLAMPS_UP = "clamped"
_VANISHING = 0.001  # Of the usual channel's size.
_BY_SIZE_ALONE: dict[Origin, str] = {
    "calibrated": "the weights seem calibrated, as by GPTQ or AutoRound, so other noise could "
    "hide in their error; --run measures its effect",
    "unknown": "only the size of the error was checked in {}, so a small fine-tune would not show",
}


class Inputs(Struct, frozen=True):
    """What the rest of the layer may do to make up for rescaled matrices."""

    folds: list[Fold]
    has_norm: bool
    divisors: Floats | None
    multipliers: Multipliers
    tuned: bool
    """A config says that AutoRound chose the levels."""


def compare_unit(
    engine: Engine,
    indexes: Indexes,
    reference: StoredUnit,
    counterpart: Counterpart,
    inputs: Inputs,
) -> tuple[UnitComparison, Fold | None]:
    """Also return the change of a norm that the candidate's matrices make up for."""
    candidate = counterpart.unit
    result = UnitComparison(Place.of(reference))
    if turned := listed(counterpart.turned):
        what = f"the shape of {turned} is transposed"
        result.fault("matrix-transposed", what, "transpose it back")
    packed = any(unit.up.packing or unit.down.packing for unit in (reference, candidate))
    try:
        before, after = _open(indexes[0], reference, packed), _open(indexes[1], candidate, packed)
    except values.UndecodedError:
        return _without_values(result, indexes, reference, candidate), None
    as_opened = dict(before.matrices)
    if inputs.divisors is not None:
        apply_divisors(before, inputs.divisors)
    resized = not widths.same_shapes(before, after)
    if resized and not _fit_widths(engine, before, after, result):
        result.fault("structure-changed", f"{_outline(reference)} became {_outline(candidate)}")
        return result, None

    pair = Pair(engine, before, after)
    _fold_multipliers(pair, inputs.multipliers, result)
    fold = fold_norm(pair, inputs.folds)
    pair.measures = pair.measured(after.matrices)
    _drop_masked_channels(pair, result)
    repairs = list(rearrange(pair))
    if repairs and not fold and (fold := fold_norm(pair, inputs.folds)):
        pair.measures = pair.measured(after.matrices)
    if any(worth_a_look(pair, name) for name in pair.measures):
        _undo_rescaling(pair, reference, inputs, result)
    guess = next((unit.caveat for unit in (reference, candidate) if unit.gate_guessed), None)
    for repair in [*repairs, *rearrange_biases(pair)]:
        _record(result, repair, guess)
    result.outcomes = [outcome_of(pair, name) for name in pair.measures]
    if not (result.faults or result.omissions):
        rescaled = (name for name, grid in as_opened.items() if grid is not before.matrices[name])
        hidden = {name for name in rescaled if before.projections[name].packing}
        if repairs or resized:
            hidden.add("down")
        _check_rounding(pair, result, hidden, tuned=inputs.tuned)
    return result, fold


def _check_rounding(
    pair: Pair, result: UnitComparison, hidden: set[Matrix], *, tuned: bool
) -> None:
    """Look closer at the quantized matrices whose error is small enough to pass.

    In the `hidden` ones, which were rescaled or reordered, neighbours no longer share their levels.
    """
    origins: dict[Matrix, Origin] = {}
    for outcome in result.outcomes:
        if outcome.packed and outcome.change and outcome.seems_sound:
            name = outcome.matrix
            origins[name] = "unknown" if name in hidden else origin_of(pair, name, tuned=tuned)
    for origin, names in grouped(origins, origins.__getitem__).items():
        if origin == "moved":
            result.moved += names
        elif origin == "misrounded":
            what = f"weights are truncated or dropped, and not rounded ({listed(names)})"
            result.fault("weights-damaged", what, "quantize again, to the nearest level")
        elif origin in _BY_SIZE_ALONE and "moved" not in origins.values():
            result.notes.append(_BY_SIZE_ALONE[origin].format(listed(names)))


def _fit_widths(engine: Engine, before: OpenUnit, after: OpenUnit, result: UnitComparison) -> bool:
    if not widths.same_shapes(before, after, slice(1, None)):
        return False
    if widths.drop_padding(engine, before, after):
        result.notes.append("the widths differ only by channels of zeros")
    elif what := widths.keep_shared_channels(engine, before, after):
        result.remodelled(what)
    return before.width == after.width


def _fold_multipliers(pair: Pair, multipliers: Multipliers, result: UnitComparison) -> None:
    for name, (old, new) in multipliers.items():
        of = "the output" if name == "down" else name
        if name in pair.tolerances and old and new and fold_constant(pair, name, old / new):
            result.notes.append(f"the multiplier of {of} is folded into {name}")
        else:
            what = f"the multiplier of {of} was {old:.6g} and is {new:.6g}"
            result.fault("structure-changed", what, f"restore it, or fold it into {name}")


def _drop_masked_channels(pair: Pair, result: UnitComparison) -> None:
    """Channels that are zero in every matrix alike were pruned in place."""
    measures = list(pair.measures.values())
    masked = np.logical_and.reduce([(each.after == 0) & (each.before > 0) for each in measures])
    was_idle = np.logical_and.reduce([each.before == 0 for each in measures])
    if masked.any() and not masked.all() and not was_idle.any() and not _underflowed(pair, masked):
        kept = np.flatnonzero(~masked)
        result.remodelled(f"{len(kept):,} of {len(masked):,} channels kept, and the others zeroed")
        pair.reference.keep(kept)
        pair.candidate.keep(kept)
        pair.measures = pair.measured(pair.candidate.matrices)


def _underflowed(pair: Pair, channels: Raw) -> bool:
    """Say whether channels were so near to zero that storage alone would take them there."""
    return all(
        each.before[channels].max()
        < min(pair.tolerances[name], _VANISHING) ** 2 * each.before.mean()
        for name, each in pair.measures.items()
    )


def _undo_rescaling(pair: Pair, unit: StoredUnit, inputs: Inputs, result: UnitComparison) -> None:
    activation = unit.unit.activation or ""
    linear_in_up = _CLAMPS_UP not in activation if unit.gate else activation in _SCALE_FREE
    whole_ffn = not unit.caveat or unit.gate_guessed
    found = undo_rescaling(pair, through_activation=linear_in_up and whole_ffn)
    if found.channels:
        result.notes.append("channels are rescaled between up and down, as by AWQ")
    if found.inputs and inputs.has_norm:
        mend = "save the norm that the quantizer rescaled together with the matrices"
        result.fault("weights-damaged", "inputs are rescaled, and the norm does not undo it", mend)
    elif found.inputs:
        why = "inputs are rescaled, and no norm was found that could undo it"
        result.omissions.append(Omission("the norm", why, "compare files that hold the norms"))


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


def _open(index: TensorIndex, unit: StoredUnit, sampled: bool) -> OpenUnit:
    """A first window that is kept goes cold, so that pays only if it is `sampled` many times."""
    side = OpenUnit({}, {}, index, projections_of(unit))
    for name, projection in projections_of(unit).items():
        grid = values.open_channels(index, name, projection)
        keep = sampled or len(list(islice(grid.windows(), 2))) == 1
        side.matrices[name] = grid.with_head_kept() if keep else grid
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


def _outline(unit: StoredUnit) -> str:
    d_ff, d_model = unit.up.shape
    return f"{'gated' if unit.gate else 'plain'} {d_model} → {d_ff}"


def share_channels(engine: Engine, indexes: Indexes, *units: StoredUnit) -> bool:
    """Say whether one unit was cut from, or grown out of, another of a different shape."""
    sides = zip(indexes, units, strict=True)
    grids = (values.open_channels(index, "down", unit.down) for index, unit in sides)
    narrow, wide = sorted(grids, key=lambda grid: grid.shape)
    return narrow.shape[1] == wide.shape[1] and rows_recur(engine, sketch(narrow), sketch(wide))
