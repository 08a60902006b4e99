"""Tell which units are experts, and how many of them a token uses."""

import re
from collections import defaultdict
from collections.abc import Iterator

from torch import nn

from glucli.observe.calling import Attempt
from glucli.observe.facts import Observations, Routed
from glucli.observe.hidden import is_view, projection_of
from glucli.observe.sightings import is_down, main_slot
from glucli.observe.tape import Operation, reach, tensors_in
from glucli.observe.tree import Node, Slot, Tree

_SCALES = ("mul", "div", "pow")


def note_experts(
    tree: Tree, node: Node, attempt: Attempt, known: Observations, facts: Observations
) -> None:
    runs: dict[int, list[Operation]] = defaultdict(list)
    for step in attempt.tape.steps:
        if step.projection and step.outputs[0].numel():
            slot = main_slot(tree, step)
            runs[slot] += [step] * is_down(step, known.units.get(slot) or facts.units.get(slot))
    always: list[tuple[list[int], int]] = []
    options = {_options(step) for step in attempt.tape.steps if step.kind == "selection"}
    for members, count in _groups(tree, node, known, facts, options):
        downs = [step for slot in members for step in runs[slot]]
        if count < 2 or not downs:
            continue
        if _are_chained(downs):
            facts.chained |= dict.fromkeys(members, True)
            continue
        # Without a router, a part of one plain matrix is a narrower unit and not an expert.
        is_cut = len(members) == 1 and len(tree.slots[members[0]].shape) == 2
        is_whole = "joins" in map(facts.fates.get, members) and not is_cut
        if found := _top_k(attempt, downs, count, is_whole):
            facts.choices |= _chosen_in(tree, node, members, count, *found)
            facts.routing[members[0]] = _scoring(attempt, count)
        elif sum(map(_rows, downs)) == count * _tokens(attempt):
            always.append((members, count))
    for members, count in always if facts.choices else ():
        facts.choices |= _chosen_in(tree, node, members, count, count, "")


def _scoring(attempt: Attempt, experts: int) -> frozenset[str]:
    """Describe the arithmetic between a router's matrix and the mixture's result."""
    choosers = [s for s in attempt.tape.steps if s.kind == "selection"]
    routers = [s for s in attempt.tape.steps if s.projection and s.projection.d_out == experts]
    before = reach([*choosers, *routers], "parents", lambda step: not step.projection)
    scores = [step for step in before if step.projection]
    after = reach(scores, "children", lambda step: step in scores or not step.projection)
    return frozenset(_described(s, experts) for s in after if not (s.projection or is_view(s)))


def _described(step: Operation, experts: int) -> str:
    """Leave out the sizes that are compared anyway, and all that varies with the tokens."""
    inputs = reach(step.parents, "parents", is_view)
    names = sorted({each.name for each in inputs if not is_view(each)})
    given = (*step.args, *step.kwargs.values())
    numbers = [n for n in given if type(n) is float or (type(n) is int and step.name in _SCALES)]
    if step.name == "topk" and _options(step) != experts:  # Among groups, or within one.
        numbers = [step.args[1], _options(step)]
    return f"{step.name}{names}{numbers}"


def _chosen_in(
    tree: Tree, node: Node, members: list[int], count: int, top_k: int | None, seen_as: str
) -> dict[int, Routed]:
    heights = {slot: list(tree.slots[slot].node.lineage()).index(node) for slot in members}
    return {slot: Routed(count, top_k, height, seen_as) for slot, height in heights.items()}


def _tokens(attempt: Attempt) -> int:
    x = attempt.tape.steps[0].outputs[0]
    return x.numel() // (x.shape[-1] if x.is_floating_point() else 1)


def _groups(
    tree: Tree, node: Node, known: Observations, facts: Observations, options: set[int]
) -> Iterator[tuple[list[int], int]]:
    """Yield the slots and number of units in one stack, or with one name but for its numbers.

    Equal units with names of their own are a group if something chooses among as many `options`.
    """
    listed: dict[str, list[int]] = defaultdict(list)
    for slot in node.slots:
        sighting = known.units.get(slot) or facts.units.get(slot)
        if sighting and slot not in known.choices and known.fates.get(slot) != "joins":
            if sighting.copies > 1:
                yield [slot], sighting.copies
            else:
                listed[_family(tree.slots[slot])].append(slot)
    yield from ((members, len(members)) for members in listed.values())
    named: dict[int, list[int]] = defaultdict(list)
    for slot, *others in listed.values():
        if not others and (owner := tree.slots[slot].node.parent):
            named[owner.kind].append(slot)
    yield from ((members, len(members)) for members in named.values() if len(members) in options)


def _family(slot: Slot) -> str:
    """Return a path without what tells one of a list, or of a dict of equals, from the next."""

    def is_keyed(node: Node) -> bool:
        holder = node.parent
        if not (holder and isinstance(holder.module, nn.ModuleDict)):
            return False
        return holder.children[0].kind == holder.children[-1].kind == node.kind

    names = (node.name for node in slot.node.lineage() if not is_keyed(node))
    return re.sub(r"\d+", "", ".".join((slot.name, *names)))


def _are_chained(downs: list[Operation]) -> bool:
    later = set(reach(downs[0].children, "children", lambda _: True))
    return any(step in later for step in downs[1:])


def _top_k(
    attempt: Attempt, downs: list[Operation], experts: int, is_whole: bool
) -> tuple[int | None, str] | None:
    """Unless the run `is_whole` layer, its choices may have come from made-up arguments."""
    steps = attempt.tape.steps[: None if attempt.results else downs[-1].number]
    choosers = [step for step in steps if step.kind == "selection" and _options(step) >= experts]
    useful = set(reach([*attempt.results[:1], *downs], "parents", lambda _: True))
    choosers = [step for step in choosers if step in useful] or choosers  # Not a balancing loss's.
    exact = [step for step in choosers if _options(step) == experts]
    routers = [s for s in steps if s.projection and s.projection.d_out == experts]
    tokens = _rows(routers[0]) if routers and _rows(routers[0]) > 1 else _tokens(attempt)
    share = sum(map(_rows, downs)) / tokens
    counted = int(share) if share.is_integer() and share < experts and not attempt.error else None
    if _varies(steps, choosers, experts) or (tokens == experts and any(map(_is_across, exact))):
        return None, ""
    tops = [_kept(step) for step in exact or choosers if step.name == "topk"]
    if tops and (exact or counted in tops):
        top_k = counted if counted in tops else tops[-1]
        if counted is None or counted <= top_k or len(tops) == 1:
            return top_k, f"topk of {top_k} among {experts}"
    if tops and not exact:  # Some choices are no unit, so the count varies by token.
        return None, ""
    if counted and (choosers or routers or is_whole):
        return counted, f"each token reached {counted} of {experts}"
    if [step.name for step in exact] in (["argmax"], ["max"]):
        return 1, f"the best of {experts}"
    weighs = any(s.name == "_softmax" and s.outputs[0].shape[-1] == experts for s in steps)
    if routers and weighs and share == experts and not any(map(_cuts, steps)):
        return experts, f"a softmax weighs all {experts}"
    return (None, "") if routers or (share < experts and is_whole and not attempt.error) else None


def _varies(steps: list[Operation], choosers: list[Operation], experts: int) -> bool:
    """A token takes experts up to a sum of their scores, or all that pass a threshold."""
    if choosers:
        after = (step for chooser in choosers for step in chooser.children)
        return any(s.name == "cumsum" and s.outputs[0].is_floating_point() for s in after)
    scores = (step.args[0] for step in steps if _cuts(step) or step.name == "relu")
    return any(t.is_floating_point() and t.shape[-1:] == (experts,) for t in scores)


def _is_across(chooser: Operation) -> bool:
    """It may choose among tokens, which its size can't tell where they are as many as experts."""
    before = reach(chooser.parents, "parents", lambda step: not step.projection)
    is_turned = any(step.name in ("t", "transpose", "permute") for step in before)
    return is_turned or _axis(chooser) not in (-1, chooser.args[0].ndim - 1)


def _kept(topk: Operation) -> int:
    """A router may take one more than it uses, for a threshold or a loss."""
    k, indices = int(topk.args[1]), topk.outputs[1]
    users = [s for s in topk.children if any(t is indices for t in tensors_in(s.args))]
    if len(users) == 1 and users[0].name == "slice" and indices.shape[-1] == k:
        return int(users[0].outputs[0].shape[-1])
    return k


def _cuts(step: Operation) -> bool:
    return step.kind == "selection" or step.name in ("gt", "ge", "lt", "le")


def _axis(selection: Operation) -> object:
    position, args = 2 if selection.name in ("topk", "kthvalue") else 1, selection.args
    return selection.kwargs.get("dim", args[position] if len(args) > position else -1)


def _options(step: Operation) -> int:
    """How many values a selection chooses among."""
    scores, axis = step.args[0], _axis(step)
    fits = scores.is_floating_point() and scores.ndim and type(axis) is int
    return int(scores.shape[axis]) if fits else 0


def _rows(step: Operation) -> int:
    return step.outputs[0].numel() // projection_of(step).d_out
