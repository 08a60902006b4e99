"""The screen of `glu probe`."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import RenderableType
from rich.text import Text

from glucli.report.plot import sparkline
from glucli.report.styles import ACCENT, BAD, CAUTION, GOOD, QUIET, Styled
from glucli.report.terminal import (
    add_row,
    facts,
    heading,
    line,
    share_bar,
    table,
)
from glucli.results.probe import Layer, Neuron, Probe, Promotion
from glucli.wording import plural

_TIGHT = 4  # Another text can easily give values this many times as large.
_MOST_BARS = 32
_MOST_BEFORE = 40


def probe_screen(result: Probe) -> Iterator[RenderableType]:
    if result.neuron:
        yield from _neuron(result.neuron)
    else:
        yield from _verdicts(result)
        yield from _layers(result.layers)
    source = result.text or "the bundled text"
    run = f"{plural(result.tokens, 'token')} of {source}, on {result.device} in {result.dtype}"
    yield from (line(), line((f"{result.model}: {run}.", QUIET)))
    yield from map(line, result.notes)


def _verdicts(result: Probe) -> Iterator[Text]:
    dead = sum(layer.dead_channels for layer in result.layers)
    channels = sum(layer.channels for layer in result.layers)
    fewest = min(layer.tokens for layer in result.layers)
    basis = plural(result.tokens, "token")
    if fewest < result.tokens:
        basis += f" (as few as {fewest:,} for an expert)"
    if dead:
        yield line((f"{dead:,} of {channels:,} channels never fired", ACCENT), f" on {basis}.")
    else:
        yield line((f"All {channels:,} channels fired", ACCENT), f" on {basis}.")
    if idle := sum(len(layer.experts.idle) for layer in result.layers if layer.experts):
        yield line((f"{plural(idle, 'expert')} got no token", CAUTION), ", and went unjudged.")

    worst = min(result.layers, key=lambda layer: layer.fp16_headroom or 0)
    where = f"{worst.stack} layer {worst.layer}"
    if worst.fp16_headroom is None:
        yield line((f"NaN or infinity appears in {where}.", f"bold {BAD}"))
    elif worst.fp16_headroom < 1:
        over = f"{_size(1 / worst.fp16_headroom)} times its limit"
        yield line(("float16 would overflow", f"bold {BAD}"), f": {where} reaches {over}.")
    else:
        style = CAUTION if worst.fp16_headroom < _TIGHT else GOOD
        room = f"{_size(worst.fp16_headroom)}×"
        yield line(
            ("float16 holds on this text", style), f": the least room is {room}, in {where}."
        )


def _layers(layers: Sequence[Layer]) -> Iterator[RenderableType]:
    for stack, group in groupby(layers, lambda layer: layer.stack):
        own = list(group)
        yield heading(stack.capitalize(), plural(len(own), "layer"))
        grid = table("Layer", "Open", "", "Sparse", "Dead", "Peak in", "Peak out", "fp16 room")
        for layer in own:
            add_row(
                grid,
                str(layer.layer),
                f"{layer.gates_open:.1%}",
                share_bar(layer.gates_open, 12),
                f"{layer.sparsity:.1%}",
                (f"{layer.dead_channels:,}", CAUTION if layer.dead_channels else QUIET),
                _size(layer.max_abs_hidden),
                _size(layer.max_abs_output),
                _headroom(layer.fp16_headroom),
            )
        yield grid
        if any(layer.experts for layer in own):
            yield heading("Expert load", "in tokens; 1× is an even share")
            yield _loads(own)
    yield line()
    yield line(("Open: values above 0 entering the activation.", QUIET))
    yield line(("Sparse: values entering down that are under 1% of their token's largest.", QUIET))
    yield line(("Peaks: entering and leaving down. A dead channel may fire on other text.", QUIET))


def _size(value: float | None) -> str:
    if value is None:
        return "not finite"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def _headroom(times: float | None) -> Styled:
    if times is None or times < 1:
        return "overflows", f"bold {BAD}"
    return f"{_size(times)}×", CAUTION if times < _TIGHT else ""


def _loads(layers: Sequence[Layer]) -> RenderableType:
    grid = table("Layer", "Load by expert", "Busiest", "Least", "Most", "Idle", left=2)
    for layer in layers:
        if experts := layer.experts:
            load = experts.load
            step = -(-len(load) // _MOST_BARS)  # Many experts share a bar, which shows the busiest.
            add_row(
                grid,
                str(layer.layer),
                (
                    sparkline([max(load[at : at + step]) for at in range(0, len(load), step)]),
                    "cyan",
                ),
                f"#{load.index(max(load))} {experts.imbalance:.1f}×",
                f"{min(load):,}",
                f"{max(load):,}",
                (f"{len(experts.idle):,}", CAUTION if experts.idle else QUIET),
            )
    return grid


def _neuron(neuron: Neuron) -> Iterator[RenderableType]:
    expert = "" if neuron.expert is None else f", expert {neuron.expert}"
    title = f"Channel {neuron.channel} of {neuron.stack} layer {neuron.layer}{expert}"
    tokens = plural(neuron.tokens, "token")
    if neuron.contexts:
        peak = _size(neuron.contexts[0].value)
        yield line((title, ACCENT), f" reaches {peak} over {tokens}.")
        yield heading("What fires it", "the key")
        grid = table("Value", "Context", left=2)
        lead = min(_MOST_BEFORE, max(len(each.before) for each in neuron.contexts))
        for each in neuron.contexts:
            token = (f"[{each.token}]", ACCENT)
            before = each.before[-_MOST_BEFORE:].rjust(lead)
            add_row(grid, _size(each.value), line(before, token, each.after[:14]))
        yield grid
    else:
        yield line((title, ACCENT), f" never fired on {tokens}.")
    yield heading("What it writes", "its down column against the output embedding")
    if neuron.promoted:
        yield facts(
            ("Positive", _tokens(neuron.promoted)), ("Negative", _tokens(neuron.suppressed))
        )
    else:
        yield line("Unknown: this channel doesn't write to a trained vocabulary head.")


def _tokens(promotions: Sequence[Promotion]) -> str:
    return "promotes " + ", ".join(f'"{each.token}"' for each in promotions)
