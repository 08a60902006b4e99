"""From a budget of parameters to FFN sizes, within the ranges that released models use."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from math import ceil, lcm, log

from msgspec import Struct

from glucli.ffn.deployment import PREFERRED_MULTIPLE

TOLERANCE = 0.03
"""How far a count may be from its budget, either way, and still meet it."""
_ENOUGH = 50  # Candidates worth weighing, when few meet the budget.


class Sizes(Struct, frozen=True, order=True):
    """What a design chooses. A dense FFN is one expert, which always runs."""

    d_ff: int
    experts: int = 1
    top_k: int = 1


class Budget(Struct, frozen=True):
    """Parameters of the whole model. None leaves a count free."""

    total: int | None = None
    active: int | None = None

    def misses(self, total: float, active: float) -> tuple[float, float]:
        """Return how far each count is above what was asked, as a fraction."""
        return (
            total / self.total - 1 if self.total else 0.0,
            active / self.active - 1 if self.active else 0.0,
        )

    def is_met(self, total: float, active: float) -> bool:
        return all(abs(miss) <= TOLERANCE for miss in self.misses(total, active))


class Growth(Struct, frozen=True):
    """How a model's parameters follow from its Sizes. It ranks designs, and is never reported."""

    fixed: float
    per_width: float
    """For each unit of d_ff, in FFNs that always run."""
    per_expert_width: float = 0
    """For each unit of d_ff and each expert."""
    per_expert: float = 0
    """For each expert whatever its width: the routers."""

    def count(self, d_ff: float, experts: int, counted: int) -> float:
        slope = self.per_width + counted * self.per_expert_width
        return self.fixed + experts * self.per_expert + d_ff * slope

    def counts(self, sizes: Sizes) -> tuple[float, float]:
        """Return the total and the active parameters."""
        d_ff, experts = sizes.d_ff, sizes.experts
        return self.count(d_ff, experts, experts), self.count(d_ff, experts, sizes.top_k)

    def width_for(self, params: int, experts: int, counted: int) -> float:
        rest = self.count(0, experts, counted)
        return (params - rest) / (self.count(1, experts, counted) - rest)


class Range(Struct, frozen=True):
    low: float
    high: float

    def including(self, value: float, scale: float = 1) -> "Range":
        """Scale it, and widen it to the user's own value, which is never held against them."""
        return Range(min(self.low * scale, value), max(self.high * scale, value))

    def distance(self, value: float) -> float:
        return max(0.0, log(self.low / value), log(value / self.high))


# Widths are in multiples of d_model, for gated FFNs. docs/size.md has the models behind them.
DENSE_WIDTH = Range(1.5, 8)
EXPERT_WIDTH, USUAL_EXPERT_WIDTH = Range(0.25, 3.5), Range(0.25, 0.7)
ACTIVE_WIDTH, USUAL_ACTIVE_WIDTH = Range(2, 7), Range(2.5, 4)
EXPERTS, USUAL_EXPERTS = Range(8, 512), Range(64, 512)
TOP_K, USUAL_TOP_K = Range(1, 10), Range(6, 10)
LEAST_SPARSITY = 4  # Experts for each that runs, as in Mixtral.


class DesignSpace(Struct, frozen=True):
    """The Sizes that one model may take."""

    d_model: int
    gated: bool
    start: Sizes
    growth: Growth
    width_step: int
    """Every d_ff must be a multiple of it."""
    fast_step: int = PREFERRED_MULTIPLE
    """Its multiples are well aligned on every rank."""
    experts_step: int = 1
    shared_experts: float = 0
    """Shared width that follows d_ff, in experts."""
    shared_width: int = 0
    """Shared width that does not."""
    pinned: frozenset[str] = frozenset()
    """The fields of `start` that must stay."""

    @property
    def routed(self) -> bool:
        return self.start.experts > 1

    def active_width(self, sizes: Sizes) -> float:
        return sizes.d_ff * (sizes.top_k + self.shared_experts) + self.shared_width

    def in_widths(self, ratios: Range, own: float) -> Range:
        return self.for_structure(ratios).including(own, self.d_model)

    def for_structure(self, ratios: Range) -> Range:
        """A plain FFN needs half as much width again for the same weights."""
        return ratios if self.gated else Range(ratios.low, 1.5 * ratios.high)

    def widths(self, top_k: int) -> Range:
        if not self.routed:
            return self.in_widths(DENSE_WIDTH, self.start.d_ff)
        each = self.in_widths(EXPERT_WIDTH, self.start.d_ff)
        active = self.in_widths(ACTIVE_WIDTH, self.active_width(self.start))
        running = top_k + self.shared_experts
        low, high = ((end - self.shared_width) / running for end in (active.low, active.high))
        return Range(max(each.low, low), min(each.high, high))


def ranked_sizes(space: DesignSpace, budget: Budget) -> list[Sizes]:
    """Return candidates, best first. Less round numbers are taken only if they meet more."""

    def missed(found: list[Sizes]) -> list[bool]:
        return [abs(miss) > TOLERANCE for miss in budget.misses(*space.growth.counts(found[0]))]

    round_ones = _ranked(space, budget, lcm(space.width_step, PREFERRED_MULTIPLE), 8)
    if round_ones and not any(missed(round_ones)):
        return round_ones
    finer = _ranked(space, budget, space.width_step, 2)
    return min(filter(None, (round_ones, finer)), key=missed, default=[])


def _ranked(space: DesignSpace, budget: Budget, width_step: int, experts_step: int) -> list[Sizes]:
    def standing(sizes: Sizes) -> tuple[bool, bool, float]:
        total, active = map(abs, budget.misses(*space.growth.counts(sizes)))
        return total > TOLERANCE, active > TOLERANCE, total + active

    found = {each: standing(each) for each in _candidates(space, budget, width_step, experts_step)}
    met = [sizes for sizes, (*missed, _) in found.items() if not any(missed)]
    closest = met if len(met) > _ENOUGH else sorted(found, key=found.__getitem__)[:_ENOUGH]
    closest.sort(key=lambda s: (*found[s][:2], found[s][2] + _oddness(space, budget, s)))
    # Designs that differ only in their count of experts come after those that differ more.
    best = {(sizes.d_ff, sizes.top_k): sizes for sizes in reversed(closest)}
    return sorted(closest, key=lambda s: (*found[s][:2], best[s.d_ff, s.top_k] != s))


def _candidates(
    space: DesignSpace, budget: Budget, width_step: int, experts_step: int
) -> Iterator[Sizes]:
    start, counts = space.start, _expert_counts(space, experts_step)
    sparsity = min(LEAST_SPARSITY, start.experts / start.top_k)
    free = space.routed and "top_k" not in space.pinned
    choices = sorted({start.top_k, *range(1, int(TOP_K.high) + 1)}) if free else [start.top_k]
    # A dense model has few candidates, so rounder widths further off are worth a look.
    steps = [lcm(width_step, round_) for round_ in ((1,) if space.routed else (1, 128, 256))]
    for top_k in choices:
        allowed = space.widths(top_k)
        if "d_ff" in space.pinned:
            widths: list[Sequence[int]] = [[start.d_ff]]
        elif allowed.low <= allowed.high:
            widths = [_multiples(allowed, step) for step in steps]
        else:
            continue
        for experts in (count for count in counts if count >= sparsity * top_k):
            aims = ((budget.total, experts), (budget.active, top_k))
            ideals = [space.growth.width_for(aim, experts, n) for aim, n in aims if aim]
            for d_ff in {w for each in widths for ideal in ideals for w in _around(ideal, each)}:
                yield Sizes(d_ff, experts, top_k)


def _expert_counts(space: DesignSpace, round_step: int) -> list[int]:
    own = space.start.experts
    if not space.routed or "experts" in space.pinned:
        return [own]
    round_ones = _multiples(EXPERTS, lcm(space.experts_step, round_step))
    return sorted({*round_ones, *([] if own % space.experts_step else [own])}) or [own]


def _multiples(within: Range, step: int) -> Sequence[int]:
    return range(ceil(within.low / step) * step, int(within.high) + 1, step)


def _around(ideal: float, widths: Sequence[int]) -> Sequence[int]:
    """Return the widths on either side of the ideal, or the nearest if it lies beyond them."""
    above = bisect(widths, ideal)
    return widths[max(0, above - 1) : above + 1]


def _oddness(space: DesignSpace, budget: Budget, sizes: Sizes) -> float:
    """Weigh what speaks against a design, so that 0.01 counts as missing the budget by 1%."""
    d_ff, experts, start = sizes.d_ff, sizes.experts, space.start
    unaligned = 0.01 * bool(d_ff % space.fast_step) + 0.003 * bool(d_ff % 256)
    if not space.routed:
        return unaligned + 0.003 * bool(d_ff % 128)
    active, own_active = space.active_width(sizes), space.active_width(start)
    unusual = (
        space.in_widths(USUAL_EXPERT_WIDTH, start.d_ff).distance(d_ff)
        + space.in_widths(USUAL_ACTIVE_WIDTH, own_active).distance(active)
        + USUAL_EXPERTS.including(start.experts).distance(experts)
        + USUAL_TOP_K.including(start.top_k).distance(sizes.top_k)
    )
    moved = abs(log(d_ff / start.d_ff)) + 2 * abs(log(sizes.top_k / start.top_k))
    if not budget.active:  # A token should cost about what it did.
        moved += 15 * abs(log(active / own_active))
    # 64, 96 and 128 split more ways than 72, 88 and 136 do.
    unround = 0.02 * bool(d_ff % 128) + 0.005 * log(experts // (experts & -experts))
    return unaligned + unround + 0.1 * unusual + 0.01 * moved
