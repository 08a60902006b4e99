"""Each layer's output error on the terminal, and the layers that most need precision."""

from collections.abc import Iterator
from math import ceil, floor, log10
from statistics import median

from rich.console import RenderableType

from glucli.report.plot import line_plot
from glucli.report.styles import BAD, CAUTION, Styled
from glucli.report.terminal import facts, heading, indented, line
from glucli.results.diff import Comparison, LayerComparison
from glucli.results.places import grouped
from glucli.wording import listed, numbered, percent

_VISIBLE = 1e-4  # Under this, it is the rounding of the run itself.
_STANDS_OUT = 1.15
_WORTH_MORE_BITS = 0.02
_MOST_TO_KEEP = 4
_HIGHEST_PLOTTED = 10  # As far as `percent` goes.


def output_errors(weights: Comparison) -> Iterator[RenderableType]:
    advise = weights.quantized and not weights.faults  # More bits mend no swap.
    stacks = grouped(weights.layers, lambda layer: layer.stack)
    for stack, layers in stacks.items():
        errors = {each.layer: each.output_error for each in layers if each.output_error is not None}
        yield heading("Output error", stack * (len(stacks) > 1))
        if len(errors) > 1 and max(errors.values()) > _VISIBLE:
            yield indented(_plot([layer for layer in layers if layer.layer in errors]))
            yield line()
        yield indented(facts(*_figures(errors, advise=advise), *_failures(layers)))


def _plot(layers: list[LayerComparison]) -> RenderableType:
    numbers = [layer.layer for layer in layers]
    output = [_plotted(layer.output_error) for layer in layers]
    weights = [_plotted(layer.error) for layer in layers]
    top = max(*output, *weights)
    step = _round_step(top / 4)
    y_ticks = [step * tick for tick in range(ceil(top / step) + 1)]
    return line_plot(
        {"output, % by layer": (numbers, output), "weights": (numbers, weights)},
        height=3 * len(y_ticks),
        x_ticks=numbers[:: max(1, round(_round_step(len(numbers) / 16)))],
        y_ticks=y_ticks,
    )


def _plotted(error: float | None) -> float:
    return 100 * min(error or 0, _HIGHEST_PLOTTED)


def _round_step(least: float) -> float:
    unit = 10.0 ** floor(log10(least))
    return next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)


def _figures(errors: dict[int, float], *, advise: bool) -> Iterator[tuple[str, Styled]]:
    if not errors:
        return
    worst = sorted(errors, key=errors.__getitem__, reverse=True)
    if errors[worst[0]] <= _VISIBLE:
        yield "largest", percent(errors[worst[0]]) if errors[worst[0]] else "none"
        return
    usual = median(errors.values())
    yield "largest", f"{percent(errors[worst[0]])} in layer {worst[0]}; median {percent(usual)}"
    if advise:
        least = max(_WORTH_MORE_BITS, _STANDS_OUT * usual)
        kept = [each for each in worst[:_MOST_TO_KEEP] if errors[each] > least]
        named = listed(f"{each} ({percent(errors[each])})" for each in kept)
        advice = f"layer{'s' * (len(kept) > 1)} {named} in higher precision"
        yield "keep", advice if kept else "no layer stands out as needing higher precision"


def _failures(layers: list[LayerComparison]) -> Iterator[tuple[str, Styled]]:
    if damaged := [layer.layer for layer in layers if layer.output_damaged]:
        yield "damaged", (numbered("layer", damaged), BAD)
    if missed := [layer.layer for layer in layers if layer.output_limit is None]:
        yield "not run", (numbered("layer", missed), CAUTION)
