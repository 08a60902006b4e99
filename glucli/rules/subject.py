"""All that a rule sees."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Literal

from msgspec import Struct

from glucli.ffn.constraints import Constraints
from glucli.ffn.dtypes import dtype_spelt
from glucli.ffn.model import Block, Fact, Stack
from glucli.ffn.targets import Targets
from glucli.formats.text.document import Document
from glucli.reading.reading import OtherCode, Reading

Need = Literal["--tp", "--ep", "--quant", "a budget", "a checkpoint"]
"""What a rule stays silent without."""


class Subject(Struct, frozen=True, dict=True):
    name: str
    declared: Reading | None = None
    """What the config says."""
    stored: Reading | None = None
    """What the tensors are."""
    asked: Targets = Targets()
    """The deployments that flags and settings ask for."""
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
    unread: str | None = None
    """Why its weights were not read, and how to make them readable."""
    format: str | None = None
    """Of the checkpoint, if one was read."""
    with_config: Callable[[Document], "Subject"] | None = None
    """Read another version of its config in the same way, as a model that has no weights yet."""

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

    @cached_property
    def constraints(self) -> Constraints:
        """Each combination that is asked for, filled in from what the input itself declares."""
        own = (reading.target for reading in (self.declared, self.stored) if reading)
        origin = self.declared.origin if self.declared else None
        return Constraints.of(self.asked, *own, origin=origin)

    @property
    def other_code(self) -> OtherCode | None:
        """A sign that its config is read by other code than the framework that glu took it for."""
        declared = self.declared
        return declared.other_code if declared and declared.origin != "in-house" else None

    def asks_for(self, need: Need) -> bool:
        """Whether the user gave it, and so must hear if it can't be checked."""
        asked = self.asked
        given = {
            "--tp": asked.tp,
            "--ep": asked.ep,
            "--quant": asked.quant,
            "a budget": self.budget,
        }
        return bool(given.get(need))

    @cached_property
    def lacks(self) -> tuple[Need, ...]:
        """What neither the user nor the input gives."""
        own = self.constraints.targets[0]
        given: dict[Need, object] = {
            "--tp": own.tp or own.expert_tp,
            "--ep": own.ep,
            "--quant": own.quant,
            "a budget": self.budget,
            "a checkpoint": self.stored,
        }
        return tuple(need for need, value in given.items() if not value)

    def has(self, need: Need) -> bool:
        return need not in self.lacks

    def blocks(self) -> Iterator[tuple[Stack, Block]]:
        reading = self.reading
        return reading.model.blocks() if reading and reading.model else iter(())

    @cached_property
    def left_unquantized(self) -> set[int]:
        """The ids of the blocks that its quantizer passed over. A skip list can be very long."""
        if self.stored or not self.declared:
            return {id(block) for _, block in self.blocks() if dtype_spelt(block.storage or "")}
        from glucli.reading.exclusions import is_skipped

        skips = self.declared.quantizer.skips
        return {id(b) for stack, b in self.blocks() if stack.kind != "text" or is_skipped(b, skips)}

    def rewrite(self, block: Block, fact: Fact, value: int) -> Mapping[str, object]:
        """Return the keys that give a fact another value; none once it is trained."""
        return {} if self.trained else block.keys_for(fact, value)
