"""Find a family by its `model_type`, loading no more tables than it takes."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from glucli.identify.families import data
from glucli.identify.families.family import Family

_FIRST = "mainstream"


def tables() -> Iterator[Mapping[str, Family]]:
    yield import_module(f"{data.__name__}.{_FIRST}").FAMILIES
    yield from (import_module(f"{data.__name__}.{name}").FAMILIES for name in _other_modules())


@cache
def _other_modules() -> list[str]:
    return [module.name for module in iter_modules(data.__path__) if module.name != _FIRST]


def family_named(model_type: str) -> Family | None:
    return next((table[model_type] for table in tables() if model_type in table), None)


def all_families() -> dict[str, Family]:
    return {name: family for table in tables() for name, family in table.items()}
