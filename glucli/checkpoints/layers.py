"""Fold a checkpoint's tensors into kinds of layer, and a layer's into kinds of expert.

DeepSeek-V3 has 92,000 tensors and three kinds of layer. Only this module visits every tensor.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, repeat

from msgspec import Struct

from glucli.errors import InputError
from glucli.formats.binary.tensors import Tensor, TensorIndex
from glucli.limits import MAX_LAYERS

Tensors = dict[str, Tensor]

# Only the first number is the layer. Later ones can be roles, as in CTRL's ffn.0 and ffn.2.
# torchvision joins it on with an underscore.
_LAYER = re.compile(r"[._](?:(?<=\.)|(?<=encoder_layer_))([0-9]{1,9})\.")
# experts.3.w1, expert_3.wi, ModelOpt's experts.up_proj.3, Transformer Engine's weight3 and early
# GGUF's ffn_up.3
_EXPERT = re.compile(
    r"(experts?(?:\.[a-z_]{2,7}_projs?(?=\.[0-9]))?|ffn_(?:gate|up|down)|\.(?:weight|bias)(?=[0-9]))"
    r"[._]?([0-9]{1,9})\b"
)
_NONE = Tensor("", (), (0, 0))


class LayerKind(Struct, frozen=True):
    """Layers of one list that store the same names, types and shapes."""

    prefix: str
    """The list's name, such as model.layers; empty for the tensors outside any list."""
    heads: Mapping[int, str]
    """How the tensor names of each layer begin."""
    tensors: Tensors
    """Those of the first layer, by the rest of their names."""

    @property
    def head(self) -> str:
        return next(iter(self.heads.values()))


class Group(Struct, frozen=True):
    """The tensors of a layer that belong to no numbered expert, or to each of some equal ones."""

    tensors: Tensors
    """By name without the expert's number."""
    experts: Mapping[int, Mapping[str, str]] = {}
    """For each expert, from those names to its own."""

    def stored_name(self, name: str, expert: int | None = None) -> str:
        """Return the name within the layer of one expert's tensor, by default the first's."""
        if not self.experts:
            return name
        return self.experts[next(iter(self.experts)) if expert is None else expert][name]


def layer_kinds(index: TensorIndex) -> list[LayerKind]:
    shards = index.shards[:1] if index.sliced else index.shards
    by_head = _by_head(chain.from_iterable(shard.tensors.items() for shard in shards))
    kinds = [LayerKind("", {0: ""}, by_head.pop(""))] if "" in by_head else []
    lists: dict[str, dict[int, str]] = defaultdict(dict)
    for head in by_head:
        stem = head[:-1].rstrip("0123456789")
        prefix, digits = stem[:-1], head[len(stem) : -1]
        if lists[prefix].setdefault(int(digits), head) != head:
            raise InputError(index.name, f"numbers two layers of {prefix} as {int(digits)}")
    for prefix, heads in lists.items():
        if len(heads) > MAX_LAYERS:
            raise InputError(index.name, f"has more layers than glu's limit of {MAX_LAYERS:,}")
        for numbers in _alike({number: by_head[head] for number, head in heads.items()}):
            members = {number: heads[number] for number in numbers}
            kinds.append(LayerKind(prefix, members, by_head[heads[numbers[0]]]))
    return kinds


def expert_groups(tensors: Tensors) -> Iterator[Group]:
    rest: Tensors = {}
    stored: dict[int, Tensors] = defaultdict(dict)
    names: dict[int, dict[str, str]] = defaultdict(dict)
    for name, tensor in tensors.items():
        if found := _EXPERT.search(name):
            number, common = int(found[2]), name[: found.end(1)] + name[found.end() :]
            stored[number][common], names[number][common] = tensor, name
        else:
            rest[name] = tensor
    yield Group(rest)
    for numbers in _alike(stored):
        yield Group(stored[numbers[0]], {number: names[number] for number in numbers})


def _by_head(tensors: Iterable[tuple[str, Tensor]]) -> dict[str, Tensors]:
    layers: dict[str, Tensors] = defaultdict(dict)
    head = ""
    for name, tensor in tensors:
        # Files keep a layer's tensors together, so the last head nearly always fits again.
        if (rest := name.removeprefix(head)) == name:
            found = _LAYER.search(name, 1)
            head = name[: found.end()] if found else ""
            layer, rest = layers[head], name[len(head) :]
        layer[rest] = tensor
    return layers


def _alike(members: Mapping[int, Tensors]) -> Iterable[list[int]]:
    """Gather the numbers of those that store the same names, types and shapes."""
    groups: dict[object, list[int]] = defaultdict(list)
    names: list[str] = []
    last = None
    for number in sorted(members):
        tensors = members[number]
        # Most repeat their predecessor, and comparing is cheaper than hashing.
        if len(tensors) != len(names) or _described(map(tensors.get, names, repeat(_NONE))) != last:
            names, last = list(tensors), _described(tensors.values())
            group = groups[frozenset(zip(names, *last, strict=True))]
        group.append(number)
    return groups.values()


def _described(tensors: Iterable[Tensor]) -> tuple[list[str], list[tuple[int, ...]]]:
    listed = list(tensors)
    return [tensor.dtype for tensor in listed], [tensor.shape for tensor in listed]
