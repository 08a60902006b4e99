"""From d_model to d_ff with the reasons, and from a d_ff back to the rules that give it."""

from collections.abc import Iterable, Iterator, Sequence
from math import lcm

from msgspec import Struct

from glucli.errors import UsageError
from glucli.ffn.deployment import ESSENTIAL_MULTIPLE, NEAR, PREFERRED_MULTIPLE, WidthRules
from glucli.ffn.sizing import (
    LLAMA_ROUNDING,
    Rounding,
    drift,
    gated_width,
    neighbours,
    parity_width,
    round_up,
)
from glucli.wording import change, listed, plural, ratio

_META_MULTIPLIERS = (1.2, 1.3, 1.5)  # Those of Meta's releases.
_MULTIPLES = (256, 128, 64, 1024, 512, 2048, 4096)
_NEAR_FOR_EXPERTS = 0.07  # Half a step of 64, at the narrowest that released experts are.


class Choice(Struct, frozen=True):
    d_ff: int
    recommended: int
    derivation: list[str]
    cautions: list[str]
    alternatives: list[int]


def choose_width(
    rules: Sequence[WidthRules], gated: bool, rounding: Rounding, multiple_of: int | None
) -> Choice:
    """Apply a framework's rounding, then move to the nearest width that the targets accept."""
    fit = most_split(rules)
    d_model, ideal = fit.d_model, parity_width(fit.d_model, gated)
    d_ff = rounding.width(d_model, gated, multiple_of)
    derivation = list(_derive(d_model, d_ff, gated, rounding, multiple_of))
    alternatives: list[int] = []
    if fit.target.tp or fit.target.quant:
        _require_some_width(rules)
        alternatives = fit.nearest(ideal, gated=gated, multiple_of=multiple_of or 1)
        if objection := next(_objections(rules, d_ff, gated), None):
            d_ff = fit.recommend(ideal, gated=gated) if multiple_of is None else alternatives[0]
            derivation.append(f"{objection}; multiples of {fit.working_step()} work: {d_ff}")
    cautions = list(_objections(rules, d_ff, gated))
    recommended = fit.recommend(ideal, gated=gated) if cautions else d_ff
    if abs(away := drift(d_model, d_ff, gated)) > NEAR and not cautions:
        cautions.append(f"rounding takes {d_ff} far from parity ({change(away)})")
    if cautions:
        alternatives += [recommended, *_closer(fit, d_ff, gated)]
    return Choice(d_ff, recommended, derivation, cautions, sorted(set(alternatives) - {d_ff}))


def choose_expert_width(
    rules: Sequence[WidthRules], gated: bool, running: int, multiple_of: int | None
) -> Choice:
    """Share the parity width out among the experts that run for one token."""
    _require_some_width(rules)
    fit = most_split(rules)
    ideal = parity_width(fit.d_model, gated) / running
    d_ff = fit.nearest(ideal, gated=gated, multiple_of=multiple_of or PREFERRED_MULTIPLE)[0]
    if not multiple_of and abs(d_ff / ideal - 1) > _NEAR_FOR_EXPERTS:
        d_ff = fit.recommend(ideal, gated=gated)
    parity, step = "8d/3" if gated else "4d", lcm(fit.working_step(), multiple_of or 1)
    derivation = [
        f"parity, {parity}, over the {plural(running, 'expert')} that a token runs: {ideal:.0f}",
        f"rounded to a width that is aligned and works: {d_ff}",
    ]
    cautions = []
    if abs(away := d_ff / ideal - 1) > _NEAR_FOR_EXPERTS:
        cautions.append(f"only multiples of {step} work, which is far from parity ({change(away)})")
    others = fit.nearest(ideal, gated=gated, multiple_of=lcm(multiple_of or 1, 128))
    return Choice(d_ff, d_ff, derivation, cautions, sorted(set(others) - {d_ff}))


def most_split(rules: Sequence[WidthRules]) -> WidthRules:
    return max(rules, key=lambda fit: fit.ranks)


def examine_width(
    rules: Sequence[WidthRules], gated: bool, d_ff: int, others: Iterable[Rounding]
) -> Choice:
    """Say which rules, Llama's or the `others`, give a width, and what stands in its way."""
    fit = most_split(rules)
    cautions, alternatives = list(_objections(rules, d_ff, gated)), []
    if _is_naive(fit, d_ff, gated):
        alternatives = [fit.recommend(parity_width(fit.d_model, gated), gated=gated)]
    elif cautions and not any(each.blocked_by_d_model() for each in rules):
        alternatives = sorted(fit.nearest(d_ff, gated=gated))
    return Choice(
        d_ff, d_ff, list(_rules_giving(fit.d_model, d_ff, gated, others)), cautions, alternatives
    )


def _derive(
    d_model: int, d_ff: int, gated: bool, rounding: Rounding, multiple_of: int | None
) -> Iterator[str]:
    if not gated:
        yield f"a plain FFN has two matrices and is 4d wide: 4 × {d_model} = {4 * d_model}"
        if d_ff != 4 * d_model:
            yield f"rounded up to a multiple of {multiple_of}: {d_ff}"
        return
    exact = f"{8 * d_model / 3:.2f}".removesuffix(".00")
    yield f"3 matrices cost what 2 do at 4d when 3df = 8d², so f = 8d/3 = {exact}"
    if multiple_of:
        yield f"rounded as {rounding.title} does, to a multiple of {multiple_of}: {d_ff}"
    elif rounding is LLAMA_ROUNDING:
        yield f"rounded up to a multiple of {rounding.multiple_of}, as Llama does: {d_ff}"
    else:
        yield f"for {rounding.title}, {d_ff}: {rounding.rule}"


def _is_naive(fit: WidthRules, d_ff: int, gated: bool) -> bool:
    return gated and not fit.routed and d_ff == 4 * fit.d_model


def _objections(rules: Sequence[WidthRules], d_ff: int, gated: bool) -> Iterator[str]:
    """Yield what `glu lint` would warn of."""
    fit = next((each for each in rules if each.blocker(d_ff)), most_split(rules))
    if need := fit.blocker(d_ff):
        yield f"{fit.describe(need, str(d_ff))}: {need.consequence}"
    elif (share := d_ff // fit.ranks) % ESSENTIAL_MULTIPLE:
        where = " on each rank" if fit.ranks > 1 else ""
        yield f"{share}{where} is not a multiple of {ESSENTIAL_MULTIPLE}: slow on tensor cores"
    if _is_naive(fit, d_ff, gated):
        yield f"{d_ff} is 4d, at which a gated FFN has 50% more parameters than a plain one"


def _require_some_width(rules: Sequence[WidthRules]) -> None:
    if unusable := [need for fit in rules for need in fit.binding_needs() if need.bad_groups]:
        raise UsageError(f"no d_ff can work, since {unusable[0].bad_groups}")
    if blocked := [(fit, need) for fit in rules if (need := fit.blocked_by_d_model())]:
        (fit, need), step = blocked[0], lcm(*(need.d_model for _, need in blocked))
        others = listed(neighbours(fit.d_model, step), "or")
        raise UsageError(f"no d_ff can work, since {fit.describe(need, 'd_ff')}; use --d {others}")


def _closer(fit: WidthRules, d_ff: int, gated: bool) -> Iterator[int]:
    ideal = parity_width(fit.d_model, gated)
    for multiple in (128, 64, 32):
        nearest = fit.nearest(ideal, gated=gated, multiple_of=multiple)[0]
        if abs(nearest - ideal) < abs(d_ff - ideal):
            yield nearest


def _rules_giving(
    d_model: int, d_ff: int, gated: bool, others: Iterable[Rounding]
) -> Iterator[str]:
    if 2 * d_ff % d_model == 0:
        yield f"exactly {ratio(d_ff, d_model)}"
    if not gated:
        return
    if 3 * d_ff == 8 * d_model:
        yield "exactly 8d/3"
    elif d_ff == 8 * d_model // 3:
        yield "8d/3, truncated"
    else:
        for scale in (1.0, *_META_MULTIPLIERS):
            scaled = gated_width(d_model, scale=scale, multiple_of=1)
            if multiples := sorted(m for m in _MULTIPLES if round_up(scaled, m) == d_ff):
                times = f" × {scale} (Llama's multiplier)" if scale != 1 else ""
                yield f"8d/3{times}, rounded up to {listed(multiples, 'or')}"
        for rounding in others:
            if rounding.width(d_model, gated) == d_ff:
                yield f"{rounding.title}: {rounding.rule}"
