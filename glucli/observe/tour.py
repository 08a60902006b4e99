"""Go through a model, children first, and run each module that still has something to show."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from msgspec import Struct
from torch import nn

from glucli.observe.calling import attempts, can_be_called
from glucli.observe.experts import note_experts
from glucli.observe.facts import Observations
from glucli.observe.sightings import facts_from
from glucli.observe.standins import HOOKS, borrowed
from glucli.observe.tree import Node, Slot, Tree

_COMMON = frozenset(vars(nn.Module())) - set(HOOKS)
_FARTHEST = 4
"""The most modules that lie between a unit's matrix and the one that holds them all."""


class Precedent(Struct):
    """A run of one module. It holds for any of its kind that has what the run looked at."""

    attributes: list[tuple[int, str, object]]
    first_slot: int
    facts: Observations


class Tour:
    def __init__(self, tree: Tree, *, hooks: bool) -> None:
        self.tree, self.facts = tree, Observations()
        self._hooks = hooks
        self._precedents: dict[int, list[Precedent]] = defaultdict(list)
        self._visit(tree.root)

    def _visit(self, node: Node) -> None:
        for child in node.children:
            if child.matrices > 1:
                self._visit(child)
        if precedent := next(filter(partial(self._holds, node), self._precedents[node.kind]), None):
            self.facts.add(precedent.facts, node.first_slot - precedent.first_slot)
        elif node.matrices > 1 and can_be_called(node.module) and self._has_more_to_show(node):
            self._precedents[node.kind].append(self._watch(node))

    def _holds(self, node: Node, precedent: Precedent) -> bool:
        nodes = self.tree.nodes
        return all(
            _fingerprint(vars(nodes[node.index + offset].module)[name]) == value
            for offset, name, value in precedent.attributes
        )

    def _watch(self, node: Node) -> Precedent:
        own, failure, furthest = Observations(), None, -1
        with borrowed(self.tree, node, hooks=self._hooks) as vectors, _attributes_read() as read:
            for attempt in attempts(self.tree, node, vectors):
                facts = facts_from(self.tree, attempt, self.facts)
                note_experts(self.tree, node, attempt, self.facts, facts)
                own.add(facts)
                self.facts.add(facts)
                if (
                    progress := len(facts.ran) + len(node.slots) * (not attempt.failure)
                ) > furthest:
                    failure, furthest = attempt.failure, progress
                if not self._has_more_to_show(node):
                    break
        reason = f"{type(node.module).__name__} could not be run ({failure})" if failure else ""
        own.failures = {slot: reason for slot in node.slots if slot not in self.facts.ran}
        self.facts.add(own)
        # Where no unit showed itself, a layer's index is no reason to look again.
        attributes = [
            (offset, name, _fingerprint(value))
            for offset, inner in enumerate(self.tree.nodes[node.index : node.end])
            for name, value in vars(inner.module).items()
            if name not in _COMMON and (id(inner.module), name) in read
            if self._hooks or name not in HOOKS
            if own.units or own.choices or own.puzzles or type(value) is not int
        ]
        return Precedent(attributes, node.first_slot, own)

    def _has_more_to_show(self, node: Node) -> bool:
        facts, slots = self.facts, self.tree.slots
        units = [slot for slot in node.slots if slot in facts.units]
        for slot in units:
            unplaced = slot not in facts.fates and slot not in facts.choices
            is_stack = facts.units[slot].copies > 1 and slot not in facts.chained
            if unplaced or (is_stack and slot not in facts.choices):
                return True
        if not units:
            return any(slots[s].is_matrix and s not in facts.explained for s in node.slots)
        return any(self.suspects(node))

    def suspects(self, node: Node) -> Iterator[tuple[int, int]]:
        """Yield each up and down that fit as an FFN's would, unless they ran and were not one."""
        facts, tree = self.facts, self.tree
        ups: dict[int, list[tuple[int, int]]] = defaultdict(list)
        downs = []
        for number in node.slots:
            if number not in facts.explained and tree.slots[number].is_matrix:
                for d_in, d_out in _widths(tree.slots[number]):
                    ups[d_in].append((d_out, number))
                    downs.append((d_in, d_out, number))
        for d_ff, d_model, down in downs:
            scope = list(tree.slots[down].node.lineage())[:_FARTHEST][-1]
            for width, up in ups[d_model]:
                fits = width in (d_ff, 2 * d_ff) or d_model < min(d_ff, width)
                unseen = up not in facts.ran or down not in facts.ran
                if fits and unseen and up != down and up in scope.slots and self._near(up, down):
                    yield up, down
                    break

    def _near(self, up: int, down: int) -> bool:
        """They could be one unit's: neither is inside some other part of the layer."""
        owner = self.tree.owner(up, down)
        if len({_is_convolution(self.tree.slots[slot]) for slot in (up, down)}) > 1:
            return False
        square = self.tree.slots[down].shape
        if square == square[::-1] and len(square) == 2 and owner.matrices > 3:
            return False  # Attention's.
        for slot in (up, down):
            lineage = list(self.tree.slots[slot].node.lineage())
            between = lineage[: lineage.index(owner)]
            is_apart = (
                n.matrices > (1 if n.is_numbered else 3) for n in between if can_be_called(n.module)
            )
            if len(between) >= _FARTHEST or any(is_apart):
                return False
        return True


def _is_convolution(slot: Slot) -> bool:
    return isinstance(slot.node.module, nn.modules.conv._ConvNd)


def _widths(slot: Slot) -> list[tuple[int, int]]:
    """Return the widths that a matrix may take and give."""
    module = slot.node.module
    if isinstance(module, nn.Embedding | nn.EmbeddingBag):
        return []
    if _is_convolution(slot):
        return [(slot.shape[1], slot.shape[0])] if max(slot.shape[2:]) == 1 else []
    rows, columns = [size for size in slot.shape if size > 1][-2:]
    return [(columns, rows)] + ([] if isinstance(module, nn.Linear) else [(rows, columns)])


@contextmanager
def _attributes_read() -> Iterator[set[tuple[int, str]]]:
    """Layers differ in attributes such as their index, which matter only if they are read."""
    read: set[tuple[int, str]] = set()

    def noting(module: nn.Module, name: str) -> Any:
        read.add((id(module), name))
        return object.__getattribute__(module, name)

    nn.Module.__getattribute__ = noting  # type: ignore[method-assign, assignment]
    try:
        yield read
    finally:
        del nn.Module.__getattribute__


def _fingerprint(value: object, depth: int = 8) -> object:
    """Return something that is equal only for values that act alike."""
    if value is None or isinstance(value, int | float | str):
        return value
    parts: object
    if isinstance(value, list | tuple | set):
        parts = list(value)
    elif isinstance(value, dict):
        parts = list(value.items())
    elif isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__, *cells]
    elif isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, MethodType) and isinstance(value.__self__, nn.Module):
        parts = [value.__func__]
    elif isinstance(value, nn.Module) and not value._modules:
        parts = [type(value), vars(value)]
    else:
        return id(value)
    assert isinstance(parts, list | tuple)
    return [_fingerprint(part, depth - 1) for part in parts] if depth else id(value)
