"""Rules on two checkpoints, which `glu diff` compares."""

from collections.abc import Iterator

from glucli.reading.problems import Problem
from glucli.results.diff import Comparison, FaultKind
from glucli.results.places import describe_places, grouped
from glucli.results.scan import CONVERT
from glucli.rules.rule import rule
from glucli.rules.unchecked import Unchecked
from glucli.wording import listed

_MOST_NAMED = 4
_ON_PURPOSE = "if that is deliberate, ignore structure-changed"


@rule("gate-up-swapped", severity="error", on=Comparison)
def gate_up_swapped(comparison: Comparison) -> Iterator[Problem]:
    """Gate and up hold each other's rows, in whole or in part.

    ## Why it matters
    Only the gate goes through the activation, so the model computes something else. The shapes
    are right and it loads without a word. It comes of fusing the two in one way and splitting
    them in another: halves in either order, alternating rows or blocks, or a pair of halves on
    each tensor-parallel rank. Biases can be mixed up by themselves.

    ## How to fix it
    Apply the rearrangement that the finding gives, or better, correct the converter with it.
    """
    return _problems(comparison, "gate-up-swapped")


@rule("matrix-transposed", severity="error", on=Comparison)
def matrix_transposed(comparison: Comparison) -> Iterator[Problem]:
    """A matrix matches the reference only once it is transposed.

    ## Why it matters
    Some formats store [out, in] and others [in, out]. A square matrix loads either way, and so
    does one that was reshaped where it should have been transposed.

    ## How to fix it
    Transpose it in the converter, and look for a `reshape` or `view` that stands in for that.
    """
    return _problems(comparison, "matrix-transposed")


@rule("experts-reordered", severity="error", on=Comparison)
def experts_reordered(comparison: Comparison) -> Iterator[Problem]:
    """Experts and their router are no longer in the same order.

    ## Why it matters
    Tokens go to experts that were trained on others. Experts that moved together with the
    router's rows are harmless, and get no finding. It is a warning if no router is found.

    ## How to fix it
    Restore the order. The usual cause is names sorted as text, which puts 10 before 2.
    """
    return _problems(comparison, "experts-reordered")


@rule("channels-misaligned", severity="error", on=Comparison)
def channels_misaligned(comparison: Comparison) -> Iterator[Problem]:
    """Channels were reordered in some of a unit's matrices, and not alike in the others.

    ## Why it matters
    A channel is a gate row, an up row and a down column. One permutation of all three changes
    nothing, and gets no finding. Anything less joins each channel's input to another's output.

    ## How to fix it
    Apply the same order to all three. Look for shards joined in the wrong order, or a
    quantizer's reordering that was undone on one side only.
    """
    return _problems(comparison, "channels-misaligned")


@rule("weights-damaged", severity="error", on=Comparison)
def weights_damaged(comparison: Comparison) -> Iterator[Problem]:
    """Part of a related model differs in a way that no rounding or training explains.

    ## Why it matters
    These are the marks of a faulty converter or quantizer: a matrix, row, bias, norm or router
    that is zero, NaN or unrelated; experts that copy one another; scales or zero points that
    don't belong to their values; inputs that were rescaled without their norm. A matrix that is
    only multiplied by a constant, or that changed far more than the others, is a warning, since
    that can be deliberate.

    ## How to fix it
    Convert again, and check the log for weights that were skipped or newly initialised.
    """
    advice = "no rearrangement mends it: convert again, and look for weights that were skipped"
    return _problems(comparison, "weights-damaged", advice)


@rule("structure-changed", severity="error", on=Comparison)
def structure_changed(comparison: Comparison) -> Iterator[Problem]:
    """The weights are related, but the layers, widths, experts, activation or routing differ.

    ## Why it matters
    The candidate no longer computes what the reference does. Each side's settings are taken as
    its own runtime will read them, so a GGUF can lose an activation or a routing setting that
    llama.cpp fixes for the architecture. Channels of zeros that only pad the width get no finding.

    ## How to fix it
    If the model was pruned or restacked on purpose, ignore this rule: what it kept is still
    compared. Otherwise correct the setting, or `glu audit` the candidate for a lost tensor.
    """
    advice = "unless that is deliberate, `glu audit` the candidate for lost or misshapen tensors"
    return _problems(comparison, "structure-changed", advice)


@rule("weights-changed", severity="warning", on=Comparison)
def weights_changed(comparison: Comparison) -> Iterator[Problem]:
    """Related weights moved further than their storage explains.

    ## Why it matters
    A conversion or a quantization should leave each matrix, norm and router within its format's
    error. Training, a merged adapter and the wrong revision of a model all move them further.
    In a quantized matrix glu also sees changes well under that error, because rounding keeps the
    weights that share a scale in order.

    ## How to fix it
    Compare against the checkpoint that the candidate was made from. If it was meant to change,
    ignore this rule: damage and swaps are still reported.
    """
    parts = grouped(comparison.movements, lambda movement: movement.part)
    alike = grouped(parts, lambda part: describe_places(each.place for each in parts[part]))
    if moved := [f"{listed(own)} in {where}" for where, own in alike.items()]:
        yield Problem(
            "weights moved further than storage explains: "
            + "; ".join(moved[:_MOST_NAMED] + ["and more"] * (len(moved) > _MOST_NAMED)),
            "if the candidate was trained or merged on purpose, ignore weights-changed",
        )


@rule("weights-unrelated", severity="warning", on=Comparison)
def weights_unrelated(comparison: Comparison) -> Iterator[Problem]:
    """No FFN matrix of the candidate resembles the reference's.

    ## Why it matters
    The two were trained apart, or a conversion kept nothing. Either way the comparison can't
    vouch for the candidate.

    ## How to fix it
    Check that the reference is the checkpoint that the candidate was made from. A quantizer that
    rotates the residual stream, as QuaRot does, also leaves nothing to recognise.
    """
    if comparison.likeness == "unrelated":
        yield Problem(
            "no FFN matrix resembles the reference's",
            "check that the reference is what the candidate was made from",
        )


def unchecked_in(comparison: Comparison) -> Iterator[Unchecked]:
    for unread in comparison.unread:
        yield Unchecked("the weights", str(unread), CONVERT)
    for omission in comparison.omissions:
        yield Unchecked(omission.what, omission.why, omission.help)


def _problems(comparison: Comparison, kind: FaultKind, advice: str = "") -> Iterator[Problem]:
    """Yield one problem for each set of places that met with the same thing."""
    faults = [fault for fault in comparison.faults if fault.kind == kind]
    for fault in faults:
        if fault.whole_stack:
            stack = "" if fault.place.stack == "text" else f"in the {fault.place.stack} stack, "
            yield Problem(stack + fault.what, _ON_PURPOSE)
    causes = grouped(
        (fault for fault in faults if not fault.whole_stack),
        lambda fault: (fault.what, _ON_PURPOSE if fault.deliberate else fault.mend, fault.certain),
    )
    alike = grouped(
        causes, lambda cause: (describe_places(f.place for f in causes[cause]), *cause[1:])
    )
    for (where, mend, certain), own in alike.items():
        what = "; ".join(cause[0] for cause in own)
        yield Problem(
            f"in {where}, {what}", mend or advice, severity=None if certain else "warning"
        )
