"""Styled text. Colours are the terminal's own named ones, which suit light and dark themes."""

from msgspec import Struct

ACCENT = "bold cyan"
GOOD = "green"
CAUTION = "yellow"
BAD = "red"
QUIET = "dim"
MARKDOWN = {"markdown.code": "cyan", "markdown.h2": "bold"}  # Rich would put code on black.

Styled = str | tuple[str, str]
"""Text, alone or paired with its style."""


class TextTable(Struct):
    headers: list[str]
    rows: list[list[Styled]]
    left: int
    """How many columns are words, not figures."""
    spare: tuple[str, ...] = ()
    """The columns that follow from the others, to leave out in this order if there is no room."""


def unstyled(text: Styled) -> str:
    return text if isinstance(text, str) else text[0]
