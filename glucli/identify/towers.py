"""Find where a config of unknown make states its FFNs: a set of keys for each tower."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from msgspec import Struct

from glucli.ffn.model import KeyPath
from glucli.identify import vocabulary
from glucli.identify.keys import as_number
from glucli.identify.vocabulary import NAMES, bare, kind_named

Names = Mapping[str, tuple[str, ...]]

# Past these, a mapping is a vocabulary and a list is a table of records.
_MOST_KEYS = 2000
_MOST_ITEMS = 16
# What lies under these keys is tried out or recorded, and is nobody's choice of a model.
_NOT_MODELS = {"matrix", "sweep", "sweeper", "searchspace", "results", "trials", "history"}
_SIZING = ("d_ff", "ratio", "expert_d_ff")
_GATING = ("activation", "variant", "gated", "swiglu", "geglu")
_INHERITED = ("d_model", "layers", "heads", "biases", "multiple_of", *_GATING)
_DEPLOYMENT = ("tp", "ep", "dtype")


class Entry(Struct, frozen=True):
    path: KeyPath
    value: Any


Facts = dict[str, Entry]


class Tower(Struct, frozen=True):
    path: KeyPath
    """Its section's, followed by the prefix of its keys if they have one."""
    facts: Facts


def find_towers(data: Mapping[str, Any], key_names: Mapping[str, str]) -> list[Tower]:
    if _is_sweep_or_workflow(data):
        return []
    own = {fact: (bare(key),) for fact, key in key_names.items() if "." not in key}
    pinned = {fact: entry for fact, key in key_names.items() if (entry := _at(data, key))}
    finder = _Finder(own, pinned)
    towers = list(finder.walk(data, (), {}))
    if not towers and _is_tower(pinned):
        towers = [Tower((), pinned)]
    return [Tower(tower.path, finder.deployment | tower.facts) for tower in towers]


def states_ffn(section: Mapping[str, Any], besides: Iterable[str]) -> bool:
    """Say whether a mapping sizes or gates an FFN by some other key than these."""
    known = set(besides)
    others = {key: value for key, value in section.items() if key not in known}
    facts = _Finder({}, {}).section_facts(others, ())
    return any(fact in facts for fact in (*_SIZING, *_GATING))


def _is_sweep_or_workflow(data: Mapping[Any, Any]) -> bool:
    triggered = "on" in data or True in data  # YAML reads the key `on` as true.
    return ("parameters" in data and "method" in data) or ("jobs" in data and triggered)


def _at(data: Any, dotted: str) -> Entry | None:
    path: KeyPath = ()
    for name in (dotted,) if dotted in data else dotted.split("."):
        members = dict(enumerate(data)) if isinstance(data, list) else data
        if not isinstance(members, Mapping):
            return None
        if (key := next((key for key in members if bare(key) == bare(name)), None)) is None:
            return None
        path, data = (*path, key), members[key]
    return Entry(path, data)


class _Finder:
    def __init__(self, own: Names, pinned: Facts) -> None:
        self.own = own
        self.pinned = pinned
        self.deployment: Facts = {}

    def walk(self, section: Any, path: KeyPath, outer: Facts) -> Iterator[Tower]:
        if isinstance(section, list) and len(section) <= _MOST_ITEMS:
            for index, item in enumerate(section):
                yield from self.walk(item, (*path, index), outer)
        if not isinstance(section, Mapping) or len(section) > _MOST_KEYS:
            return
        facts = self.section_facts(section, path)
        self.deployment = _only(facts, _DEPLOYMENT) | self.deployment
        towers = list(self._towers(section, path, facts, outer))
        sized = any(_is_sized(tower.facts) for tower in towers)
        handed_down = {} if sized else outer | _only(facts, _INHERITED)
        inner = [
            tower
            for key, child in section.items()
            if isinstance(child, Mapping | list) and not _is_part(key, towers)
            for tower in self.walk(child, (*path, key), handed_down)
        ]
        yield from towers if sized or not inner else ()
        yield from inner

    def _towers(
        self, section: Mapping[str, Any], path: KeyPath, facts: Facts, outer: Facts
    ) -> Iterator[Tower]:
        prefixed = {
            prefix: found
            for prefix, entries in _by_prefix(section, path).items()
            if (found := _match(entries, NAMES)).keys() & {*_SIZING, "layers"}
        }
        if not prefixed.keys() & {"encoder", "decoder", "enc", "dec", "text"}:
            prefixed = {"": {}} | {p: found for p, found in prefixed.items() if "d_model" in found}
        elif "layers" in facts and len(prefixed) == 1 and "decoder" in prefixed:
            prefixed = {"encoder": {}} | prefixed  # T5's num_layers beside num_decoder_layers.
        for prefix, found in prefixed.items():
            own = found if prefix in ("vision", "audio") else facts | found
            anchor = next(filter(None, map(self.pinned.get, (*_SIZING, "d_model"))), None)
            if anchor is None or anchor.path[:-1] == path:
                own = own | self.pinned
            if own.keys() & {*_SIZING, "d_model"} and _is_tower(outer | own):
                yield Tower((*path, prefix) if prefix else path, outer | own)

    def section_facts(self, section: Mapping[str, Any], path: KeyPath) -> Facts:
        entries = _entries(section, path)
        facts = _match(entries, NAMES) | _match(entries, self.own)
        for name, entry in entries.items():
            if name in vocabulary.FFN_SECTIONS and isinstance(entry.value, Mapping):
                facts |= _part_facts(entry, vocabulary.FFN_NAMES, facts)
            elif name in vocabulary.MOE_SECTIONS and isinstance(entry.value, Mapping):
                moe = _part_facts(entry, vocabulary.MOE_NAMES, facts)
                facts = {k: v for k, v in moe.items() if k not in ("d_ff", "layers")} | facts
        if not _is_sized(facts) and ("heads" in facts or _names_a_gate(facts)):
            unused = {name: e for name, e in entries.items() if e != facts.get("d_model")}
            facts |= _match(unused, vocabulary.LOOSE_NAMES)
        return facts


def _is_part(key: object, towers: list[Tower]) -> bool:
    """Say whether a child is not to be searched for towers of its own."""
    name = bare(key)
    parts = (*vocabulary.FFN_SECTIONS, *vocabulary.MOE_SECTIONS)
    return name in _NOT_MODELS or (bool(towers) and name in parts)


def _part_facts(part: Entry, short_names: Names, parent: Facts) -> Facts:
    entries = _entries(part.value, part.path)
    if any(bare(key) in ("enabled", "enable") and not on for key, on in part.value.items()):
        return {}
    facts = _match(entries, NAMES)
    facts.pop("layers", None)  # Of the MLP itself.
    d_model = facts.pop("d_model", None)
    if d_model and "d_model" in parent and d_model.value == parent["d_model"].value:
        entries = {name: entry for name, entry in entries.items() if entry != d_model}
    return _match(entries, short_names) | facts


def _entries(section: Mapping[str, Any], path: KeyPath) -> dict[str, Entry]:
    return {bare(k): Entry((*path, k), v) for k, v in section.items() if isinstance(k, str)}


def _by_prefix(section: Mapping[str, Any], path: KeyPath) -> dict[str, dict[str, Entry]]:
    """Group keys such as encoder_ffn_dim and num_encoder_layers, without the tower's name."""
    groups: dict[str, dict[str, Entry]] = {}
    for key, value in section.items():
        if isinstance(key, str) and (split := _split_prefix(key)):
            groups.setdefault(split[0], {})[split[1]] = Entry((*path, key), value)
    return {prefix: groups[prefix] for prefix in vocabulary.TOWER_PREFIXES if prefix in groups}


def _split_prefix(key: str) -> tuple[str, str] | None:
    name = bare(key)
    for prefix in vocabulary.TOWER_PREFIXES:
        if prefix in name and (rest := name.replace(prefix, "", 1)) in _all_names():
            return prefix, rest
    return None


@cache
def _all_names() -> frozenset[str]:
    return frozenset(name for names in NAMES.values() for name in names)


def _match(entries: Mapping[str, Entry], names: Names) -> Facts:
    facts: Facts = {}
    for fact, candidates in names.items():
        if not entries.keys().isdisjoint(candidates):
            usable = [e for name in candidates if (e := entries.get(name)) and _fits(fact, e.value)]
            if usable:
                facts[fact] = next((e for e in usable if e.value is not None), usable[0])
    return facts


def _fits(fact: str, value: object) -> bool:
    """Say whether a value is of the type that a fact has."""
    if fact == "variant":
        return isinstance(value, str) and kind_named(value) is not None
    if isinstance(value, list):
        return fact == "d_ff"  # A width for each layer.
    return not isinstance(value, Mapping)


def _only(facts: Facts, wanted: Iterable[str]) -> Facts:
    return {fact: facts[fact] for fact in wanted if fact in facts}


def _is_sized(facts: Facts) -> bool:
    return any(fact in facts for fact in _SIZING)


def _names_a_gate(facts: Facts) -> bool:
    names = (facts[fact].value for fact in ("activation", "variant") if fact in facts)
    return any((kind := kind_named(str(name))) and kind[0] for name in names)


def _is_tower(facts: Facts) -> bool:
    values = {fact: entry.value for fact, entry in facts.items()}
    widths, layers = values.get("d_ff"), as_number(values.get("layers"))
    if "d_model" not in facts or (isinstance(widths, list) and len(widths) != layers):
        return False
    numbers = {fact for fact, value in values.items() if as_number(value) is not None}
    if _is_sized(facts):
        return not numbers.isdisjoint(("d_model", "d_ff"))
    return "d_model" in numbers and (numbers >= {"layers", "heads"} or _names_a_gate(facts))
