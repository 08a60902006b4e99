"""Plots in the terminal. Curves differ by their marks, so they read without colour too."""

import math
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle, pairwise

from rich.console import Group, RenderableType
from rich.text import Text

from glucli.report.terminal import line

Curve = tuple[Sequence[float], Sequence[float]]
Scale = Callable[[float], int]

_PENS = (("•", "cyan"), ("+", "magenta"), ("×", "green"), ("○", "blue"))
_LEVELS = "▁▂▃▄▅▆▇"  # A full block would touch the row above.
_MOST_BARS = 48  # With a label and a range, the line fits 80 columns.


def line_plot(
    curves: Mapping[str, Curve],
    *,
    height: int = 14,
    x_ticks: Sequence[float] = (),
    y_ticks: Sequence[float] = (),
) -> RenderableType:
    """Draw named (xs, ys) curves on shared axes, the first on top, over a legend."""
    labels = {tick: f"{tick:g}" for tick in y_ticks}
    margin = max(map(len, labels.values()), default=0)
    columns = min(76, max(30, shutil.get_terminal_size().columns - 4)) - margin - 1
    column = _scale([*x_ticks, *(x for xs, _ in curves.values() for x in xs)], columns)
    row = _scale([*y_ticks, *(y for _, ys in curves.values() for y in ys)], height - 2)
    pens = dict(zip(curves, cycle(_PENS)))
    marks = {
        (column(x), row(y)): pens[name][0]
        for name, curve in reversed(list(curves.items()))
        for x, y in _joined(curve, column)
    }
    ticked = {row(tick): f"{label}┤" for tick, label in labels.items()}
    rows = [
        ticked.get(y, "│").rjust(margin + 1)
        + "".join(marks.get((x, y), " ") for x in range(columns))
        for y in reversed(range(height - 2))
    ]
    rows += (" " * margin + text for text in _x_axis({column(x): x for x in x_ticks}, columns))
    canvas = Text("\n".join(map(str.rstrip, rows)), no_wrap=True)
    for mark, colour in pens.values():
        canvas.highlight_words([mark], colour)
    legend = (piece for name, pen in pens.items() for piece in ("   ", pen, f" {name}"))
    return Group(canvas, line(*legend))


def _scale(values: Sequence[float], cells: int) -> Scale:
    least, span = min(values), max(values) - min(values)
    return lambda value: round((value - least) / (span or 1) * (cells - 1))


def _joined(curve: Curve, column: Scale) -> Iterator[tuple[float, float]]:
    """Yield a curve's points, with one more in each column between two of them."""
    points = list(zip(*curve, strict=True))
    yield points[0]
    for (x0, y0), (x1, y1) in pairwise(points):
        steps = abs(column(x1) - column(x0))
        for step in range(1, steps + 1):
            yield x0 + (x1 - x0) * step / steps, y0 + (y1 - y0) * step / steps


def _x_axis(ticks: Mapping[int, float], columns: int) -> tuple[str, str]:
    labels = ""
    for column, tick in sorted(ticks.items()):
        start = max(0, column + 1 - len(f"{tick:g}") // 2)
        if not labels or start > len(labels):  # Leave out one that would touch its neighbour.
            labels = labels.ljust(start) + f"{tick:g}"
    return "└" + "".join("┬" if x in ticks else "─" for x in range(columns)), labels


def sparkline(values: Sequence[float | None]) -> str:
    """Draw one bar for each value, up from zero; a missing or non-finite one is a question mark."""
    drawable = [value if value is not None and math.isfinite(value) else None for value in values]
    top = max(filter(None, drawable), default=1.0)
    return "".join(
        "?" if value is None else _LEVELS[round(max(0.0, value / top) * (len(_LEVELS) - 1))]
        for value in drawable
    )


def layer_bars(values: Sequence[float | None], marked: Sequence[bool]) -> tuple[str, str]:
    """Return the bars and the line of marks under them.

    In a deep model a bar stands for several layers, and shows a marked one or else the largest.
    """
    step = -(-len(values) // _MOST_BARS)
    layers = list(zip(marked, values, strict=True))
    shown = [
        max(layers[start : start + step], key=lambda layer: (layer[0], layer[1] or 0))
        for start in range(0, len(layers), step)
    ]
    marks = "".join("^" if mark else " " for mark, _ in shown)
    return sparkline([value for _, value in shown]), marks
