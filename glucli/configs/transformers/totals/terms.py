"""The small pieces that bodies are made of, and the ways to combine them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from glucli.configs.transformers.config import Config, UnknownError
from glucli.configs.transformers.family import SizeRule, Switch, is_on, size_of
from glucli.configs.transformers.totals.body import Term, TowerConfig

LayerKinds = Callable[[TowerConfig], Sequence[object]]
"""Gives each layer's kind."""

FULL, LINEAR, SLIDING = "full_attention", "linear_attention", "sliding_attention"
INDEXED = "indexed_attention"
_FORMERLY = {"attention": FULL, "mamba": LINEAR}
_FORMERLY |= {"deepseek_sparse_attention": INDEXED, "minimax_m3_sparse": INDEXED}


def linear(inputs: int, outputs: int, bias: bool = True) -> int:
    return (inputs + bias) * outputs


def nothing(_: TowerConfig) -> int:
    return 0


def added(*terms: Term) -> Term:
    return lambda c: sum(term(c) for term in terms)


def each(*terms: Term) -> Term:
    """What every layer holds."""
    return lambda c: c.depth * sum(term(c) for term in terms)


def when(switch: Switch, *terms: Term) -> Term:
    return lambda c: sum(term(c) for term in terms) if is_on(switch, c) else 0


def vectors(count: SizeRule) -> Term:
    """Rows as wide as the model: an embedding's, one for an RMSNorm, or two for a LayerNorm."""
    return lambda c: size_of(count, c) * c.d


def dense(c: TowerConfig) -> int:
    """A square layer with a bias, such as a pooler."""
    return linear(c.d, c.d)


def routers(c: TowerConfig) -> int:
    return c.experts * c.d


def router_biases(c: TowerConfig) -> int:
    return c.experts


def shared_gates(c: TowerConfig) -> int:
    return c.sparse_layers * c.d


def listed(c: TowerConfig, key: str) -> Sequence[object]:
    """Return the item of a list, or the letter of a pattern, for each layer."""
    if c.length(key) < c.depth:
        raise UnknownError(key)
    items = c.raw(key)[: c.depth]
    if not all(isinstance(item, str | int) for item in items):
        raise UnknownError(key)
    return [_FORMERLY.get(item, item) for item in items]


def layer_types(otherwise: LayerKinds) -> LayerKinds:
    return lambda c: listed(c, "layer_types") if c.has("layer_types") else otherwise(c)


def full_every(period: SizeRule, others: str) -> LayerKinds:
    """Each run of layers ends in one of full attention."""

    def layout(c: TowerConfig) -> list[str]:
        step = size_of(period, c)
        return [others if (layer + 1) % step else FULL for layer in range(c.depth)]

    return layout


def mixed(layout: LayerKinds, kinds: Mapping[Any, Term]) -> Term:
    """What the layers hold, where that depends on their kind."""

    def params(c: TowerConfig) -> int:
        counts = Counter(layout(c))
        if not counts.keys() <= kinds.keys():
            raise UnknownError("layer_types")
        return sum(count * kinds[kind](c) for kind, count in counts.items())

    return params


def above_zero(key: str) -> Callable[[Config], bool]:
    """A rate or a scale that also switches something on."""
    return lambda c: c.raw(key) != 0 and c.number(key) > 0


def sides(c: TowerConfig, key: str) -> tuple[int, int]:
    """Return a height and a width, which one number may stand for."""
    if not isinstance(c.raw(key), list | tuple):
        return c[key], c[key]
    if c.length(key) != 2:
        raise UnknownError(key)
    return c[f"{key}.0"], c[f"{key}.1"]


def grid(c: TowerConfig) -> tuple[int, int]:
    """Return an image's rows and columns of patches."""
    (height, width), (down, across) = sides(c, "image_size"), sides(c, "patch_size")
    return height // down, width // across


def patches(c: TowerConfig) -> int:
    rows, columns = grid(c)
    return rows * columns


def patch_embedding(*, bias: bool) -> Term:
    def params(c: TowerConfig) -> int:
        height, width = sides(c, "patch_size")
        return linear(c["num_channels"] * height * width, c.d, bias)

    return params


def patch_positions(extra: int = 0) -> Term:
    """A learnt position for each patch, and `extra` vectors for class tokens and their own."""
    return lambda c: (patches(c) + extra) * c.d
