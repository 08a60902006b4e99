"""Rules on a checkpoint's values, which `glu audit --deep` reads."""

from collections.abc import Iterator

from glucli.reading.problems import Problem
from glucli.results.places import describe_places, grouped
from glucli.results.scan import CONVERT, FP16_MAX, Defect, DefectKind, Scan
from glucli.rules.rule import rule
from glucli.rules.unchecked import Unchecked
from glucli.wording import listed, percent, plural, ranges

_TOO_MANY_DEAD = 0.25


@rule("non-finite-weights", severity="error", on=Scan)
def non_finite_weights(scan: Scan) -> Iterator[Problem | Unchecked]:
    """A weight, bias, scale or router holds NaN or infinity.

    ## Why it matters
    One such value spreads to every later layer, for each token that reaches it. In a quantized
    file one bad scale spoils its whole group. `glu audit --deep` reads every value to find it.

    ## How to fix it
    Audit the checkpoint that this one was made from. If that is sound, convert it again: the
    usual causes are a cast to float16 and a group of zeros that was divided by its own scale.
    """
    yield from _unread(scan)
    if found := _defects(scan, "non-finite"):
        yield Problem(
            f"{plural(_count(found), 'value is', 'values are')} NaN or infinite in {_where(found)}",
            f"{_first(found)}; audit the checkpoint that this was made from, then convert again",
        )


@rule("zero-weights", severity="error", on=Scan)
def zero_weights(scan: Scan) -> Iterator[Problem]:
    """A whole matrix, or one expert's share of it, is zero.

    ## Why it matters
    The unit's output no longer depends on its input, and the checkpoint still loads. It is only
    a warning when just the down matrices of some layers are zero: that is how layers are added
    to a trained model without changing what it computes.

    ## How to fix it
    Save or convert again, and check that every rank wrote its part of the weights.
    """
    by_layer = grouped(_defects(scan, "zero"), lambda d: (d.place.stack, d.place.layer))
    fresh: list[Defect] = []
    lost: list[Defect] = []
    for layer in scan.layers:
        own = by_layer.get((layer.stack, layer.layer), [])
        only_down = [defect.matrices for defect in own] == [("down",)] * layer.units
        (fresh if only_down and len(by_layer) < len(scan.layers) else lost).extend(own)
    if lost:
        yield Problem(
            f"{_matrices(lost)} weights are all zero in {_where(lost)}",
            f"{_first(lost)}; save or convert again, and check that every rank wrote its part",
        )
    if fresh:
        yield Problem(
            f"down weights are all zero in {_where(fresh)}",
            f"{_first(fresh)}; that is right only for a layer that is added and not yet trained",
            severity="warning",
        )


@rule("copied-experts", severity="warning", on=Scan)
def copied_experts(scan: Scan) -> Iterator[Problem]:
    """Routed experts of one layer have the same weights.

    ## Why it matters
    The router then chooses among equals, and what the other experts had learnt is lost. It happens
    when a converter writes one expert under every name, or one rank's experts for every rank.

    ## How to fix it
    Convert or merge the checkpoint again. Ignore this rule for a dense model that was just
    upcycled, whose experts start as copies.
    """
    if found := _defects(scan, "copied"):
        yield Problem(
            f"{plural(len(found), 'expert is a copy', 'experts are copies')} of another, "
            f"in {_where(found)}",
            f"see {found[0].tensor}, which repeats expert {found[0].first[0]}; "
            "unless the model was just upcycled, convert or merge it again",
        )


@rule("dead-channels", severity="note", on=Scan)
def dead_channels(scan: Scan) -> Iterator[Problem]:
    """Some channels have a gate row, up row or down column of zeros.

    ## Why it matters
    Such a channel costs memory and time, and adds nothing that depends on the input. It is a
    warning above a quarter of a layer. Channels a thousand times smaller than the others get a
    note. Channels that are zero in every matrix and every layer are padding, and get nothing.

    ## How to fix it
    If the model was not pruned, `glu diff` it against its source. Weights can't show a channel
    that never fires on real text; `glu probe` does.
    """
    shares = {
        (each.stack, each.layer): each.dead_channels / each.channels
        for each in scan.layers
        if each.channels
    }

    def share(defect: Defect) -> float:
        return shares[defect.place.stack, defect.place.layer]

    for many, found in grouped(_defects(scan, "dead"), lambda d: share(d) > _TOO_MANY_DEAD).items():
        yield Problem(
            f"{plural(_count(found), 'channel is', 'channels are')} dead in {_where(found)} "
            f"(up to {percent(max(map(share, found)))} of a layer)",
            f"{_channels(found[0], 'zero')}; unless it was pruned, compare with `glu diff`",
            severity="warning" if many else None,
        )
    if found := _defects(scan, "faint"):
        yield Problem(
            f"{plural(_count(found), 'channel is', 'channels are')} nearly zero in {_where(found)}",
            f"{_channels(found[0], 'tiny')}; `glu probe` shows whether they fire",
        )


@rule("fp16-unsafe-weights", severity="warning", on=Scan)
def fp16_unsafe_weights(scan: Scan) -> Iterator[Problem]:
    """Some weights would not survive a cast to float16.

    ## Why it matters
    float16 ends at 65,504, and anything larger becomes infinity. A matrix whose values are
    around a millionth loses most of its digits instead, which is a note. Many runtimes and
    quantizers cast to float16 without being asked.

    ## How to fix it
    Keep the model in bfloat16 or float32. A trained weight is rarely this large, so check with
    `glu diff` that it is not corrupt.
    """
    if found := _defects(scan, "fp16-overflow"):
        yield Problem(
            f"{plural(_count(found), 'value exceeds', 'values exceed')} float16's {FP16_MAX:,.0f} "
            f"in {_where(found)}",
            f"{_first(found)}; keep the model in bfloat16 or float32",
        )
    if found := _defects(scan, "fp16-underflow"):
        yield Problem(
            f"{_matrices(found)} weights are too small for float16 in {_where(found)}",
            f"{_first(found)}; keep the model in bfloat16 or float32",
            severity="note",
        )


def _unread(scan: Scan) -> Iterator[Unchecked]:
    for unread in scan.unread:
        yield Unchecked("--deep", str(unread), CONVERT)
    if scan.partial or not scan.layers:
        why = "the values of an FFN whose matrices are missing, or of unknown size, were not read"
        yield Unchecked("--deep", why, f"if the model is quantized, {CONVERT}")


def _defects(scan: Scan, kind: DefectKind) -> list[Defect]:
    return [defect for defect in scan.defects if defect.kind == kind]


def _count(defects: list[Defect]) -> int:
    return sum(defect.count for defect in defects)


def _where(defects: list[Defect]) -> str:
    return describe_places(defect.place for defect in defects)


def _matrices(defects: list[Defect]) -> str:
    return listed(dict.fromkeys(matrix for defect in defects for matrix in defect.matrices))


def _first(defects: list[Defect]) -> str:
    first = defects[0]
    at = f", at {list(first.first)} of the {first.matrices[0]} matrix" if first.first else ""
    return f"see {first.tensor}{at}"


def _channels(defect: Defect, state: str) -> str:
    noun = "channel" if defect.count == 1 else "channels"
    more = ", …" if defect.count > len(defect.first) else ""
    return (
        f"in {describe_places([defect.place])}, the {listed(defect.matrices, 'or')} weights of "
        f"{noun} {ranges(defect.first, most=len(defect.first))}{more} are {state}"
    )
