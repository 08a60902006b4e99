"""Write `class_paths.txt` from transformers: `python -m tests.checkpoints.class_paths`.

Each class is built on the meta device. Its loader is then asked about the paths to its layers,
and about all that differ from a loadable one by one word, or by two words swapped.
"""

import json
import re
from collections import defaultdict
from contextlib import suppress
from itertools import combinations, product

import transformers
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    WeightConverter,
    rename_source_key,
    revert_weight_conversion,
)
from transformers.models.auto import modeling_auto

from glucli.checkpoints.modules import split_suffix
from glucli.checkpoints.verify.order import TABLE, split_path, tower_types
from glucli.ffn import words
from tests.configs.families.gaps import NEEDS
from tests.support.referee import build

TASKS = """CAUSAL_LM MASKED_LM SEQ_TO_SEQ_CAUSAL_LM IMAGE_TEXT_TO_TEXT MULTIMODAL_LM
    SPEECH_SEQ_2_SEQ SEQUENCE_CLASSIFICATION IMAGE_CLASSIFICATION CTC"""
NUMBER = re.compile(r"\.\d+|(?<=expert)_\d+")
LONGEST = 7


def classes():
    """Return the model type of each base class, and of each class for a common task."""
    found = {}
    for task in ("", *(f"FOR_{task}_" for task in TASKS.split())):
        for model_type, names in getattr(modeling_auto, f"MODEL_{task}MAPPING_NAMES").items():
            for name in [names] if isinstance(names, str) else names:
                with suppress(AttributeError, ImportError):
                    found[name] = getattr(transformers, name).config_class.model_type or model_type
    return found


def loader_of(model):
    """Return a test of whether from_pretrained finds a place for a name."""
    own, transforms = model.state_dict(), get_model_conversion_mapping(model)
    converters = [each for each in transforms if isinstance(each, WeightConverter)]
    renamings = [each for each in transforms if not isinstance(each, WeightConverter)]
    prefix = model.base_model_prefix
    return lambda n: n in own or rename_source_key(n, renamings, converters, prefix, own)[0] in own


def matrices_of(model):
    """Name the first of each kind of matrix, as the class has it and as it is saved."""
    kinds = {NUMBER.sub("", n): (n, t) for n, t in reversed(model.state_dict().items())}
    matrices = {name: tensor for name, tensor in kinds.values() if tensor.ndim > 1}
    saved = {}
    for name, tensor in matrices.items():
        with suppress(Exception):  # Some conversions need several tensors.
            saved |= revert_weight_conversion(model, {name: tensor})
    with suppress(Exception):
        saved |= revert_weight_conversion(model, matrices)
    return [name for name in (*matrices, *saved) if split_path(name)]


def neighbours(path, vocabulary):
    steps = path.split(".")
    for at, word in product(range(len(steps) + 1), vocabulary):
        yield [*steps[:at], word, *steps[at:]]
        yield [*steps[:at], word, *steps[at + 1 :]]
    for at in range(len(steps)):
        yield steps[:at] + steps[at + 1 :]
    for a, b in combinations(range(len(steps)), 2):
        yield [steps[{a: b, b: a}.get(at, at)] for at in range(len(steps))]


def loadable_lists(model, names):
    loads, rests = loader_of(model), defaultdict(list)
    for name in names:
        rests[split_path(name)[0]].append(name.removeprefix(split_path(name)[0]))
    dropped = (
        getattr(each, "prefix_to_remove", "") for each in get_model_conversion_mapping(model)
    )
    vocabulary = {
        *".".join([*rests, *filter(None, [*dropped, model.base_model_prefix])]).split(".")
    }
    probes = {rest for own in rests.values() for rest in (own[0], own[-1])}
    found, tried, waiting = set(rests), set(rests), [*rests]
    while waiting:
        near = {".".join(s) for s in neighbours(waiting.pop(), vocabulary) if 0 < len(s) <= LONGEST}
        new = [path for path in near - tried if any(loads(path + rest) for rest in probes)]
        tried |= near
        found.update(new)
        waiting += new
    return found


def row_of(name, model_type):
    """Return None for a class that its defaults don't build, or that has no layers."""
    try:
        model = build(
            {"model_type": model_type, "architectures": [name]} | NEEDS.get(model_type, {})
        )
    except Exception:
        return None
    if not (names := matrices_of(model)):
        return None
    inner = (split_path(split_suffix(name)[0]) for name in names)
    places = {".".join(p[1]) for p in inner if p and p[1]}
    places = {place for place in places if not words.mentions(place, words.ATTENTION)}
    towers = (
        f"{key}={type_}"
        for key, type_ in tower_types(json.loads(model.config.to_json_string(False))).items()
    )
    return " | ".join(
        " ".join(sorted(part)) for part in (loadable_lists(model, names), places, towers)
    )


def table():
    rows = defaultdict(list)
    for name, model_type in sorted(classes().items()):
        if row := row_of(name, model_type):
            is_base = modeling_auto.MODEL_MAPPING_NAMES.get(model_type) == name
            rows[row] += [name, *[model_type] * is_base]
    return "".join(f"{' '.join(names)} | {row}".rstrip() + "\n" for row, names in rows.items())


if __name__ == "__main__":
    TABLE.write_text(table())
