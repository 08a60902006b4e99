"""What is wrong in some layers, and how the faults that share a cause become one problem."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import structs

from glucli.ffn.model import Block, Fact, KeyPath
from glucli.reading.problems import Problem, ReaderRule, Severity
from glucli.wording import listed, numbered, plural


def fault(
    rule: ReaderRule,
    cause: object,
    message: str,
    advice: str,
    key: KeyPath | None = None,
    instead: Mapping[str, object] = {},
    severity: Severity | None = None,
) -> Problem:
    return Problem(message, advice, key, "", instead, severity, rule, cause)


Sighting = tuple[Problem, str, Iterable[int]]
"""A fault, the stack, and the layers; none when its own words say where."""


def quote(block: Block, fact: Fact) -> str:
    """Quote the config on a fact, as an aside."""
    return f" ({block.evidence[fact].text})" if fact in block.evidence else ""


def no_mtp(who: str, key: KeyPath | None = None) -> Problem:
    what = f"{who} declares multi-token-prediction layers, but none is stored"
    advice = "nothing to change unless you use them; some converters need the count set to 0"
    note = fault("layer-count-mismatch", "mtp", what, advice, key, severity="note")
    return structs.replace(note, actionable=False)


def merged(sightings: Iterable[Sighting], *, name_stacks: bool) -> Iterator[Problem]:
    causes: dict[object, list[Sighting]] = defaultdict(list)
    for sighting in sightings:
        causes[sighting[0].rule, sighting[0].cause].append(sighting)
    for group in causes.values():
        first = group[0][0]
        yield structs.replace(first, message=first.message + _where(group, name_stacks=name_stacks))


def _where(group: Sequence[Sighting], *, name_stacks: bool) -> str:
    """Name the layers that the first fault's words fit, and count the others."""
    first = group[0][0]
    fitting: dict[str, set[int]] = defaultdict(set)
    others: set[tuple[str, int]] = set()
    for each, stack, layers in group:
        if (each.help, each.instead) == (first.help, first.instead):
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
