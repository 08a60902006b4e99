"""The pieces that every screen is made of.

Nothing here reads markup, and all text passes through `printable`, so text from an input
stays text.
"""

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from glucli.report.styles import QUIET, Styled
from glucli.wording import printable


def line(*pieces: Styled) -> Text:
    """Join pieces of text, each plain or paired with a style."""
    styled = ((piece, "") if isinstance(piece, str) else piece for piece in pieces)
    return Text.assemble(*((printable(text), style) for text, style in styled))


def unbroken(text: Text) -> Text:
    """Paths and source lines must stay whole to be clicked or copied."""
    text.no_wrap, text.overflow = True, "ignore"
    return text


class Hanging:
    """A message whose further lines are indented, so that each message starts clear of the last."""

    def __init__(self, text: Text, indent: int = 2) -> None:
        self._text, self._indent = text, indent

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        first = self._text.wrap(console, options.max_width)[0]
        yield first
        if (rest := self._text[len(first) :]).plain.strip():
            rest = rest[len(rest) - len(rest.plain.lstrip()) :]
            yield Padding(rest, (0, 0, 0, self._indent))


def hanging(part: RenderableType) -> RenderableType:
    return Hanging(part) if isinstance(part, Text) and not part.no_wrap else part


def heading(title: str, aside: str = "") -> RenderableType:
    return Group(line(), Hanging(line((title, "bold"), (f"  {aside}" if aside else "", QUIET))))


def indented(content: RenderableType) -> RenderableType:
    return Padding(hanging(content), (0, 0, 0, 2))


def table(*headers: str, left: int = 1) -> Table:
    """Start a table whose first `left` columns are words and the rest figures."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, header in enumerate(headers):
        justify = "left" if position < left else "right"
        grid.add_column(line(header), justify=justify, overflow="fold")  # type: ignore[arg-type]
    return grid


def add_row(grid: Table, *cells: Styled | Text) -> None:
    grid.add_row(*(cell if isinstance(cell, Text) else line(cell) for cell in cells))


def facts(*rows: tuple[str, Styled | Text]) -> Table:
    """Lay out labelled values, one a line."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style=QUIET, no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in rows:
        add_row(grid, label, value)
    return grid


def share_bar(fraction: float, width: int = 20) -> Text:
    filled = round(min(1.0, fraction) * width)
    return line(("█" * filled, "cyan"), ("░" * (width - filled), QUIET))
