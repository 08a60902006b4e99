"""Whether a quantized matrix was rounded from the other side's, and not just from one near it.

Weights that share a scale choose among the same levels, and the decoded values show which those
are, whatever the format. However a quantizer searches for its scales, it then gives each weight
the nearest level, and so keeps the weights in order. Noise far under a step spoils that order.
"""

from math import gcd
from typing import Literal

import numpy as np
from msgspec import Struct

from glucli.ffn.model import Matrix
from glucli.ffn.quantization import Packing
from glucli.weights import values
from glucli.weights.arrays import Floats, Raw
from glucli.weights.compare.measure import Measure, OpenUnit, Pair
from glucli.weights.compare.rounding import (
    ROUNDED_TWICE,
    SHORTEST_RUN,
    as_stored,
    rounding_noise,
    ternary,
)
from glucli.weights.dequantize import INPUT_FACTORS
from glucli.weights.grids import Grid, as_slice

Origin = Literal["rounded", "misrounded", "calibrated", "moved", "unknown"]

_ROWS, _SAMPLED_RUNS = 32, 8
_SLACK = 0.01  # Of a weight. Quantizers compute in bfloat16, and round their scales afterwards.
_REFITTED = 0.08  # With an importance matrix, llama.cpp fits a scale again after rounding.
_NEARER = 0.9
# Shares of the sample. Truncation misses the nearest level for a third of the weights.
_HARDLY_ANY, _DROPPED, _TRUNCATED = 0.0005, 0.01, 0.15
_COARSE = 1.6  # Times the error that the weights' peaks foretell. A lost bit makes it 1.9.
_STANDS_OUT = 1.4
_DEAD = 0.001  # Of the usual weight. Such a column rounds to zero, whatever else was done.
_BEYOND_CHANCE = 25  # No column that should have so many misses has none by luck.


class _Runs(Struct, frozen=True):
    """An [out, in] matrix, before rounding and after."""

    weights: Grid
    levels: Grid
    columns: Raw
    """[run, runs]. The columns of a run share their levels."""
    slack: Floats
    """How far each weight may be from the one that the quantizer saw, as a share of it."""
    first: int
    """The row to start from."""

    def sample(self, faint: float) -> list[Floats]:
        """Return weights that aren't `faint`, their levels and slack, each as [run, runs, rows]."""
        columns = self.columns[:, :: max(1, self.columns.shape[1] // _SAMPLED_RUNS)]
        window = range(len(self.slack))[self.first :][:_ROWS], range(self.columns.size)
        weights, levels = self.weights.read(*window), self.levels.read(*window)
        parts = [weights, levels, self.slack[as_slice(window[0])]]
        parts = [part.T[columns[:, :_SAMPLED_RUNS]] for part in parts]
        sizes = np.square(parts[0]).mean(axis=0)
        if sizes.min() > faint:
            return parts
        runs, rows = (sizes.mean(axis=axis) > faint for axis in (1, 0))
        return [part[:, runs][..., rows] for part in parts]

    def any_column_rounded(self, missed: float) -> bool:
        """GPTQ passes each column's error on to those that follow, so its first is only rounded."""
        height, width = self.weights.shape
        end = min(height, self.first + int(_BEYOND_CHANCE / max(missed, 1 / height)))
        own, mates = self.columns.ravel(), np.tile(self.columns, len(self.columns))
        rows = range(self.first, min(end, self.first + 4))
        while rows and len(own):
            weights, levels = (g.read(rows, range(width)) for g in (self.weights, self.levels))
            others = levels.take(mates, axis=1).swapaxes(0, 1)
            misses = _misses(weights.take(own, axis=1), levels.take(own, axis=1), others)
            kept = ~(misses > self.slack[as_slice(rows), own]).any(axis=0)
            sizes = np.abs(weights)
            kept &= sizes.max(axis=0)[own] >= _DEAD * sizes.mean()
            own, mates = own[kept], mates.compress(kept, axis=1)
            rows = range(rows.stop, min(end, rows.stop + min(3 * len(rows), 128)))
        return bool(len(own))


def origin_of(pair: Pair, name: Matrix, *, tuned: bool) -> Origin:
    """Judge a matrix that either side has packed. A `tuned` quantizer keeps to no order."""
    sides = pair.reference, pair.candidate
    packed = [(side, packing) for side in sides if (packing := side.projections[name].packing)]
    if (runs := _runs(pair, name, packed)) is None:
        return "unknown"
    weights, levels, slack = runs.sample(pair.measures[name].faint)
    if not weights.size:
        return "unknown"
    in_order = _out_of_order(weights, levels, slack).mean() <= _HARDLY_ANY
    if len(packed) > 1:  # Both round a third matrix, so neither need be nearest to the other.
        calibrated = any(packing.format.calibrated for _, packing in packed)
        return "rounded" if in_order else "unknown" if calibrated else "moved"
    (side, packing), misses = packed[0], _misses(weights, levels, levels[:, None])
    dropped = _dropped(weights, levels, misses > _REFITTED)
    if dropped > _DROPPED or (in_order and _usual(misses > 2 * _SLACK) > _TRUNCATED):
        return "misrounded" if side is pair.candidate else "moved"
    if in_order and ternary(weights[:, 0].T):  # Equal weights have no order to spoil.
        return "moved" if np.mean(misses > _REFITTED) > _HARDLY_ANY else "rounded"
    if in_order:
        # At 8 bits, calibration can hide within the slack, and would look coarse.
        foreseeable = packing.format.even_steps and packing.level_bits < 8
        return "moved" if foreseeable and _coarse(pair, name, side, runs) else "rounded"
    explained = packing.format.calibrated and (
        tuned
        or runs.any_column_rounded(float(np.mean(misses > slack)))
        or _signed_scales(side, name, packing)
    )
    return "calibrated" if explained else "moved"


def _runs(pair: Pair, name: Matrix, packed: list[tuple[OpenUnit, Packing]]) -> _Runs | None:
    """Return None if it can't be told which weights share their levels."""
    rounded = packed[-1][0]
    exact = pair.candidate if rounded is pair.reference else pair.reference
    weights, levels = (as_stored(name, side.matrices[name]) for side in (exact, rounded))
    run, orders = gcd(SHORTEST_RUN, levels.shape[1]), []
    for side, packing in packed:
        stored = side.projections[name]
        turned = stored.transposed or stored.last_inputs
        if turned or packing.format.codebook or stored.companions.keys() & INPUT_FACTORS:
            return None
        run = gcd(run, packing.block[1] if packing.block else max(packing.group_size or 0, 0))
        orders.append(np.arange(levels.shape[1]))
        for key in stored.companions.keys() & {"g_idx", "weight_g_idx"}:
            group_of = values.stored_slices(side.index, stored.companions[key])[0].window()
            orders[-1] = group_of.argsort(kind="stable")
    if run < 4 or orders[0].size != levels.shape[1] or not np.array_equal(orders[0], orders[-1]):
        return None
    slack = np.full(pair.reference.width, _SLACK, np.float32)
    if name != "gate":  # A channel's scale may have moved between these two, and is only fitted.
        found = pair.measures[name]
        slack += 2 * np.abs(found.products - found.before) / np.maximum(found.before, 1e-30)
    every = np.broadcast_to(slack if name == "down" else slack[:, None], levels.shape)
    first = 0 if name == "down" else _worst_rows(pair.measures[name])
    return _Runs(weights, levels, orders[0].reshape(-1, run).T, every, first)


def _worst_rows(found: Measure) -> int:
    """Return where rows start that stand out, or else 0: the first rows are decoded already."""
    starts = np.arange(0, len(found.before), _ROWS)
    change, before = (np.add.reduceat(sums, starts) for sums in (found.change, found.before))
    errors = change / np.maximum(before, before.mean() / 2)  # So that faint rows never do.
    return int(starts[errors.argmax()]) if errors.max() > _STANDS_OUT * errors[0] else 0


def _out_of_order(weights: Floats, levels: Floats, slack: Floats) -> Raw:
    """Mark the weights that are less than another of their run, but have a higher level."""
    room = slack * np.abs(weights)
    crossed: Raw = (weights - room)[:, None] > weights + room
    crossed &= levels[:, None] < levels
    marks: Raw = np.logical_or.reduce(crossed)
    return marks


def _misses(weights: Floats, levels: Floats, others: Floats) -> Floats:
    """Return by what share each weight would have to change for its own level to be the nearest.

    The `others` of its run lie along one more axis, the first.
    """
    gaps = others - weights
    nearest = np.abs(gaps, out=gaps).min(axis=0)
    shares: Floats = (_NEARER * np.abs(levels - weights) - nearest) / (2 * np.abs(weights))
    return shares


def _dropped(weights: Floats, levels: Floats, missed: Raw) -> float:
    """Return the share that fell to the level next to zero, less those that noise sent outwards."""
    sizes = np.abs(levels)
    fallen, outwards = sizes == sizes.min(axis=0), sizes > np.abs(weights)
    return _usual(missed & fallen) - _usual(missed & outwards)


def _usual(marks: Raw) -> float:
    """Return the share that is marked in the median run. One important input can skew its own."""
    counts = np.sort(marks.sum(axis=(0, 2)))
    return float(counts[len(counts) // 2] * len(counts) / marks.size)


def _signed_scales(side: OpenUnit, name: Matrix, packing: Packing) -> bool:
    """AutoRound's mark, which it leaves even in formats whose config doesn't name it."""
    scales = values.read_scales(side.index, side.projections[name])
    return packing.format.decoder in ("gptq", "ct-int") and any(s.min() < 0 for _, s in scales)


def _coarse(pair: Pair, name: Matrix, rounded: OpenUnit, runs: _Runs) -> bool:
    """Say whether the steps are far wider than the bits allow. Only a suspect is read again."""
    found = pair.measures[name]
    excess = (found.total_change / _COARSE**2 - ROUNDED_TWICE**2 * found.total_before) / found.size
    for part in (runs.weights.take_rows(slice(_ROWS)), runs.weights):
        noise, _ = rounding_noise(pair.engine, rounded.index, rounded.projections[name], part)
        if not 0 < noise.mean() / part.shape[1] < excess:
            return False
    return True
