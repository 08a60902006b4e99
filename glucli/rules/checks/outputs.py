"""Rules on what two checkpoints' FFNs return, which `glu diff --run` measures."""

from collections.abc import Iterator

from glucli.reading.problems import Problem
from glucli.results.diff import Comparison, LayerComparison
from glucli.results.places import Place, describe_places
from glucli.rules.rule import rule
from glucli.wording import percent


@rule("output-damaged", severity="error", on=Comparison)
def output_damaged(comparison: Comparison) -> Iterator[Problem]:
    """On real inputs, a layer's output moved far more than its storage explains.

    ## Why it matters
    Weight error doesn't predict damage. A sound format moves an FFN's output by about twice its
    weight error. Clipping a few of the largest weights hardly shows in that error, and can ruin
    the output. Only `glu diff --run` measures this.

    ## How to fix it
    Mend any other finding first. Then quantize those layers again without clipping, or keep them
    in higher precision. If the candidate was trained or pruned on purpose, ignore this rule.
    """
    damaged = [layer for layer in comparison.layers if layer.output_damaged]
    ruined = [layer for layer in damaged if layer.output_error is None]
    if ruined:
        advice = "`glu audit --deep` the candidate for weights or scales that are not finite"
        yield Problem(f"in {_where(ruined)}, the output holds NaN or infinity", advice)
    if moved := [layer for layer in damaged if layer.output_error is not None]:
        worst = max(moved, key=_error)
        amount = percent(_error(worst))
        if len(moved) > 1:
            amount = f"up to {amount} ({_where([worst])})"
        yield Problem(
            f"in {_where(moved)}, the output moved by {amount}, where storage explains at most "
            + percent(worst.output_limit or 0),
            "mend the other errors first"
            if comparison.faults
            else "look for clipped or altered weights there, or keep them in higher precision",
        )


def _error(layer: LayerComparison) -> float:
    return max(layer.output_error or 0, layer.token_error or 0)


def _where(layers: list[LayerComparison]) -> str:
    return describe_places(Place(layer.stack, layer.layer, "dense") for layer in layers)
