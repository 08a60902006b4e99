"""The widths that a model really builds, as the rules about sizes see them."""

import shlex
from collections.abc import Mapping
from math import lcm
from pathlib import Path

from msgspec import Struct, structs

from glucli.ffn.constraints import Constraints
from glucli.ffn.deployment import WidthRules
from glucli.ffn.model import Block, KeyPath, Stack
from glucli.ffn.released import released_with
from glucli.ffn.schemes import SCHEMES
from glucli.ffn.sizing import round_up
from glucli.ffn.targets import Target, Targets
from glucli.rules.subject import Subject
from glucli.wording import change, listed

_WIDTH_NOUNS = {"dense": "d_ff", "routed": "expert width", "shared": "shared expert width"}

_Kind = tuple[int, bool, bool]
"""All that a block's needs depend on: its d_model, and whether it is routed, and gated."""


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
    def guessed(self) -> bool:
        return self.block.guesses("d_ff") or self.block.guesses("d_model")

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

    def with_step(self, step: int) -> "Width":
        if self.fit.common_step % step == 0:
            return self
        fit = structs.replace(self.fit, common_step=lcm(self.fit.common_step, step))
        return structs.replace(self, fit=fit)

    def remedy(self, subject: Subject, multiple_of: int = 0) -> tuple[str, Mapping[str, object]]:
        """Return advice on reaching a working width, and the lines to write if it is a choice.

        `multiple_of` asks for more than the targets do.
        """
        padded = round_up(self.d_ff, lcm(self.fit.working_step(), multiple_of or 1))
        flags = _target_flags(subject)
        if multiple_of:  # --d-ff widens only the main FFN.
            flags = f"--d-ff {padded}" if self._is_main(subject) else ""
        padding = _padding(subject, self._against(padded), flags)
        if subject.trained:
            return padding, {}
        nearest = self.fit.nearest(self.d_ff, gated=self.gated, multiple_of=multiple_of or 1)
        advice = f"use {listed(map(self._against, nearest), 'or')}"
        if _is_released(subject):
            return f"before training, {advice}; after it, {padding}", {}
        return advice, subject.rewrite(self.block, "d_ff", nearest[0])

    def _is_main(self, subject: Subject) -> bool:
        """It is the width of the first stack's largest FFN."""
        first, _ = next(subject.blocks())
        largest = max(first.blocks, key=lambda block: block.params or 0)
        return self.stack is first and self.d_ff == largest.unit.d_ff

    def _against(self, other: int) -> str:
        return f"{other} ({change(other / self.d_ff - 1)})"


def _padding(subject: Subject, width: str, flags: str) -> str:
    """`glu pad` takes a folder of unquantized safetensors."""
    reading, what, source = subject.reading, "weights", "MODEL"
    weights = subject.stored.weights if subject.stored else None
    if (reading and reading.quantized) or (weights and weights.index.format != "safetensors"):
        what, source = "original safetensors", "ORIGINAL"
    elif subject.trained and (path := Path(subject.name)).exists():
        source = shlex.quote(str(path.parent if path.is_file() else path))
    command = f": `glu pad {source} -o NEW {flags}`" if flags else ""
    return f"pad the {what} with zero channels to {width}{command}"


def _target_flags(subject: Subject) -> str:
    targets, flags = subject.constraints.targets, []
    for name in ("tp", "ep", "quant", "group_size"):
        if values := dict.fromkeys(filter(None, (getattr(target, name) for target in targets))):
            flags.append(f"--{name.replace('_', '-')} {','.join(map(str, values))}")
    return " ".join(flags + [f"--engine {subject.asked.engine}"] * bool(subject.asked.engine))


class WidthFinder:
    """Finds a subject's widths under any targets, working out the rest only once."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        mistaken = _built_by_mistake(subject)
        self._sized = [
            (stack, block, d_ff, key, _kind(block))
            for stack, block in subject.blocks()
            if (d_ff := block.unit.d_ff) and (key := block.key_of("d_ff")) not in mistaken
        ]
        self._sizes = {(d_ff, *kind) for _, _, d_ff, _, kind in self._sized}

    def all_fit(self, constraints: Constraints) -> bool:
        """Say that no width misses any need, which is far quicker than to list them."""
        for d_ff, d_model, routed, gated in self._sizes:
            for target in constraints.targets:
                if WidthRules(d_model, routed, target, constraints.engine, 1, gated).misses(d_ff):
                    return False
        return True

    def under(self, constraints: Constraints) -> list[Width]:
        own = {target for target in constraints.targets if is_quantized_as(self._subject, target)}
        fits: dict[_Kind, list[WidthRules]] = {}
        found: dict[tuple[object, ...], Width] = {}
        steps: dict[KeyPath | None, int] = {}
        for stack, block, d_ff, key, kind in self._sized:
            skipped = own and id(block) in self._subject.left_unquantized
            if kind not in fits:
                d_model, routed, gated = kind
                fits[kind] = constraints.rules(d_model, routed=routed, gated=gated)
            for each in fits[kind]:
                fit = unquantized(each) if skipped and each.target in own else each
                cause = d_ff, fit, block.unit.gated, stack.kind != "text", key
                found.setdefault(cause, Width(d_ff, fit, stack, [])).blocks.append(block)
                steps[key] = lcm(steps.get(key, 1), fit.common_step) if key else 1
        # One key may size both routed and shared experts, which are split differently.
        return [width.with_step(steps[width.key]) for width in found.values()]


def _kind(block: Block) -> _Kind:
    return block.unit.d_model or 0, block.role == "routed", block.unit.gated is not False


def widths(subject: Subject, constraints: Constraints | None = None) -> list[Width]:
    """Return each distinct width under each target, by default the subject's own."""
    return WidthFinder(subject).under(constraints or subject.constraints)


def unquantized(fit: WidthRules) -> WidthRules:
    return structs.replace(fit, target=structs.replace(fit.target, quant=None))


def whole_heads(stack: Stack, d_model: int) -> int:
    """Return what another d_model must be a multiple of, to keep the heads dividing it."""
    return stack.heads.count if stack.heads and d_model % stack.heads.count == 0 else 1


def _is_released(subject: Subject) -> bool:
    """The config has a release's sizes, and so most likely stands for its weights."""
    reading = subject.reading
    if not (reading and reading.family and reading.origin == "transformers"):
        return False
    return any(released_with(block.unit, reading.family) for _, block in subject.blocks())


def _built_by_mistake(subject: Subject) -> set[object]:
    """Return the keys of widths that the author never meant, which have their own warning.

    Any other would mislead, unless the user asked whether this very model fits a target.
    """
    problems = subject.declared.problems if subject.declared else ()
    keys = {p.at for p in problems if (p.rule, p.severity) == ("width-not-as-written", "warning")}
    # A default width has no key, and is reported at the activation.
    return {*keys, None} if keys and subject.asked == Targets() else set()


def is_quantized_as(subject: Subject, target: Target) -> bool:
    """The input is already in the target's scheme."""
    reading, scheme = subject.reading, SCHEMES.get(target.quant or "")
    stored = reading and reading.target.quant
    return bool(stored and scheme and stored in (scheme.name, scheme.base))
