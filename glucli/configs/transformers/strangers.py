"""Keys about the FFN that neither a family nor its class has: they were meant for other code."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from glucli.configs.keys import dotted
from glucli.configs.transformers.declared import declared_for, is_newer
from glucli.configs.transformers.stacks import BuiltConfig
from glucli.configs.unread import doubt_about, facts_at_stake, is_about_ffn
from glucli.configs.vocabulary import fact_named
from glucli.ffn.model import Block
from glucli.ffn.variants import kind_named
from glucli.reading.reading import Doubt

_OF_STRUCTURE = re.compile("ffn|mlp|glu|gated|intermediate|feed_?forward", re.IGNORECASE)
_OF_EXPERTS = re.compile("moe|expert", re.IGNORECASE)


def doubts_about_keys(towers: Sequence[BuiltConfig], *, tabled: bool) -> Iterator[Doubt]:
    """`tabled` says that the code is transformers' own, which the tables are tested against.

    That code ignores such a key, and released files have many. Only one that asks for another
    structure then suggests that the file is built elsewhere.
    """
    root = towers[0]
    tabled = tabled and not is_newer(root.config.keys.raw("transformers_version"))
    for tower in (tower for tower in towers if tower.stacks):
        config, family = tower.config, tower.family
        known = config.read.union(family.defaults, family.aliases)
        blocks = [block for stack in tower.stacks for block in stack.blocks]
        strangers = [
            dotted((*config.keys.path, key))
            for key, value in config.keys.values.items()
            if value and key not in known and is_about_ffn(key)
            if not _agrees(key, value, blocks) and (not tabled or _restructures(key, blocks))
            if all(key not in declared_for(each.model_type).keys for each in (root, tower))
        ]
        if strangers:
            doubt = doubt_about(strangers, tower.model_type)
            yield replace(doubt, about=()) if tabled else doubt


def _has_experts(blocks: Sequence[Block]) -> bool:
    return any(block.role == "routed" for block in blocks)


def _restructures(key: str, blocks: Sequence[Block]) -> bool:
    if fact_named(key) in ("d_ff", "ratio", "biases", "expert_d_ff"):
        return False  # ignored-key answers for these.
    if _OF_EXPERTS.search(key):
        return not _has_experts(blocks)
    return bool(_OF_STRUCTURE.search(key))


def _agrees(key: str, value: object, blocks: Sequence[Block]) -> bool:
    """Say whether a key, by its usual meaning, only repeats what is built."""
    if _has_experts(blocks) and facts_at_stake([key]) == ("top_k",):
        return True  # The router has an account of its own.
    unit, named = blocks[0].unit, kind_named(str(value))
    match fact_named(key):
        case "activation" | "variant":
            return value == "default" or (named is not None and named[0] in (None, unit.gated))
        case "gated" | "swiglu" | "geglu":
            return unit.gated is True
        case "d_ff" | "expert_d_ff":
            return any(value == block.unit.d_ff for block in blocks)
        case "experts" | "top_k":
            return value == 1 or any(value in (block.per_layer, block.top_k) for block in blocks)
    return False
