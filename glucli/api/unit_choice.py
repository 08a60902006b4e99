"""Which one of a model's units a user means."""

from collections.abc import Iterator

from glucli.errors import UsageError, choose
from glucli.ffn.model import Block, Model, Role, Stack, Unit
from glucli.results.places import Place
from glucli.wording import listed, numbered, ranges

_ROLES: dict[str, Role] = {"dense": "dense", "routed": "routed", "shared": "shared"}


def choose_place(
    model: Model, stack: str | None, layer: int | None, role: str | None, expert: int | None
) -> Place:
    """Fill in what the user left out with the first there is, and refuse what isn't there."""
    stacks = {each.name: each for each in model.stacks if each.blocks}
    tower = choose("stack", stack, stacks) if stack else next(iter(stacks.values()))
    layers = tower.layers
    if layer is None:
        layer = min(layers, default=0)
    present = {block.role for block in _blocks_in(tower, layer)}
    if not present:
        raise UsageError(
            f"no FFN in layer {layer}: the {tower.name} stack has {numbered('layer', layers)}"
        )

    roles = [each for each in _ROLES.values() if each in present]
    if role:
        chosen = choose("role", role, _ROLES)
    else:
        chosen = "routed" if expert is not None and "routed" in roles else roles[0]
    if chosen not in roles:
        raise UsageError(f"layer {layer} has no {chosen} FFN, only {listed(roles)}")

    place = Place(tower.name, layer, chosen, expert or 0)
    count = count_at(model, place)
    if expert and expert >= count:
        has = f"{chosen} FFNs {ranges(range(count))}" if count > 1 else f"only one {chosen} FFN"
        raise UsageError(f"--expert {expert}: layer {layer} has {has}")
    return place


def count_at(model: Model, place: Place) -> int:
    """Count the units that share a place's layer and role."""
    return sum(block.per_layer or 1 for block in _blocks_at(model, place))


def unit_at(model: Model, place: Place) -> Unit | None:
    block = block_at(model, place)
    return block.unit if block else None


def block_at(model: Model, place: Place) -> Block | None:
    number = place.number or 0
    for block in _blocks_at(model, place):
        number -= block.per_layer or 1
        if number < 0:
            return block
    return None


def _blocks_at(model: Model, place: Place) -> Iterator[Block]:
    for stack in model.stacks:
        if stack.name == place.stack:
            yield from (each for each in _blocks_in(stack, place.layer) if each.role == place.role)


def _blocks_in(stack: Stack, layer: int) -> Iterator[Block]:
    return (block for block in stack.blocks if block.layers is None or layer in block.layers)
