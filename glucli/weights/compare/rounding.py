"""What rounding can put between two matrices, and the patterns that it never leaves."""

from math import prod

import numpy as np

from glucli.ffn.model import Matrix
from glucli.ffn.quantization import Packing
from glucli.formats.binary.tensors import TensorIndex
from glucli.reading.stored import Projection
from glucli.weights import values
from glucli.weights.arrays import Floats, Raw
from glucli.weights.engine import Engine, squarable
from glucli.weights.grids import Grid, as_slice

MOST_QUANTIZATION = 0.65
ROUNDED_TWICE = 0.007
"""Allowed where factors were moved between two 16-bit tensors."""
# Each is about twice the relative RMS error of rounding normally distributed weights.
_FLOAT32, _FLOAT16, _BFLOAT16 = 2e-6, 5e-4, 3.5e-3
_FLOAT16_STEP = 2.0**-24  # Between its smallest values.
SHORTEST_RUN = 16
"""The fewest neighbours that share a scale."""
_RUN = 32  # Neighbours that share a scale in nearly every format.
_ONE_WAY = 0.7  # An offset of one step is 0.96 of the RMS difference, and rounding's is near 0.
_RESCALED = 0.5  # The share of a run's difference that one factor explains. Rounding's is 1/32.
_ENLARGED = 0.1  # The share of such runs that outliers in a float format stay under.


def tolerance(samples: list[Floats], packings: list[Packing | None]) -> float:
    """Return the relative error that storage alone puts between two bell-shaped tensors."""
    before, after = (
        packing.format.error(packing.bits or 4) if packing else _float_error(sample)
        for sample, packing in zip(samples, packings, strict=True)
    )
    # Rounding to the precision that values already have changes nothing.
    allowed = float(np.hypot(before, after)) if any(packings) or before != after else _FLOAT32
    rms = float(np.sqrt(np.square(samples[0]).mean()))
    underflow = min(_BFLOAT16, _FLOAT16_STEP / rms) if rms else _BFLOAT16
    return min(MOST_QUANTIZATION, allowed + underflow)


def _float_error(sample: Floats) -> float:
    """Judge by the digits in use: a float32 file often holds bfloat16 values."""
    digits = int(np.bitwise_or.reduce(sample.view(np.uint32), axis=None))
    return _FLOAT32 if digits & 0x1FFF else _FLOAT16 if digits & 0xFFFF else _BFLOAT16


def as_stored(name: Matrix, channels: Grid) -> Grid:
    """View a matrix as [out, in], along whose rows the groups run."""
    return channels.transposed() if name == "down" else channels


def rounding_noise(
    engine: Engine, index: TensorIndex, projection: Projection, exact: Grid
) -> tuple[Raw, Raw]:
    """Return the squared error to expect in each row and each column of an [out, in] matrix.

    An outlier widens the step of all that share its scale, so a real matrix in large groups can
    lie much further off than a bell-shaped one.
    """
    rows, columns = np.zeros(exact.shape[0]), np.zeros(exact.shape[1])
    packing = projection.packing
    if packing is None or packing.format.as_saved:  # A float's error follows its own size.
        return rows, columns
    shared, width = _sharing_a_scale(index, projection, packing), exact.shape[1]
    starts, whole_rows = np.arange(0, width, shared), Grid(exact.shape, exact.read)
    peaks = np.empty((len(rows), len(starts)))
    for down, across in engine.windows(whole_rows):
        sizes = np.abs(squarable(exact.read(down, across)))
        peaks[as_slice(down)] = np.maximum.reduceat(sizes, starts, axis=1)
    if shared > width:
        peaks[:] = peaks.max()
    noise = np.square(2 * peaks / (2**packing.level_bits - 1)) / 12
    lengths = np.diff(starts, append=width)
    return noise @ lengths, noise.sum(axis=0).repeat(lengths)


def _sharing_a_scale(index: TensorIndex, projection: Projection, packing: Packing) -> int:
    if (packing.group_size or 0) > 0:
        return min(packing.group_size or 0, projection.shape[1])
    if index.format == "gguf":
        return _RUN
    scales = max((each.size for _, each in values.read_scales(index, projection)), default=0)
    return prod(projection.shape) if scales == 1 else projection.shape[1]


def ternary(rows: Floats) -> bool:
    sizes = np.abs(rows)
    return bool(sizes.any() and ((sizes == 0) | (sizes == sizes.max(axis=1, keepdims=True))).all())


def off_one_way(before: Floats, after: Floats) -> bool:
    change = after - before
    return bool(abs(change.mean()) > _ONE_WAY * np.sqrt(np.square(change).mean()))


def rescaled_in_runs(before: Floats, after: Floats, row_gains: Raw | None, faint: float) -> bool:
    """Say whether runs along [out, in] samples are right but for a factor of their own.

    Clipping shrinks many runs, but nothing enlarges more than a few. `row_gains` is for a matrix
    whose whole rows may be rescaled, as AWQ does to up's.
    """
    factors = _run_factors(before, after, faint)
    if 2 * np.count_nonzero(factors != 1) > len(factors):
        return True
    if row_gains is not None:
        factors = _run_factors(before * np.nan_to_num(row_gains[: len(before), None]), after, faint)
    return bool(np.count_nonzero(factors > 1) > max(2, _ENLARGED * len(factors)))


def _run_factors(before: Floats, after: Floats, faint: float) -> Raw:
    """Return the factor that explains most of each run's difference, or 1. Skip `faint` runs."""
    length = before.shape[1] // _RUN * _RUN
    old, new = (side[:, :length].reshape(-1, _RUN).astype(float) for side in (before, after))
    aa, ab, bb = np.vecdot(old, old), np.vecdot(old, new), np.vecdot(new, new)
    explained = np.square(ab - aa) > _RESCALED * aa * (aa + bb - 2 * ab)
    alike = np.square(ab) > 0.8 * aa * bb
    factors = np.where(explained & alike & (np.abs(ab - aa) > 0.02 * aa), ab / aa, 1)
    return factors.compress(aa > faint * _RUN)
