"""All that a rule sees."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from glucli.ffn.model import Block, Fact, KeyPath, Stack
from glucli.ffn.targets import Target
from glucli.formats.text.document import Document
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
        reading = self.declared or self.stored
        return reading.document if reading else None

    def blocks(self) -> Iterator[tuple[Stack, Block]]:
        reading = self.reading
        return reading.model.blocks() if reading and reading.model else iter(())

    def count(self, setting: str) -> tuple[KeyPath, int]:
        """Return where the config writes a count, and its value: 0 if it has none."""
        key, value = (self.declared.settings if self.declared else {}).get(setting, ((), 0))
        return key, value if isinstance(value, int) else 0

    def rewrite(self, block: Block, fact: Fact, value: int) -> Mapping[str, object]:
        """Return the keys that give a fact another value; none once it is trained."""
        return {} if self.trained else block.keys_for(fact, value)
