"""Rules on two checkpoints, which `glu diff` compares."""

from collections.abc import Iterator

from glucli.reading.problems import Problem
from glucli.results.diff import Comparison, FaultKind
from glucli.results.places import describe_places, grouped
from glucli.rules.rule import rule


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
    router's rows are harmless, and get no finding. It is a warning if the router can't be read.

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
    """Part of a related model is zero, NaN or unlike the reference, and no reordering mends it.

    ## Why it matters
    Neither rounding nor fine-tuning replaces one matrix, bias or channel and spares the rest.
    A matrix that is only multiplied by a constant, or that changed far more than the others, is
    a warning, since that can be deliberate.

    ## How to fix it
    Convert again, and check the log for weights that were skipped or newly initialised.
    """
    advice = "no rearrangement mends it: convert again, and look for weights that were skipped"
    return _problems(comparison, "weights-damaged", advice)


@rule("structure-changed", severity="error", on=Comparison)
def structure_changed(comparison: Comparison) -> Iterator[Problem]:
    """The weights are related, but an FFN was added, lost, or given another shape or activation.

    ## Why it matters
    The candidate no longer computes what the reference does. Channels of zeros that only pad
    the width, and a whole tower that one side leaves out, get no finding.

    ## How to fix it
    Unless the model was pruned or grown on purpose, `glu audit` the candidate: it may lack a
    tensor, or be one tensor-parallel slice.
    """
    advice = "unless that is deliberate, `glu audit` the candidate for lost or misshapen tensors"
    return _problems(comparison, "structure-changed", advice)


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


@rule("weights-not-compared", severity="note", on=Comparison)
def weights_not_compared(comparison: Comparison) -> Iterator[Problem]:
    """Some weights are in a format that glu can't dequantize.

    ## Why it matters
    Their shapes and scales were checked, but a swap or a reordering among them would go unseen.
    With `--fail-on note`, a comparison that is incomplete fails.

    ## How to fix it
    Dequantize them with the tool that packed them, and compare that copy.
    """
    for unread in comparison.unread:
        yield Problem(
            f"did not read {unread}",
            "dequantize them with the tool that packed them, and compare that copy",
        )


def _problems(comparison: Comparison, kind: FaultKind, advice: str = "") -> Iterator[Problem]:
    """Yield one problem for each set of places that met with the same thing."""
    faults = (fault for fault in comparison.faults if fault.kind == kind)
    causes = grouped(faults, lambda fault: (fault.what, fault.mend, fault.certain))
    alike = grouped(
        causes, lambda cause: (describe_places(f.place for f in causes[cause]), *cause[1:])
    )
    for (where, mend, certain), own in alike.items():
        what = "; ".join(cause[0] for cause in own)
        yield Problem(
            f"in {where}, {what}", mend or advice, severity=None if certain else "warning"
        )
