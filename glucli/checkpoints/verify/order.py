"""Find a name that has its class's own words in an order that transformers won't load."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from glucli.ffn.words import FFN, mentions

TABLE = Path(__file__).with_name("class_paths.txt")
"""Generated from transformers: classes and model types, then the three fields of their Paths."""
_NUMBER = re.compile(r"\.\d+\.")


class Paths(Struct, frozen=True):
    """Where a class loads matrices from, under its default config."""

    lists: frozenset[str]
    """Each spelling that loads of each list of layers, such as model.layers."""
    modules: frozenset[str]
    """Within a layer and without numbers, such as mlp.experts.up_proj."""
    towers: frozenset[str]
    """The types of its nested configs, as text_config=llama."""

    def misplaces(self, name: str) -> str | None:
        """Say what is out of place. Other words may belong to what another config builds."""
        if (parts := split_path(name)) is None:
            return None
        prefix, steps = parts
        if prefix not in self.lists and _words(self.lists) >= {*prefix.split(".")}:
            return f"has no layers at {prefix}"
        parents, parent = [module.split(".")[:-1] for module in self.modules], steps[:-1]
        if mentions("".join(parent[-1:]), FFN):  # Another config may make its experts dense.
            parents = [each[: len(parent)] for each in parents]
        if steps and parent not in parents and _words(self.modules) >= {*(parent or steps)}:
            return f"has no {'.'.join(steps)} in a layer"
        return None


def paths_of(config: Mapping[str, Any]) -> Paths | None:
    """Return those of the declared class, if its towers are laid out as its default ones are."""
    classes = config.get("architectures")
    paths = _named(str(classes[0])) if isinstance(classes, list) and classes else None
    if paths is None:
        return None
    usual, own = dict(tower.split("=") for tower in paths.towers), tower_types(config)
    others = ((usual.get(key, ""), name) for key, name in own.items() if usual.get(key) != name)
    return paths if all(_named(a) and _named(a) == _named(b) for a, b in others) else None


def split_path(name: str) -> tuple[str, list[str]] | None:
    """Split a name into its list of layers and its words within one, if it is in a layer."""
    prefix, *rest = _NUMBER.split(name, maxsplit=1)
    return (prefix, [word for word in rest[0].split(".") if not word.isdigit()]) if rest else None


def tower_types(config: Mapping[str, Any]) -> dict[str, str]:
    return {path: str(s["model_type"]) for path, s in sections(config) if s.get("model_type")}


def sections(config: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the nested configs at any depth, each with its key."""
    for key, value in config.items():
        if not isinstance(value, Mapping) or "quant" in str(key):
            continue
        if "model_type" in value or (str(key).endswith("_config") and value):
            yield f"{path}{key}", value
            yield from sections(value, f"{path}{key}.")


@cache
def _words(paths: frozenset[str]) -> set[str]:
    return {*".".join(paths).split(".")}


@cache
def _named(name: str) -> Paths | None:
    """Search the text for one row, which is far quicker than to parse them all."""
    text = TABLE.read_text(encoding="ascii")
    for line in (line for line in text.splitlines() if name in line):
        names, *fields = (field.split() for field in line.split("|"))
        if name in names:
            return Paths(*map(frozenset, fields))
    return None
