"""All that a rule sees."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from glucli.ffn.model import Block, Fact, KeyPath, Stack
from glucli.ffn.targets import Target
from glucli.formats.text.document import Document, Span
from glucli.reading.reading import Reading


class Subject(Struct, frozen=True):
    name: str
    declared: Reading | None = None
    """What the config says."""
    stored: Reading | None = None
    """What the tensors are."""
    target: Target = Target()
    """From flags, settings and the config, in that order."""
    trained: bool = False
    """Weights exist, so the widths are no longer a choice."""
    previous: Reading | None = None
    """The same config at a base revision."""
    budget: int | None = None
    """The most FFN parameters that the settings allow."""
    notes: tuple[str, ...] = ()
    """Choices made in opening the source, such as which of two copies of the weights was read."""
    files: tuple[str, ...] = ()
    """Those that were read."""

    @property
    def reading(self) -> Reading | None:
        """The best account of the model: the tensors', where they hold one."""
        if self.stored and (self.stored.model or self.stored.adapter or not self.declared):
            return self.stored
        return self.declared

    @property
    def document(self) -> Document | None:
        return self.declared.document if self.declared else None

    def blocks(self) -> Iterator[tuple[Stack, Block]]:
        reading = self.reading
        return reading.model.blocks() if reading and reading.model else iter(())

    def count(self, setting: str) -> tuple[KeyPath, int]:
        """Return where the config writes a count, and its value: 0 if it has none."""
        key, value = (self.declared.settings if self.declared else {}).get(setting, ((), 0))
        return key, value if isinstance(value, int) else 0

    def locate(self, key: KeyPath | None) -> Span | None:
        return self.document.locate(key) if self.document and key else None

    def locate_fact(self, block: Block, *facts: Fact) -> Span | None:
        """Return where the first of these facts that the config spells out is written."""
        keys = (block.evidence[fact].key for fact in facts if fact in block.evidence)
        return self.locate(next(filter(None, keys), None))

    def spell(self, values: Mapping[str, object]) -> tuple[str, ...]:
        document = self.document
        return tuple(document.spell(*item) for item in values.items()) if document else ()

    def rewrite(self, block: Block, fact: Fact, value: int) -> tuple[str, ...]:
        """Return the config lines that give a fact another value; none once it is trained."""
        evidence = block.evidence.get(fact)
        if evidence is None or self.trained:
            return ()
        if evidence.rewrite:
            return self.spell(evidence.rewrite(value))
        name = evidence.key[-1] if evidence.key else None
        return self.spell({name: value}) if isinstance(name, str) else ()
