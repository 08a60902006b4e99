"""From a PyTorch module to a Reading."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext

from msgspec.structs import replace
from torch import nn

from glucli.ffn import words
from glucli.ffn.dtypes import dtype_spelt
from glucli.ffn.model import Block, Evidence, Fact, Heads, KeyPath, Model, Stack, StackKind, fold
from glucli.observe.curves import UNLISTED
from glucli.observe.keepsakes import restoring
from glucli.observe.miswiring import miswirings
from glucli.observe.placing import SeenUnit, Sorting, placed
from glucli.observe.standins import undisturbed
from glucli.observe.tour import Tour
from glucli.observe.tree import Node, Slot, Tree
from glucli.reading.reading import Doubt, Reading
from glucli.results.places import grouped
from glucli.wording import listed, plural

Locate = Callable[[Node, Slot], KeyPath | None]
"""Say where a unit's matrix was made, given the module that holds the unit."""

_MOST_DOUBTS = 5


def read_module(module: nn.Module, locate: Locate, *, hooks: bool) -> tuple[Reading, list[str]]:
    """Return what a module computes, and notes on it.

    `hooks` lets its forward hooks run. Without them it is a live module, which the caller keeps.
    """
    tree = Tree(module)
    with undisturbed(), nullcontext() if hooks else restoring(module):
        tour = Tour(tree, hooks=hooks)
    sorting = placed(tour)
    stacks = sorted(_stacks(tour, sorting.ffns, locate), key=_importance)
    parameters = {id(slot.tensor): slot for slot in tree.slots}.values()
    storage_doubts = list(_storage_doubts(tree))
    types = Counter(tree.slots[ffn.slot].tensor.dtype for ffn in sorting.ffns).most_common(1)
    reading = Reading(
        Model(_named(stacks)),
        "built",
        total_params=None if storage_doubts else sum(slot.size for slot in parameters),
        dtype=dtype_spelt(str(types[0][0]).removeprefix("torch.")) if types else None,
        doubts=(*storage_doubts, *_doubts(sorting), *_unit_doubts(sorting)),
        routing_steps=frozenset[str]().union(*tour.facts.routing.values()),
        problems=tuple(miswirings(tour, sorting.ffns, locate)),
    )
    return reading, list(_notes(sorting))


def _importance(stack: Stack) -> tuple[bool, bool]:
    return stack.kind == "mtp", stack.kind != "text"


def _stacks(tour: Tour, ffns: list[SeenUnit], locate: Locate) -> Iterator[Stack]:
    for path, members in grouped(ffns, _stack_path).items():
        layers = grouped(members, lambda ffn: ffn.layer)
        by_name = all(len(layer) == 1 and layer[0].name.isdigit() for layer in layers)
        blocks = []
        for position, (layer, own) in enumerate(layers.items()):
            number = int(layer[0].name) if by_name else position
            for equal in grouped(own, lambda f: (f.sighting.unit, f.role, f.choice)).values():
                blocks.append(_block(tour.tree, equal, number, locate))
        yield Stack(path, _kind(path), fold(blocks), *_heads(tour, members))


def _heads(tour: Tour, ffns: list[SeenUnit]) -> list[Heads]:
    """Return the query and key-value heads, if all that were seen in these layers agree."""
    layers = {ffn.layer[0] for ffn in ffns if ffn.layer}
    seen = {
        counts
        for slot, counts in tour.facts.heads.items()
        if layers.intersection(tour.tree.slots[slot].node.lineage())
    }
    evidence = Evidence("seen in attention")
    return [Heads(count, evidence) for count in seen.pop()] if len(seen) == 1 else []


def _stack_path(ffn: SeenUnit) -> str:
    first = ffn.layer[0] if ffn.layer else ffn.owner
    return first.parent.path if first.parent else ""


def _kind(path: str) -> StackKind:
    kinds: dict[StackKind, tuple[str, ...]]
    kinds = {"mtp": words.MTP, "vision": words.VISION, "audio": words.AUDIO}
    return next((kind for kind in kinds if words.mentions(f".{path}.", kinds[kind])), "text")


def _named(stacks: list[Stack]) -> tuple[Stack, ...]:
    """The only stack of its kind is called by that, as in a config. Others keep their paths."""
    kinds = Counter(stack.kind for stack in stacks)
    return tuple(
        replace(s, name=s.name if kinds[s.kind] > 1 and s.name else s.kind) for s in stacks
    )


def _block(tree: Tree, equal: list[SeenUnit], layer: int, locate: Locate) -> Block:
    ffn = equal[0]
    seen, units = ffn.sighting, sum(each.sighting.copies for each in equal)
    ups = [tree.slots[ffn.slot + offset] for offset in seen.ups]
    names = [up.path.removeprefix(f"{ffn.owner.path}.") for up in (*ups, tree.slots[ffn.slot])]
    shapes = Evidence(f"{_pattern(ffn.owner)}: {listed(names)}", locate(ffn.owner, ups[0]))
    if not seen.unit.gated:
        gating = "one projection reaches each channel"
    elif len(ups) == 1:
        gating = f"{names[0]} holds gate and up, {seen.order}".removesuffix(", ")
    else:
        gating = f"{names[0]} gates {names[1]}"
    unlisted = ", which match no listed function" * (seen.unit.activation == UNLISTED)
    evidence: dict[Fact, Evidence] = {
        "gated": Evidence(gating, shapes.key),
        "activation": Evidence(f"by its values{unlisted}"),
        "d_model": shapes,
        "d_ff": shapes,
    }
    if ffn.choice is None and seen.copies > 1:
        layers = tuple(range(layer, layer + seen.copies))
        return Block(seen.unit, layers, ffn.role, len(equal), uses=ffn.uses, evidence=evidence)
    top_k = None
    if ffn.choice and ffn.choice.top_k and ffn.role == "routed":
        top_k = ffn.choice.top_k * max(1, units // ffn.choice.experts)
        evidence["top_k"] = Evidence(ffn.choice.seen_as)
    return Block(seen.unit, (layer,), ffn.role, units, top_k, ffn.uses, evidence=evidence)


def _pattern(node: Node) -> str:
    return re.sub(r"(?<![^.])\d+(?![^.])", "*", node.path) or type(node.module).__name__


def _doubts(sorting: Sorting) -> Iterator[Doubt]:
    alone = "audit that module alone, or give its forward's other arguments defaults"
    causes = grouped(sorting.unexplained, lambda cause: (_pattern(cause[0]), cause[1]))
    for (pattern, reason), nodes in list(causes.items())[:_MOST_DOUBTS]:
        name = pattern if len({node for node, _ in nodes}) > 1 else nodes[0][0].path or pattern
        yield Doubt(f"{name} may hold an FFN that is not counted, as {reason}", alone)
    if (more := len(causes) - _MOST_DOUBTS) > 0:
        yield Doubt(f"{plural(more, 'more module')} may hold an FFN too", alone)


def _unit_doubts(sorting: Sorting) -> Iterator[Doubt]:
    by_hand = "read the module's forward"
    unchosen = (f.owner for f in sorting.ffns if f.choice and f.choice.top_k is None)
    for pattern in dict.fromkeys(map(_pattern, dict.fromkeys(unchosen))):
        yield Doubt(f"how many of {pattern} a token uses was not seen", by_hand)
    for pattern in dict.fromkeys(_pattern(ffn.owner) for ffn in sorting.half_shared):
        yield Doubt(f"{pattern} share only some matrices, so the FFN count is off", by_hand)
    nested = (f.chooser for f in sorting.ffns if f.chooser and _is_an_expert(f.chooser, f))
    for pattern in dict.fromkeys(map(_pattern, dict.fromkeys(nested))):
        yield Doubt(f"{pattern} may be chosen among too, so the active share is unknown", by_hand)
    guessed = (f.owner for f in sorting.ffns if f.sighting.guessed)
    for pattern in dict.fromkeys(map(_pattern, guessed)):
        yield Doubt(f"the activation of {pattern} depends on all its channels at once", by_hand)
    for own in grouped((f for f in sorting.ffns if f.home), lambda ffn: ffn.home).values():
        if len({f.sighting.unit.d_model for f in own if not f.fate and not f.choice}) > 1:
            yield Doubt(f"{_pattern(own[0].owner)} may mix tokens, not channels", by_hand)
            break
    for own in grouped((f for f in sorting.ffns if f.choice), lambda f: f.chooser).values():
        if len({f.sighting.unit for f in own}) > len({_pattern(f.owner) for f in own[:2]}) == 1:
            yield Doubt(f"{_pattern(own[0].owner)} differ, so the active share varies", by_hand)
            break


def _is_an_expert(chooser: Node, ffn: SeenUnit) -> bool:
    """It holds only experts and a router, and is itself one of several equals in a layer."""
    if not (chooser.parent and ffn.choice and chooser.is_numbered and len(ffn.layer) > 1):
        return False
    is_bare = chooser.matrices <= ffn.choice.experts * ffn.owner.matrices + 1
    peers = chooser.parent.children
    return (
        is_bare and ffn.owner is not chooser and len(peers) > 1 and peers[0].kind == peers[1].kind
    )


def _storage_doubts(tree: Tree) -> Iterator[Doubt]:
    for slot in tree.slots:
        if not slot.shape and nn.parameter.is_lazy(slot.tensor):
            yield Doubt(f"{slot.path} has no shape yet", "run the model once, then audit it")
            return
    for node in tree.nodes:
        module = node.module
        tensors = (*module._parameters.values(), *module._buffers.values())
        is_packed = "_packed_params" in vars(module) or (
            "in_features" in vars(module)
            and any(t is not None and t.ndim > 1 and not t.is_floating_point() for t in tensors)
        )
        if is_packed:
            yield Doubt(f"{node.path} holds packed weights", "audit it before it is quantized")
            return


def _notes(sorting: Sorting) -> Iterator[str]:
    if patterns := dict.fromkeys(_pattern(unit.owner) for unit in sorting.left_out):
        yield f"Not counted, being named as a head or a bridge: {listed(patterns, most=4)}."
