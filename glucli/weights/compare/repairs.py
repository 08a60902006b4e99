"""Rearrangements that turn a candidate's matrices back into the reference's.

Each is found from a sample, and then applied as a view, so that the whole is measured again.
"""

from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
from msgspec import Struct

from glucli.ffn.model import Matrix
from glucli.results.diff import FaultKind
from glucli.weights.arrays import Floats, Raw
from glucli.weights.compare import matching
from glucli.weights.compare.fusion import mix_ups
from glucli.weights.compare.matching import ALIKE, likeness, match, moved, sketch, unit_rows
from glucli.weights.compare.measure import Pair
from glucli.weights.engine import squarable
from glucli.weights.grids import Grid, stacked
from glucli.wording import listed, plural

_FUSED: tuple[Matrix, Matrix] = ("gate", "up")
_WIDE = 2**14  # The sketches of a wider unit can take 300 MB, so workers take turns.
_PROBED_ROWS = 512
_PROBED_LINES = 64
_CLEAR_GAIN = 0.15


class Repair(Struct, frozen=True):
    kind: FaultKind | None
    """None when the unit computes the same without it."""
    what: str
    mend: str
    matrices: dict[Matrix, Grid]
    biases: dict[Matrix, Floats] = {}


def rearrange(pair: Pair) -> Iterator[Repair]:
    """Apply each repair of the weights that helps, and yield it."""
    wide = pair.reference.width > _WIDE
    for find in (_transposed, _mixed_up, _reordered):
        if not pair.astray():
            return
        with pair.engine.in_turn() if wide else nullcontext():
            repair = find(pair)
        if repair and pair.adopt_if_better(repair.matrices):
            pair.candidate.biases |= repair.biases
            yield repair


def _transposed(pair: Pair) -> Repair | None:
    before, after = pair.reference.matrices, pair.candidate.matrices
    astray = [name for name in pair.astray() if pair.measures[name].cosine < ALIKE]
    found = {name: view for name in astray if (view := _turned_back(before[name], after[name]))}
    what = listed(found) + (" are" if len(found) > 1 else " is")
    square = all(grid.shape[0] == grid.shape[1] for grid in found.values())
    if not found and set(_FUSED) <= set(astray):
        fused = [stacked([side["gate"], side["up"]]) for side in (before, after)]
        if view := _turned_back(*fused):
            found, what = _halves(view), "the fused gate/up matrix is"
            square = view.shape[0] == view.shape[1]
    mend = "transpose it back" if square else "undo the reshape that hid it, and transpose it back"
    return Repair("matrix-transposed", f"{what} transposed", mend, found) if found else None


def _turned_back(reference: Grid, candidate: Grid) -> Grid | None:
    """Undo a transpose, and the reshape before or after it that gave back the right shape."""
    shape = candidate.shape
    views = [candidate.transposed()]
    if shape[0] != shape[1]:
        views = [candidate.reshaped(shape[::-1]).transposed(), views[0].reshaped(shape)]
    for view in views:
        rows, columns = next(view.windows())
        few = slice(_PROBED_LINES)
        window = (rows, columns[few]) if view.by_columns else (rows[few], columns)
        before, after = (unit_rows(squarable(grid.read(*window))) for grid in (reference, view))
        if before.any() and likeness(before, after)[before.any(axis=1)].mean() > ALIKE:
            return view
    return None


def _mixed_up(pair: Pair, channels: Raw | None = None) -> Repair | None:
    """`channels` is an order that the candidate's gate and up had before they were mixed up."""
    if "gate" not in pair.measures or pair.astray() == ["down"]:
        return None
    width, sides = pair.reference.width, (pair.reference.matrices, pair.candidate.matrices)
    before, after = (np.concatenate([sketch(s["gate"]), sketch(s["up"])]) for s in sides)
    rows = matching.spread_over(np.flatnonzero(before.any(axis=1)), _PROBED_ROWS)

    unmixed = np.arange(2 * width) if channels is None else np.r_[channels, channels + width]

    def score(sources: Raw) -> float:
        return float(likeness(before[rows], after[sources]).mean()) if len(rows) else 0

    mix_up = max(mix_ups(width), key=lambda each: score(each.sources(unmixed[rows])))
    order = mix_up.sources(unmixed)
    if score(order[rows]) < max(ALIKE, score(rows) + _CLEAR_GAIN):
        return None
    fused = stacked([sides[1]["gate"], sides[1]["up"]]).gather_rows(order)
    mend, biases = mix_up.mend, _biases_at(pair, order)
    if _bias_error(pair, biases) > _bias_error(pair, kept := _biases_at(pair, unmixed)):
        mend, biases = f"{mend}, but not their biases", kept
    return Repair("gate-up-swapped", f"gate and up are {mix_up.what}", mend, _halves(fused), biases)


def rearrange_biases(pair: Pair) -> Iterator[Repair]:
    """Put right biases that were fused one way and read another, although their weights weren't."""
    if "gate" not in pair.measures:
        return
    error = _bias_error(pair, pair.candidate.biases)
    if error <= 0.01 * sum(np.square(pair.reference.biases[name]).sum() for name in _FUSED):
        return
    width = pair.reference.width
    rows = np.arange(2 * width)
    mix_up = min(mix_ups(width), key=lambda m: _bias_error(pair, _biases_at(pair, m.sources(rows))))
    biases = _biases_at(pair, mix_up.sources(rows))
    if _bias_error(pair, biases) < 0.1 * error:
        pair.candidate.biases |= biases
        what = f"the biases of gate and up are {mix_up.what}"
        yield Repair("gate-up-swapped", what, f"in the biases only, {mix_up.mend}", {})


def _halves(fused: Grid) -> dict[Matrix, Grid]:
    width = fused.shape[0] // 2
    return {"gate": fused.take_rows(slice(width)), "up": fused.take_rows(slice(width, None))}


def _biases_at(pair: Pair, rows: Raw) -> dict[Matrix, Floats]:
    fused = np.concatenate([pair.candidate.biases[name] for name in _FUSED])
    gate, up = np.split(fused[rows], 2)
    return {"gate": gate, "up": up}


def _bias_error(pair: Pair, biases: dict[Matrix, Floats]) -> float:
    differences = (squarable(biases[name] - pair.reference.biases[name]) for name in _FUSED)
    return sum(float(np.square(difference).sum()) for difference in differences)


def _reordered(pair: Pair) -> Repair | None:
    before = {name: sketch(grid) for name, grid in pair.reference.matrices.items()}
    after = {name: sketch(grid) for name, grid in pair.candidate.matrices.items()}
    order = match(pair.engine, *(unit_rows(np.hstack(list(s.values()))) for s in (before, after)))
    if order is not None and all(_suits(order, before[name], after[name]) for name in before):
        what = "channels are in another order, alike in every matrix"
        return _in_order(pair, None, what, "", dict.fromkeys(before, order))
    found = {name: match(pair.engine, before[name], after[name]) for name in pair.astray()}
    orders = {
        name: order
        for name, order in found.items()
        if order is not None and _suits(order, before[name], after[name])
    }
    if not orders:
        return None
    if list(orders) == ["down"] and (mixed := _mixed_up(pair, orders["down"])):
        # A harmless permutation hid it, which only down could show.
        mixed.matrices["down"] = pair.candidate.matrices["down"].gather_rows(orders["down"])
        return mixed
    count = plural(max(len(moved(order)) for order in orders.values()), "channel")
    what = f"the channels of {listed(before)} are each in a different order"
    if others := [name for name in before if name not in orders]:
        what = f"channels are reordered in {listed(orders)} but not in {listed(others)}"
    mend = f"give {listed(before)} one order ({count} moved)"
    return _in_order(pair, "channels-misaligned", what, mend, orders)


def _suits(order: Raw, before: Floats, after: Floats) -> bool:
    rows = moved(order)
    old, new = (likeness(before[rows], after[each]).mean() for each in (rows, order[rows]))
    return bool(new > max(ALIKE, old + 2 * _CLEAR_GAIN))


def _in_order(
    pair: Pair, kind: FaultKind | None, what: str, mend: str, orders: dict[Matrix, Raw]
) -> Repair:
    side = pair.candidate
    matrices = {name: side.matrices[name].gather_rows(order) for name, order in orders.items()}
    biases = {name: side.biases[name][orders[name]] for name in _FUSED if name in orders}
    return Repair(kind, what, mend, matrices, biases)
