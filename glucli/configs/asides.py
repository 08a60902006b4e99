"""What a config says beside its sizes. No figure rests on it, so a bad value is only unknown."""

from collections.abc import Mapping
from copy import copy
from typing import Any, get_args

from msgspec import Struct, structs

from glucli.configs.keys import as_number
from glucli.configs.options import Found, Options, fixed
from glucli.ffn.dtypes import dtype_spelt
from glucli.ffn.model import Evidence, Fact, Heads, KeyPath, Routing, RoutingFact
from glucli.formats.text.unresolved import Unresolved
from glucli.limits import MAX_RANKS

Keyed = tuple[KeyPath, int | str]
HeadCounts = tuple[Heads | None, Heads | None]
"""Query heads, and key/value heads."""

MIXTRAL_ROUTING = Routing("softmax", True, 1.0, 1, 1, False)


class StatedRouting(Struct, frozen=True):
    value: Routing = Routing()
    evidence: Mapping[Fact, Evidence] = {}


def quiet(keys: Options) -> Options:
    """Return the same keys, whose doubts and problems go nowhere."""
    other = copy(keys)
    other.doubts, other.problems, other.asked = [], [], keys.asked
    return other


def _count(value: object) -> int | None:
    number = as_number(value)
    return number if isinstance(number, int) and 1 <= number <= MAX_RANKS else None


def count_setting(keys: Options, *names: str) -> Keyed | None:
    """Return a count of ranks, if the file states one."""
    name, count = keys.written(*names), _count(keys.peek(*names))
    return ((*keys.path, name), count) if name and count else None


def dtype_setting(keys: Options, *names: str) -> Keyed | None:
    """Return the number format, however a trainer spells it: 16, bf16-mixed, amp_bf16."""
    name = keys.written(*names)
    word = str(keys.peek(*names)).removeprefix("amp_").partition("-")[0]
    dtype = dtype_spelt(f"fp{word}" if word.isdigit() else word)
    return ((*keys.path, name), dtype) if name and dtype else None


def heads_at(keys: Options, *names: str, factor: int | None = 1) -> Heads | None:
    count = _count(keys.stated(*names))
    return Heads(count * factor, keys.evidence(*names)) if count and factor else None


def heads_of(keys: Options, name: str, *kv_names: str, multi_query: bool = False) -> HeadCounts:
    """Read a trainer whose key/value heads are as many as its heads, unless they are given."""
    heads = heads_at(keys, name)
    if multi_query:
        return heads, Heads(1, Evidence("multi-query attention"))
    return heads, heads_at(keys, *kv_names) if keys.given(*kv_names) else heads


def routing_of(keys: Options, usual: Routing, **sources: str | Found[Any]) -> StatedRouting:
    """Lay the file over a trainer's `usual` routing. A source is a fact's key, or the fact."""
    found = {
        fact: source if isinstance(source, Found) else _routing_fact(quiet(keys), fact, source)
        for fact, source in sources.items()
        if isinstance(source, Found) or keys.peek(source) not in _unset(fact)
    }
    routing = structs.replace(usual, **{fact: each.value for fact, each in found.items()})
    if routing.groups != 1 and "groups_chosen" not in found:
        routing = structs.replace(routing, groups_chosen=None)
    default = fixed(True, "as the trainer builds it")
    known = (fact for fact in get_args(RoutingFact) if getattr(routing, fact) is not None)
    return StatedRouting(routing, {fact: found.get(fact, default).evidence for fact in known})


def _unset(fact: str) -> tuple[object, ...]:
    return (None, 0, -1) if fact.startswith("groups") else (None, "")


def _routing_fact(keys: Options, fact: str, name: str) -> Found[Any]:
    if fact.startswith("groups"):
        return Found(_count(keys.peek(name)), keys.evidence(name))
    read = {"scoring": keys.text, "scale": keys.number}.get(fact, keys.flag)
    unresolved = isinstance(keys.stated(name), Unresolved)
    return Found(None if unresolved else read(name), keys.evidence(name))
