"""Find where a config of unknown make states its FFNs: a set of keys for each tower."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from msgspec import Struct

from glucli.configs.inhouse.sections import (
    ALL_NAMES,
    GATING,
    SIZING,
    Entry,
    Facts,
    entries_of,
    is_sized,
    is_transformer,
    match,
    names_a_gate,
    parts_of,
    section_facts,
)
from glucli.configs.keys import as_number
from glucli.configs.vocabulary import NAMES, TOWER_PREFIXES
from glucli.ffn.model import KeyPath
from glucli.wording import bare

MOST_TOWERS = 1000
# Past these, a mapping or a list holds models only if its first or last member is one.
_MOST_KEYS = 2000
_MOST_ITEMS = 16
_MEASURED = re.compile("loss$|accuracy|perplexity|ppl$|latency|throughput|time|flops|score$")
_DEEPEST = 32
# What lies under these keys is tried out or recorded, and is nobody's choice of a model.
_NOT_MODELS = {"matrix", "sweep", "sweeper", "searchspace", "results", "trials", "history"}
# A d_model under one of these belongs with the FFN that is stated beside it.
_MODEL_SECTIONS = {"model", "transformer", "arch", "architecture", "network", "backbone"}
_MODEL_SECTIONS |= {"embedding", "embeddings"}
_STATE_SPACE_KEYS = {"dstate", "statesize", "statedim"}
_INHERITED = ("d_model", "layers", "heads", "biases", "multiple_of", *GATING)
_DEPLOYMENT = ("tp", "ep", "dtype")


class TowerKeys(Struct, frozen=True):
    path: KeyPath
    """Its section's, followed by the prefix of its keys if they have one."""
    facts: Facts


def find_towers(data: Mapping[str, Any], key_names: Mapping[str, str]) -> list[TowerKeys]:
    """`key_names` gives the user's key for some facts: a name at any depth, or a dotted path."""
    if data.keys() >= {"parameters", "method"} or data.keys() >= {"on", "jobs"}:
        return []  # A sweep, or a CI workflow.
    top = Entry((), data)
    finder = _Finder(top, key_names)
    towers = list(islice(finder.walk(top, {}), MOST_TOWERS + 1))
    if not towers and _is_tower(finder.pinned):
        towers = [TowerKeys((), finder.pinned)]
    return [TowerKeys(tower.path, finder.deployment | tower.facts) for tower in _distinct(towers)]


def _distinct(towers: Iterable[TowerKeys]) -> Iterable[TowerKeys]:
    """`model` and an equal `eval.model` are one model, but an equal `decoder` is another stack."""
    first: dict[object, TowerKeys] = {}
    for tower in towers:
        values = frozenset((fact, str(entry.value)) for fact, entry in tower.facts.items())
        is_whole = bool(tower.path) and bare(tower.path[-1]) == "model"
        first.setdefault(values if is_whole else tower.path, tower)
    return first.values()


class _Finder:
    def __init__(self, top: Entry, key_names: Mapping[str, str]) -> None:
        paths = {fact: key for fact, key in key_names.items() if "." in key}
        self.own = {fact: (bare(key),) for fact, key in key_names.items()}
        self.pinned = {fact: entry for fact, key in paths.items() if (entry := _at(top, key))}
        self.deployment: Facts = {}

    def walk(self, section: Entry, outer: Facts) -> Iterator[TowerKeys]:
        """Yield the towers in and below a value, given the facts stated around it."""
        value = section.value
        if len(section.path) > _DEEPEST:
            return
        if isinstance(value, list) and (len(value) <= _MOST_ITEMS or self._has_models(value)):
            for index, item in enumerate(value):
                if not isinstance(item, str | int | float):
                    yield from self.walk(Entry((*section.path, index), item), outer)
        elif isinstance(value, Mapping) and (
            len(value) <= _MOST_KEYS or self._has_models([*value.values()])
        ):
            yield from self._walk_mapping(section.path, entries_of(section), outer)

    def _has_models(self, members: list[Any]) -> bool:
        """Tell a ladder of sizes from a data blend, a vocabulary or a table of measurements."""
        ends = (each for each in (members[0], members[-1]) if isinstance(each, Mapping))
        chosen = [each for each in ends if not any(_MEASURED.search(bare(key)) for key in each)]
        inner = [part for each in chosen for part in each.values() if isinstance(part, Mapping)]
        facts = (section_facts(entries_of(Entry((), each)), self.own) for each in chosen + inner)
        return any("d_model" in each or is_sized(each) for each in facts)

    def _walk_mapping(
        self, path: KeyPath, entries: dict[str, Entry], outer: Facts
    ) -> Iterator[TowerKeys]:
        facts = section_facts(entries, self.own)
        self.deployment = _only(facts, _DEPLOYMENT) | self.deployment
        halves = self._halves(entries) if is_sized(facts) else {}
        towers = list(self._towers(path, entries, facts, outer, halves))
        sized = any(is_sized(tower.facts) for tower in towers)
        if sized:
            yield from towers
        skipped = {*_NOT_MODELS, *parts_of(entries), *halves}
        for name, child in entries.items():
            if isinstance(child.value, Mapping | list) and name not in skipped:
                around = facts if name in _MODEL_SECTIONS else _only(facts, _INHERITED)
                for tower in self.walk(child, {} if sized else outer | around):
                    towers = []
                    yield tower
        if not sized:  # They stand only if nothing below says more.
            yield from towers

    def _halves(self, entries: Mapping[str, Entry]) -> dict[str, Facts]:
        """Return what `encoder:` and `decoder:` add to the sizes that they have in common."""
        sections = {name: entries[name] for name in ("encoder", "decoder") if name in entries}
        halves = {
            name: section_facts(entries_of(section), self.own)
            for name, section in sections.items()
            if isinstance(section.value, Mapping)
        }
        return halves if len(halves) == 2 and all(halves.values()) else {}

    def _towers(
        self,
        path: KeyPath,
        entries: Mapping[str, Entry],
        facts: Facts,
        outer: Facts,
        halves: Mapping[str, Facts],
    ) -> Iterator[TowerKeys]:
        if "heads" not in facts and not entries.keys().isdisjoint(_STATE_SPACE_KEYS):
            return  # Mamba's mixer has an intermediate_size too.
        anchor = next((self.pinned[f] for f in ("d_model", *SIZING) if f in self.pinned), None)
        pinned = self.pinned if anchor is None or anchor.path[:-1] == path else {}
        for prefix, found in (halves or _prefixed(entries, facts)).items():
            own = found if prefix in ("vision", "audio") else facts | found | pinned
            whole = outer | own
            stated = own.keys() & {*SIZING, "d_model"} and _is_tower(whole)
            if stated and (self.own or not _is_other_network(whole)):
                yield TowerKeys((*path, prefix) if prefix else path, whole)


def _prefixed(entries: Mapping[str, Entry], facts: Facts) -> dict[str, Facts]:
    """Group keys such as encoder_ffn_dim and num_encoder_layers. The main tower's prefix is ""."""
    groups: dict[str, Facts] = {}
    everything = " ".join(entries)
    for prefix in (prefix for prefix in TOWER_PREFIXES if prefix in everything):
        plain = {name.replace(prefix, "", 1): e for name, e in entries.items() if prefix in name}
        found = match({name: e for name, e in plain.items() if name in ALL_NAMES}, NAMES)
        if any(found[fact].value is not None for fact in found.keys() & {*SIZING, "layers"}):
            groups[prefix] = found
    if groups.keys() <= {"vision", "audio"}:
        return {"": {}} | groups
    if groups.keys() == {"decoder"} and "layers" in facts:  # T5 leaves its encoder's unmarked.
        return {"encoder": {}} | groups
    return groups


def _at(top: Entry, dotted: str) -> Entry | None:
    entry = top
    for name in dotted.split("."):
        if isinstance(entry.value, list):
            entry = Entry(entry.path, dict(enumerate(entry.value)))
        if not isinstance(entry.value, Mapping) or bare(name) not in entries_of(entry):
            return None
        entry = entries_of(entry)[bare(name)]
    return entry


def _only(facts: Facts, wanted: Iterable[str]) -> Facts:
    return {fact: facts[fact] for fact in wanted if fact in facts}


def _is_other_network(facts: Facts) -> bool:
    """A head, a projector or any small MLP has an FFN's keys, but does not widen as one does."""
    d_model, d_ff = (as_number(facts[f].value) if f in facts else 0 for f in ("d_model", "d_ff"))
    return 0 < (d_ff or 0) < 2 * (d_model or 0) and not is_transformer(facts)


def _is_tower(facts: Facts) -> bool:
    values = {fact: entry.value for fact, entry in facts.items()}
    widths, layers = values.get("d_ff"), as_number(values.get("layers"))
    if "d_model" not in facts or (isinstance(widths, list) and len(widths) != layers):
        return False  # A list that is not one width a layer is a choice of widths.
    numbers = {fact for fact, value in values.items() if as_number(value) is not None}
    if is_sized(facts):
        referred = any("${" in str(values.get(fact)) for fact in ("d_model", "d_ff"))
        return referred or not numbers.isdisjoint(("d_model", "d_ff"))
    return "d_model" in numbers and (numbers >= {"layers", "heads"} or names_a_gate(facts))
