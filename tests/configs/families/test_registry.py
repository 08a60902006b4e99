import subprocess
import sys
from collections import Counter
from pkgutil import iter_modules

from glucli.configs.transformers import registry
from glucli.configs.transformers import tables as tables_package


def test_no_type_is_defined_twice():
    counts = Counter(name for table in registry.tables() for name in table)
    assert [name for name, count in counts.items() if count > 1] == []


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
