"""A layer's router and its biases, held against the reference's once the experts are in line."""

import numpy as np

from glucli.formats.binary.tensors import TensorIndex
from glucli.reading.stored import Router
from glucli.results.diff import Omission
from glucli.results.scan import CONVERT
from glucli.weights.arrays import Floats, Raw
from glucli.weights.compare import vectors
from glucli.weights.compare.experts import moves
from glucli.weights.compare.matching import match, moved, unit_rows
from glucli.weights.compare.record import Indexes, UnitComparison
from glucli.weights.compare.rounding import ROUNDED_TWICE
from glucli.weights.compare.vectors import Values, judge, read_flat, read_whole
from glucli.weights.engine import Engine, squarable
from glucli.weights.values import UndecodedError

_NOTE = "experts are in another order, and the router with them"
_BIAS_ROUNDING = 0.02  # Of its spread, which is all that the choice of experts sees.


def compare_routers(
    engine: Engine,
    indexes: Indexes,
    routers: list[Router | None],
    experts: dict[int, int],
    inputs: Floats | None,
    result: UnitComparison,
) -> None:
    """`experts` maps the reference's to the candidate's, and `inputs` is what the norm undoes."""
    old, new = routers
    kept, order = np.array(list(experts)), np.array(list(experts.values()))
    if old and not new:
        result.fault("structure-changed", "the router is missing")
        return
    try:
        logits = [read_whole(i, r.logits) for i, r in zip(indexes, routers, strict=True) if r]
    except UndecodedError:
        result.omissions.append(Omission("the router", "glu can't dequantize it", CONVERT))
        return
    if (
        not old
        or not new
        or kept.max() >= len(logits[0].array)
        or order.max() >= len(logits[1].array)
    ):
        _no_router(result, kept, order)
        return
    spare = len(logits[0].array) - len(kept)
    if spare and logits[0].array.shape == logits[1].array.shape:  # Rows that score no expert.
        rest = np.arange(len(kept), len(kept) + spare)
        kept, order = np.r_[kept, rest], np.r_[order, rest]
    before, after = (
        v.holding(v.array[rows]) for v, rows in zip(logits, (kept, order), strict=True)
    )
    allowed = vectors.allowed_between(before, after)
    if inputs is not None and len(inputs) == before.array.shape[1]:
        before, allowed = before.holding(before.array * inputs), max(allowed, ROUNDED_TWICE)
    if _out_of_order(engine, before, after, order, result):
        return
    count = len(result.faults)
    _judge_rows(result, before, after, allowed)
    names = {
        "the router's bias": (old.logits.bias, new.logits.bias),
        "the selection bias": (old.selection_bias, new.selection_bias),
    }
    for label, pair in names.items():
        if any(pair):
            sizes = (len(each.array) for each in logits)
            biases = [_bias(*side) for side in zip(indexes, pair, sizes, strict=True)]
            _judge_bias(result, label, pair[1] or "", biases, kept, order)
    if (kept != order).any() and not spare and len(result.faults) == count:
        _followed(indexes[0], old, result)


def _followed(index: TensorIndex, router: Router, result: UnitComparison) -> None:
    if table := _token_table(index, router):
        why = f"the experts are reordered, and {table} names them by number"
        result.omissions.append(Omission("the routing", why, "keep the experts' order"))
    else:
        result.notes.append(_NOTE)


def _token_table(index: TensorIndex, router: Router) -> str | None:
    """Find a table in or beside the router's module that gives each token its experts."""
    own = router.logits
    module = own.weight.rpartition(".")[0]
    parents = module, module.rpartition(".")[0]
    packed = own.weight, *own.companions.values()
    for shard in index.shards:
        for name, tensor in shard.tensors.items():
            if (
                len(tensor.shape) == 2
                and tensor.dtype in vectors.TABLE_TYPES
                and name.rpartition(".")[0] in parents
                and name not in packed
            ):
                return name
    return None


def _no_router(result: UnitComparison, kept: Raw, order: Raw) -> None:
    why = "no tensor of the reference is known to score its experts"
    result.omissions.append(Omission("the router", why, "compare the two routers by hand"))
    if (kept != order).any():
        what = "experts are reordered, and no router was found to have followed"
        result.fault("experts-reordered", what, moves(order), certain=False)


def _out_of_order(
    engine: Engine, before: Values, after: Values, order: Raw, result: UnitComparison
) -> bool:
    if before.array.shape != after.array.shape:
        return False
    left_behind = match(engine, *(unit_rows(squarable(side.array)) for side in (before, after)))
    if left_behind is not None and len(moved(order)):
        what = "experts are reordered, but the router is not in their order"
        result.fault("experts-reordered", what, moves(order))
    elif left_behind is not None:
        what = "the router is reordered, but its experts are not"
        result.fault("experts-reordered", what, moves(left_behind, "router rows"))
    return left_behind is not None


def _judge_rows(result: UnitComparison, before: Values, after: Values, allowed: float) -> None:
    """One expert's row is a small share of a router, but all that chooses that expert."""
    judge(result, "the router", before, after, allowed)
    if before.array.shape == after.array.shape and vectors.same(before, after, allowed):
        sizes = np.square(before.array).sum(axis=1)
        changes = np.square(after.array - before.array).sum(axis=1)
        if (changes > (2 * allowed) ** 2 * np.maximum(sizes, np.median(sizes))).any():
            result.moved.append("the router")


def _bias(index: TensorIndex, name: str | None, size: int) -> Floats:
    return read_flat(index, name).array if name else np.zeros(size, np.float32)


def _judge_bias(
    result: UnitComparison, label: str, name: str, biases: list[Floats], kept: Raw, order: Raw
) -> None:
    old, new = biases
    if kept.max() >= len(old) or order.max() >= len(new):
        judge(result, label, Values(old), Values(new))
        return
    if (
        old.shape == new.shape
        and np.abs(old - new).sum() < np.abs(old[kept] - new[order]).sum() / 2
    ):
        end = name.rpartition(".")[2]
        what = f"experts and router are reordered, but the router's {end} is not"
        result.fault("experts-reordered", what, f"reorder {end} with them")
        return
    before, after = old[kept], new[order]
    # An offset that all experts share can hide a rounding that wipes out their differences.
    blurred = (after - before).std() > _BIAS_ROUNDING * before.std()
    if blurred and vectors.same(Values(before), Values(after)):
        result.moved.append(f"{label}, by rounding that is large beside its spread")
    else:
        judge(result, label, Values(before), Values(after))
