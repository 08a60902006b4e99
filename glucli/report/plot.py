"""Plots in the terminal. Curves differ by their marks, so they read without colour too."""

import math
import shutil
from collections.abc import Mapping, Sequence
from itertools import cycle

from rich.console import Group, RenderableType
from rich.text import Text

from glucli.report.terminal import line

Curve = tuple[Sequence[float], Sequence[float]]

_PENS = (("•", "cyan"), ("+", "magenta"), ("×", "green"), ("○", "blue"))
_LEVELS = "▁▂▃▄▅▆▇█"


def line_plot(
    curves: Mapping[str, Curve],
    *,
    height: int = 14,
    x_ticks: Sequence[float] = (),
    y_ticks: Sequence[float] = (),
) -> RenderableType:
    """Draw named (xs, ys) curves on shared axes, the first on top, over a legend."""
    import plotext  # Slow to import, and few screens plot.

    figure = plotext.figure
    figure.clear()
    plotext.terminal.limit(False, False)
    figure.plot_size(min(76, max(30, shutil.get_terminal_size().columns - 4)), height)
    pens = dict(zip(curves, cycle(_PENS)))
    for name, (xs, ys) in reversed(list(curves.items())):
        figure.draw(figure.signal(list(xs), list(ys), marker=pens[name][0]).lines())
    for axis, ticks in (("x", x_ticks), ("y", y_ticks)):
        if ticks:
            figure.ruler(axis).ticks(list(ticks), [f"{tick:g}" for tick in ticks])
    canvas = Text(figure.build().string(colorless=True).rstrip(), no_wrap=True)
    for mark, colour in pens.values():
        canvas.highlight_words([mark], colour)
    legend = (piece for name, pen in pens.items() for piece in ("   ", pen, f" {name}"))
    return Group(canvas, line(*legend))


def sparkline(values: Sequence[float | None]) -> str:
    """Draw one bar for each value, up from zero; a missing or non-finite one is a question mark."""
    drawable = [value if value is not None and math.isfinite(value) else None for value in values]
    top = max(filter(None, drawable), default=1.0)
    return "".join(
        "?" if value is None else _LEVELS[round(max(0.0, value / top) * (len(_LEVELS) - 1))]
        for value in drawable
    )
