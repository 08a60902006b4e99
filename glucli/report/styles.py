"""Colours: the terminal's own named ones, which suit light and dark themes."""

ACCENT = "bold cyan"
GOOD = "green"
CAUTION = "yellow"
BAD = "red"
QUIET = "dim"
MARKDOWN = {"markdown.code": "cyan"}  # Rich would put it on black.

Styled = str | tuple[str, str]
"""Text, alone or paired with its style."""


def unstyled(text: Styled) -> str:
    return text if isinstance(text, str) else text[0]
