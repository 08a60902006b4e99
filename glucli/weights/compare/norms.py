"""The norm before the FFN, and the layer's other tensors that bear on its output.

Quantizers move factors between that norm and the matrices that read it, so only their product
has to agree.
"""

import numpy as np
from msgspec import Struct

from glucli.errors import InputError
from glucli.ffn.quantization import FORMATS, Packing
from glucli.reading.stored import Projection, StoredUnit
from glucli.results.diff import Omission
from glucli.weights.arrays import Floats
from glucli.weights.compare import vectors
from glucli.weights.compare.neighbours import Neighbours, counterpart, is_norm, of_the_ffn
from glucli.weights.compare.record import UnitComparison
from glucli.weights.compare.rescaling import Fold
from glucli.weights.compare.rounding import ROUNDED_TWICE
from glucli.weights.compare.vectors import Values, judge, read_flat
from glucli.weights.values import UndecodedError

_BY_HAND = "compare the two by hand, or against a copy with the reference's names"
_DIVISORS = "act.scales"


class _Tensor(Struct, frozen=True):
    """One tensor on both sides."""

    key: str
    before: Values
    after: Values


class Surroundings:
    """What lies around the units of one role in one layer. It records its findings in `result`."""

    def __init__(
        self, result: UnitComparison, units: list[StoredUnit], sides: list[Neighbours]
    ) -> None:
        self._result, self._units, self._sides = result, units, sides
        self._feeder = self._known_feeder()
        keys = [key for key in sides[0].norms if self._matters(key)]
        self._norms = [found for key in keys if (found := self._paired(key))]

    @property
    def has_norm(self) -> bool:
        return any(side.norms for side in self._sides)

    def folds(self) -> list[Fold]:
        """Return what the candidate's inputs must be multiplied by, to undo each changed norm."""
        found = []
        for norm in self._norms:
            if norm.key.endswith("weight") and not vectors.same(norm.before, norm.after):
                old, new = norm.before.used, norm.after.used
                factors = np.where(old == new, 1, old / new) if old.shape == new.shape else None
                if factors is not None and np.isfinite(factors).all():
                    found.append(Fold(norm.key, factors.astype(np.float32)))
        return found

    def divisors(self) -> Floats | None:
        """Return what AWQ makes the candidate divide its activation by, relative to the other."""
        old, new = (
            next(
                (read_flat(s.index, n).array for n in s.others.values() if n.endswith(_DIVISORS)), 1
            )
            for s in self._sides
        )
        factors = np.asarray(new / old, np.float32)
        return factors if factors.shape == self._units[0].up.shape[:1] else None

    def settle(self, fold: Fold | None) -> None:
        """Judge it all, given the norm whose change the matrices were found to undo."""
        if fold:
            self._feeder = fold.norm.rpartition(".")[0]
            self._result.notes.append("inputs are rescaled, and the norm undoes it")
        for norm in self._norms:
            stem, _, end = norm.key.rpartition(".")
            name = f"the {'bias of the ' * (end == 'bias')}norm {stem or end}"
            if not fold or stem != self._feeder:
                if self._matters(norm.key):
                    judge(self._result, name, norm.before, norm.after)
            elif end != "weight":
                undone = norm.after.holding(norm.after.array * fold.factors)
                judge(self._result, name, norm.before, undone, ROUNDED_TWICE)
        for key in self._sides[0].others:
            if not key.endswith(_DIVISORS) and (found := self._paired(key)):
                self._judge_other(found, fold)
        self._find_added()

    def _judge_other(self, tensor: _Tensor, fold: Fold | None) -> None:
        """A shared expert's gate reads the norm too."""
        before, allowed = tensor.before, None
        if fold and "gate" in tensor.key and before.array.shape == fold.factors.shape:
            allowed = max(ROUNDED_TWICE, vectors.allowed_between(before, tensor.after))
            before = before.holding(before.array * fold.factors)
        judge(self._result, tensor.key, before, tensor.after, allowed)

    def _known_feeder(self) -> str | None:
        """Return the reference's name for the norm that feeds the FFN, if either side knows."""
        (old, new), (before, after) = (unit.norm for unit in self._units), self._sides
        key = old and old.weight.removeprefix(before.head)
        if new and not old:
            key = counterpart(new.weight.removeprefix(after.head), after, before)
        return key.rpartition(".")[0] if key else None

    def _matters(self, key: str) -> bool:
        """Any of a layer's norms may be the FFN's, until one is known to be."""
        return self._feeder in (None, key.rpartition(".")[0]) or of_the_ffn(key)

    def _theirs(self, key: str) -> str | None:
        before, after = self._sides
        stem, _, end = key.rpartition(".")
        if stem == self._feeder and (norm := self._units[1].norm):
            name = norm.weight if end == "weight" else norm.bias
            return name and name.removeprefix(after.head)
        return counterpart(key, before, after)

    def _paired(self, key: str) -> _Tensor | None:
        if (theirs := self._theirs(key)) is None:
            self._only_in(0, key)
            return None
        try:
            return _Tensor(key, self._read(0, key), self._read(1, theirs))
        except InputError:
            if key.endswith(vectors.PACKED_WEIGHTS):  # Its scales need no finding of their own.
                self._result.omissions.append(Omission(key, "glu can't dequantize it", _BY_HAND))
            return None

    def _read(self, side: int, key: str) -> Values:
        own, unit = self._sides[side], self._units[side]
        if key in own.constants:
            return Values(np.array([own.constants[key]], np.float32))
        name = (own.norms | own.others).get(key, own.head + key)
        offset = float(self._adds_one(side) and is_norm(key) and key.endswith("weight"))
        try:
            return read_flat(own.index, name, offset)
        except UndecodedError:  # MLX packs even a shared expert's gate.
            stem, inputs = key.removesuffix("weight"), unit.up.shape[1]
            parts = {k.removeprefix(stem): n for k, n in own.others.items() if k.startswith(stem)}
            if parts.keys() != {"weight", "scales", "biases"}:
                raise
            stored = own.index.find(parts.pop("weight"))[0][1].shape
            packing = Packing(FORMATS["mlx"], 32 * stored[-1] // inputs)
            packed = Projection(name, (stored[0], inputs), packing=packing, companions=parts)
            whole = vectors.read_whole(own.index, packed)
            return whole.holding(whole.array.ravel())

    def _adds_one(self, side: int) -> bool:
        """A side that can't tell is taken to be of the other's family."""
        norm = self._units[side].norm or self._units[1 - side].norm
        return bool(norm and norm.plus_one) and self._sides[side].index.format != "gguf"

    def _find_added(self) -> None:
        before, after = self._sides
        ours = before.norms | before.others
        known = self._units[1].norm
        feeder = known and known.weight.removeprefix(after.head).rpartition(".")[0]
        taken = {self._theirs(key) or "" for key in ours if self._matters(key)}
        stems = {key.rpartition(".")[0] for key in taken}
        for key in (after.norms | after.others).keys() - taken:
            stem, _, end = key.rpartition(".")
            bears = of_the_ffn(key) or stem == feeder or (not self._feeder and not feeder)
            scale = stem in stems and end != "bias"
            if (bears or stem in stems) and not scale and not key.endswith(_DIVISORS):
                self._only_in(1, key)

    def _only_in(self, side: int, key: str) -> None:
        own = self._sides[side]
        stem, _, end = key.rpartition(".")
        name = (own.norms | own.others)[key]
        if end != "weight" and f"{stem}.weight" in own.others and end != "bias":
            return  # A quantizer's scales.
        if end == "bias" and not read_flat(own.index, name).array.any():
            return
        up = [
            u.up.weight.removeprefix(s.head) for u, s in zip(self._units, self._sides, strict=True)
        ]
        same_naming = up[0].rpartition(".")[0] == up[1].rpartition(".")[0]
        packed = end == "weight" and any(k.startswith(stem) for k in self._sides[1 - side].others)
        if not packed and (same_naming or (key in own.norms and self._units[side].norm)):
            self._result.fault("structure-changed", f"{key} {('is missing', 'was added')[side]}")
        else:
            why = f"nothing in the {('candidate', 'reference')[side]} is known to stand for it"
            self._result.omissions.append(Omission(key, why, _BY_HAND))
