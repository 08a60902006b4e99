"""A page of the manual on the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.markdown import Markdown

from glucli.report.plot import line_plot
from glucli.report.styles import ACCENT, QUIET
from glucli.report.terminal import line
from glucli.results.explain import Explanation


def explain_screen(page: Explanation) -> Iterator[RenderableType]:
    title, _, body = page.markdown.partition("\n")
    yield line((title.removeprefix("# "), ACCENT))
    yield line()
    yield Markdown(body, code_theme="ansi_light")
    if page.curves:
        top = round(max(max(values) for values in page.curves.values()))
        curves = {name: (page.inputs, values) for name, values in page.curves.items()}
        yield line()
        yield line_plot(curves, height=17, x_ticks=range(-4, 3), y_ticks=range(top + 1))
    if page.see_also:
        yield line()
        yield line(("More: glu explain ", QUIET), " | ".join(page.see_also))
