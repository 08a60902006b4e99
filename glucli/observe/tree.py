"""A model's modules and parameters, numbered so that equal modules are numbered alike."""

from collections.abc import Iterator
from math import prod

from msgspec import Struct
from torch import Tensor, nn


class Node(Struct, eq=False):
    """A module in one place. A module that is used in two places is two nodes."""

    module: nn.Module
    name: str
    parent: "Node | None"
    index: int
    first_slot: int
    children: list["Node"] = []
    end: int = 0
    end_slot: int = 0
    matrices: int = 0
    kind: int = 0
    """Nodes of one kind have the same classes, attribute names, shapes and ties throughout."""

    @property
    def path(self) -> str:
        return ".".join(node.name for node in reversed(list(self.lineage())) if node.parent)

    @property
    def slots(self) -> range:
        return range(self.first_slot, self.end_slot)

    @property
    def is_numbered(self) -> bool:
        """It is one of a list, or is named like one: layer_3, but not attn2 beside attn1 alone."""
        if self.name.isdigit() or self.parent is None or not self.name[-1].isdigit():
            return self.name.isdigit()
        stem, siblings = self.name.rstrip("0123456789"), self.parent.module._modules
        return self.matrices > 1 and (f"{stem}0" in siblings or f"{stem}3" in siblings)

    def lineage(self) -> Iterator["Node"]:
        """Yield this node, its parent, and so on to the root."""
        node: Node | None = self
        while node:
            yield node
            node = node.parent


class Slot(Struct, eq=False):
    """A parameter in one place."""

    node: Node
    name: str
    tensor: Tensor
    shape: tuple[int, ...]
    is_matrix: bool

    @property
    def path(self) -> str:
        """Its module's path, where that is enough to name it."""
        own = () if self.name == "weight" and self.node.parent else (self.name,)
        return ".".join(filter(None, (self.node.path, *own)))

    @property
    def size(self) -> int:
        return prod(self.shape)


class Tree:
    """Both lists are in depth-first order, so what a node holds is a range of each."""

    def __init__(self, root: nn.Module) -> None:
        self.nodes: list[Node] = []
        self.slots: list[Slot] = []
        self._kinds: dict[object, int] = {}
        self._ids: list[int] = []
        self.root = self._add(root, "", None, set())

    def owner(self, *slots: int) -> Node:
        """Return the smallest module that holds all these parameters."""
        last = max(slots)
        return next(n for n in self.slots[min(slots)].node.lineage() if last < n.end_slot)

    def _add(self, module: nn.Module, name: str, parent: Node | None, above: set[int]) -> Node:
        node = Node(module, name, parent, len(self.nodes), len(self.slots))
        self.nodes.append(node)
        traits: list[object] = [type(module), *vars(module)]
        for key, tensor in module._parameters.items():
            if tensor is not None:
                shape = () if nn.parameter.is_lazy(tensor) else tuple(tensor.shape)
                is_matrix = len(shape) > 1 and sorted(shape)[-2] > 1 and 0 not in shape
                self.slots.append(Slot(node, key, tensor, shape, is_matrix))
                self._ids.append(id(tensor))
                node.matrices += is_matrix
                traits += key, shape, None if is_matrix else _first_value(tensor)
        for key, buffer in module._buffers.items():
            traits += key, None if buffer is None else _first_value(buffer)
        above.add(id(module))
        for key, inner in module._modules.items():
            if inner is not None and id(inner) not in above:
                child = self._add(inner, key, node, above)
                node.children.append(child)
                node.matrices += child.matrices
                traits += key, child.kind
        above.remove(id(module))
        node.end, node.end_slot = len(self.nodes), len(self.slots)
        traits.append(len(set(self._ids[node.first_slot :])))
        node.kind = self._kinds.setdefault(tuple(traits), len(self._kinds))
        return node


def layer_of(node: Node) -> tuple[Node, ...]:
    """Return the numbered modules that it is in, outermost first."""
    return tuple(n for n in node.lineage() if n.is_numbered)[::-1]


def _first_value(tensor: Tensor) -> object:
    """A single number, such as a learnt slope, can decide what a module computes."""
    readable = not (tensor.is_meta or nn.parameter.is_lazy(tensor))
    return tensor.item() if readable and tensor.numel() == 1 else None
