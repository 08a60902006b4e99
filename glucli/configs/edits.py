"""The edits to a config that bear on its FFN, but whose effect no reader can work out."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import islice, takewhile
from typing import Any, Literal

from msgspec import Struct, structs

from glucli.configs.keys import dotted, shown
from glucli.configs.unread import is_about_ffn
from glucli.configs.vocabulary import FFN_NAMES, MOE_NAMES, ROUTING_NAMES, fact_named
from glucli.errors import InputError
from glucli.ffn.change import Change, Gap, blocks_at, compare_models
from glucli.ffn.model import Evidence, KeyPath, Model
from glucli.formats.text.document import Document, leaves
from glucli.formats.text.unresolved import MORE_FLAGS, Unresolved
from glucli.reading.quantizer import Quantizer
from glucli.reading.reading import Reading
from glucli.wording import bare

_ABSENT = "absent"
_NAME = re.compile(r"[A-Za-z_]\w*")
_ASSIGNMENT = re.compile(r"(?m)(?:^|[\s;(])(\w+)\+?=(.*?)(?=\s#|$)")
_ROUTING_KEYS = {name for names in ROUTING_NAMES.values() for name in names}
_SIZING_WORDS = re.compile("|".join((*FFN_NAMES["ratio"], "expan", "widen", "hidden", "inner")))
_SHAPE_WORDS = re.compile("layers|heads|_dim$|out_channels|flavor")
_TRAINING_WORDS = re.compile("lr|warmup|loss|mask|drop|decay|scale|init|split|batch")
_DROPS_TOKENS = re.compile("(?<!to)(?<!buffer)capacity|tokendrop(?!out)|droptokens|dropless")
_NOT_OF_THE_FFN = ("tp", "ep", "dtype", "heads")
_PROVENANCE = re.compile(r"meta|producer|\w+_version|model_name_or_path|model_file_base_name")
_MOST_REREADINGS = 64
_MOST_ITEMS = 3
_MOST_SETTINGS = 8
"""MLX has settings for each module, and a few show what happened."""


class OpaqueEdit(Struct, frozen=True):
    what: str
    at: KeyPath | None
    unknown: Literal["value", "key", "effect"]
    """What glu lacks: the value, the key's meaning, or a way to compare what it does."""


class _Side:
    def __init__(self, reading: Reading) -> None:
        self.model = reading.model or Model(())
        self.document = reading.document
        self.values = leaves(self.document.data) if self.document else {}

    @cached_property
    def routes(self) -> bool:
        return any(block.role == "routed" for _, block in self.model.blocks())

    @cached_property
    def evidence(self) -> list[Evidence]:
        blocks = (block for stack in self.model.stacks for block in stack.blocks)
        return [each for block in blocks for each in block.evidence.values()]

    @cached_property
    def _definitions(self) -> dict[str, list[str]]:
        """What each name that a formula may use is set to: a script's variables, or else keys."""
        pairs = [(str(key[-1]), str(value)) for key, value in self.values.items()]
        if self.document and self.document.syntax == "shell":
            pairs = _ASSIGNMENT.findall(self.document.text)
        definitions: dict[str, list[str]] = {}
        for name, value in pairs:
            definitions.setdefault(name, []).append(value.strip())
        return definitions

    def behind(self, key: KeyPath | None) -> dict[str, list[str]]:
        """Return a key's text, with the definitions of all the names that it leads to."""
        found = {"": [str(self.values.get(key or (), ""))]}
        waiting = [*found[""]]
        while waiting:
            for name in _NAME.findall(waiting.pop()):
                if name in self._definitions and name not in found:
                    found[name] = self._definitions[name]
                    waiting += found[name]
        return found

    @cached_property
    def passed_through(self) -> object:
        """All that a script says of the arguments whose flags can't be seen."""
        behind = self.behind((MORE_FLAGS,))
        # Any other definition has been followed, and its flags are read.
        runs = any("$(" in text or "`" in text for texts in behind.values() for text in texts)
        return behind if runs else behind[""]

    def formula(self, key: KeyPath) -> object:
        """Return what lies behind a value that is left to run time."""
        return self.behind(key) if isinstance(self.values.get(key), Unresolved) else None

    def basis(self, gap: Gap) -> list[object]:
        """Return all that the file says about a fact that it does not settle."""
        return [
            (block.value_of(gap.fact), self.behind(block.key_of(gap.fact)))
            for block in blocks_at(self.model, gap)
        ]


def opaque_edits(
    before: Reading, after: Reading, change: Change, reread: Callable[[Document], Reading | None]
) -> Iterator[OpaqueEdit]:
    """Yield each edit that `change` can't account for. `reread` reads a version of the file."""
    old, new = _Side(before), _Side(after)
    for gap in change.gaps:
        blocks = blocks_at(new.model, gap)
        unsettled = next((block for block in blocks if not block.settles(gap.fact)), None)
        if unsettled and old.basis(gap) != new.basis(gap):
            what = f"what sets {gap.fact} has changed"
            yield OpaqueEdit(what, unsettled.key_of(gap.fact), "value")
    if old.passed_through != new.passed_through:
        yield OpaqueEdit("arguments that may hold FFN flags have changed", None, "value")
    for key in islice(_dropping_edits(old, new), _MOST_REREADINGS):
        if not _is_followed(key, old, new, reread):
            what = f"{_went(key, old, new)}, which decides the tokens that an expert drops"
            yield OpaqueEdit(what, key if key in new.values else None, "effect")
    suspects = _suspects(old, new, width_is_open=any(gap.fact == "d_ff" for gap in change.gaps))
    if before.certain and after.certain and not change.gaps:
        # Its framework's reader has seen to every key, but engines route by some that it ignores.
        suspects = (key for key in suspects if new.routes and bare(str(key[-1])) in _ROUTING_KEYS)
    for number, key in enumerate(suspects):
        if number >= _MOST_REREADINGS or not _is_followed(key, old, new, reread):
            yield OpaqueEdit(_went(key, old, new), key if key in new.values else None, "key")


def quantization_edits(before: Quantizer, after: Quantizer) -> dict[str, tuple[str, str]]:
    """Return each of the quantizer's settings that differs, with its value then and now."""
    if bool(before.section) != bool(after.section):
        was, now = ((q.method or "on") if q.section else "off" for q in (before, after))
        return {"quantization": (was, now)}
    edits = {}
    pairs = [(before.section, after.section)]
    if before.overruled or after.overruled:
        pairs.append((before.overruled or before.section, after.overruled or after.section))
    for old, new in (map(leaves, pair) for pair in pairs):
        for key in old | new:
            if not (_is_same(old.get(key), new.get(key)) or _PROVENANCE.fullmatch(str(key[0]))):
                edits[f"quantization {dotted(key)}"] = _told(key, old, new), _told(key, new, old)
    return dict(islice(edits.items(), _MOST_SETTINGS))


def _names(value: object) -> set[str] | None:
    """A list of modules, in which the order means nothing."""
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return set(value)
    return None


def _is_same(old: object, new: object) -> bool:
    if _names(old):
        return _names(old) == _names(new)
    return old == new or str(old) == str(new)


def _told(key: KeyPath, side: Mapping[KeyPath, object], other: Mapping[KeyPath, object]) -> str:
    """Show a value, and of a list of names, those that the other side lacks."""
    if not isinstance(value := side.get(key), list):
        return shown(value) if key in side else _ABSENT
    common = _names(other.get(key)) or set()
    own = [shown(each) for each in value if str(each) not in common][:_MOST_ITEMS]
    return f"[{', '.join(own + ['…'] * (len(own) < len(value)))}]"


def _went(key: KeyPath, old: _Side, new: _Side) -> str:
    was, now = (shown(s.values[key]) if key in s.values else _ABSENT for s in (old, new))
    return f"{dotted(key)} went from {was} to {now}"


def _dropping_edits(old: _Side, new: _Side) -> Iterator[KeyPath]:
    """Yield the edited keys, such as a capacity factor, that make experts skip tokens."""
    for key in old.values | new.values if old.routes and new.routes else ():
        if _DROPS_TOKENS.search(bare(str(key[-1]))) and (
            old.values.get(key) != new.values.get(key) or old.formula(key) != new.formula(key)
        ):
            yield key


def _suspects(old: _Side, new: _Side, width_is_open: bool) -> Iterator[KeyPath]:
    """Yield the edited keys that seem to be about the FFN, but that no fact is traced to."""
    traced = {_whole_value(each.key) for each in old.evidence + new.evidence if each.key}
    sections = {key[:-1] for key in traced} or {()}
    for key in old.values | new.values:
        if key in traced or old.values.get(key) == new.values.get(key):
            continue
        name = str(key[-1])
        if new.model.stacks:
            chooses = new.routes and bare(name) in MOE_NAMES["top_k"]
            beside = key[:-1] in sections and (chooses or _sizes_an_ffn(name, width_is_open))
        else:  # Its sizes are worked out in code, from any section and often from the heads.
            beside = _sizes_an_ffn(name, False) or bool(_SHAPE_WORDS.search(name))
        if beside or is_about_ffn(name) or is_about_ffn("_".join(map(str, key[-2:]))):
            yield key


def _whole_value(key: KeyPath) -> KeyPath:
    """An item of a list is edited with its list."""
    return tuple(takewhile(lambda step: isinstance(step, str), key))


def _sizes_an_ffn(name: str, width_is_open: bool) -> bool:
    fact, word = fact_named(name), bare(name)
    if fact == "multiple_of":  # Another multiple may well round to the same width.
        return width_is_open
    if fact:
        return fact not in _NOT_OF_THE_FFN
    loose = width_is_open and _SIZING_WORDS.search(word) and not _TRAINING_WORDS.search(word)
    return word in _ROUTING_KEYS or bool(loose)


def _is_followed(
    key: KeyPath, old: _Side, new: _Side, reread: Callable[[Document], Reading | None]
) -> bool:
    """A reader follows a key if undoing the edit to that one key changes what it reads."""
    if new.document is None:
        return False
    try:
        undone = reread(structs.replace(new.document, data=_with(new.document.data, key, old)))
    except InputError:
        return True
    model = undone.model if undone and undone.model else Model(())
    return bool(compare_models(model, new.model, revised=True).differences)


def _with(values: object, key: KeyPath, old: _Side, depth: int = 0) -> dict[str, Any]:
    """Copy a mapping, with one key as the old side has it."""
    copy, name = dict(values) if isinstance(values, Mapping) else {}, key[depth]
    if depth + 1 < len(key):
        copy[name] = _with(copy.get(name), key, old, depth + 1)
    elif key in old.values:
        copy[name] = old.values[key]
    else:
        copy.pop(name, None)
    return copy
