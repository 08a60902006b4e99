"""Which key of a config sets a width that was seen."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import cache
from typing import Any

from msgspec.structs import replace
from torch import nn

from glucli.configs.vocabulary import NAMES
from glucli.ffn import words
from glucli.ffn.model import Block, KeyPath, Model
from glucli.wording import bare

Rebuild = Callable[[Mapping[str, Any]], nn.Module]

_MOST_TRIED = 3


def with_keys(model: Model, data: Mapping[str, Any], rebuild: Rebuild | None) -> Model:
    """Point each width at a key that holds that number, and that is shown or named to set it."""

    @cache
    def key_for(d_model: int, d_ff: int) -> KeyPath | None:
        keys = sorted(_holding(data, d_ff), key=lambda key: not _names_a_width(key))
        if rebuild is None:
            return keys[0] if len(list(filter(_names_a_width, keys))) == 1 else None
        tried = keys[:_MOST_TRIED]
        return next((key for key in tried if _sets(data, key, d_model, d_ff, rebuild)), None)

    def keyed(block: Block) -> Block:
        if key := key_for(block.unit.d_model, block.unit.d_ff):
            width = replace(block.evidence["d_ff"], key=key)
            return replace(block, evidence={**block.evidence, "d_ff": width})
        return block

    return Model(tuple(replace(s, blocks=tuple(map(keyed, s.blocks))) for s in model.stacks))


def _holding(values: Mapping[str, Any], number: int, path: KeyPath = ()) -> Iterator[KeyPath]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _holding(value, number, (*path, key))
        elif value == number:
            yield *path, key


def _names_a_width(key: KeyPath) -> bool:
    name = str(key[-1])
    return bare(name) in NAMES["d_ff"] or words.mentions(name, (*words.FFN, "intermediate"))


def _sets(data: Mapping[str, Any], key: KeyPath, d_model: int, d_ff: int, rebuild: Rebuild) -> bool:
    """Build the model with another value, and see whether matrices follow it."""
    section = changed = deepcopy(dict(data))
    for step in key[:-1]:
        section = section[str(step)]
    section[str(key[-1])] = width = 7 * d_ff
    try:
        shapes = [set(parameter.shape) for parameter in rebuild(changed).parameters()]
    except Exception:
        return False
    return sum(d_model in shape and bool({width, 2 * width} & shape) for shape in shapes) > 1
