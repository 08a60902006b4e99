"""What is left between two matrices once rearrangements are undone, and whether it is damage."""

from math import sqrt
from statistics import median

import numpy as np
from msgspec import Struct

from glucli.ffn.model import Matrix
from glucli.results.diff import Fault, Likeness
from glucli.results.places import Place
from glucli.weights.arrays import Floats
from glucli.weights.compare.measure import Measure, Pair, relative_error
from glucli.weights.engine import count_non_finite, squarable

_RELATED = 0.2  # A cosine that no two independent matrices reach.
_FORGOTTEN = 0.05  # And one that even a layer trained for another task stays above.
_BIAS_ROUNDING = 0.01
_FAR_APART = 0.3
_GAIN = 1.2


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

    @property
    def error(self) -> float:
        return relative_error(self.change, self.before)

    @property
    def likeness(self) -> Likeness:
        if self.error > self.tolerance or self.bias_error > _BIAS_ROUNDING:
            return "fine-tuned"
        return "equal" if self.change or self.bias_error else "identical"

    @property
    def chance(self) -> float:
        """A cosine that independent matrices of this size stay under."""
        return 5 / sqrt(self.size)

    @property
    def related(self) -> bool:
        return self.before > 0 and self.cosine > max(_RELATED, self.chance)


def outcome_of(pair: Pair, name: Matrix) -> MatrixChange:
    found, tolerance = pair.measures[name], pair.tolerances[name]
    biases = pair.reference.biases[name], pair.candidate.biases[name]
    before, after = (squarable(bias).astype(float) for bias in biases)
    return MatrixChange(
        name,
        found.size,
        float(found.before.sum()),
        float(found.change.sum()),
        found.cosine,
        found.gain,
        tolerance,
        bias_error=relative_error(np.square(after - before).sum(), np.square(before).sum()),
        ruin=_ruin(name, found, biases),
        lost=_lost_channels(name, found, tolerance)
        or _lost_bias(name, found, tolerance, before, after),
        reference_non_finite=found.non_finite[0] > 0,
    )


def _barely_moved(cosine: float, tolerance: float) -> bool:
    return cosine > min(0.99, 1 - tolerance**2)


def _ruin(name: Matrix, found: Measure, biases: tuple[Floats, Floats]) -> str | None:
    if found.non_finite[1] > found.non_finite[0]:
        return f"{name} holds NaN or infinity"
    if count_non_finite(biases[1]) > count_non_finite(biases[0]):
        return f"the bias of {name} holds NaN or infinity"
    return f"{name} is all zero" if found.before.any() and not found.after.any() else None


def _lost_channels(name: Matrix, found: Measure, tolerance: float) -> str | None:
    """Training can replace a few channels, but then it has moved the others too."""
    if not (lost := found.lost(tolerance)).any():
        return None
    others = float(np.median(found.cosines[~lost])) if not lost.all() else 0
    if not _barely_moved(others, tolerance) and not (others > 0.9 and lost.mean() > 0.1):
        return None
    state = "unrelated to the reference's" if found.after[lost].any() else "zero"
    return f"some channels of {name} are {state}"


def _lost_bias(
    name: Matrix, found: Measure, tolerance: float, before: Floats, after: Floats
) -> str | None:
    if before.any() and not after.any():
        return f"the bias of {name} is missing or zero"
    # Long training turns any bias into something else, and short training a tiny one.
    tiny = np.square(before).mean() <= 0.01 * found.before.sum() / found.size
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
        what, certain = f"{name} is multiplied by {outcome.gain:.2g}", False
    elif outcome.error > max(_FAR_APART, 5 * usual.error):
        what, certain = f"{name} changed far more than the rest of the model", False
    else:
        return None
    return Fault("weights-damaged", place, what, certain=certain)
