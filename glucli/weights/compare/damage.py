"""What is left between two matrices once rearrangements are undone, and whether it is damage."""

from collections.abc import Iterator
from math import sqrt
from statistics import median

import numpy as np
from msgspec import Struct

from glucli.ffn.model import Matrix
from glucli.results.diff import Fault
from glucli.results.places import Place, grouped
from glucli.weights.arrays import Floats, Raw
from glucli.weights.compare import rounding, spots
from glucli.weights.compare.measure import Measure, Pair, measure, relative_error
from glucli.weights.engine import count_non_finite, squarable
from glucli.weights.grids import Grid
from glucli.wording import factor, listed

_RELATED = 0.2  # A cosine that no two independent matrices reach.
_FORGOTTEN = 0.05  # And one that even a layer trained for another task stays above.
_BIAS_ROUNDING = 0.01
_FAR_APART = 0.3
_GAIN = 1.2
_LINE_ASTRAY = 0.45  # A row's or a column's error that is looked into, whatever the format.
_LEAST_PATTERN = 0.004  # Under this error, a pattern in it does no harm.
_CALIBRATION = 1.8  # GPTQ moves weights further than rounding would, to spare the output.
# A few channels most of all: in SmolLM2 at 4 bits, a matrix by 32% but its median channel by 24%.
_FEW_CHANNELS = 1.5
_MOST_WIDENING = 8
_CLIPPING = 0.2  # Q6_K takes 13% off one input of GPT-2. Coarser formats take more.
_USUAL_SHARE = 0.35  # Of its tolerance, that plain rounding takes in a bell-shaped matrix.
_SAMPLE, _GLANCE = (32, 256), (8, 64)


class MatrixChange(Struct, frozen=True):
    """A few figures for one matrix: a model can have 100,000 of them."""

    matrix: Matrix
    size: int
    before: float
    change: float
    cosine: float
    gain: float
    tolerance: float
    bias_error: float
    ruin: str | None
    """Damage that needs no other matrix to judge it by."""
    lost: str | None
    """Damage to a part, which shows only against a relative."""
    reference_non_finite: bool
    packed: bool = False
    misfit: str | None = None
    """Wrong scales or zero points, in words that fit any matrix."""
    uneven: bool = False
    """Some row or column moved further than storage explains, even if the whole did not."""
    ternary: bool = False
    """Its weights take three values, so the errors of rounding them have a pattern."""

    @property
    def error(self) -> float:
        return relative_error(self.change, self.before)

    @property
    def moved(self) -> bool:
        enlarged = self.gain - 1 > max(0.02, 0.4 * self.error)  # Which no rounding does.
        scaled = (
            self.packed
            and not self.ternary
            and (enlarged or off_by_a_factor(self.gain, self.error))
        )
        return self.error > self.tolerance or self.uneven or scaled

    @property
    def seems_sound(self) -> bool:
        return not (self.ruin or self.lost or self.misfit or self.moved)

    @property
    def bias_moved(self) -> bool:
        return self.bias_error > _BIAS_ROUNDING

    @property
    def chance(self) -> float:
        """A cosine that independent matrices of this size stay under."""
        return 5 / sqrt(self.size)

    @property
    def related(self) -> bool:
        return self.before > 0 and self.cosine > max(_RELATED, self.chance)


def off_by_a_factor(gain: float, error: float) -> bool:
    """Rounding shrinks weights by about the square of its error, and no more."""
    return abs(gain - 1) > max(0.02, 0.65 * error)


def worth_a_look(pair: Pair, name: Matrix) -> bool:
    """Say whether there is room for a pattern in the difference, beside one side's rounding."""
    both = all(side.projections[name].packing for side in (pair.reference, pair.candidate))
    usual = 0 if both else _USUAL_SHARE * pair.tolerances[name]
    return pair.measures[name].error > max(_LEAST_PATTERN, usual)


class _Lines(Struct, frozen=True):
    """A matrix along one axis."""

    noun: str
    found: Measure
    noise: Raw | float = 0.0
    """The squared error that its format's steps explain in each."""

    def astray(self, error: float) -> Raw:
        before = self.found.before
        least = np.maximum(
            error**2 * np.maximum(before, self.found.total_before / len(before)), 16 * self.noise
        )
        astray: Raw = self.found.change > least
        return astray

    def distorted(self, error: float) -> Raw:
        """Mark those that are far off by a factor or a loss. Calibration only adds noise."""
        found, astray = self.found, self.astray(error)
        if not astray.any():
            return astray
        # The share of each one's difference that lies along it: noise has 1 / length.
        along = np.square(found.products - found.before) / (found.change * found.before)
        beyond_chance = along > min(0.8, 25 * len(found.before) / found.size)
        shrunk = found.before - found.after > 0.7 * found.change
        distorted: Raw = astray & beyond_chance & (shrunk | (along > 0.8))
        return distorted


def outcome_of(pair: Pair, name: Matrix) -> MatrixChange:
    found, tolerance = pair.measures[name], pair.tolerances[name]
    packed = any(side.projections[name].packing for side in (pair.reference, pair.candidate))
    far = max(_LINE_ASTRAY, 1.5 * tolerance)
    far = min(far, 3 * tolerance) if packed else far
    lines = _lines(pair, name, far, packed=packed) if found.total_change else []
    if lines and packed:
        tolerance = _widened(tolerance, lines[0])
    losses = (_lost(name, each, pair.tolerances[name], packed=packed) for each in lines)
    lost = next(filter(None, losses), None)
    bias_error, bias_ruin, bias_lost = _bias_change(pair, name, tolerance)
    ruin = _ruin(name, found) or bias_ruin
    patterned = packed and not ruin and worth_a_look(pair, name) and found.cosine > _RELATED
    ternary = packed and _ternary_within_a_step(pair, name)
    misfit = _misfit(pair, name) if patterned and not ternary else None
    if packed and not (ruin or lost or misfit) and found.error <= tolerance:
        lost = _spot(pair, name)
    return MatrixChange(
        name,
        found.size,
        found.total_before,
        found.total_change,
        found.cosine,
        found.gain,
        tolerance,
        bias_error=bias_error,
        ruin=ruin,
        lost=lost or bias_lost,
        reference_non_finite=found.non_finite[0] > 0,
        packed=packed,
        misfit=misfit,
        uneven=packed and _uneven(pair, name, lines, far),
        ternary=ternary,
    )


def _bias_change(
    pair: Pair, name: Matrix, tolerance: float
) -> tuple[float, str | None, str | None]:
    """Return the bias's error, its ruin and its loss."""
    old, new = pair.reference.biases[name], pair.candidate.biases[name]
    if not (old.any() or new.any()):
        return 0.0, None, None
    before, after = (squarable(bias).astype(float) for bias in (old, new))
    spoilt = count_non_finite(new) > count_non_finite(old)
    return (
        relative_error(np.square(after - before).sum(), np.square(before).sum()),
        f"the bias of {name} holds NaN or infinity" if spoilt else None,
        _lost_bias(name, pair.measures[name], tolerance, before, after),
    )


def _uneven(pair: Pair, name: Matrix, lines: list[_Lines], far: float) -> bool:
    """Say whether some row or column is distorted, by more than an idle input may be clipped."""
    inputs = "channels" if name == "down" else "columns"
    for each in lines:
        distorted = each.distorted(far)
        if distorted.any() and each.noun == inputs:
            distorted &= ~_clipped(pair, name, each.found)
        if distorted.any():
            return True
    return False


def _clipped(pair: Pair, name: Matrix, found: Measure) -> Raw:
    """Mark what llama.cpp may have shrunk, on a side that it gave an importance matrix."""
    clipped = np.zeros(len(found.before), bool)
    least = 1 - max(_CLIPPING, 2 * pair.tolerances[name])
    for side, other in ((pair.candidate, found.before), (pair.reference, found.after)):
        if "quantize.imatrix.entries_count" in side.index.metadata:
            clipped |= (least * other <= found.products) & (found.products <= other)
    return clipped


def _spot(pair: Pair, name: Matrix) -> str | None:
    found = pair.measures[name]
    if not spots.has_large_change(found):
        return None
    before, after = _as_stored(pair, name)
    what = spots.spoilt(pair.engine, before, after, found, _fewest_bits(pair, name))
    return what and f"some values of {name} {what}"


def _fewest_bits(pair: Pair, name: Matrix) -> int:
    packings = (side.projections[name].packing for side in (pair.reference, pair.candidate))
    return min(packing.level_bits for packing in packings if packing)


def _ternary_within_a_step(pair: Pair, name: Matrix) -> bool:
    """Q4_0 has a level more on one side of zero, so half of BitNet's weights fall one short."""
    found, bits = pair.measures[name], _fewest_bits(pair, name)
    step = 2 / 2**bits
    near = bits > 2 and found.error < 0.75 * step and 0 <= 1 - found.gain < 0.55 * step
    return near and rounding.ternary(next(_as_stored(pair, name)).corner(*_GLANCE))


def _as_stored(pair: Pair, name: Matrix) -> Iterator[Grid]:
    return (rounding.as_stored(name, s.matrices[name]) for s in (pair.reference, pair.candidate))


def _widened(tolerance: float, channels: _Lines) -> float:
    """Allow for outliers in large groups, and for calibration."""
    found = channels.found
    expected = relative_error(float(np.sum(channels.noise)), found.total_before)
    if not expected:
        return tolerance
    allowed = max(tolerance, min(_CALIBRATION * expected, _MOST_WIDENING * tolerance))
    typical = relative_error(float(np.median(found.change)), float(found.before.mean()))
    if typical <= min(allowed, 0.9 * found.error):
        allowed *= _FEW_CHANNELS
    return min(rounding.MOST_QUANTIZATION, allowed)


def _lines(pair: Pair, name: Matrix, far: float, *, packed: bool) -> list[_Lines]:
    """Return the channels, and the other axis if it is suspect. Only a suspect is read again."""
    found, tolerance = pair.measures[name], pair.tolerances[name]
    before, after = pair.reference.matrices[name], pair.candidate.matrices[name]
    lines = [_Lines("channels", found)]
    if found.worst_across > far**2 * found.total_before / before.shape[1]:
        across = measure(pair.engine, before.transposed(), after.transposed())
        lines.append(_Lines("rows" if name == "down" else "columns", across))
    marks = (each.distorted(far) | each.found.lost(tolerance) for each in lines)
    if not packed or not (found.error > tolerance or any(each.any() for each in marks)):
        return lines
    exact = rounding.as_stored(name, before)
    first, second = (
        rounding.rounding_noise(pair.engine, side.index, side.projections[name], exact)
        for side in (pair.reference, pair.candidate)
    )
    noises = [a + b for a, b in zip(first, second, strict=True)][:: -1 if name == "down" else 1]
    return [_Lines(each.noun, each.found, n) for each, n in zip(lines, noises, strict=False)]


def _misfit(pair: Pair, name: Matrix) -> str | None:
    """Name a pattern in the difference that comes of wrong scales or zero points."""
    found, sides = pair.measures[name], (pair.reference, pair.candidate)
    first = 0 if name == "down" else int(np.argmax(found.before >= found.before.mean() / 2))
    grids = (grid.take_rows(slice(first, None)) for grid in _as_stored(pair, name))
    before, after = (squarable(grid.corner(*_SAMPLE)) for grid in grids)
    if rounding.off_one_way(before, after):
        packings = (side.projections[name].packing for side in sides)
        gptq = any(each and each.format.name.startswith("gptq") for each in packings)
        cause = "of the other GPTQ version, or wrong" if gptq else "wrong"
        return f"the zero points are {cause}: all weights are off one way"
    if found.cosine > 0.99 and off_by_a_factor(found.gain, found.error):
        return f"the scales are off by a factor of {factor(found.gain)}"
    row_gains = (found.products / found.before)[first:] if name == "up" else None
    if rounding.rescaled_in_runs(before, after, row_gains, found.faint):
        return "the scales don't belong to the values"
    return None


def _barely_moved(cosine: float, tolerance: float) -> bool:
    return cosine > min(0.99, 1 - tolerance**2)


def _ruin(name: Matrix, found: Measure) -> str | None:
    if found.non_finite[1] > found.non_finite[0]:
        return f"{name} holds NaN or infinity"
    return f"{name} is all zero" if found.total_before and not found.total_after else None


def _lost(name: Matrix, lines: _Lines, tolerance: float, *, packed: bool) -> str | None:
    """Training can replace a few channels, but then it has moved the others too."""
    found = lines.found
    if not (lost := found.lost(tolerance)).any():
        return None
    lost &= found.change > 3 * lines.noise
    if (lost & (found.after == 0)).any():
        return f"some {lines.noun} of {name} are zero"
    if packed:  # Calibration can bury a channel in noise, but the channel is still there.
        lost &= found.products < 0.3 * found.before
    if not lost.any():
        return None
    others = float(np.median(found.cosines[~lost])) if not lost.all() else 0
    if not _barely_moved(others, tolerance) and not (others > 0.9 and lost.mean() > 0.1):
        return None
    return f"some {lines.noun} of {name} are unrelated to the reference's"


def _lost_bias(
    name: Matrix, found: Measure, tolerance: float, before: Floats, after: Floats
) -> str | None:
    if before.any() and not after.any():
        return f"the bias of {name} is missing or zero"
    # Long training turns any bias into something else, and short training a tiny one.
    tiny = np.square(before).mean() <= 0.01 * found.total_before / found.size
    if tiny or not _barely_moved(found.cosine, tolerance):
        return None
    unlike = (before * after).sum() < np.sqrt(np.square(before).sum() * np.square(after).sum()) / 2
    return f"the bias of {name} is unrelated to the reference's" if unlike else None


class TypicalChange(Struct, frozen=True):
    """How most of the model's matrices fared, against which one of them stands out."""

    cosine: float
    error: float

    @classmethod
    def of(cls, outcomes: list[MatrixChange]) -> "TypicalChange":
        cosines, errors = [o.cosine for o in outcomes], [o.error for o in outcomes]
        return cls(median(cosines), median(errors)) if outcomes else cls(0, 1)


def misfits(place: Place, outcomes: list[MatrixChange]) -> Iterator[Fault]:
    named = (outcome for outcome in outcomes if outcome.misfit)
    for what, own in grouped(named, lambda outcome: outcome.misfit).items():
        mend = "quantize again, and check that the config names the format that was written"
        yield Fault("weights-damaged", place, f"{what} ({listed(o.matrix for o in own)})", mend)


def damage(place: Place, outcome: MatrixChange, usual: TypicalChange) -> Fault | None:
    """Name what no rounding or training would have done to a matrix of a related model."""
    name, certain = outcome.matrix, True
    least = 0.5 if usual.cosine > 0.95 else max(_FORGOTTEN, min(_RELATED, outcome.chance))
    if outcome.ruin:
        what = outcome.ruin
    elif outcome.before and outcome.cosine < least:
        what = f"{name} is {'negated' if outcome.cosine < -0.9 else 'unrelated to the reference'}"
    elif outcome.lost:
        what = outcome.lost
    elif not outcome.before or outcome.error <= outcome.tolerance:
        return None
    elif _barely_moved(outcome.cosine, outcome.tolerance) and not 1 / _GAIN < outcome.gain < _GAIN:
        what, certain = f"{name} is multiplied by {factor(outcome.gain)}", False
    elif outcome.packed and outcome.error > 1:
        what = f"{name} is further from the reference than zeros would be"
    elif outcome.error > max(_FAR_APART, 5 * usual.error):
        what, certain = f"{name} changed far more than the rest of the model", False
    else:
        return None
    return Fault("weights-damaged", place, what, certain=certain)
