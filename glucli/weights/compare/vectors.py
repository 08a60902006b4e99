"""Compare a tensor that is small enough to hold whole: a norm, a router or one of its biases."""

from math import prod

import numpy as np
from msgspec import Struct, structs

from glucli.ffn.quantization import Packing, ggml_format
from glucli.formats.binary.tensors import TensorIndex
from glucli.reading.stored import Projection
from glucli.weights import values
from glucli.weights.arrays import FLOAT_TYPES, Floats
from glucli.weights.compare.damage import off_by_a_factor
from glucli.weights.compare.measure import relative_error
from glucli.weights.compare.record import UnitComparison
from glucli.weights.compare.rounding import tolerance
from glucli.weights.engine import count_non_finite, squarable
from glucli.wording import factor

PACKED_WEIGHTS = ("weight", "weight_packed")
"""How the names end under which integers stand for weights."""
TABLE_TYPES = ("I32", "I64")
_UNRELATED = 0.2
_LEAST_TO_CORRELATE = 64


class Values(Struct, frozen=True):
    array: Floats
    packing: Packing | None = None
    offset: float = 0.0
    """What the model adds to the stored values, as Gemma's norms add 1."""
    exact: bool = False
    """They are integers, such as the experts for each token, which no storage rounds."""

    @property
    def used(self) -> Floats:
        return self.array + np.float32(self.offset)

    def holding(self, array: Floats) -> "Values":
        return structs.replace(self, array=array)


def read_whole(index: TensorIndex, projection: Projection) -> Values:
    grid = values.open_matrix(index, projection)
    return Values(grid.corner(*grid.shape), projection.packing)


def read_flat(index: TensorIndex, name: str, offset: float = 0.0) -> Values:
    """Read a tensor that is no part of a quantized module, as one row."""
    first, *others = (tensor for _, tensor in index.find(name))
    exact = first.dtype in TABLE_TYPES and not name.endswith(PACKED_WEIGHTS)
    if first.dtype in FLOAT_TYPES or exact:
        slices = [each.floats().ravel() for each in values.stored_slices(index, name)]
        copies = all(np.array_equal(slices[0], each) for each in slices[1 : len(others) + 1])
        array = np.array(slices[0]) if copies else np.concatenate(slices)
        return Values(array, offset=offset, exact=exact)
    if index.format != "gguf":
        raise values.UndecodedError(index.name, f"glu can't dequantize {name}")
    shape, bits = (prod(first.shape[:-1]), first.shape[-1]), 8 * first.stored_bytes
    packing = Packing(ggml_format(first.dtype), bits / prod(shape))
    whole = read_whole(index, Projection(name, shape, packing=packing))
    return Values(whole.array.ravel(), packing, offset)


def allowed_between(before: Values, after: Values) -> float:
    samples = [squarable(side.array) for side in (before, after)]
    return tolerance(samples, [before.packing, after.packing])


def same(before: Values, after: Values, allowed: float | None = None) -> bool:
    """Say whether storage explains the difference."""
    old, new = (squarable(side.used).astype(float).ravel() for side in (before, after))
    if old.shape != new.shape or count_non_finite(after.array) != count_non_finite(before.array):
        return False
    if np.array_equal(old, new):
        return True
    if before.exact or after.exact:
        return False
    allowed = allowed or allowed_between(before, after)
    # A few values can all round badly, where many average out.
    allowed *= 1.25 if old.size < _LEAST_TO_CORRELATE else 1
    size = max(old @ old, float(np.square(squarable(before.array)).sum()))
    error = relative_error(float(np.square(new - old).sum()), size)
    scaled = old.size >= _LEAST_TO_CORRELATE and off_by_a_factor(old @ new / (size or 1), error)
    return error <= allowed and not (scaled and (before.packing or after.packing))


def judge(
    result: UnitComparison, name: str, before: Values, after: Values, allowed: float | None = None
) -> None:
    """Record what became of a tensor. `name` is for people."""
    old, new = (squarable(side.used).astype(float).ravel() for side in (before, after))
    if same(before, after, allowed):
        result.rounded |= not np.array_equal(old, new)
    elif old.shape != new.shape:
        result.fault("structure-changed", f"{name} has {new.size:,} values, not {old.size:,}")
    elif count_non_finite(after.array) > count_non_finite(before.array):
        result.fault("weights-damaged", f"{name} holds NaN or infinity")
    elif not new.any():
        result.fault("weights-damaged", f"{name} is missing or zero")
    elif np.abs(np.abs(new - old) - 1).max() < 0.02:
        mend = "some norms multiply by 1 + weight: see whether the converter adds that 1"
        result.fault("weights-damaged", f"{name} is off by one", mend)
    elif old.size >= _LEAST_TO_CORRELATE and old.any():
        _judge_direction(result, name, old, new)
    else:
        result.moved.append(name)


def _judge_direction(result: UnitComparison, name: str, old: Floats, new: Floats) -> None:
    cosine, gain = old @ new / np.sqrt((old @ old) * (new @ new)), old @ new / (old @ old)
    if cosine < _UNRELATED:
        result.fault("weights-damaged", f"{name} is unrelated to the reference's", certain=False)
    elif cosine > 0.99 and not 2 / 3 < gain < 1.5:
        result.fault(
            "weights-damaged", f"{name} is multiplied by {factor(float(gain))}", certain=False
        )
    else:
        result.moved.append(name)
