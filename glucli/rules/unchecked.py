"""The third way for a check to end: it neither holds nor fails, because the input can't tell."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from glucli.ffn.model import KeyPath, SizeFact
from glucli.formats.text.document import Span
from glucli.reading.problems import Severity
from glucli.reading.reading import Reading
from glucli.rules.subject import Need, Subject
from glucli.wording import listed

_NOUNS = {
    "gated": "whether the FFN is gated",
    "d_ff": "the FFN's width",
    "layers": "the number of layers",
    "experts": "the number of experts",
}


class Unchecked(Struct, frozen=True):
    """Any rule may yield one. The catalogue reports it as `not-checked`, never as a pass."""

    asked: str
    """What the user asked for, such as --tp."""
    why: str
    help: str
    at: KeyPath | Span | None = None
    severity: Severity | None = None
    """Where it is not the rule's own."""


def unknown_facts(subject: Subject, need: Need, facts: Sequence[SizeFact]) -> Iterator[Unchecked]:
    """Yield what the input leaves unknown or to a guess, of the facts that a check reads."""
    reading = subject.reading
    if reading is None:
        return
    if reading.adapter:
        yield Unchecked(need, "an adapter is no whole model", "check its base model")
    elif reading.model is None:
        yield Unchecked(need, "the file gives no sizes", _advice(reading, "d_ff"))
    elif not (reading.model.stacks or reading.certain):
        yield Unchecked(need, "glu found no FFN", _advice(reading, "d_ff"))
    for _, block in subject.blocks():
        for fact in facts:
            noun, at = _NOUNS.get(fact, fact), block.key_of(fact, "d_model")
            if not block.knows(fact):
                yield Unchecked(need, f"{noun} is unknown", _advice(reading, fact), at)
            elif block.guesses(fact):
                yield Unchecked(need, f"{noun} rests on a guess", _advice(reading, fact), at)


def _advice(reading: Reading, fact: SizeFact) -> str:
    """Take the doubt that is about this fact, or else the last."""
    about = [doubt for doubt in reading.doubts if doubt.about is None or fact in doubt.about]
    if doubts := about or reading.doubts:
        return f"{doubts[-1].what}; {doubts[-1].how_to_know}"
    return "`glu audit` shows what is unsaid"


def merged(unchecked: Iterable[Unchecked]) -> Iterator[Unchecked]:
    """Say each cause once, with all that it kept from being checked."""
    asked: dict[Unchecked, dict[str, None]] = {}
    for each in unchecked:
        asked.setdefault(replace(each, asked=""), {})[each.asked] = None
    return (replace(cause, asked=listed(names)) for cause, names in asked.items())
