"""Find FFN matrices that the declared class won't load, by their names or their arrangement.

transformers only warns of those, and fills the matrices that it misses at random.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from pathlib import Path, PurePath
from typing import Any

from msgspec import Struct

from glucli.checkpoints.banks import Bank
from glucli.checkpoints.blocks import described, same_size
from glucli.checkpoints.packing import SUFFIXES
from glucli.checkpoints.search import LayerModules
from glucli.checkpoints.towers import Tower
from glucli.checkpoints.verify.faults import Sighting, fault
from glucli.checkpoints.verify.order import Paths, paths_of, sections
from glucli.ffn.traits import LOADS_INPUT_FIRST
from glucli.ffn.words import FFN_PLACE, mentions
from glucli.reading.problems import Problem
from glucli.reading.reading import Reading
from glucli.sources.source import Source
from glucli.wording import listed

TABLE = Path(__file__).with_name("class_modules.txt")
"""Generated from transformers: model types, and the words in the names that their classes load."""
OPEN = "*"
"""Among those words: the class builds towers of other types, which its config names."""
ONLY_IN = "@"
"""Between a word and the one class that has it, as Llama's for questions has `transformer`."""

_STRIP = "remove it from the names, or unwrap the model before saving"
_MERGE = "call merge_and_unload() before saving, or save the adapter alone"
WRAPPERS = {
    "_orig_mod": ("torch.compile", _STRIP),
    "_orig_module": ("a trainer's wrapper", _STRIP),
    "_forward_module": ("Lightning", _STRIP),
    "_fsdp_wrapped_module": ("FSDP", _STRIP),
    "_checkpoint_wrapped_module": ("activation checkpointing", _STRIP),
    "module": ("DistributedDataParallel or DeepSpeed", _STRIP),
    "parametrizations": ("a parametrization", "call remove_parametrizations() before saving"),
    "weight_orig": ("pruning", "call torch.nn.utils.prune.remove() before saving"),
    "base_layer": ("PEFT", _MERGE),
    "base_model": ("PEFT", _MERGE),
}
_ORDINARY = ("module", "base_model", "parametrizations")
_FLOATS = ("F32", "F16", "BF16")
_RANDOM = "loading fills these matrices with random values"
_RENAME = f"{_RANDOM}: rename them as its class does, or use the config that they came with"
_DOUBLED = re.compile(r"(model|transformer|\w*bert\w*)\.(?:\1\.)+(?:layers|h|encoder\.layer)\.")
_OWN_FILE = re.compile(r"(pytorch_)?model[-.].*|.*\.index\.json")


class _Loader(Struct, frozen=True):
    model_type: str
    words: set[str] | None
    """Those that its class's names can have; None if the class is not known."""
    paths: Paths | None

    def misses(self, names: Mapping[str, str]) -> Problem | None:
        """`names` leads from each tensor's name to the part of it that the class must know."""
        for name in names:
            for word in name.split("."):
                if word in WRAPPERS and not self._has(word, name):
                    who, advice = WRAPPERS[word]
                    what = f"transformers won't find {name}: {who} left `{word}` in the name"
                    return fault("missing-tensor", word, what, f"{_RANDOM}: {advice}")
        for name, path in names.items():
            if where := self.paths and self.paths.misplaces(path):
                what = f"transformers won't find {name}: {self.model_type} {where}"
                return fault("missing-tensor", "order", what, _RENAME, ("architectures",))
        doubled = next(filter(None, map(_DOUBLED.match, names)), None)
        if doubled and self.words is not None and OPEN not in self.words:
            what = f"a wrapper left a second `{doubled[1]}` in {doubled.string}"
            advice = f"transformers 5 can drop one, but other loaders miss these matrices: {_STRIP}"
            return fault("missing-tensor", "doubled", what, advice, severity="warning")
        foreign = {name: self._foreign(path) for name, path in names.items()}
        if not (name := next(filter(foreign.get, foreign), "")):
            return None
        words = listed(dict.fromkeys(chain.from_iterable(foreign.values())), "or")
        what = f"transformers won't find {name}: {self.model_type} has no module called {words}"
        return fault("missing-tensor", "names", what, _RENAME, ("model_type",))

    def _has(self, word: str, name: str) -> bool:
        if self.words is not None:
            return word in self.words
        # Unseen code may have such modules of its own, though hardly at the top.
        return word in _ORDINARY and not name.startswith(("module.", "base_model.model."))

    def _foreign(self, path: str) -> list[str]:
        """Code numbers some modules as it builds them, and calls some matrices x_weight."""
        return [
            word
            for word in filter(None, path.split("."))
            if self.words is not None and not word.isdigit()
            if self.words.isdisjoint((word, re.sub(r"_\d+$", "", word), f"{word}_weight"))
        ]


def unloadable(
    layers: Sequence[LayerModules],
    towers: Sequence[Tower],
    source: Source,
    config: Reading,
    *,
    other_variant: bool,
) -> Iterator[Sighting]:
    """Weights of an `other_variant` have foreign names for a cause that is reported already."""
    if not (source.config and config.origin == "transformers" and is_for_transformers(source)):
        return
    data, stacks = source.config.data, config.model.stacks if config.model else ()
    built_in = config.certain and "auto_map" not in data and not other_variant
    known = _words_of(data, len({s.kind for s in stacks} - {"mtp"})) if built_in else None
    loader = _Loader(str(data.get("model_type")), known, paths_of(data) if built_in else None)
    found = [(tower, list(_in_tower(tower, loader, config.family or ""))) for tower in towers]
    # Of two copies of the weights, such as an EMA, one that loads is enough.
    loaded = [tower.census for tower, seen in found if not seen and not tower.declared]
    for tower, sightings in found:
        if tower.declared and tower.kind != "mtp" and tower.census not in loaded:
            yield from sightings
    for contents in layers if stacks and not towers else ():
        if problem := loader.misses(_unplaced(contents)):
            yield problem, "", contents.kind.heads if contents.kind.prefix else ()


def is_for_transformers(source: Source) -> bool:
    """MLX, and Mistral's consolidated files, share transformers' config but not its names."""
    index, data = source.tensors, source.config.data if source.config else {}
    if index is None or index.format == "gguf" or index.metadata.get("format") == "mlx":
        return False
    files = (PurePath(shard.source.name).name for shard in index.shards)
    return "quantization" not in data and all(map(_OWN_FILE.fullmatch, files))


@cache
def _table() -> dict[str, str]:
    rows = (line.split(": ") for line in TABLE.read_text(encoding="ascii").splitlines())
    return {model_type: words for types, words in rows for model_type in types.split()}


def _words_of(config: Mapping[str, Any], kinds: int) -> set[str] | None:
    """Return the words of its class and of its towers' classes; None if one is not known."""
    rows = [_table().get(str(config.get("model_type")))]
    if rows[0] and OPEN in rows[0]:
        rows += (_table().get(str(section.get("model_type"))) for _, section in sections(config))
        if len(rows) <= kinds:  # A tower is left to its default type.
            return None
    if None in rows:
        return None
    classes = config.get("architectures")
    entries = (entry.partition(ONLY_IN) for row in rows if row for entry in row.split())
    return {
        w for w, _, only in entries if not only or (isinstance(classes, list) and only in classes)
    }


def _in_tower(tower: Tower, loader: _Loader, family: str) -> Iterator[Sighting]:
    for run in tower.runs:
        head = next(iter(run.heads.values()))
        units = [dict(_names(head, bank)) for bank in run.banks]
        if any(all(not same_size(b.unit, block.unit) for b in run.banks) for block in run.declared):
            units.append(_unplaced(run.contents))
        if (router := run.contents.router) and any(b.role == "routed" for b in run.declared):
            units.append({head + router.stored_name: head + router.name})
        problems = [*filter(None, map(loader.misses, units))]
        if loader.words is not None and not problems:
            plain = (b for b in run.banks if not b.flaw and not b.first.layout.packing)
            problems += filter(None, (_misarranged(head, bank, family) for bank in plain))
        yield from ((problem, tower.name, run.heads) for problem in problems)


def _misarranged(head: str, bank: Bank, family: str) -> Problem | None:
    """Find the class's own names on tensors that are laid out otherwise."""
    name, unit = head + bank.first.stored_name, bank.unit
    if bank.parent.endswith(".experts.") and bank.naming.down == "down_proj" and unit.gated:
        apart = bank.first.group.experts and not bank.fused
        if not (apart or (bank.stacked and bank.fused and not name.endswith(".weight"))):
            what = f"transformers won't find {name}: it loads experts in two other forms"
            forms = "experts.0.gate_proj.weight and so on, or one stacked experts.gate_up_proj"
            return fault("missing-tensor", "form", what, f"{_RANDOM}: store them as {forms}")
    either_way = (bank.stacked or bank.naming.either_way) and (
        bank.fused or unit.d_model != unit.d_ff
    )
    if either_way and LOADS_INPUT_FIRST.get(family) == (not bank.transposed):
        wanted = "[out, in]" if bank.transposed else "[in, out]"
        what = f"{described(bank.first)} is transposed: {family} loads it as {wanted}"
        return fault("shape-mismatch", "transposed", what, "convert again, and transpose the FFN")
    return None


def _names(head: str, bank: Bank) -> Iterator[tuple[str, str]]:
    for module in bank.modules.values():
        # Quantizers take stacked experts apart, and bring the modules that load them.
        rebuilt = bank.role == "routed" and module.layout.packing
        yield head + module.stored_name, head + (bank.parent if rebuilt else module.name)


def _unplaced(contents: LayerModules) -> dict[str, str]:
    """Return the float matrices that make no unit, though they are named as an FFN's are."""
    head, placed = contents.kind.head, {m.name for b in contents.banks for m in b.modules.values()}
    return {
        head + name: head + module.name
        for module in contents.modules
        if module.name not in placed and mentions(module.name, FFN_PLACE)
        for suffix, name in module.names.items()
        if len(module.tensor(suffix).shape) > 1 and module.tensor(suffix).dtype in _FLOATS
        if suffix not in SUFFIXES - {"weight"}
    }
