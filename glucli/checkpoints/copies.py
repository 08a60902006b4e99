"""Tell a stored copy of a tied matrix from a matrix of its own, by a sample of their values."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from msgspec import Struct

from glucli.checkpoints.search import LayerModules
from glucli.ffn.words import mentions
from glucli.formats.binary.tensors import TensorIndex

_OFTEN_TIED = ("emb", "wte", "head", "bbox", "shared.", "shared_transf")
_FLOATS = ("F64", "F32", "F16", "BF16")
_SAMPLE_BYTES = 2048
_MOST_SHAPES, _MOST_ALIKE = 16, 16


class Copies(Struct, frozen=True):
    """Tensors by their whole names in the first layer of a kind. The rest could not be told."""

    equal: Sequence[Sequence[str]]
    distinct: frozenset[str]


class _Matrix(Struct, frozen=True):
    name: str
    name_in_first: str
    dtype: str


def copies_in(index: TensorIndex, layers: Sequence[LayerModules]) -> Copies:
    equal: list[list[str]] = []
    distinct: set[str] = set()
    for group in _candidates(layers)[:_MOST_SHAPES]:
        samples: dict[bytes, list[str]] = defaultdict(list)
        for each in group[:_MOST_ALIKE]:
            sample = index.sample(each.name, _SAMPLE_BYTES) if each.dtype in _FLOATS else b""
            samples[sample].append(each.name_in_first)
        comparable = len({each.dtype for each in group}) == 1 and b"" not in samples
        for sample, names in samples.items():
            if len(names) == 1 and comparable:
                distinct.update(names)
            elif len(names) > 1 and sample[4:] != sample[:-4]:  # Constants are equal by chance.
                equal.append(names)
    return Copies(equal, frozenset(distinct))


def _candidates(layers: Sequence[LayerModules]) -> list[list[_Matrix]]:
    """Gather embeddings and heads with their like, and no more: each read may be a request."""
    alike: dict[tuple[int, ...], list[_Matrix]] = defaultdict(list)
    for kind in (contents.kind for contents in layers):
        near = ".".join(kind.prefix.split(".")[-2:])  # A whole tower may be called image_embed.
        for name, tensor in kind.tensors.items():
            first = kind.head + name
            if len(tensor.shape) > 1 and (not near or mentions(near + name, _OFTEN_TIED)):
                heads = islice(kind.heads.values(), 2)
                alike[tensor.shape] += (_Matrix(h + name, first, tensor.dtype) for h in heads)
    groups = (group for _, group in sorted(alike.items(), reverse=True) if len(group) > 1)
    return [g for g in groups if any(mentions(each.name, _OFTEN_TIED) for each in g)]
