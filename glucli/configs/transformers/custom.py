"""Configs that bring their own code, under `auto_map`, which glu never reads or runs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from glucli.configs.keys import Keys, dotted, shown
from glucli.configs.transformers.declared import declared_for, declaring
from glucli.configs.transformers.registry import family_named
from glucli.configs.transformers.stacks import ASK_THE_WEIGHTS, BuiltConfig
from glucli.configs.unread import (
    names_a_tower,
    tower_left_out,
    unknown_class,
)
from glucli.ffn.traits import traits_of
from glucli.ffn.words import TOWER_KEYS
from glucli.reading.reading import Doubt
from glucli.wording import bare

_TASKS = "model|lmheadmodel|for(?:causallm|maskedlm|conditionalgeneration|[a-z]+classification)"

Code = Literal["built-in", "known", "unseen"]
"""What builds a model: transformers, custom code that glu has a table for, or other code."""


def custom_class(keys: Keys) -> str | None:
    """Return the name of the model class that the repository defines, if it defines one."""
    mapped = keys.raw("auto_map")
    pairs = mapped.items() if isinstance(mapped, Mapping) else ()
    paths = (path for auto, path in pairs if str(auto).startswith("AutoModel"))
    return next((str(path).rpartition(".")[2] for path in paths), None)


def type_of_code(model_type: str, own_class: str | None) -> str:
    """Return the family of a known class that borrows another's `model_type`."""
    return "jina_bert" if own_class and own_class.startswith("JinaBert") else model_type


def doubts_about_code(towers: Sequence[BuiltConfig], own_class: str | None) -> Iterator[Doubt]:
    """Trust a family only for the classes that glu knows it by."""
    root = towers[0]
    name = own_class or root.config.architecture
    unknown = name and not _is_known(name, root)
    if own_class and not root.family.remote:
        if unknown or traits_of(root.model_type).always_built_in:
            what = f"{shown(own_class)} is custom code, taken to build {root.model_type}'s FFN"
            yield Doubt(what, ASK_THE_WEIGHTS)
        yield from _doubts_about_defaults(towers[1:], own_class)
    elif unknown:
        yield unknown_class(name, root.model_type)
    if unknown or own_class or root.family.remote:
        counted = {stack.kind for tower in towers for stack in tower.stacks}
        for key, value in root.config.keys.values.items():
            is_label = key not in TOWER_KEYS and counted != {"text"}
            if key not in root.config.read and not is_label and names_a_tower(key, value):
                yield tower_left_out(key)


def _is_known(name: str, root: BuiltConfig) -> bool:
    stem = re.escape(bare(root.family.class_stem or root.model_type))
    if re.fullmatch(f"{stem}(?:{_TASKS})", bare(name)):
        return True
    if declared_for(root.model_type).has_class(name):
        return True
    # A fine-tune often keeps the class of a sibling, which builds the same FFNs from the same keys.
    siblings = filter(None, map(family_named, declaring(name).types))
    return any(root.family.ffns and each.ffns == root.family.ffns for each in siblings)


def _doubts_about_defaults(nested: Sequence[BuiltConfig], own_class: str) -> Iterator[Doubt]:
    """Custom code may keep a tower's sizes under other keys, or have other defaults for them."""
    for tower in nested:
        widths = (b.evidence.get("d_model") for stack in tower.stacks for b in stack.blocks)
        if any(width and width.defaulted for width in widths):
            section = dotted(tower.config.keys.path) or "the config"
            what = f"{section} has no width, and {shown(own_class)} may not use transformers' own"
            yield Doubt(what, ASK_THE_WEIGHTS)
