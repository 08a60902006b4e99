"""Scales that move between matrices without changing what the model computes, as in AWQ.

A channel's up row is divided by what its down column is multiplied by. An input's column in
gate and up is multiplied by what the norm before the FFN is divided by.
"""

import numpy as np

from glucli.ffn.model import Matrix
from glucli.runtime.arrays import Floats, Raw
from glucli.runtime.compare.measure import Measure, measure
from glucli.runtime.compare.pair import Pair
from glucli.runtime.engine import tamed

_SAMPLED_ROWS = 256
_WORTH_A_PASS = 0.25  # The share of a matrix's difference that scales must explain.
_UNIFORM = 0.02


def undo_rescaling(pair: Pair, *, through_activation: bool, inside_activation: bool) -> list[str]:
    """Rescale the reference as the candidate was, if it was, and say what was found.

    A plain unit's channel scale passes `through_activation` only if that is a ReLU; AWQ
    otherwise divides by it `inside_activation`, and leaves the up matrix alone.
    """
    grids, down = pair.reference.matrices, pair.measures["down"]
    channels = _fitted(down.products, down.before, down.after, down.change)
    ones = np.ones(pair.reference.width, np.float32)
    if channels is None or not (through_activation or inside_activation):
        channels = ones
    undone = np.reciprocal(channels) if through_activation else ones
    rows: dict[Matrix, Floats] = {"gate": ones, "up": undone}
    inputs = _input_scales(pair, rows)
    if channels is ones and inputs is None:
        return []
    columns = np.ones(grids["up"].shape[1], np.float32) if inputs is None else inputs
    scaled = {name: grids[name].times(rows[name], columns) for name in rows if name in grids}
    scaled["down"] = grids["down"].times(channels, np.ones(grids["down"].shape[1], np.float32))
    measures = {n: measure(pair.engine, g, pair.candidate.matrices[n]) for n, g in scaled.items()}
    if not _better(pair, measures):
        return []
    pair.reference.matrices, pair.measures = scaled, measures
    pair.reference.biases["up"] = pair.reference.biases["up"] * rows["up"]
    notes = [] if channels is ones else ["channels are rescaled between up and down, as by AWQ"]
    if inputs is not None:
        notes.append("inputs are rescaled, as by AWQ; the norm that must undo it was not checked")
    return notes


def _input_scales(pair: Pair, row_scales: dict[Matrix, Floats]) -> Floats | None:
    name: Matrix = "gate" if "gate" in pair.measures else "up"
    sides = pair.reference.matrices[name], pair.candidate.matrices[name]
    before, after = (tamed(grid.corner(_SAMPLED_ROWS, grid.shape[1])) for grid in sides)
    before *= row_scales[name][: len(before), None]
    change = after - before
    terms = (before, after), (before, before), (after, after), (change, change)
    scales = _fitted(*(np.einsum("ij,ij->j", a, b) for a, b in terms))
    # One factor for all inputs is a lost or doubled scale, and no quantizer's doing.
    return None if scales is None or scales.std() < _UNIFORM * abs(scales.mean()) else scales


def _fitted(products: Raw, before: Raw, after: Raw, change: Raw) -> Floats | None:
    """Return the least-squares factors, if they explain a fair share of the change."""
    alike = np.square(products) > 0.25 * before * after
    factors = np.where(alike, products / before, 1)
    explained = (np.square(factors - 1) * before).sum()
    return factors.astype(np.float32) if explained > _WORTH_A_PASS * change.sum() else None


def _better(pair: Pair, measures: dict[Matrix, Measure]) -> bool:
    """No matrix may pay for another's gain, and together they must gain clearly."""
    errors = [
        (found.error, pair.measures[name].error, pair.tolerances[name])
        for name, found in measures.items()
    ]
    if any(new > max(1.05 * old, allowed, 1e-4) for new, old, allowed in errors):
        return False
    return sum(new for new, _, _ in errors) < 0.85 * sum(old for _, old, _ in errors)
