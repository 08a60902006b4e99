"""Whether a whole model loads under a target, and what to do when a width stands in the way."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from math import lcm

from msgspec import Struct, structs

from glucli.ffn.constraints import Constraints
from glucli.ffn.deployment import ESSENTIAL_MULTIPLE, Culprit
from glucli.ffn.engines import Counted
from glucli.ffn.model import KeyPath, Stack
from glucli.ffn.schemes import SCHEMES, Requirement
from glucli.ffn.sizing import neighbours
from glucli.reading.problems import Problem, Severity
from glucli.rules.subject import Subject
from glucli.rules.widths import Width, unquantized, whole_heads, widths
from glucli.wording import listed

_USUAL_RANKS = (1, 2, 4, 8, 16, 32, 64)


class Count(Struct, frozen=True):
    """Something besides d_ff that tensor parallelism may split."""

    what: Counted
    number: int
    key: KeyPath | None


def split_stacks(subject: Subject) -> list[Stack]:
    """Return the stacks whose attention is split. A side tower may be copied to every rank."""
    stacks = list({id(stack): stack for stack, _ in subject.blocks()}.values())
    return [stack for stack in stacks if stack.kind == stacks[0].kind]


def keys_beside(subject: Subject, stack: Stack) -> Iterator[tuple[KeyPath, object]]:
    """Yield the config's entries in the section that sizes a stack."""
    key = stack.blocks[0].key_of("d_model", "d_ff")
    section: object = subject.document.data if subject.document and key else None
    path = key[:-1] if key else ()
    for part in path:
        section = section.get(part) if isinstance(section, Mapping) else None
    if isinstance(section, Mapping):
        yield from (((*path, name), value) for name, value in section.items())


def counts(subject: Subject, stack: Stack) -> Iterator[Count]:
    if stack.heads:
        yield Count("heads", stack.heads.count, stack.heads.evidence.key)
    if stack.kv_heads and not (stack.heads and stack.heads.count == stack.kv_heads.count):
        yield Count("kv_heads", stack.kv_heads.count, stack.kv_heads.evidence.key)
    for block in stack.blocks:
        if block.role == "routed" and block.per_layer:
            yield Count("experts", block.per_layer, block.key_of("experts"))
    if d_model := stack.blocks[0].unit.d_model:
        yield Count("d_model", d_model, stack.blocks[0].key_of("d_model"))
    # Trainers pad the vocabulary to suit their ranks, and in-house code may.
    if subject.declared and subject.declared.origin == "transformers":
        for key, value in keys_beside(subject, stack):
            if key[-1] == "vocab_size" and isinstance(value, int) and value > 0:
                yield Count("vocabulary", value, key)


def uneven_counts(subject: Subject, constraints: Constraints) -> Iterator[tuple[int, list[Count]]]:
    """Yield each tp with the counts of a stack that the engine can't split so."""
    can_split = constraints.deployer.can_split
    for stack in split_stacks(subject):
        every = list(counts(subject, stack))
        for tp in dict.fromkeys(target.tp or 1 for target in constraints.targets):
            if uneven := [count for count in every if not can_split(count.what, count.number, tp)]:
                yield tp, uneven


def loads(subject: Subject, constraints: Constraints) -> bool:
    """Nothing that is known of the model is refused under any of these targets."""
    if not all(constraints.deployer.can_group(t.tp, t.ep) for t in constraints.targets):
        return False
    return not any(uneven_counts(subject, constraints)) and not any(
        need.effect == "refused" and (need == width.fit.even_split or not width.in_side_tower)
        for width in widths(subject, constraints)
        for need in width.fit.misses(width.d_ff).values()
    )


class Miss(Struct, frozen=True):
    """One size that fails one need, with all the widths that it does so for."""

    side: Culprit
    need: Requirement
    widths: list[Width]

    @property
    def width(self) -> Width:
        return self.widths[0]

    @property
    def is_split(self) -> bool:
        return self.need == self.width.fit.even_split


def misses(subject: Subject) -> list[Miss]:
    """Return one for each cause. A guessed size has none, since it can't be judged."""
    found: dict[tuple[object, ...], Miss] = {}
    for width in widths(subject):
        fit = width.fit
        for side, need in _missed(width) if not width.guessed else ():
            cause: tuple[object, ...] = (side, need.effect, need.bad_groups, width.in_side_tower)
            cause += (None if need == fit.even_split else fit.target.quant,)
            if side == "d_ff":  # Routed and shared experts may take one width from one key.
                cause += (width.key, width.d_ff, fit.step(need))
            elif side == "d_model":
                cause += (width.block.key_of("d_model"), fit.d_model, need.d_model)
            found.setdefault(cause, Miss(side, need, [])).widths.append(width)
    return list(found.values())


def _missed(width: Width) -> Iterator[tuple[Culprit, Requirement]]:
    missed = width.fit.misses(width.d_ff)
    yield from missed.items()
    if missed.get("d_ff") == width.fit.even_split:
        # An uneven split explains what is wrong on each rank, but not with the whole width.
        whole = (need for need in width.fit.binding_needs() if not need.per_rank)
        yield from (("d_ff", need) for need in whole if width.d_ff % need.d_ff)


class Adviser:
    """Proposes only what the whole model loads under, for every combination that is asked."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._constraints = subject, subject.constraints

    @cached_property
    def ranks(self) -> list[int]:
        return [tp for tp in _USUAL_RANKS if self._loads_with(tp=tp)]

    @cached_property
    def _group_sizes(self) -> list[int]:
        schemes = (SCHEMES[target.quant] for target in self._constraints.targets if target.quant)
        sizes = {size for scheme in schemes for size in scheme.group_sizes}
        return [size for size in sorted(sizes) if self._loads_with(group_size=size)]

    def _loads_with(self, **changes: int) -> bool:
        targets = dict.fromkeys(structs.replace(t, **changes) for t in self._constraints.targets)
        return loads(self._subject, structs.replace(self._constraints, targets=tuple(targets)))

    def problem(self, miss: Miss, consequence: str, severity: Severity | None = None) -> Problem:
        subject, width, fit = self._subject, miss.width, miss.width.fit
        ways, at, label = list(self._other_targets(miss)), None, ""
        fix: Mapping[str, object] = {}
        if miss.side == "d_model":
            at, label = (
                width.block.key_of("d_model"),
                f"{fit.d_model / miss.need.d_model:.6g} groups",
            )
            if not subject.trained:
                ways.insert(0, f"use d_model {listed(self._d_models(miss), 'or')}")
        elif miss.side == "d_ff":
            at, label = width.block.key_of("d_ff", "d_model"), _share(miss)
            advice, fix = self._as_deployed(miss).remedy(subject)
            ways.insert(len(ways) if subject.trained else 0, advice)
        if width.in_side_tower and not miss.is_split:
            ways, severity = [f"leave the {width.stack.name} tower unquantized", *ways], "note"
        message = f"{fit.describe(miss.need, width.name, miss.side)}: {consequence}"
        advice = "; or ".join(ways) or "choose another quantization"
        return Problem(message, advice, at, label, fix, severity)

    def _as_deployed(self, miss: Miss) -> Width:
        """A side tower has to split evenly, but need not suit a quantizer that will skip it."""
        if not (miss.is_split and miss.width.in_side_tower):
            return miss.width
        step = ESSENTIAL_MULTIPLE * self._constraints.heads_step()
        fit = structs.replace(unquantized(miss.width.fit), common_step=step)
        return structs.replace(miss.width, fit=fit)

    def _d_models(self, miss: Miss) -> Iterator[int]:
        width, d_model = miss.width, miss.width.fit.d_model
        step = lcm(miss.need.d_model, self._constraints.d_model_step(routed=width.fit.routed))
        return neighbours(d_model, lcm(step, whole_heads(width.stack, d_model)))

    def _other_targets(self, miss: Miss) -> Iterator[str]:
        width, fit = miss.width, miss.width.fit

        def cures(**changes: int) -> bool:
            changed = structs.replace(fit, target=structs.replace(fit.target, **changes))
            need = changed.misses(width.d_ff).get(miss.side)
            return need is None or need.effect == "padded"

        if ranks := [tp for tp in self.ranks if cures(tp=tp)]:
            yield f"use tp {listed(ranks, 'or')}"
        how = self._constraints.deployer.whole_experts
        if how and fit.routed and cures(ep=fit.target.ranks.tp, expert_tp=1):
            yield f"{how}, which keeps experts whole"
        if groups := [size for size in self._group_sizes if cures(group_size=size)]:
            yield f"quantize in groups of {listed(groups, 'or')}"


def _share(miss: Miss) -> str:
    fit, groups = miss.width.fit, "" if miss.is_split else " groups"
    each = " per rank" if miss.need.per_rank and fit.ranks > 1 else ""
    return f"{miss.width.d_ff / fit.step(miss.need):.6g}{groups}{each}"
