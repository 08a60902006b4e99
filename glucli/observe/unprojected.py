"""An FFN can be made of lookups, grouped convolutions or buffers, which are no projections.

glu can't count one of those, so it finds the tensors that are large enough to be one.
"""

import re
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from glucli.observe.tour import Tour
from glucli.observe.tree import Node, Slot, layer_of

_BY_POSITION = re.compile(r"(?<![a-z])(cos|sin|freqs|rope|rotary|cached?)(?![a-z])")
_MOST_IN_ATTENTION = 6
"""Times d_model²: queries, keys and values in one matrix, with heads twice the usual size."""


def unprojected(tour: Tour, widths: set[int]) -> Iterator[Node]:
    """Yield the modules that hold them. `widths` are the d_model of the FFNs that were seen."""
    slots = tour.tree.slots
    used = {id(slots[slot].tensor): slots[slot].size for slot in tour.facts.projected}
    if not widths:
        yield from _holding_much(tour, used)
        return
    for number, slot in enumerate(slots):
        if slot.is_matrix and id(slot.tensor) not in used and _may_be_ffns(tour, number, widths):
            yield slot.node
    held = [(n, shape) for n in tour.tree.nodes for shape in _fixed_matrices(n, widths)]
    shapes = {shape for _, shape in held}
    # Outside the layers, one alone is a table of positions.
    yield from (node for node, shape in held if _in_a_layer(node) or shape[::-1] in shapes)


def _holding_much(tour: Tour, used: dict[int, int]) -> Iterator[Node]:
    largest = max(used.values(), default=0)
    for node in [*filter(_in_a_layer, tour.tree.nodes)] or tour.tree.nodes:
        held = (*node.module.parameters(recurse=False), *_fixed(node))
        if any(t.ndim > 1 and id(t) not in used and 4 * t.numel() > largest for t in held):
            yield node


def _in_a_layer(node: Node) -> bool:
    return any(layer.children for layer in layer_of(node))


def _may_be_ffns(tour: Tour, number: int, widths: set[int]) -> bool:
    slot, facts = tour.tree.slots[number], tour.facts
    module, d_model = slot.node.module, min(widths.intersection(slot.shape), default=max(widths))
    if 4 * slot.size < d_model**2 or number in facts.units or isinstance(module, nn.Linear):
        return False
    if slot.shape[2:] and max(slot.shape[2:]) == 1:
        return _widens_in_groups(slot, widths)
    if isinstance(module, nn.modules.conv._ConvNd):
        return False
    is_table = number in facts.ran or isinstance(module, nn.Embedding | nn.EmbeddingBag)
    is_large = is_table or slot.size > _MOST_IN_ATTENTION * d_model**2
    is_embedder = "embedder" in slot.path.lower()  # DiT has one for classes in each layer.
    return number in facts.searched or (is_large and _in_a_layer(slot.node) and not is_embedder)


def _widens_in_groups(kernel: Slot, widths: set[int]) -> bool:
    d_out, group = kernel.shape[:2]
    return any(group < d_model < d_out and d_model % group == 0 for d_model in widths)


def _fixed_matrices(node: Node, widths: set[int]) -> Iterator[tuple[int, ...]]:
    """Masks are square, or else have the shape of the weight that they prune."""
    holders = (node, node.parent or node)
    for tensor in _fixed(node):
        shape = tuple(tensor.shape[-2:])
        fits = any(d in shape and 4 * min(shape) >= d for d in widths) and len({*shape}) == 2
        weights = (each for n in holders for each in n.module.parameters(recurse=False))
        if fits and all(weight.shape != tensor.shape for weight in weights):
            yield shape


def _fixed(node: Node) -> Iterator[Tensor]:
    """Yield the tensors that it holds and doesn't learn, less masks, indices and caches."""
    held = (*node.module._buffers.items(), *vars(node.module).items())
    tensors = (t for name, t in held if isinstance(t, Tensor) and not _BY_POSITION.search(name))
    real = (t for t in tensors if not nn.parameter.is_lazy(t))
    return (t for t in real if t.dtype not in (torch.bool, torch.int64))
