"""Find a family by its `model_type`, loading only the table that has it."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path

from glucli.identify.families import data
from glucli.identify.families.family import Family


@cache
def _sources() -> dict[str, str]:
    paths = sorted(Path(data.__file__).parent.glob("[a-z]*.py"))
    return {path.stem: path.read_text(encoding="utf-8") for path in paths}


def _table(module: str) -> Mapping[str, Family]:
    table: Mapping[str, Family] = import_module(f"{data.__name__}.{module}").FAMILIES
    return table


def tables() -> Iterator[Mapping[str, Family]]:
    return map(_table, _sources())


def family_named(model_type: str) -> Family | None:
    # Running every table would take longer than the rest of an audit. Searching them does not.
    entry = f'"{model_type}": '
    likely = (_table(module) for module, source in _sources().items() if entry in source)
    return next((table[model_type] for table in likely if model_type in table), None)


def all_families() -> dict[str, Family]:
    return {name: family for table in tables() for name, family in table.items()}
