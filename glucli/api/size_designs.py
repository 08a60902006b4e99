"""Change the user's own model: to the sizes that flags give, and to meet a budget."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import islice
from math import lcm
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from glucli.api.drafts import BlockAddress, Draft
from glucli.api.size_shapes import GivenSizes, main_ffn, rules_for
from glucli.errors import InputError, UsageError
from glucli.ffn.choosing import most_split
from glucli.ffn.constraints import Constraints
from glucli.ffn.deployment import ESSENTIAL_MULTIPLE, PREFERRED_MULTIPLE
from glucli.ffn.designing import (
    ACTIVE_WIDTH,
    DENSE_WIDTH,
    EXPERTS,
    Budget,
    DesignSpace,
    Growth,
    Sizes,
    ranked_sizes,
)
from glucli.ffn.model import Block, SizeFact
from glucli.results.common import fails
from glucli.rules.catalogue import run_rules
from glucli.settings.ignores import without_ignored
from glucli.settings.resolved import Settings
from glucli.wording import listed, ratio, rounded

_SHOWN = 3
_MOST_TRIED = 10
_SHARED_EXPERTS_KEYS = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
_DENSE_LAYERS_KEYS = ("first_k_dense_replace", "num_dense_layers", "n_dense_layers")
_WAY_TO_A_TOTAL = (
    "give the parameters outside the FFNs, as in --rest 400M, or count them with --build, "
    "by the config's library or a function under [tool.glu.builders]"
)


class Solution(Struct, frozen=True):
    drafts: list[Draft]
    """Best first."""
    obstacles: list[str]
    """What keeps the first from meeting the budget and the targets."""


def with_given(draft: Draft, given: GivenSizes) -> Draft:
    """Write the sizes that flags give into the config, or refuse the flag."""
    if given.needs_experts() and draft.main()[1].role != "routed":
        raise UsageError(
            f"{given.needs_experts()} needs a mixture, and {draft.subject.name} is dense"
        )
    if given.layers:
        draft = _required(draft, draft.with_fact(draft.main()[0], "layers", given.layers), "layers")
    if given.dense_layers is not None:
        draft = _required(draft, _with_dense_layers(draft, given.dense_layers), "dense-layers")
    if given.shared_experts is not None:
        draft = _required(draft, _with_shared(draft, given.shared_experts), "shared-experts")
    own = _sizes_of(draft)
    sizes = Sizes(given.d_ff or own.d_ff, given.experts or own.experts, given.top_k or own.top_k)
    if sizes.top_k > sizes.experts:
        raise UsageError(f"top-k {sizes.top_k} is more than the {sizes.experts} experts")
    for field in ("d_ff", "experts", "top_k"):
        one = replace(_sizes_of(draft), **{field: getattr(sizes, field)})
        draft = _required(draft, _with_sizes(draft, one), field.replace("_", "-"))
    return draft


def _required(draft: Draft, changed: Draft | None, flag: str) -> Draft:
    if changed is None:
        raise InputError(draft.subject.name, f"glu finds no key in it that gives this --{flag}")
    return changed


def _with_dense_layers(draft: Draft, count: int) -> Draft | None:
    at, block = draft.main()
    routed = tuple(range(count, cast("int", draft.value(at, "layers"))))
    choices: list[dict[str, object]] = [{key: count} for key in _DENSE_LAYERS_KEYS]
    choices.append({"mlp_only_layers": [*range(count)]})
    return draft.with_first(block, "experts", choices, lambda d: d.main()[1].layers == routed)


def _with_shared(draft: Draft, count: int) -> Draft | None:
    block = draft.main()[1]
    choices = [{key: count} for key in _SHARED_EXPERTS_KEYS]
    width = count * _sizes_of(draft).d_ff
    return draft.with_first(block, "experts", choices, lambda d: _shared_width(d) == width)


def _sizes_of(draft: Draft) -> Sizes:
    block = draft.main()[1]
    if block.role != "routed":
        return Sizes(_width(block))
    return Sizes(_width(block), block.per_layer or 1, block.top_k or 1)


def _shared_width(draft: Draft) -> int:
    return main_ffn(draft.model).shared_width


def _width(block: Block | None) -> int:
    return (block.unit.d_ff or 0) if block else 0


def _with_sizes(draft: Draft, sizes: Sizes) -> Draft | None:
    """Blocks like the main one, such as an encoder's beside a decoder's, change with it."""
    main = draft.main()[1]
    facts: dict[SizeFact, int] = {"d_ff": sizes.d_ff}
    if main.role == "routed":
        facts |= {"experts": sizes.experts, "top_k": sizes.top_k}
    alike = (at for at, b in draft.blocks().items() if (b.role, b.unit) == (main.role, main.unit))
    changed: Draft | None = draft
    for at in alike:
        for fact, value in facts.items():
            changed = changed and changed.with_fact(at, fact, value)
    return changed


def solve(
    draft: Draft, budget: Budget, given: GivenSizes, constraints: Constraints, settings: Settings
) -> Solution:
    """Return the designs that best meet a budget, each read again and linted."""
    if budget.active and draft.main()[1].role != "routed":
        raise UsageError(f"--active is for experts, and {draft.subject.name} is dense; use --total")
    _counts(draft)
    followers = _followers(draft)
    draft = _with_others_mended(draft, followers, constraints, settings)
    space = _space(draft, followers, budget, given, constraints)
    ranked = ranked_sizes(space, budget) or [_narrowest(space)]
    tried = list(_linted(draft, ranked, settings))
    if not tried:
        raise InputError(draft.subject.name, "its keys can't give any width near the budget")
    tried.sort(key=lambda pair: (len(pair[1]), not budget.is_met(*_counts(pair[0]))))
    best, objections = tried[0]
    others = (each for each, faults in tried[1:] if each.changes and len(faults) == len(objections))
    drafts = [best, *others][:_SHOWN]
    missed = [] if budget.is_met(*_counts(best)) else [_why_missed(draft, space, budget, given)]
    return Solution(drafts, [*missed, *objections])


def _counts(draft: Draft) -> tuple[int, int]:
    if counts := draft.counts:
        return counts
    doubts = [doubt for doubt in draft.reading.doubts if doubt.assumed]
    way = f"{doubts[0].what}: {doubts[0].how_to_know}" if doubts else _WAY_TO_A_TOTAL
    raise InputError(draft.subject.name, f"a budget needs its total, which is unknown; {way}")


def _followers(draft: Draft) -> dict[BlockAddress, Fraction]:
    """Return the blocks whose width follows the main one's, each with its ratio to it."""
    own = _sizes_of(draft)
    doubled = _with_sizes(draft, replace(own, d_ff=2 * own.d_ff))
    if doubled is None:
        raise InputError(draft.subject.name, "has no one key that sets its FFN width")
    widths = ((at, _width(block)) for at, block in draft.blocks().items())
    return {at: Fraction(w, own.d_ff) for at, w in widths if _width(doubled.block(at)) != w}


def _with_others_mended(
    draft: Draft,
    followers: dict[BlockAddress, Fraction],
    constraints: Constraints,
    settings: Settings,
) -> Draft:
    """A mixture's dense layers and shared experts must pass too, and move only if they don't."""
    for at, block in draft.blocks().items():
        if at in followers:
            continue
        fit = most_split(rules_for(block, constraints))
        moved = draft.with_fact(at, "d_ff", fit.recommend(_width(block), gated=fit.gated)) or draft
        mends = len(lint_objections(moved, settings)) < len(lint_objections(draft, settings))
        if mends or _width(block) % fit.working_step():
            draft = moved
    return draft


def _space(
    draft: Draft,
    followers: dict[BlockAddress, Fraction],
    budget: Budget,
    given: GivenSizes,
    constraints: Constraints,
) -> DesignSpace:
    main, own, blocks = draft.main()[1], _sizes_of(draft), draft.blocks()
    width_step = fast_step = given.multiple_of or 1
    for each, share in followers.items():
        for fit in rules_for(blocks[each], constraints):
            width_step = lcm(width_step, (fit.working_step() / share).numerator)
            fast_step = lcm(fast_step, (PREFERRED_MULTIPLE * fit.ranks / share).numerator)
    experts_step = lcm(constraints.experts_step(), main.routing.groups or 1)
    pinned = {name for name in ("d_ff", "experts", "top_k") if getattr(given, name)}
    pinned |= {fact for fact in ("experts", "top_k") if not main.keys_for(fact, 2)}
    if not budget.total and own.experts % experts_step == 0:
        pinned.add("experts")
    follows = any(each.role == "shared" for each in followers)
    return DesignSpace(
        main.unit.d_model or 1,
        bool(main.unit.gated),
        own,
        _growth(draft),
        width_step,
        fast_step,
        experts_step,
        shared_experts=_shared_width(draft) / own.d_ff if follows else 0,
        shared_width=0 if follows else _shared_width(draft),
        pinned=frozenset(pinned),
    )


def _growth(draft: Draft) -> Growth:
    """Measure the counts' slopes on the config itself, so that no family needs a formula here."""
    own, (total, active) = _sizes_of(draft), _counts(draft)
    wider = _with_sizes(draft, replace(own, d_ff=2 * own.d_ff)) or draft
    slope = (_counts(wider)[0] - total) / own.d_ff
    routed = sum(block.params or 0 for block in draft.blocks().values() if block.role == "routed")
    more = _with_sizes(draft, replace(own, experts=2 * own.experts)) or draft
    routers = _counts(more)[1] - active
    return Growth(
        total - slope * own.d_ff - routers,
        slope - routed / own.d_ff,
        routed / own.d_ff / own.experts,
        routers / own.experts,
    )


def _narrowest(space: DesignSpace) -> Sizes:
    """For targets so coarse that no width in range meets them."""
    return space.start if "d_ff" in space.pinned else replace(space.start, d_ff=space.width_step)


def _linted(
    draft: Draft, ranked: list[Sizes], settings: Settings
) -> Iterator[tuple[Draft, list[str]]]:
    """Yield designs with what `glu lint` holds against each, until enough are clean."""
    drafts = (_with_sizes(draft, sizes) for sizes in ranked)
    clean = 0
    for each in islice(filter(None, drafts), _MOST_TRIED):
        faults = lint_objections(each, settings)
        yield each, faults
        if (clean := clean + (not faults)) == _SHOWN:
            return


def lint_objections(draft: Draft, settings: Settings) -> list[str]:
    subject = draft.subject
    findings = without_ignored(run_rules(subject, subject.name), settings, subject)
    return [f"{f.message} ({f.rule})" for f in findings if fails([f], settings.fail_on)]


def _why_missed(draft: Draft, space: DesignSpace, budget: Budget, given: GivenSizes) -> str:
    """Lift one condition at a time, and name the first without which the budget can be met."""

    def can_meet(other: DesignSpace) -> bool:
        found = ranked_sizes(other, budget)
        return bool(found) and budget.is_met(*other.growth.counts(found[0]))

    if space.growth.fixed >= (budget.active or budget.total or 0):
        cause = f"the rest of the model already holds {rounded(space.growth.fixed)}"
        return cause + _other_depth(draft, budget)
    flags = [f"--{name.replace('_', '-')}" for name in space.pinned if getattr(given, name)]
    if flags and can_meet(replace(space, pinned=frozenset())):
        return f"the budget can be met only without {listed(sorted(flags))}"
    if can_meet(replace(space, width_step=ESSENTIAL_MULTIPLE, experts_step=1)):
        source = "--multiple-of and the targets" if given.multiple_of else "the targets"
        experts = f", and experts in {space.experts_step}s" if space.experts_step > 1 else ""
        return f"{source} allow only widths that are multiples of {space.width_step}{experts}"
    return _out_of_range(space, budget) + _other_depth(draft, budget)


def _out_of_range(space: DesignSpace, budget: Budget) -> str:
    start, allowed = space.start, space.for_structure(ACTIVE_WIDTH if space.routed else DENSE_WIDTH)
    searched = f"released models have about {allowed.low:g}d to {allowed.high:g}d"
    if not space.routed:
        needed = space.growth.width_for(budget.total or 0, 1, 1)
        return f"it takes a d_ff of {ratio(needed, space.d_model)}, and {searched}"
    if budget.active:
        d_ff = space.growth.width_for(budget.active, start.experts, start.top_k)
        needed = space.active_width(replace(start, d_ff=round(d_ff)))
        if not allowed.low <= needed / space.d_model <= allowed.high:
            return f"it takes an active width of {ratio(needed, space.d_model)}, and {searched}"
    counts = f"{EXPERTS.low} to {EXPERTS.high} experts, of which at most a quarter run"
    return f"it takes sizes beyond those of released mixtures, which have {counts}"


def _other_depth(draft: Draft, budget: Budget) -> str:
    """Advise the depth at which the model's present FFNs would meet the budget."""
    at, which = draft.main()[0], 1 if budget.active else 0
    depth = cast("int", draft.value(at, "layers"))
    deeper = draft.with_fact(at, "layers", 2 * depth)
    if deeper and deeper.counts and draft.rest is None:
        now = _counts(draft)[which]
        per_layer = (deeper.counts[which] - now) / depth
        layers = round(depth + ((budget.active or budget.total or 0) - now) / per_layer)
        if depth / 4 <= layers <= 4 * depth and layers != depth:
            return f"; try --layers {layers}, or another d_model"
    return "; start from a config with another d_model"
