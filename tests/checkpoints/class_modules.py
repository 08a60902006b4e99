"""Write `class_modules.txt` from transformers: `python -m tests.checkpoints.class_modules`.

For each model type it lists the words that the name of a loadable matrix can have: the modules
that its classes create under any config, and what its conversion mappings rename.
"""

import re
from collections import defaultdict
from pathlib import Path

import transformers
from transformers.conversion_mapping import _build_checkpoint_conversion_mapping
from transformers.models.auto.configuration_auto import (
    CONFIG_MAPPING_NAMES,
    model_type_to_module_name,
)

from glucli.checkpoints.verify.names import ONLY_IN, OPEN, TABLE

MODELS = Path(transformers.__file__).parent / "models"
ASSIGNED = re.compile(r"^\s+self\.(\w+)(?:: [^=\n]+)? = (.*)", re.MULTILINE)
CONSTRUCTOR = re.compile(r"    def __init__\(.*?(?=\n    def |\n\S|\Z)", re.DOTALL)
NO_MATRIX = re.compile(
    r"[\w.]*(Norm(\dd|Gated)?|Dropout|DropPath|nn\.Embedding|RotaryEmbedding|ACT2FN)[(\[]"
    r"|(getattr|int|len|max|min)\(|(self\.)?config\b|[\d\"'-]|(True|False|None)$|math\."
)
NO_FFN = re.compile(r"[qkvo]_proj|(self|cross)_attn|\w*inv_freq|rope_\w+|weight|bias")
MAY_BE_GIVEN = re.compile(
    r"coder|model|backbone|generator|^layers?$|mlp$|ffn$|block$|module$|transf"
)
NOT_MODELLING = re.compile(
    r"__|modular|conver|configuration|tokenization|.*(processing|extraction)"
)
IMPORTED = re.compile(r"^from \.\.(?:\.models\.)?(\w+)\.modeling_\w+ import", re.MULTILINE)
NAMED = re.compile(r'(?:base_model_prefix = |add_module\(\s*|setattr\(self, |\w\[)f?"([\w.{}]+)"')
DICT_KEYS = re.compile(r'^\s+\(?"(\w+)"[:,] (?:nn\.|[A-Z])', re.MULTILINE)
OWN_PREFIX = re.compile(r'^class (\w+)\(GenericFor.*\n +base_model_prefix = "(\w+)"', re.MULTILINE)
BORROWS = re.compile(r"Auto\w+\._?from_config|load_backbone\(")


def modules_of(folder):
    """Return the words of a folder's modelling code, and the names of its classes."""
    paths = (path for path in (MODELS / folder).glob("*.py") if not NOT_MODELLING.match(path.name))
    source = "".join(path.read_text() for path in sorted(paths))
    words = {OPEN} if BORROWS.search(source) else set()
    for other in set(IMPORTED.findall(source)) - {"auto", folder}:
        words |= modules_of(other)[0]
    for name, value in ASSIGNED.findall("\n".join(CONSTRUCTOR.findall(source))):
        built = re.search(r"[(\[]", value) or MAY_BE_GIVEN.search(name)
        if built and not NO_MATRIX.match(value):
            words.add(name)
    words.update(f"{prefix}{ONLY_IN}{task}" for task, prefix in OWN_PREFIX.findall(source))
    for name in (*NAMED.findall(OWN_PREFIX.sub("", source)), *DICT_KEYS.findall(source)):
        words.update(re.sub(r"_?{.*", "", name).split("."))
    return words - {""}, re.findall(r"^class (\w+)", source, re.MULTILINE)


def renamed_by(mapping):
    for transform in mapping:
        for pattern in transform.source_patterns:
            yield from re.findall(r"_?[A-Za-z]\w*", re.sub(r"\\[a-z]", " ", pattern))


def table():
    mappings = _build_checkpoint_conversion_mapping()
    folders = defaultdict(list)
    for model_type in CONFIG_MAPPING_NAMES:
        folders[model_type_to_module_name(model_type)].append(model_type)
    for folder, types in sorted(folders.items()):
        words, classes = modules_of(folder)
        if words:
            renamed = {w for key in (*types, *classes) for w in renamed_by(mappings.get(key, ()))}
            kept = sorted(word for word in words | renamed if not NO_FFN.fullmatch(word))
            yield f"{' '.join(sorted(types))}: {' '.join(kept)}\n"


if __name__ == "__main__":
    TABLE.write_text("".join(table()))
