from rich.console import Console

from glucli.report.plot import line_plot


def drawn(curves, **options):
    console = Console(width=80)
    with console.capture() as capture:
        console.print(line_plot(curves, **options))
    return [row.rstrip() for row in capture.get().splitlines()]


def test_points_are_joined_and_the_first_curve_lies_on_top(monkeypatch):
    monkeypatch.setenv("COLUMNS", "34")
    curves = {"rising": ([0, 8], [0, 2]), "flat": ([0, 8], [0, 0])}
    assert drawn(curves, height=5, x_ticks=[0, 0.3, 8], y_ticks=[0, 2]) == [
        "2┤                     •••••••",
        " │       ••••••••••••••",
        "0┤•••••••+++++++++++++++++++++",
        " └┬┬─────────────────────────┬",
        "  0                          8",
        "   • rising   + flat",
    ]


def test_one_point_is_enough():
    assert "•" in drawn({"only": ([4], [1])}, height=4)[1]
