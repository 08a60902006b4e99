"""How far apart the two sides of a unit are, and how far their formats allow them to be."""

from collections.abc import Mapping
from math import sqrt

import numpy as np
from msgspec import Struct

from glucli.ffn.model import Matrix
from glucli.ffn.quantization import Packing
from glucli.weights.arrays import Floats, Raw
from glucli.weights.engine import Engine, count_non_finite, squarable
from glucli.weights.grids import Grid, as_slice

# Each is about twice the relative RMS error of rounding normally distributed weights.
_FLOAT32, _FLOAT16, _BFLOAT16 = 2e-6, 5e-4, 3.5e-3
_MOST_QUANTIZATION = 0.65
_FLOAT16_STEP = 2.0**-24  # Between its smallest values.


class Measure(Struct, frozen=True):
    """Sums of squares for each channel: the reference's, the candidate's and their difference's."""

    before: Raw
    after: Raw
    change: Raw
    size: int
    non_finite: tuple[int, int] = (0, 0)
    """On each side. They count as zero in the sums."""

    @property
    def products(self) -> Raw:
        products: Raw = (self.before + self.after - self.change) / 2
        return products

    @property
    def cosines(self) -> Raw:
        """For each channel; 1 where the two sides are the same, even if that is zero."""
        cosines = self.products / np.sqrt(self.before * self.after)
        return np.where(self.change == 0, 1, np.nan_to_num(cosines, posinf=0, neginf=0))

    @property
    def cosine(self) -> float:
        norms = sqrt(self.before.sum() * self.after.sum())
        return float(self.products.sum()) / norms if norms else float(not self.change.any())

    @property
    def gain(self) -> float:
        """The factor that brings the reference closest to the candidate."""
        return float(self.products.sum() / (self.before.sum() or 1))

    @property
    def error(self) -> float:
        return relative_error(float(self.change.sum()), float(self.before.sum()))

    def lost(self, tolerance: float) -> Raw:
        """Mark the channels that bear no likeness to the reference's.

        Faint ones are let off, since quantization can drown them in their neighbours' noise.
        """
        astray: Raw = self.change > 0.7 * self.before  # Any cosine under 0.5 takes that much.
        if not astray.any():
            return astray
        astray &= self.cosines < 0.5
        lost: Raw = astray & (self.before > np.median(self.before) * min(0.8, 2 * tolerance) ** 2)
        return lost


class Side(Struct):
    matrices: dict[Matrix, Grid]
    """Each is [F, D]: a row for each channel."""
    biases: dict[Matrix, Floats]
    """Zeros where there is none."""
    packings: dict[Matrix, Packing | None]

    @property
    def width(self) -> int:
        return self.matrices["up"].shape[0]


class Pair(Struct):
    """One unit on both sides, as the search for what differs narrows it down."""

    engine: Engine
    reference: Side
    candidate: Side
    tolerances: dict[Matrix, float] = {}
    measures: dict[Matrix, Measure] = {}

    def __post_init__(self) -> None:
        for name in self.reference.matrices:
            self.tolerances[name] = _tolerance(name, self.reference, self.candidate)
        self.measures = self.measured(self.candidate.matrices)

    def measured(self, matrices: Mapping[Matrix, Grid]) -> dict[Matrix, Measure]:
        """Measure views of the candidate against the reference."""
        before = self.reference.matrices
        return {name: measure(self.engine, before[name], grid) for name, grid in matrices.items()}

    def adopt_if_better(self, matrices: Mapping[Matrix, Grid]) -> bool:
        """Take other views of the candidate if they win back most of the lost channels.

        A sample can mislead, since trained matrices hold channels that are near copies of others.
        """
        measures = self.measured(matrices)
        old, new = (
            sum(int(each[name].lost(self.tolerances[name]).sum()) for name in matrices)
            for each in (self.measures, measures)
        )
        if better := 2 * new < old:
            self.measures |= measures
            self.candidate.matrices |= matrices
        return better

    def astray(self) -> list[Matrix]:
        """Return the matrices in which some channel is not the reference's."""
        return [
            name
            for name, found in self.measures.items()
            if found.after.any() and found.lost(self.tolerances[name]).any()
        ]


def relative_error(change: float, reference: float) -> float:
    return sqrt(change / reference) if reference else float(change > 0)


def measure(engine: Engine, reference: Grid, candidate: Grid) -> Measure:
    sums = np.zeros((3, reference.shape[0]))
    bad_before = bad_after = 0
    for rows, columns in engine.windows(candidate):
        before, after = reference.read(rows, columns), candidate.read(rows, columns)
        squares = _squares(engine, before, after)
        if not np.isfinite(squares).all():
            bad_before += count_non_finite(before)
            bad_after += count_non_finite(after)
            squares = _squares(engine, squarable(before), squarable(after))
        sums[:, as_slice(rows)] += squares
    size = reference.shape[0] * reference.shape[1]
    return Measure(sums[0], sums[1], sums[2], size, (bad_before, bad_after))


def _squares(engine: Engine, before: Floats, after: Floats) -> Raw:
    # The difference is taken outright: from the two norms and a product it would drown in rounding.
    # It comes first, so that both files are fetched from memory at once.
    a, b = engine.put(before), engine.put(after)
    change = engine.row_squares(a - b)
    return np.array([engine.row_squares(a), engine.row_squares(b), change])


def _tolerance(name: Matrix, *sides: Side) -> float:
    """Return the relative error that storage alone can put between two matrices."""
    samples = [squarable(side.matrices[name].corner(32, 256)) for side in sides]
    packings = [side.packings[name] for side in sides]
    before, after = (
        packing.format.error(packing.bits or 4) if packing else _rounding_error(sample)
        for sample, packing in zip(samples, packings, strict=True)
    )
    # Rounding to the precision that values already have changes nothing.
    allowed = float(np.hypot(before, after)) if any(packings) or before != after else _FLOAT32
    rms = float(np.sqrt(np.square(samples[0]).mean()))
    underflow = min(_BFLOAT16, _FLOAT16_STEP / rms) if rms else _BFLOAT16
    return min(_MOST_QUANTIZATION, allowed + underflow)


def _rounding_error(sample: Floats) -> float:
    """Judge by the digits in use: a float32 file often holds bfloat16 values."""
    digits = int(np.bitwise_or.reduce(sample.view(np.uint32), axis=None))
    return _FLOAT32 if digits & 0x1FFF else _FLOAT16 if digits & 0xFFFF else _BFLOAT16
