"""Configs that bring their own code, under `auto_map`, which glu never reads or runs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from glucli.configs.keys import Keys, dotted, shown
from glucli.configs.transformers.stacks import ASK_THE_WEIGHTS, BuiltConfig
from glucli.ffn.traits import traits_of
from glucli.ffn.words import TOWER_KEYS
from glucli.reading.reading import Doubt

Code = Literal["built-in", "adopted", "unseen"]
"""What builds a model: transformers, the code that transformers took it from, or other code."""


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
    """Trust a family only for the code that transformers took it from, known by its name."""
    root = towers[0]
    if own_class and not root.family.remote:
        first_word = re.split(r"[^a-z]", root.model_type)[0]
        renamed = not own_class.lower().startswith(first_word)
        if renamed or traits_of(root.model_type).always_built_in:
            what = f"{shown(own_class)} is custom code, taken to build {root.model_type}'s FFN"
            yield Doubt(what, ASK_THE_WEIGHTS)
        yield from _doubts_about_defaults(towers[1:], own_class)
    if own_class or root.family.remote:
        for key in TOWER_KEYS:
            if root.config.keys.raw(key) and key not in root.config.read:
                yield Doubt(
                    f"the tower that {key} describes is not counted", ASK_THE_WEIGHTS, about=()
                )


def _doubts_about_defaults(nested: Sequence[BuiltConfig], own_class: str) -> Iterator[Doubt]:
    """Custom code may keep a tower's sizes under other keys, or have other defaults for them."""
    for tower in nested:
        widths = (b.evidence.get("d_model") for stack in tower.stacks for b in stack.blocks)
        if any(width and width.defaulted for width in widths):
            section = dotted(tower.config.keys.path) or "the config"
            what = f"{section} has no width, and {shown(own_class)} may not use transformers' own"
            yield Doubt(what, ASK_THE_WEIGHTS)
