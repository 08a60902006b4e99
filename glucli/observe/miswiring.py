"""What is nearly an FFN."""

from collections.abc import Callable, Iterator

from glucli.ffn.model import KeyPath
from glucli.observe.placing import SeenUnit
from glucli.observe.tour import Tour
from glucli.observe.tree import Node, Slot
from glucli.reading.problems import Problem
from glucli.wording import plural


def miswirings(
    tour: Tour, ffns: list[SeenUnit], locate: Callable[[Node, Slot], KeyPath | None]
) -> Iterator[Problem]:
    """Yield one problem for all the units that one line makes wrongly."""
    causes: dict[object, list[tuple[SeenUnit, str, str, KeyPath | None]]] = {}
    for ffn in ffns:
        for slot, fault, advice in _faults(tour, ffn):
            at = locate(ffn.owner, tour.tree.slots[slot])
            cause = at, type(ffn.owner.module), advice
            causes.setdefault(cause, []).append((ffn, fault, advice, at))
    for (ffn, fault, advice, at), *others in causes.values():
        name = ffn.owner.path or type(ffn.owner.module).__name__
        more = f" (and {plural(len(others), 'more unit')})" if others else ""
        yield Problem(f"{name}{more}: {fault}", advice, at, "made here", rule="ffn-miswired")


def _faults(tour: Tour, ffn: SeenUnit) -> Iterator[tuple[int, str, str]]:
    def name(slot: int) -> str:
        own = tour.tree.slots[slot].path.removeprefix(f"{ffn.owner.path}.")
        return f"layer {own}" if own.isdigit() else own

    seen, down = ffn.sighting, ffn.slot
    first, unit = down + seen.ups[0], seen.unit
    gated = "write down(act(gate(x)) * up(x))"
    if seen.joint == "activated product":
        yield first, f"{unit.activation} is applied to the product of gate and up", gated
    if seen.joint == "both activated":
        yield first, f"{unit.activation} is applied to both gate and up", gated
    if seen.unused is not None:
        half = "half of " * (seen.unused in seen.ups)
        idle = down + seen.unused
        yield idle, f"{half}{name(idle)} is never used", f"{gated}, or remove the idle weights"
    is_linear = not unit.gated and unit.activation == "identity"
    if late := tour.facts.activated.get(down):
        fix = "move it between the two matrices" if is_linear else "remove it"
        why = "the FFN can add only what that function gives"
        yield down, f"{late} is applied after {name(down)}, the down projection", f"{fix}: {why}"
    elif is_linear:
        fault = f"no activation lies between {name(first)} and {name(down)}"
        yield first, fault, "add one: two matrices in a row compute what one does"
