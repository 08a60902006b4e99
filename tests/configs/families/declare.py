"""Write glu's list of what transformers declares: `python -m tests.configs.families.declare`."""

import dataclasses
import importlib
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import transformers
from transformers.models.auto import modeling_auto
from transformers.models.auto.configuration_auto import CONFIG_MAPPING, CONFIG_MAPPING_NAMES

from glucli.configs.transformers.declared import FILE
from glucli.configs.unread import is_about_ffn


def model_classes(folder):
    exports = (path.read_text().rpartition("__all__")[2] for path in folder.glob("modeling_*.py"))
    names = {name for text in exports for name in re.findall(r'"([a-z]?[A-Z]\w+)"', text[:5000])}
    return {name for name in names if not name.endswith(("PreTrainedModel", "Output", "Cache"))}


def mapped_classes(model_type):
    """Some types are built by another model's classes."""
    tables = (table for name, table in vars(modeling_auto).items() if name.endswith("_NAMES"))
    found = (table.get(model_type, ()) for table in tables if table is not CONFIG_MAPPING_NAMES)
    return {name for each in found for name in ([each] if isinstance(each, str) else each)}


def config_keys(module):
    keys = set()
    for each in vars(module).values():
        if isinstance(each, type) and issubclass(each, transformers.PreTrainedConfig):
            keys |= {field.name for field in dataclasses.fields(each)} | {*each.attribute_map}
            with suppress(Exception):  # Some need arguments, or a download.
                keys |= vars(each()).keys() if not each.sub_configs else set()
    source = Path(module.__file__).read_text()
    keys |= {*re.findall(r'kwargs\.(?:pop|get)\(\s*"(\w+)"', source)}
    keys |= {*re.findall(r"self\.(\w+) =", source)}
    return set(filter(is_about_ffn, keys))


def declarations():
    types = defaultdict(list)
    for model_type in sorted(CONFIG_MAPPING_NAMES):
        types[CONFIG_MAPPING[model_type].__module__].append(model_type)
    lines = [transformers.__version__]
    for name, names in types.items():
        module = importlib.import_module(name)
        classes = model_classes(Path(module.__file__).parent).union(*map(mapped_classes, names))
        columns = names, classes, config_keys(module)
        lines.append(" | ".join(" ".join(sorted(column)) for column in columns).rstrip())
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    FILE.write_text(declarations())
