"""The widths that a model really builds, as the rules about sizes see them."""

from collections.abc import Iterator, Mapping
from itertools import product
from math import lcm

from msgspec import Struct, structs

from glucli.ffn.deployment import WidthRules
from glucli.ffn.dtypes import dtype_spelt
from glucli.ffn.model import Block, KeyPath, Stack
from glucli.ffn.released import released_with
from glucli.ffn.sizing import round_up
from glucli.ffn.targets import Target
from glucli.reading.quantizer import is_skipped
from glucli.rules.subject import Subject
from glucli.wording import change, listed

_WIDTH_NOUNS = {"dense": "d_ff", "routed": "expert width", "shared": "shared expert width"}


class Width(Struct, frozen=True):
    """The blocks whose d_ff is set in one place and that are deployed alike: one cause."""

    d_ff: int
    fit: WidthRules
    stack: Stack
    blocks: list[Block]

    @property
    def block(self) -> Block:
        return self.blocks[0]

    @property
    def gated(self) -> bool:
        return bool(self.block.unit.gated)

    @property
    def key(self) -> KeyPath | None:
        return self.block.key_of("d_ff")

    @property
    def in_side_tower(self) -> bool:
        """Vision and audio towers are borrowed whole, and quantizers usually skip them."""
        return self.stack.kind != "text"

    @property
    def name(self) -> str:
        """Name the width by the user's own key, where that key holds this very number."""
        evidence = self.block.evidence.get("d_ff")
        if evidence and evidence.key and not evidence.rewrite and isinstance(evidence.key[-1], str):
            return f"{evidence.key[-1]} {self.d_ff}"
        return f"{_WIDTH_NOUNS[self.block.role]} {self.d_ff}"

    def remedy(self, subject: Subject, multiple_of: int = 1) -> tuple[str, Mapping[str, object]]:
        """Return advice on reaching a working width, and the lines to write if it is a choice."""
        padded = round_up(self.d_ff, lcm(self.fit.working_step(), multiple_of))
        padding = f"pad the weights with zero channels to {self._against(padded)}"
        if subject.trained:
            return padding, {}
        nearest = self.fit.nearest(self.d_ff, gated=self.gated, multiple_of=multiple_of)
        advice = f"use {listed(map(self._against, nearest), 'or')}"
        if _is_released(subject):
            return f"before training, {advice}; after it, {padding}", {}
        return advice, subject.rewrite(self.block, "d_ff", nearest[0])

    def _against(self, other: int) -> str:
        return f"{other} ({change(other / self.d_ff - 1)})"


def widths(subject: Subject, target: Target | None = None) -> Iterator[Width]:
    """Yield each distinct width under a target, by default under each of the subject's own."""
    found: dict[tuple[object, ...], Width] = {}
    for each, (stack, block) in product([target] if target else subject.targets, subject.blocks()):
        d_model, d_ff = block.unit.d_model, block.unit.d_ff
        if d_model and d_ff and not _is_built_by_mistake(subject, block):
            skipped = is_quantized_as(subject, each) and _left_unquantized(subject, stack, block)
            own = structs.replace(each, quant=None) if skipped else each
            fit = WidthRules(d_model, block.role == "routed", own, subject.engine)
            cause = d_ff, fit, block.unit.gated, stack.kind != "text", block.key_of("d_ff")
            found.setdefault(cause, Width(d_ff, fit, stack, [])).blocks.append(block)
    return iter(found.values())


def _is_released(subject: Subject) -> bool:
    """A transformers config with a release's sizes most likely stands for its weights."""
    reading = subject.reading
    if not (reading and reading.family and reading.origin == "transformers"):
        return False
    return any(released_with(block.unit, reading.family) for _, block in subject.blocks())


def _is_built_by_mistake(subject: Subject, block: Block) -> bool:
    """A width that the author never meant has its own warning, and any other would mislead."""
    problems = subject.declared.problems if subject.declared else ()
    key = block.key_of("d_ff")
    return any(
        (remark.rule, remark.severity) == ("width-not-as-written", "warning")
        and key in (None, remark.at)  # A default width is reported at the activation.
        for remark in problems
    )


def is_quantized_as(subject: Subject, target: Target) -> bool:
    """The input is already in the target's scheme."""
    reading = subject.reading
    return bool(reading and target.quant and reading.target.quant == target.quant)


def _left_unquantized(subject: Subject, stack: Stack, block: Block) -> bool:
    if subject.stored or not subject.declared:
        return dtype_spelt(block.storage or "") is not None
    return stack.kind != "text" or is_skipped(block, subject.declared.quant_skips)
