"""What is wrong in some layers, and how the faults that share a cause become one remark."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from glucli.ffn.model import Block, Fact, KeyPath
from glucli.reading.reading import Remark, Severity
from glucli.wording import listed, numbered, plural


class Fault(Struct, frozen=True):
    rule: str
    cause: object
    """Faults of one rule with equal causes are reported together."""
    what: str
    help: str
    key: KeyPath | None = None
    instead: Mapping[str, object] = {}
    severity: Severity | None = None


Sighting = tuple[Fault, str, Iterable[int]]
"""A fault, the stack, and the layers; none when its own words say where."""


def key_of(block: Block, *facts: Fact) -> KeyPath | None:
    """Return the key that sets the first of these facts that the config spells out."""
    keys = (block.evidence[fact].key for fact in facts if fact in block.evidence)
    return next(filter(None, keys), None)


def quote(block: Block, fact: Fact) -> str:
    """Quote the config on a fact, as an aside."""
    return f" ({block.evidence[fact].text})" if fact in block.evidence else ""


def rewritten(block: Block, fact: Fact, value: int) -> Mapping[str, object]:
    """Return the keys and values that would make the config agree with the weights."""
    evidence = block.evidence.get(fact)
    if evidence and evidence.rewrite:
        return evidence.rewrite(value)
    name = evidence.key[-1] if evidence and evidence.key else None
    return {name: value} if isinstance(name, str) else {}


def remarks_of(sightings: Iterable[Sighting], *, name_stacks: bool) -> Iterator[Remark]:
    causes: dict[object, list[Sighting]] = defaultdict(list)
    for sighting in sightings:
        causes[sighting[0].rule, sighting[0].cause].append(sighting)
    for group in causes.values():
        first = group[0][0]
        message = first.what + _where(group, name_stacks=name_stacks)
        yield Remark(first.rule, message, first.help, first.key, first.instead, first.severity)


def _where(group: Sequence[Sighting], *, name_stacks: bool) -> str:
    """Name the layers that the first fault's words fit, and count the others."""
    first = group[0][0]
    fitting: dict[str, set[int]] = defaultdict(set)
    others: set[tuple[str, int]] = set()
    for fault, stack, layers in group:
        if (fault.help, fault.instead) == (first.help, first.instead):
            fitting[stack].update(layers)
        else:
            others.update((stack, layer) for layer in layers)
    more = sum(layer not in fitting.get(stack, ()) for stack, layer in others)
    places = [
        f"{stack + ' ' if name_stacks else ''}{numbered('layer', layers)}"
        for stack, layers in fitting.items()
        if layers
    ]
    rest = f"; it differs in {plural(more, 'more layer')} too" if more else ""
    return f", in {listed(places)}{rest}" if places else ""
