"""Whether a width survives a deployment target, and which widths would."""

from math import lcm
from typing import Literal

from msgspec import Struct

from glucli.ffn.engines import DEFAULT_ENGINE, ENGINES
from glucli.ffn.schemes import SCHEMES, Placement, Requirement
from glucli.ffn.sizing import DEFAULT_MULTIPLE, neighbours
from glucli.ffn.targets import Target

ESSENTIAL_MULTIPLE = 8  # 16 bytes of 16-bit values: below this, tensor cores slow down sharply.
PREFERRED_MULTIPLE = 64  # 128 bytes, the A100's best case.
NEAR = 0.045  # How far rounding may move a width before it is worth saying so.

Culprit = Literal["d_ff", "d_model", "groups"]
"""What is to blame for a missed need."""

_EVEN_SPLITS = {
    name: Requirement("refused", 1, 1, f"{engine.title} refuses to split it")
    for name, engine in ENGINES.items()
}


class WidthRules(Struct, frozen=True):
    """The FFNs of one d_model and role under one target."""

    d_model: int
    """0 where it is unknown, which meets every need."""
    routed: bool
    target: Target
    engine: str = DEFAULT_ENGINE
    common_step: int = 1
    """What the user's other targets ask of d_ff, so that advice holds under them too."""
    gated: bool = True

    @property
    def ranks(self) -> int:
        """How many pieces d_ff is cut into."""
        if self.routed:
            return ENGINES[self.engine].expert_pieces(self.target.ranks)
        return self.target.tp or 1

    @property
    def even_split(self) -> Requirement:
        return _EVEN_SPLITS[self.engine]

    def needs(self) -> list[Requirement]:
        scheme = SCHEMES.get(self.target.quant or "")
        if scheme is None:
            return [self.even_split]
        group = (self.target.group_size if scheme.group_sizes else None) or scheme.group
        placement = Placement(group, self.d_model, self.gated, self.routed, self.ranks, self.engine)
        return [self.even_split, *scheme.needs(placement)]

    def binding_needs(self) -> list[Requirement]:
        """Return those that advice must meet: all but mere padding."""
        return [need for need in self.needs() if need.effect != "padded"]

    def step(self, need: Requirement) -> int:
        """Return the multiple that the whole d_ff must be to meet a need."""
        return need.d_ff * (self.ranks if need.per_rank else 1)

    def misses(self, d_ff: int) -> dict[Culprit, Requirement]:
        """Return the gravest need that each side fails to meet, the gravest of them first."""
        found: dict[Culprit, Requirement] = {}
        for need in self.needs():
            if need.bad_groups:
                found.setdefault("groups", need)
            if self.d_model % need.d_model:
                found.setdefault("d_model", need)
            if d_ff % self.step(need):
                found.setdefault("d_ff", need)
        return found

    def blocker(self, d_ff: int) -> Requirement | None:
        """Return the gravest need that these sizes don't meet, unless it is mere padding."""
        return next((need for need in self.misses(d_ff).values() if need.effect != "padded"), None)

    def describe(self, need: Requirement, name: str, side: Culprit | None = None) -> str:
        """Say how the sizes miss a need. `name` is what to call the width."""
        quant = self.target.quant
        if need == self.even_split:
            return f"{name} does not divide over {self.ranks} tensor-parallel ranks"
        if need.bad_groups:
            return f"for {quant}, {need.bad_groups}"
        if side != "d_ff" and self.d_model % need.d_model:
            return f"d_model {self.d_model} is not a multiple of {need.d_model} for {quant}"
        if need.per_rank and self.ranks > 1:
            return f"{name} over {self.ranks} ranks splits {quant} groups of {need.d_ff}"
        return f"{name} is not a multiple of {need.d_ff} for {quant}"

    def blocked_by_d_model(self) -> Requirement | None:
        """Return a need that no d_ff could meet. Mere padding blocks nothing."""
        return next((need for need in self.binding_needs() if self.d_model % need.d_model), None)

    def working_step(self) -> int:
        """Return the number whose multiples are aligned on every rank and meet every need."""
        steps = map(self.step, self.binding_needs())
        return lcm(ESSENTIAL_MULTIPLE * self.ranks, self.common_step, *steps)

    def nearest(self, width: float, *, gated: bool, multiple_of: int = 1) -> list[int]:
        """Return the working widths on either side of `width`, the nearer first."""
        step = lcm(self.working_step(), multiple_of)
        found = set(neighbours(width, step))
        if gated and not self.routed and (naive := 4 * self.d_model) in found:
            found = (found | {naive - step}) - {0, naive} or {naive + step}
        return sorted(found, key=lambda candidate: (abs(candidate - width), -candidate))

    def recommend(self, width: float, *, gated: bool) -> int:
        """Round a width as coarsely as stays near it, upwards by preference."""
        for multiple in (DEFAULT_MULTIPLE, 128, PREFERRED_MULTIPLE, 32):
            step = lcm(multiple, min(multiple, PREFERRED_MULTIPLE) * self.ranks)
            for aligned in sorted(self.nearest(width, gated=gated, multiple_of=step), reverse=True):
                if abs(aligned - width) < NEAR * width:
                    return aligned
        return self.nearest(width, gated=gated)[0]
