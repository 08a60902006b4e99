"""How far apart the two sides of a unit are, and how far their formats allow them to be."""

from collections.abc import Mapping
from math import sqrt

import numpy as np
from msgspec import Struct

from glucli.ffn.model import Matrix
from glucli.formats.binary.tensors import TensorIndex
from glucli.reading.stored import Projection
from glucli.weights.arrays import Floats, Raw
from glucli.weights.compare.rounding import tolerance
from glucli.weights.engine import DeviceArray, Engine, count_non_finite, squarable
from glucli.weights.grids import Grid, as_slice

_NEGLIGIBLE = 0.05
_FAINT = 0.2
_LARGEST_SUM = np.finfo(np.float32).max / 4  # Of squares, so that the difference's is finite too.


class Measure(Struct, frozen=True):
    """Sums of squares for each channel: the reference's, the candidate's and their difference's."""

    before: Raw
    after: Raw
    change: Raw
    total_before: float
    total_after: float
    total_change: float
    size: int
    non_finite: tuple[int, int] = (0, 0)
    """On each side. They count as zero in the sums."""
    worst_across: float = 0.0
    """The largest sum of the difference's squares along the other axis."""
    peak: float = 0.0
    """The largest difference in one value. Under the values' RMS it is only an estimate."""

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
    def _total_product(self) -> float:
        return (self.total_before + self.total_after - self.total_change) / 2

    @property
    def cosine(self) -> float:
        norms = sqrt(self.total_before * self.total_after)
        return self._total_product / norms if norms else float(not self.total_change)

    @property
    def gain(self) -> float:
        """The factor that brings the reference closest to the candidate."""
        return self._total_product / self.total_before if self.total_before else 1

    @property
    def error(self) -> float:
        return relative_error(self.total_change, self.total_before)

    @property
    def faint(self) -> float:
        """The mean square of weights too small to judge by: their scales are rounded coarsely."""
        return _FAINT**2 * self.total_before / self.size

    def lost(self, tolerance: float) -> Raw:
        """Mark the channels that bear no likeness to the reference's.

        Faint ones are let off, since quantization can drown them in their neighbours' noise.
        """
        astray: Raw = self.change > 0.7 * self.before  # Any cosine under 0.5 takes that much.
        if not astray.any():
            return astray
        astray &= self.cosines < 0.5
        usual = max(np.median(self.before), _FAINT**2 * self.before.mean())  # Most may be faint.
        lost: Raw = astray & (self.before > usual * min(0.8, 2 * tolerance) ** 2)
        return lost


class OpenUnit(Struct):
    matrices: dict[Matrix, Grid]
    """Each is [F, D]: a row for each channel."""
    biases: dict[Matrix, Floats]
    """Zeros where there is none."""
    index: TensorIndex
    projections: dict[Matrix, Projection]

    @property
    def width(self) -> int:
        return self.matrices["up"].shape[0]

    def keep(self, channels: Raw) -> None:
        leading = np.array_equal(channels, np.arange(len(channels)))  # Then nothing is copied.
        self.matrices = {
            name: grid.take_rows(slice(len(channels))) if leading else grid.gather_rows(channels)
            for name, grid in self.matrices.items()
        }
        self.biases = {n: b if n == "down" else b[channels] for n, b in self.biases.items()}


class Pair(Struct):
    """One unit on both sides, as the search for what differs narrows it down."""

    engine: Engine
    reference: OpenUnit
    candidate: OpenUnit
    tolerances: dict[Matrix, float] = {}
    measures: dict[Matrix, Measure] = {}

    def __post_init__(self) -> None:
        sides = self.reference, self.candidate
        for name in self.reference.matrices:
            samples = [squarable(side.matrices[name].corner(32, 256)) for side in sides]
            packings = [side.projections[name].packing for side in sides]
            self.tolerances[name] = tolerance(samples, packings)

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
            if found.total_change and found.total_after and found.lost(self.tolerances[name]).any()
        ]


def relative_error(change: float, reference: float) -> float:
    return sqrt(change / reference) if reference else float(change > 0)


def measure(engine: Engine, reference: Grid, candidate: Grid) -> Measure:
    sums, across = np.zeros((3, reference.shape[0])), np.zeros(reference.shape[1])
    bad_before, bad_after, peak = 0, 0, 0.0
    for rows, columns in engine.windows(candidate):
        before, after = reference.read(rows, columns), candidate.read(rows, columns)
        a, b, sizes = _sized(engine, before, after)
        if not sizes.max() < _LARGEST_SUM:
            bad_before += count_non_finite(before)
            bad_after += count_non_finite(after)
            a, b, sizes = _sized(engine, squarable(before), squarable(after))
        sums[:2, as_slice(rows)] += sizes
        if a is b:
            continue
        # The difference is taken outright: from two norms and a product it would drown in rounding.
        change = engine.difference(a, b)
        by_row, own = engine.row_squares(change), sizes[0].sum()
        sums[2, as_slice(rows)] += by_row
        # No column can hold more of the difference than all of them do.
        if by_row.sum() * len(across) > _NEGLIGIBLE * own:
            by_column = engine.row_squares(change.T)
            across[as_slice(columns)] += by_column
            # Nor can one value hold more than its row or its column.
            most = sqrt(min(by_row.max(), by_column.max()))
            if most**2 * before.size > own:
                most = max(float(change.max()), -float(change.min()))
            peak = max(peak, most)
    size = reference.shape[0] * reference.shape[1]
    old, new, changed = sums.sum(axis=1).tolist()
    non_finite, worst = (bad_before, bad_after), float(across.max())
    return Measure(sums[0], sums[1], sums[2], old, new, changed, size, non_finite, worst, peak)


def _sized(engine: Engine, before: Floats, after: Floats) -> tuple[DeviceArray, DeviceArray, Raw]:
    """Return both blocks, as one if they are the same, and the sums of their rows' squares."""
    a = engine.put(before)
    own = engine.row_squares(a)
    # A glance at the first values spares nearly every pass that would find a difference.
    if before[0, :8].tobytes() == after[0, :8].tobytes() and np.array_equal(before, after):
        return a, a, np.array([own, own])
    b = engine.put(after)
    return a, b, np.array([own, engine.row_squares(b)])
