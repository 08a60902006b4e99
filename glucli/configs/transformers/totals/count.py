"""Add a config's FFNs to the bodies of its towers and the head of its class."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from importlib import import_module

from glucli.configs.transformers.config import UnknownError
from glucli.configs.transformers.declared import declared_for
from glucli.configs.transformers.stacks import BuiltConfig
from glucli.configs.transformers.totals.body import Body, Term, TowerConfig
from glucli.errors import InputError
from glucli.ffn.activations import ACTIVATIONS, IN_TRANSFORMERS
from glucli.ffn.model import Model

TABLES = (
    "decoders",
    "hybrids",
    "latent",
    "multimodal",
    "vision_towers",
    "gemma4",
    "encoders",
    "encoder_decoders",
    "vision",
    "audio",
)
"""The most used first: each is loaded only if those before it lack a type."""

_LEARNT = {name for name, each in ACTIVATIONS.items() if each.learnt}


@cache
def _table(module: str) -> Mapping[str, Body]:
    table: Mapping[str, Body] = import_module(f"{__package__}.tables.{module}").BODIES
    return table


def tables() -> Iterator[Mapping[str, Body]]:
    return map(_table, TABLES)


def total_params(towers: Sequence[BuiltConfig], model: Model) -> int | None:
    """Count the class that the config names, or return None where that would not be exact."""
    if (ffn_params := model.params) is None:
        return None
    outer, *nested = towers
    try:
        root = _tower(outer)
        head = _head(outer.model_type, outer.config.architecture)
        root.parts = {_part_name(part, outer): _nested_tower(part, outer) for part in nested}
        held = (term(c) for c in (root, *root.parts.values()) for term in c.body.terms)
        return ffn_params + sum(held) + head(root)
    except (UnknownError, InputError):
        return None


def _body(model_type: str) -> Body:
    for table in tables():
        if model_type in table:
            return table[model_type]
    raise UnknownError("model_type")


def _tower(built: BuiltConfig) -> TowerConfig:
    body, values = _body(built.model_type), built.config.keys.values
    names = (value for value in values.values() if isinstance(value, str))
    if any(IN_TRANSFORMERS.get(name) in _LEARNT for name in names):
        raise UnknownError("an activation with parameters")
    overrides = values.get("per_layer_config") or {}
    if not isinstance(overrides, dict) or not all(
        str(layer).isdecimal() and isinstance(keys, dict) and keys.keys() <= body.overrides
        for layer, keys in overrides.items()
    ):
        raise UnknownError("per_layer_config")
    return TowerConfig(built, body)


def _nested_tower(part: BuiltConfig, outer: BuiltConfig) -> TowerConfig:
    tower = _tower(part)
    # One that is left out takes the enclosing class's defaults, which only its FFNs have tabled.
    if not (tower.body.nests and tower.keys.values and part.config.outer is outer.config):
        raise UnknownError(part.model_type)
    return tower


def _part_name(part: BuiltConfig, outer: BuiltConfig) -> str:
    path = part.config.keys.path
    is_flat = path == outer.config.keys.path
    return "text" if is_flat else str(path[-1]).partition("_config")[0]


@lru_cache
def _head(model_type: str, architecture: str) -> Term:
    body, declared = _body(model_type), declared_for(model_type)
    wanted = (architecture or body.usual).lower()  # Early files say LLaMAForCausalLM.
    for name, term in body.classes.items():
        # A pattern offers every usual task, and few types have a class for each.
        if name.lower() == wanted and (name in declared.classes or not declared.classes):
            return term
    raise UnknownError("architectures")
