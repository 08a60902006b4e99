"""What differs between two models' FFNs, in structure and in cost."""

from collections.abc import Callable, Iterator, Mapping
from typing import get_args

from msgspec import Struct

from glucli import wording
from glucli.ffn.model import Block, Fact, Model, Role, RoutingFact, Unit, known_sum

_Part = tuple[str, Role]
_PART_NAMES = {"dense": "dense FFN", "routed": "routed experts", "shared": "shared experts"}
_UNKNOWN = "unknown"


class _Aspect(Struct, frozen=True):
    value: Callable[[Block], object]
    rests_on: tuple[Fact, ...] = ()


def _routing(fact: RoutingFact) -> _Aspect:
    return _Aspect(lambda block: block.value_of(fact), (fact,))


_ASPECTS = {
    "variant": _Aspect(lambda block: _variant(block.unit), ("gated", "activation")),
    "d_model": _Aspect(lambda block: block.unit.d_model, ("d_model",)),
    "d_ff": _Aspect(lambda block: block.unit.d_ff, ("d_ff",)),
    "d_out": _Aspect(lambda block: block.unit.d_out or "d_model"),
    "biases": _Aspect(lambda block: _biases(block.unit), ("biases",)),
    "experts": _Aspect(lambda block: block.per_layer, ("experts",)),
    "top-k": _Aspect(lambda block: block.value_of("top_k"), ("top_k",)),
    "uses": _Aspect(lambda block: block.uses),
    **{f"routing {fact.replace('_', ' ')}": _routing(fact) for fact in get_args(RoutingFact)},
    "layers": _Aspect(lambda block: block.depth, ("layers",)),
}


class Difference(Struct, frozen=True):
    """One fact of one part of the model, on both sides."""

    stack: str
    role: Role
    fact: str
    """variant, d_model, d_ff, d_out, biases, experts, top-k, uses, layers, a routing fact such
    as `routing scale`, `quantization` or one of its settings, or `part` for the whole of it."""
    before: str | None
    after: str | None
    """None where that side has no such part."""


class Gap(Struct, frozen=True):
    """A fact of a part that one side or both leave unknown, or to a guess."""

    stack: str
    role: Role
    fact: Fact


class Cost(Struct, frozen=True):
    params: int | None
    active_params: int | None


class Change(Struct, frozen=True):
    summary: str
    """One sentence, such as: GELU to SwiGLU at the same width: +2.15B parameters, +50%."""
    differences: tuple[Difference, ...]
    """What is stated differently. The FFNs are the same only if there are no `gaps` either."""
    before: Cost
    after: Cost
    per_layer: bool
    """The costs are those of one layer, since a side does not say how many it has."""
    gaps: tuple[Gap, ...] = ()
    """What could not be compared: two unknowns are not equal."""


def compare_models(
    before: Model,
    after: Model,
    *,
    revised: bool = False,
    edits: Mapping[str, tuple[str, str]] = {},
) -> Change:
    """Compare two FFNs. For one that is new, `before` is a model with no stacks.

    `revised` is for two versions of one file, where the heads count too, as does routing that
    only one of them states. `edits` are more facts that differ, in every part.
    """
    single = len(before.stacks) == len(after.stacks) == 1
    old, new = (_parts(model, after.stacks[0].name if single else "") for model in (before, after))
    differences = tuple(_differences(old, new, revised))
    if revised:
        differences += tuple(_head_differences(before, after))
    kept = filter(old.__contains__, new)
    differences += tuple(Difference(*p, fact, *pair) for p in kept for fact, pair in edits.items())
    per_layer = any(b.layers is None for model in (before, after) for _, b in model.blocks())
    costs = _cost(before, per_layer), _cost(after, per_layer)
    gaps = tuple(_gaps(old, new))
    summary = "no change in what is known of the FFN" if gaps else "no change to the FFN"
    if differences:
        summary = f"{_structure(differences, list(old | new))}: {_price(*costs, per_layer)}"
    return Change(summary, differences, *costs, per_layer, gaps)


def blocks_at(model: Model, gap: Gap) -> list[Block]:
    """Return one side's blocks of the part that has a gap."""
    parts = _parts(model, gap.stack if len(model.stacks) == 1 else "")
    return parts.get((gap.stack, gap.role), [])


def _gaps(old: dict[_Part, list[Block]], new: dict[_Part, list[Block]]) -> Iterator[Gap]:
    facts = [fact for aspect in _ASPECTS.values() for fact in aspect.rests_on]
    for part in filter(new.__contains__, old):
        for fact in facts:
            if not all(block.settles(fact) for block in old[part] + new[part]):
                yield Gap(*part, fact)


def _variant(unit: Unit) -> str:
    plain_title = unit.variant is None or not unit.constants
    return unit.title if plain_title else f"{unit.title} ({unit.activation_label})"


def _biases(unit: Unit) -> str:
    everywhere = len(unit.biases) == (3 if unit.gated else 2)
    return "all" if everywhere else "+".join(sorted(unit.biases)) or "none"


def _parts(model: Model, stack_name: str) -> dict[_Part, list[Block]]:
    parts: dict[_Part, list[Block]] = {}
    for stack in model.stacks:
        for block in stack.blocks:
            parts.setdefault((stack_name or stack.name, block.role), []).append(block)
    return parts


def _differences(
    old: dict[_Part, list[Block]], new: dict[_Part, list[Block]], revised: bool
) -> Iterator[Difference]:
    for part in old | new:
        before, after = old.get(part), new.get(part)
        if before is None or after is None:
            yield Difference(*part, "part", _outline(before), _outline(after))
            continue
        facts = [(fact, _values(before, fact), _values(after, fact)) for fact in _ASPECTS]
        # Routing that only one side states, as a config does beside a checkpoint, is just a gap.
        facts = [
            f for f in facts if revised or not (f[0].startswith("routing") and _UNKNOWN in f[1:])
        ]
        if all(a == b for _, a, b in facts):  # The same units may have moved between layers.
            facts = [("layers", _placement(before), _placement(after))]
        yield from (Difference(*part, fact, a, b) for fact, a, b in facts if a != b)


def _head_differences(before: Model, after: Model) -> Iterator[Difference]:
    earlier = {stack.name: stack for stack in before.stacks}
    for new in after.stacks:
        single = len(before.stacks) == len(after.stacks) == 1
        if (old := before.stacks[0] if single else earlier.get(new.name)) and new.blocks:
            pairs = ("heads", old.heads, new.heads), ("KV heads", old.kv_heads, new.kv_heads)
            for fact, a, b in pairs:
                if a and b and a.count != b.count:
                    yield Difference(new.name, new.blocks[0].role, fact, str(a.count), str(b.count))


def _values(blocks: list[Block], fact: str) -> str:
    if fact == "layers":
        return _depth(blocks)
    return "/".join(dict.fromkeys(_spelt(_ASPECTS[fact].value(block)) for block in blocks))


def _spelt(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return f"{value:.12g}"
    return _UNKNOWN if value is None else str(value)


def _depth(blocks: list[Block]) -> str:
    if any(block.layers is None for block in blocks):
        return _UNKNOWN
    return str(len({layer for block in blocks for layer in block.layers or ()}))


def _placement(blocks: list[Block]) -> str:
    return " / ".join(wording.ranges(block.layers or ()) for block in blocks)


def _outline(blocks: list[Block] | None) -> str | None:
    if blocks is None:
        return None
    count = "" if all(b.per_layer == 1 for b in blocks) else f"{_values(blocks, 'experts')} × "
    shape = f"{_values(blocks, 'd_model')} → {_values(blocks, 'd_ff')}"
    return f"{count}{_values(blocks, 'variant')} {shape}"


def _structure(differences: tuple[Difference, ...], parts: list[_Part]) -> str:
    """Word the differences. Parts that changed alike, as encoder and decoder do, are said once."""
    several_stacks = len({stack for stack, _ in parts}) > 1
    names_by_phrase: dict[str, list[str]] = {}
    by_part: dict[_Part, list[Difference]] = {}
    for each in differences:
        by_part.setdefault((each.stack, each.role), []).append(each)
    for stack, role in parts:
        if own := by_part.get((stack, role)):
            name = f"{stack} {_PART_NAMES[role]}" if several_stacks else _PART_NAMES[role]
            names_by_phrase.setdefault(_phrase(own), []).append(name)
    return "; ".join(
        phrase if len(names) == len(parts) else f"{wording.listed(names)} {phrase}"
        for phrase, names in names_by_phrase.items()
    )


def _phrase(differences: list[Difference]) -> str:
    first, facts = differences[0], {difference.fact for difference in differences}
    if first.fact == "part":
        return f"added ({first.after})" if first.after else f"removed ({first.before})"
    steps = [f"{each.fact} {each.before} to {each.after}" for each in differences]
    if first.fact == "variant":
        same = "" if facts & {"d_model", "d_ff"} else " at the same width"
        steps[0] = f"{first.before} to {first.after}{same}"
    return ", ".join(steps)


def _cost(model: Model, per_layer: bool) -> Cost:
    if not per_layer:
        return Cost(model.params, model.active_params)
    blocks = [block for _, block in model.blocks()]
    return Cost(
        known_sum(block.layer_params for block in blocks),
        known_sum(block.layer_active_params for block in blocks),
    )


def _price(before: Cost, after: Cost, per_layer: bool) -> str:
    noun = "parameters per layer" if per_layer else "parameters"
    price = _step(before.params, after.params, noun)
    if any(cost.active_params not in (None, cost.params) for cost in (before, after)):
        price += f"; {_step(before.active_params, after.active_params, f'active {noun}')}"
    return price


def _step(before: int | None, after: int | None, noun: str) -> str:
    if before is None or after is None:
        return f"unknown change in {noun}"
    if before == after:
        return f"the same {noun}"
    step = f"{'+' if after > before else '-'}{wording.rounded(abs(after - before))} {noun}"
    return f"{step}, {wording.change(after / before - 1)}" if before else step
