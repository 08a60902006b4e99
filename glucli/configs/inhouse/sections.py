"""Match the keys of one mapping, in a config of unknown make, to the facts of an FFN."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from glucli.configs import vocabulary
from glucli.configs.keys import as_number
from glucli.configs.vocabulary import NAMES
from glucli.ffn.model import KeyPath
from glucli.ffn.variants import kind_named
from glucli.wording import bare

Names = Mapping[str, tuple[str, ...]]

SIZING = ("d_ff", "ratio", "expert_d_ff")
GATING = ("activation", "variant", "gated", "swiglu", "geglu", "quick_gelu")
ALL_NAMES = frozenset(name for names in NAMES.values() for name in names)
_LISTS = ("d_ff", "layer_types")


class Entry(Struct, frozen=True):
    path: KeyPath
    value: Any


Facts = dict[str, Entry]


def entries_of(section: Entry) -> dict[str, Entry]:
    """Return a mapping's members by their bare names."""
    entries = {}
    for key, value in section.value.items():
        entry = Entry((*section.path, key), value)
        if isinstance(value, dict) and value.keys() - {"desc"} == {"value"}:  # A dump of wandb's.
            entry = Entry((*entry.path, "value"), value["value"])
        entries[bare(str(key).removeprefix("model."))] = entry  # Flattened: model.ffn.dim.
    return entries


def match(entries: Mapping[str, Entry], names: Names) -> Facts:
    """Give each fact its surest key, passing over nulls where another key has a value."""
    facts: Facts = {}
    for fact, candidates in names.items():
        if not entries.keys().isdisjoint(candidates):
            found = (_fitting(fact, entries[name]) for name in candidates if name in entries)
            if usable := list(filter(None, found)):
                facts[fact] = next((e for e in usable if e.value is not None), usable[0])
    return facts


def _fitting(fact: str, entry: Entry) -> Entry | None:
    """Return the entry if it has the type that a fact has."""
    if isinstance(entry.value, Mapping):  # An activation may be {name: gelu}.
        inner = entries_of(entry) if fact == "activation" else {}
        named = (inner[name] for name in vocabulary.CLASS_NAMES if name in inner)
        return next((e for e in named if isinstance(e.value, str)), None)
    if fact == "variant":
        return entry if isinstance(entry.value, str) and kind_named(entry.value) else None
    return entry if fact in _LISTS or not isinstance(entry.value, list) else None


def section_facts(entries: Mapping[str, Entry], own_names: Names) -> Facts:
    """Return what a mapping states, with its `ffn` and `moe` parts."""
    usual = {} if ALL_NAMES.isdisjoint(entries) else match(entries, NAMES)  # Most have none.
    facts = usual | match(entries, own_names)
    for name, part in parts_of(entries).items():
        if name in vocabulary.FFN_SECTIONS:
            facts |= _part_facts(part, vocabulary.FFN_NAMES, facts)
        else:
            moe = _part_facts(part, vocabulary.MOE_NAMES, facts)
            facts = {fact: e for fact, e in moe.items() if fact != "d_ff"} | facts
    if "d_model" not in facts and "linearunits" in entries:  # As WeNet and ESPnet have it.
        facts |= match(entries, {"d_model": ("outputsize",)})
    if not is_sized(facts) and is_transformer(facts):
        least = as_number(facts["d_model"].value) or 0
        loose = match(entries, {"ratio": vocabulary.LOOSE_NAMES["ratio"]})
        wider = {name: e for name, e in entries.items() if (as_number(e.value) or 0) > least}
        facts |= loose | match(wider, {"d_ff": vocabulary.LOOSE_NAMES["d_ff"]})
    return facts


def parts_of(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """Return the members that describe this mapping's FFN, and are not models of their own."""
    has_d_model = not entries.keys().isdisjoint(NAMES["d_model"])
    return {
        name: part
        for name in (*vocabulary.FFN_SECTIONS, *vocabulary.MOE_SECTIONS)
        if (part := entries.get(name)) and isinstance(part.value, Mapping)
        if has_d_model or not _stands_alone(match(entries_of(part), NAMES))
    }


def _stands_alone(facts: Facts) -> bool:
    return "d_model" in facts and is_sized(facts)


def _part_facts(part: Entry, short_names: Names, parent: Facts) -> Facts:
    entries = entries_of(part)
    if any(name in entries and not entries[name].value for name in ("enabled", "enable")):
        return {}
    facts = match(entries, NAMES)
    facts.pop("layers", None)  # Those of the MLP itself.
    d_model = facts.pop("d_model", None)
    if d_model and "d_model" in parent and d_model.value == parent["d_model"].value:
        del entries[bare(d_model.path[-1])]
    return match(entries, short_names) | facts


def is_transformer(facts: Facts) -> bool:
    """Say whether some key sets these sizes apart from those of any other network."""
    if "d_model" not in facts:
        return False
    named = bare(facts["d_model"].path[-1]) in vocabulary.TRANSFORMER_WIDTHS
    marked = not facts.keys().isdisjoint(("heads", "experts", "gated", "swiglu", "geglu"))
    return named or marked or names_a_gate(facts)


def is_sized(facts: Facts) -> bool:
    return not facts.keys().isdisjoint(SIZING)


def names_a_gate(facts: Facts) -> bool:
    names = (facts[fact].value for fact in ("activation", "variant") if fact in facts)
    return any((kind := kind_named(str(name))) and kind[0] for name in names)


def states_ffn(section: Mapping[str, Any], besides: Iterable[str]) -> bool:
    """Say whether a mapping sizes or gates an FFN by some other key than these."""
    known = set(map(bare, besides))
    entries = entries_of(Entry((), section))
    facts = section_facts({name: e for name, e in entries.items() if name not in known}, {})
    return not facts.keys().isdisjoint((*SIZING, *GATING))
