import ast
import re
import subprocess
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import pytest

from glucli.configs.transformers import registry
from glucli.configs.transformers import tables as tables_package


def test_no_type_is_defined_twice():
    counts = Counter(name for table in registry.tables() for name in table)
    assert [name for name, count in counts.items() if count > 1] == []


def types_listed_in(source):
    """Yield each row's type as it is written, since a dict keeps only the last of two."""
    for statement in ast.parse(source).body:
        if not re.match(r"_?FAMILIES\b", ast.unparse(statement)):
            continue
        if isinstance(rows := statement.value, ast.Dict):
            for key, value in zip(rows.keys, rows.values, strict=True):
                for names in [key] if key else value.args[1:]:  # Or else it is **alike(...).
                    yield from (n.value for n in ast.walk(names) if isinstance(n, ast.Constant))


@pytest.mark.parametrize("name", registry.TABLES)
def test_no_table_lists_a_type_twice(name):
    table = import_module(f"{tables_package.__name__}.{name}")
    listed = types_listed_in(Path(table.__file__).read_text(encoding="utf-8"))
    assert Counter(listed) == Counter(table.FAMILIES.keys())


def test_every_nested_family_exists():
    families = registry.all_families()
    parts = (part.family for family in families.values() for part in family.parts)
    missing = {name for name in parts if isinstance(name, str)} - families.keys()
    assert missing <= {"timm_wrapper"}  # Its config names a timm model, and holds no sizes.


def test_a_llama_loads_one_table():
    script = (
        "import sys; from glucli.configs.transformers.registry import family_named;"
        "family_named('llama'); print(*(m for m in sys.modules if '.transformers.tables.' in m))"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert loaded.stdout.split() == [b"glucli.configs.transformers.tables.mainstream"]


def test_every_table_is_listed():
    assert sorted(registry.TABLES) == [
        module.name for module in iter_modules(tables_package.__path__)
    ]
