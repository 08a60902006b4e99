"""What differs between two models' FFNs, in structure and in cost."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from glucli import wording
from glucli.ffn.model import Block, Model, Role, Unit, known_sum

_Part = tuple[str, Role]
_PART_NAMES = {"dense": "dense FFN", "routed": "routed experts", "shared": "shared experts"}
_FACTS: dict[str, Callable[[Block], object]] = {
    "variant": lambda block: block.unit.title,
    "d_model": lambda block: block.unit.d_model,
    "d_ff": lambda block: block.unit.d_ff,
    "d_out": lambda block: block.unit.d_out or "d_model",
    "biases": lambda block: _biases(block.unit),
    "experts": lambda block: block.per_layer,
    "top-k": lambda block: block.top_k,
    "uses": lambda block: block.uses,
}


class Difference(Struct, frozen=True):
    """One fact of one part of the model, on both sides."""

    stack: str
    role: Role
    fact: str
    """variant, d_model, d_ff, d_out, biases, experts, top-k, uses, layers, or the whole part."""
    before: str | None
    after: str | None
    """None where that side has no such part."""


class Cost(Struct, frozen=True):
    params: int | None
    active_params: int | None


class Change(Struct, frozen=True):
    summary: str
    """One sentence, such as: GELU to SwiGLU at the same width: +2.15B parameters, +50%."""
    differences: tuple[Difference, ...]
    """Empty when the two FFNs are the same."""
    before: Cost
    after: Cost
    per_layer: bool
    """The costs are those of one layer, since a side does not say how many it has."""


def compare_models(before: Model, after: Model) -> Change:
    """Compare two FFNs. For one that is new, `before` is a model with no stacks."""
    single = len(before.stacks) == len(after.stacks) == 1
    old, new = (_parts(model, after.stacks[0].name if single else "") for model in (before, after))
    differences = tuple(_differences(old, new))
    per_layer = any(b.layers is None for model in (before, after) for _, b in model.blocks())
    costs = _cost(before, per_layer), _cost(after, per_layer)
    summary = "no change to the FFN"
    if differences:
        summary = f"{_structure(differences, list(old | new))}: {_price(*costs, per_layer)}"
    return Change(summary, differences, *costs, per_layer)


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
    old: dict[_Part, list[Block]], new: dict[_Part, list[Block]]
) -> Iterator[Difference]:
    for part in old | new:
        before, after = old.get(part), new.get(part)
        if before is None or after is None:
            yield Difference(*part, "part", _outline(before), _outline(after))
            continue
        facts = [(fact, _values(before, fact), _values(after, fact)) for fact in _FACTS]
        facts.append(("layers", _depth(before), _depth(after)))
        if all(a == b for _, a, b in facts):  # The same units may have moved between layers.
            facts = [("layers", _placement(before), _placement(after))]
        yield from (Difference(*part, fact, a, b) for fact, a, b in facts if a != b)


def _values(blocks: list[Block], fact: str) -> str:
    values = dict.fromkeys(map(_FACTS[fact], blocks))
    return "/".join("unknown" if value is None else str(value) for value in values)


def _depth(blocks: list[Block]) -> str:
    if any(block.layers is None for block in blocks):
        return "unknown"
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
    for stack, role in parts:
        if own := [each for each in differences if (each.stack, each.role) == (stack, role)]:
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
