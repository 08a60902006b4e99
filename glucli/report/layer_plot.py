"""One figure for each layer as a line of bars, with some layers marked."""

from collections.abc import Sequence

from glucli.report.plot import sparkline

_MOST_BARS = 48  # With a label and a range, the line fits 80 columns.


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
