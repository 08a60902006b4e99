"""Rules about the width that somebody chose."""

from collections.abc import Iterator
from pathlib import PurePath

from glucli.ffn.deployment import ESSENTIAL_MULTIPLE, PREFERRED_MULTIPLE
from glucli.ffn.released import released_with
from glucli.reading.problems import Problem
from glucli.rules.rule import rule
from glucli.rules.subject import Subject
from glucli.rules.widths import Width, widths
from glucli.wording import listed, ratio, rounded


@rule("gated-width-not-reduced", severity="warning")
def gated_width_not_reduced(subject: Subject) -> Iterator[Problem]:
    """A gated FFN kept the width of a plain one.

    ## Why it matters
    A gated FFN has three matrices where a plain one has two. At the same width it has 50% more
    parameters, memory and FLOPs, and a comparison of the two is no longer fair. Equal cost
    needs two thirds of the width: 8d/3 in place of 4d.

    The rule fires on a dense gated FFN of exactly 4d, and with `--base` on any FFN that gained
    a gate and kept its width. It is only a note where the width is no longer a choice: beside
    trained weights, in a vision or audio tower, at a class's own default sizes, at the sizes
    of a released model of the same family, in a model published with its own code (`auto_map`),
    and where the width varies by layer.

    ## How to fix it
    Use the width in the message. If you want the larger network, as Llama 3.2 1B and Gemma 2
    do, ignore the rule for that file.
    """
    for width in widths(subject, max(subject.targets, key=lambda target: target.tp or 1)):
        d_model, block = width.fit.d_model, width.block
        at_4d = width.d_ff == 4 * d_model
        if block.role != "dense" or not width.gated or not (at_4d or _gained_gate(subject, width)):
            continue
        better = width.fit.recommend(2 * width.d_ff / 3, gated=True)
        at = block.key_of("d_ff", "gated", "activation", "d_model")
        what = f"{block.unit.title} at {ratio(width.d_ff, d_model)} ({width.name})"
        if reason := _settled(subject, width) or _graded(subject, width):
            message = f"{what} has 50% more parameters than a plain FFN of that width"
            yield Problem(message, f"nothing to change: {reason}", at, severity="note")
            continue
        unless = " unless your code takes two thirds" if _is_own_ratio(subject, width) else ""
        yield Problem(
            f"{what}: +50% parameters{unless}; use {better}",
            f"to keep it, {_how_to_accept(subject)} (the third matrix adds {_extra_params(width)})",
            at,
            "three matrices at a width meant for two",
            subject.rewrite(block, "d_ff", better),
        )


def _gained_gate(subject: Subject, width: Width) -> bool:
    before = subject.previous.model if subject.previous else None
    return before is not None and any(
        (block.unit.gated, block.unit.d_model, block.unit.d_ff)
        == (False, width.fit.d_model, width.d_ff)
        for stack, block in before.blocks()
        if stack.name == width.stack.name
    )


def _settled(subject: Subject, width: Width) -> str | None:
    """Say why this width is not the user's to choose."""
    reading = subject.reading
    if subject.trained:
        return "the weights are already trained"
    if reading is None or _gained_gate(subject, width):
        return None
    if width.in_side_tower:
        return f"{width.stack.kind} towers are usually taken as they are"
    # A trainer names no family, and its SwiGLU model is built as a Llama is.
    like_llama = reading.origin != "in-house" and width.block.unit.activation == "silu"
    family = reading.family or ("llama" if like_llama else None)
    if family and (models := released_with(width.block.unit, family)):
        return f"these are the sizes of {listed(models)}"
    if reading.class_defaults:
        return f"these are the default sizes of {reading.family}"
    if subject.document and "auto_map" in subject.document.data:
        return "the model is published with code of its own"
    return None


def _graded(subject: Subject, width: Width) -> str | None:
    dense = {block.unit.d_ff for block in width.stack.blocks if block.role == "dense"}
    chosen = len(dense) > 1 and not _gained_gate(subject, width)
    return "the widths are chosen layer by layer" if chosen else None


def _is_own_ratio(subject: Subject, width: Width) -> bool:
    """In-house code may scale a ratio, as DINOv2 does, or a width that the file leaves out."""
    evidence = width.block.evidence.get("d_ff")
    in_house = subject.declared is not None and subject.declared.origin == "in-house"
    return in_house and evidence is not None and evidence.rewrite is not None


def _extra_params(width: Width) -> str:
    matrix = width.fit.d_model * width.d_ff
    if units := sum(block.count or 0 for block in width.blocks):
        return f"{rounded(units * matrix)} parameters"
    return f"{rounded(matrix)} parameters a layer"


def _how_to_accept(subject: Subject) -> str:
    if subject.document and subject.document.syntax in ("yaml", "toml"):
        return "end the line with # glu: ignore[gated-width-not-reduced]"
    if subject.document and subject.document.syntax == "shell":
        return "add the line # glu: file-ignore[gated-width-not-reduced]"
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

    ## How to fix it
    Round the width to one in the message. Trained weights can be padded with zero channels,
    which leaves their output unchanged.
    """
    for width in widths(subject):
        ranks = width.fit.ranks
        share = width.d_ff // ranks
        if share % PREFERRED_MULTIPLE == 0 or width.fit.blocker(width.d_ff):
            continue
        slow = share % ESSENTIAL_MULTIPLE != 0
        fixed = width.in_side_tower or (ranks == 1 and _settled(subject, width))
        multiple = ESSENTIAL_MULTIPLE if slow else PREFERRED_MULTIPLE
        split = f" leaves {share} on each of {ranks} ranks, which" if ranks > 1 else ""
        small = slow and share < 8 * PREFERRED_MULTIPLE  # A step of 64 would change it too much.
        advice, fix = width.remedy(subject, 1 if small else PREFERRED_MULTIPLE * ranks)
        yield Problem(
            f"{width.name}{split} is not a multiple of {multiple}",
            advice,
            width.block.key_of("d_ff", "d_model"),
            "slow on tensor cores" if slow else "",
            fix,
            None if slow and not fixed else "note",
        )
