"""Scales that move between matrices without changing what the model computes, as in AWQ.

A channel's up row is divided by what its down column is multiplied by. An input's column in
gate and up is multiplied by what the norm before the FFN is divided by.
"""

import numpy as np
from msgspec import Struct

from glucli.ffn.model import Matrix
from glucli.weights.arrays import Floats, Raw
from glucli.weights.compare.matching import ALIKE, likeness, unit_rows
from glucli.weights.compare.measure import Measure, OpenUnit, Pair, measure
from glucli.weights.compare.rounding import ROUNDED_TWICE
from glucli.weights.engine import squarable
from glucli.weights.grids import Grid

_FEWEST_ROWS, _MOST_ROWS = 64, 256
_WORTH_A_PASS = 0.2  # The share of a matrix's difference that scales must explain.
_UNIFORM = 0.02


class Fold(Struct, frozen=True):
    """What gate's and up's columns must be multiplied by to make up for a changed norm."""

    norm: str
    factors: Floats


class Rescaling(Struct, frozen=True):
    channels: bool = False
    inputs: bool = False
    """Beyond what a norm undoes."""


def fold_norm(pair: Pair, folds: list[Fold]) -> Fold | None:
    """Rescale the reference for the norm whose change the candidate makes up for, if any."""
    if not folds:
        return None
    name: Matrix = "gate" if "gate" in pair.tolerances else "up"
    grids = pair.reference.matrices[name], pair.candidate.matrices[name]
    before, after = (squarable(grid.corner(_FEWEST_ROWS, grid.shape[1])) for grid in grids)

    def distance(factors: Floats | int) -> float:
        # Rows are compared in direction, since their sizes may be traded with down's.
        cosines = likeness(unit_rows(squarable(before * factors)), unit_rows(after))
        return float(1 - cosines.mean())

    def gap(factors: Floats | int) -> float:
        return float(np.square(before * factors - after).sum())

    fold = min(folds, key=lambda each: distance(each.factors))
    better = gap(fold.factors) < gap(1) or distance(fold.factors) < 0.9 * distance(1) - 1e-6
    if not better or distance(fold.factors) > 1 - ALIKE:
        return None
    side = pair.reference
    for name, grid in side.matrices.items():
        if name != "down":
            side.matrices[name] = grid.times(np.ones(side.width, np.float32), fold.factors)
            pair.tolerances[name] = max(pair.tolerances[name], ROUNDED_TWICE)
    return fold


def fold_constant(pair: Pair, name: Matrix, factor: float) -> bool:
    """Multiply the reference's matrix by a factor, if the candidate's was."""
    side, grid = pair.reference, pair.reference.matrices[name]
    found = measure(pair.engine, grid, pair.candidate.matrices[name])
    gain = np.sqrt(np.divide(found.total_after, found.total_before))  # Blind to any rearrangement.
    if not abs(gain - abs(factor)) < abs(gain - 1):
        return False
    rows, columns = (np.ones(size, np.float32) for size in grid.shape)
    side.matrices[name] = grid.times(rows * np.float32(factor), columns)
    side.biases[name] = side.biases[name] * np.float32(factor)
    pair.tolerances[name] = max(pair.tolerances[name], ROUNDED_TWICE)
    return True


def apply_divisors(reference: OpenUnit, divisors: Floats) -> None:
    """AWQ divides an activation that no scale passes through, and multiplies down instead."""
    down = reference.matrices["down"]
    reference.matrices["down"] = down.times(divisors, np.ones(down.shape[1], np.float32))


def undo_rescaling(pair: Pair, *, through_activation: bool) -> Rescaling:
    """Rescale the reference as the candidate was, if it was, and say what was found.

    A plain unit's channel scale passes `through_activation` only if that is a ReLU.
    """
    down, ones = pair.measures["down"], np.ones(pair.reference.width, np.float32)
    channels = None
    if through_activation:
        channels = _fitted(down.products, down.before, down.after, down.change)
    if channels is not None and "gate" not in pair.measures:
        channels = np.abs(channels)  # No change of sign passes through a ReLU.
    up_rows = np.reciprocal(channels) if channels is not None else ones
    down_rows = ones if channels is None else channels
    rows: dict[Matrix, Floats] = {"gate": ones, "up": up_rows, "down": down_rows}
    inputs = _input_scales(pair, rows)
    if channels is None and inputs is None:
        return Rescaling()
    if up_rows is not ones:
        # Quantization drowns the smallest down columns. Their up rows, the largest, still tell.
        up = measure(pair.engine, _scaled(pair, "up", rows, inputs), pair.candidate.matrices["up"])
        rows["up"] = up_rows * np.abs(_factors(up.products, up.before, up.after))
        rows["down"] = np.reciprocal(rows["up"])
    scaled = {name: _scaled(pair, name, rows, inputs) for name in pair.measures}
    measures = {n: measure(pair.engine, g, pair.candidate.matrices[n]) for n, g in scaled.items()}
    if not _better(pair, measures):
        return Rescaling()
    pair.reference.matrices, pair.measures = scaled, measures
    pair.reference.biases["up"] = pair.reference.biases["up"] * rows["up"]
    for name, allowed in pair.tolerances.items():
        if name != "gate" or inputs is not None:
            pair.tolerances[name] = max(allowed, ROUNDED_TWICE)
    return Rescaling(channels is not None, inputs is not None)


def _scaled(pair: Pair, name: Matrix, rows: dict[Matrix, Floats], inputs: Floats | None) -> Grid:
    grid = pair.reference.matrices[name]
    columns = np.ones(grid.shape[1], np.float32) if inputs is None or name == "down" else inputs
    return grid.times(rows[name], columns)


def _input_scales(pair: Pair, row_scales: dict[Matrix, Floats]) -> Floats | None:
    name: Matrix = "gate" if "gate" in pair.measures else "up"
    sides = pair.reference.matrices[name], pair.candidate.matrices[name]
    rows = min(max(pair.reference.width // 16, _FEWEST_ROWS), _MOST_ROWS)
    before, after = (squarable(grid.corner(rows, grid.shape[1])) for grid in sides)
    before *= row_scales[name][: len(before), None]
    change = after - before
    terms = (before, after), (before, before), (after, after), (change, change)
    scales = _fitted(*(np.einsum("ij,ij->j", a, b) for a, b in terms))
    # One factor for all inputs is a lost or doubled scale, and no quantizer's doing.
    return None if scales is None or scales.std() < _UNIFORM * abs(scales.mean()) else scales


def _factors(products: Raw, before: Raw, after: Raw) -> Floats:
    """Return the least-squares factors; 1 where the two sides are too unlike to have any."""
    alike = np.square(products) > 0.25 * before * after
    return np.where(alike & (before * after > 0), products / before, 1).astype(np.float32)


def _fitted(products: Raw, before: Raw, after: Raw, change: Raw) -> Floats | None:
    factors = _factors(products, before, after)
    explained = (np.square(factors - 1) * before).sum()
    return factors if explained > _WORTH_A_PASS * change.sum() else None


def _better(pair: Pair, measures: dict[Matrix, Measure]) -> bool:
    """No matrix may pay for another's gain, and together they must gain clearly."""
    errors = [(m.error, pair.measures[n].error, pair.tolerances[n]) for n, m in measures.items()]
    if any(new > min(1, max(1.05 * old, allowed, 1e-4)) for new, old, allowed in errors):
        return False
    return sum(new for new, _, _ in errors) < 0.85 * sum(old for _, old, _ in errors)
