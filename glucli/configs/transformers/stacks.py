"""Walk a config and those nested in it, building each one's stacks."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from glucli.configs.keys import Keys, dotted, shown
from glucli.configs.transformers.blocks import BlockBuilder
from glucli.configs.transformers.config import Config, UnknownError
from glucli.configs.transformers.family import Family, Part, Switch, is_on
from glucli.configs.transformers.registry import family_named
from glucli.errors import InputError
from glucli.ffn.model import Block, Stack, StackKind, Unit, fold
from glucli.limits import MAX_NESTED_CONFIGS
from glucli.reading.reading import Doubt, Unusable
from glucli.wording import listed

ASK_THE_WEIGHTS = "audit the checkpoint, whose tensors show the structure"
_UNKNOWN_BLOCK = Block(Unit(None, None, None, None), None)


class BuiltConfig(Struct, frozen=True):
    """What one config builds by itself, apart from those nested in it."""

    model_type: str
    family: Family
    config: Config
    stacks: tuple[Stack, ...]
    doubts: tuple[Doubt, ...]
    own_names: tuple[str, ...] = ("",)
    """Of its stacks, before an enclosing config renames them."""


def towers_of(
    model_type: str,
    family: Family,
    keys: Keys,
    aliases: Mapping[str, str],
    outer: Config | None = None,
    architecture: str | None = None,
) -> list[BuiltConfig]:
    """Return the config's own tower, then those of its parts."""
    config = Config(keys, family.defaults, family.aliases, outer, architecture)
    towers = [_own_tower(model_type, family, config)]
    for part in family.parts:
        if _holds(part.where, config):
            towers += _renamed(_part_towers(part, model_type, config, aliases), part)
        if len(towers) > MAX_NESTED_CONFIGS:
            cause = f"nests more configs than glu's limit of {MAX_NESTED_CONFIGS}"
            raise InputError(keys.document.file, cause)
    return towers


def _own_tower(model_type: str, family: Family, config: Config) -> BuiltConfig:
    builder = BlockBuilder(config)
    blocks: dict[tuple[str, StackKind], list[Block]] = {}
    for ffn in family.ffns:
        blocks.setdefault((ffn.stack or ffn.kind, ffn.kind), []).extend(builder.blocks(ffn))
    folded = (Stack(name, kind, fold(found)) for (name, kind), found in blocks.items())
    stacks = tuple(stack for stack in folded if stack.blocks)
    for check in family.checks:
        with suppress(UnknownError):  # The value has had its remark.
            check(config)
    doubts = [Doubt(what, ASK_THE_WEIGHTS) for when, what in family.doubts if _holds(when, config)]
    if builder.unusable:
        unusable = listed(dotted((*config.keys.path, name)) for name in builder.unusable)
        counted = any(facts != {"activation"} for facts in builder.unusable.values())
        how = "write one that the model accepts"
        doubts.append(Unusable(f"no usable value for {unusable}", how, assumed=counted, about=()))
    names = tuple(stack.name for stack in stacks)
    return BuiltConfig(model_type, family, config, stacks, tuple(doubts), names)


def _holds(switch: Switch, config: Config) -> bool:
    try:
        return is_on(switch, config)
    except UnknownError:
        return True


def _part_towers(
    part: Part, outer_type: str, outer: Config, aliases: Mapping[str, str]
) -> list[BuiltConfig]:
    keys = outer.keys.section(*part.key.split("."))
    value = outer.raw(part.key)
    defaults: Mapping[str, Any] | None = {}
    if value is None:
        keys, defaults = (outer.keys, {}) if part.flat else (keys, part.absent)
    elif not isinstance(value, Mapping):
        outer.refuse(part.key, "a mapping")
        return [_unknown_tower(keys, f"{part.key} is {shown(value)}")]
    elif not keys.values:  # An empty mapping, or one from the enclosing config's defaults.
        defaults = value
    if defaults is None:
        return []
    name, family = outer_type, part.family
    if isinstance(family, str):
        own = None if part.pinned or value is None else keys.text("model_type")
        name = aliases.get(own, part.renames.get(own, own)) if own else family
        found = family_named(name)
        if found is None:
            return [_unknown_tower(keys, f"glu does not know {part.key}'s type, {shown(name)}")]
        family = found
    family = family.given(**{**part.defaults, **defaults})
    return towers_of(name, family, keys, aliases, outer, part.architecture)


def _unknown_tower(keys: Keys, why: str) -> BuiltConfig:
    name = str(keys.path[-1]).removesuffix("_config")
    stack = Stack(name, "other", (_UNKNOWN_BLOCK,))
    return BuiltConfig(
        name, Family(), Config(keys, {}, {}), (stack,), (Doubt(why, ASK_THE_WEIGHTS),)
    )


def _renamed(towers: list[BuiltConfig], part: Part) -> Iterator[BuiltConfig]:
    alone = sum(stack.kind != "mtp" for tower in towers for stack in tower.stacks) == 1

    def rename(stack: Stack) -> Stack:
        if stack.kind == "mtp":
            return stack
        if alone:
            name = part.stack or part.kind or stack.name
        else:
            name = f"{part.stack}.{stack.name}" if part.stack else stack.name
        return replace(stack, name=name, kind=part.kind or stack.kind)

    return (replace(tower, stacks=tuple(map(rename, tower.stacks))) for tower in towers)
