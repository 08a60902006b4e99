"""Rules about the width that somebody chose."""

from collections.abc import Iterator
from math import lcm
from pathlib import PurePath

from msgspec import structs

from glucli.ffn.deployment import ESSENTIAL_MULTIPLE, PREFERRED_MULTIPLE
from glucli.ffn.model import Block, Stack
from glucli.ffn.released import released_shaped, released_with
from glucli.ffn.sizing import neighbours
from glucli.reading.problems import Problem
from glucli.reading.reading import MayShrink
from glucli.rules.rule import rule
from glucli.rules.subject import Subject
from glucli.rules.widths import Width, whole_heads, widths
from glucli.wording import listed, ratio, rounded

_SMALLEST_REAL_D_MODEL = 256  # Below it, a model is a test fixture.


@rule("gated-width-not-reduced", severity="warning")
def gated_width_not_reduced(subject: Subject) -> Iterator[Problem]:
    """A gated FFN kept the width of a plain one.

    ## Why it matters
    A gated FFN has three matrices where a plain one has two. At the same width it has 50% more
    parameters, memory and FLOPs, and a comparison of the two is no longer fair. Equal cost
    needs two thirds of the width: 8d/3 in place of 4d.

    The rule fires on a dense gated FFN of exactly 4d, and with `--base` on any FFN that gained
    a gate and kept its width. It is only a note where the width is no longer a choice: beside
    trained weights, in a vision or audio tower, at a class's own default sizes, with the
    d_model, d_ff and depth of a released model, below a d_model of 256, where the width varies
    by layer, where it was already so at the `--base` revision, and where an in-house config
    gives a ratio and the project's code has a factor of 2/3 in a file that names it.

    ## How to fix it
    Use the width in the message. If you want the larger network, as Llama 3.2 1B and Gemma 2
    do, ignore the rule for that file. Your own code may take two thirds of what an in-house
    config says: `--build` shows the width that it really builds.
    """
    units = (block.unit for _, block in subject.blocks())
    if not (subject.previous or any(u.gated and u.d_ff == 4 * (u.d_model or 0) for u in units)):
        return
    history, stacks = _History(subject), _stack_shapes(subject)
    # Advice holds under every target, so one of them is enough.
    for width in {(w.key, id(w.block)): w for w in widths(subject)}.values():
        d_model, block = width.fit.d_model, width.block
        if block.role != "dense" or not width.gated or not d_model:
            continue
        gained = history.had(width, gated=False) and not history.had(width, gated=True)
        if width.d_ff != 4 * d_model and not gained:
            continue
        at = block.key_of("d_ff", "gated", "activation", "d_model")
        what = f"{block.unit.title} at {ratio(width.d_ff, d_model)} ({width.name})"
        reason = _past_choosing(subject, d_model)
        if not (reason or gained):
            reason = _deliberate(subject, width, history, *stacks[id(width.stack)])
        if reason:
            message = f"{what} has 50% more parameters than a plain FFN of that width"
            advice = f"nothing to change: {reason}"
            yield Problem(message, advice, at, severity="note", actionable=False)
        else:
            yield structs.replace(_too_wide(subject, width, what), at=at)


def _too_wide(subject: Subject, width: Width, what: str) -> Problem:
    better = width.fit.recommend(2 * width.d_ff / 3, gated=True)
    advice = f"to keep it, {_how_to_accept(subject)} (the third matrix adds {_extra_params(width)})"
    unless = ""
    # DINOv2 takes two thirds of a ratio, and Modalities even of a written width.
    if subject.declared and subject.declared.origin == "in-house":
        evidence = width.block.evidence.get("d_ff")
        unless = " unless your code takes two thirds" if evidence and evidence.rewrite else ""
        advice += "; if your code takes two thirds itself, change nothing (--build tells)"
    return Problem(
        f"{what}: +50% parameters{unless}; use {better}",
        advice,
        label="three matrices at a width meant for two",
        instead=subject.rewrite(width.block, "d_ff", better),
    )


class _History:
    """The dense FFNs of the same config at the base revision."""

    def __init__(self, subject: Subject) -> None:
        model = subject.previous.model if subject.previous else None
        self._units = {
            (stack.name, block.unit.gated, block.unit.d_model, block.unit.d_ff)
            for stack, block in (model.blocks() if model else ())
            if block.role == "dense"
        }

    def had(self, width: Width, *, gated: bool) -> bool:
        return (width.stack.name, gated, width.fit.d_model, width.d_ff) in self._units


def _stack_shapes(subject: Subject) -> dict[int, tuple[int, bool]]:
    """Return each stack's depth, and whether its dense widths differ."""
    stacks = {id(stack): stack for stack, _ in subject.blocks()}
    return {
        key: (len(stack.layers), len({b.unit.d_ff for b in stack.blocks if b.role == "dense"}) > 1)
        for key, stack in stacks.items()
    }


def _past_choosing(subject: Subject, d_model: int) -> str | None:
    if subject.trained:
        return "the weights are already trained"
    return "a model this small is taken to be a toy" if _is_toy(d_model) else None


def _is_toy(d_model: int) -> bool:
    return 0 < d_model < _SMALLEST_REAL_D_MODEL


def _deliberate(
    subject: Subject, width: Width, history: _History, depth: int, graded: bool
) -> str | None:
    """Say why this width is no oversight."""
    reading = subject.reading
    family = reading.family if reading else None
    if width.in_side_tower:
        return f"{width.stack.kind} towers are usually taken as they are"
    if models := released_shaped(width.block.unit, depth, family):
        return f"these are the sizes of {listed(models)}"
    if reading and reading.class_defaults:
        return f"these are the default sizes of {family}"
    for doubt in reading.doubts if reading else ():
        if isinstance(doubt, MayShrink):
            return f"{doubt.what}, so the width is likely less (--build tells)"
    if history.had(width, gated=True):
        return "the width was already so at the base revision"
    return "the widths are chosen layer by layer" if graded else None


def _extra_params(width: Width) -> str:
    matrix = width.fit.d_model * width.d_ff
    if units := sum(block.count or 0 for block in width.blocks):
        return f"{rounded(units * matrix)} parameters"
    return f"{rounded(matrix)} parameters a layer"


def _how_to_accept(subject: Subject) -> str:
    if subject.document and subject.document.syntax == "shell":
        return "add the line # glu: file-ignore[gated-width-not-reduced]"
    if subject.document and subject.document.syntax != "json":
        return "end the line with # glu: ignore[gated-width-not-reduced]"
    pattern = "/".join(part for part in PurePath(subject.name).parts[-2:] if part != "..")
    return f'add under [tool.glu] per-file-ignores."**/{pattern}" = ["gated-width-not-reduced"]'


@rule("width-unaligned", severity="warning")
def width_unaligned(subject: Subject) -> Iterator[Problem]:
    """A width is not a multiple that matrix kernels run well on.

    ## Why it matters
    Tensor cores load 16 bytes at a time. A width that is not a multiple of 8 loses much of
    their speed: in Stas Bekman's measurement on an H100, 10922 (8d/3, truncated) ran at
    273 TFLOP/s and 10944 at about 395. That is a warning. Missing a multiple of 64 costs
    little, and is a note. With `--tp`, both apply to each rank's share.

    d_model is the other side of every FFN matrix, and gets the warning too. Trained weights and
    vision and audio towers get a note, and a toy model, below a d_model of 256, nothing.

    ## How to fix it
    Round the width to one in the message. Trained weights can be padded with zero channels,
    which leaves their output unchanged.
    """
    every = [width for width in widths(subject) if not _is_toy(width.fit.d_model)]
    misses = [(width, width.fit.misses(width.d_ff)) for width in every]
    # A size that a target objects to has its finding already.
    blamed = {
        (side, width.block.key_of(side), width.d_ff if side == "d_ff" else width.fit.d_model)
        for width, missed in misses
        for side, need in missed.items()
        if need.effect != "padded" and side != "groups" and not width.guessed
    }
    for width in every:
        share = width.d_ff // width.fit.ranks
        if share % PREFERRED_MULTIPLE and ("d_ff", width.key, width.d_ff) not in blamed:
            yield _unaligned_d_ff(subject, width, share)
    for stack, block in subject.blocks():
        d_model = block.unit.d_model or 0
        slow = d_model % ESSENTIAL_MULTIPLE and not _is_toy(d_model)
        if slow and ("d_model", block.key_of("d_model"), d_model) not in blamed:
            yield _unaligned_d_model(subject, stack, block, d_model)


def _unaligned_d_ff(subject: Subject, width: Width, share: int) -> Problem:
    ranks, slow = width.fit.ranks, share % ESSENTIAL_MULTIPLE != 0
    fixed = width.in_side_tower or width.guessed or (ranks == 1 and _is_given(subject, width.block))
    multiple = ESSENTIAL_MULTIPLE if slow else PREFERRED_MULTIPLE
    split = f" leaves {share} on each of {ranks} ranks, which" if ranks > 1 else ""
    small = slow and share < 8 * PREFERRED_MULTIPLE  # A step of 64 would change it too much.
    advice, fix = width.remedy(subject, 1 if small else PREFERRED_MULTIPLE * ranks)
    return Problem(
        f"{width.name}{split} is not a multiple of {multiple}",
        advice,
        width.block.key_of("d_ff", "d_model"),
        "slow on tensor cores" if slow else "",
        fix,
        None if slow and not fixed else "note",
    )


def _unaligned_d_model(subject: Subject, stack: Stack, block: Block, d_model: int) -> Problem:
    fixed = stack.kind != "text" or block.guesses("d_model") or _is_given(subject, block)
    step = subject.constraints.d_model_step(routed=block.role == "routed")
    others = listed(neighbours(d_model, lcm(step, whole_heads(stack, d_model))), "or")
    return Problem(
        f"d_model {d_model} is not a multiple of {ESSENTIAL_MULTIPLE}",
        "nothing to change: the weights are already trained"
        if subject.trained
        else f"use {others}",
        block.key_of("d_model"),
        "slow on tensor cores",
        severity="note" if fixed else None,
        actionable=not (fixed and subject.trained),
    )


def _is_given(subject: Subject, block: Block) -> bool:
    """The sizes are those of weights that exist, here or where the config was published."""
    reading = subject.reading
    if subject.trained or (subject.document and "auto_map" in subject.document.data):
        return True
    return bool(reading and reading.family and released_with(block.unit, reading.family))
