"""Find a family by its `model_type`."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module

from glucli.configs.transformers.family import Family

TABLES = (
    "mainstream",
    "decoders_dense",
    "decoders_deepseek",
    "decoders_sparse",
    "decoders_layered",
    "encoders",
    "encoder_decoders",
    "multimodal",
    "contrastive",
    "vision_towers",
    "vision",
    "remote",
    "audio",
    "omni",
    "detection",
    "other_models",
    "linear_attention",
)
"""The most used first: each is loaded only if those before it lack a type."""


@cache
def _table(module: str) -> Mapping[str, Family]:
    table: Mapping[str, Family] = import_module(f"{__package__}.tables.{module}").FAMILIES
    return table


def tables() -> Iterator[Mapping[str, Family]]:
    return map(_table, TABLES)


def family_named(model_type: str) -> Family | None:
    return next((table[model_type] for table in tables() if model_type in table), None)


def all_families() -> dict[str, Family]:
    return {name: family for table in tables() for name, family in table.items()}
