"""The comments of a config. A # inside a string starts none."""

import re
from bisect import bisect
from collections.abc import Iterator
from importlib import import_module

from msgspec import Struct

from glucli.formats.text.document import Document, Span

# Quotes are followed within a line only: a here-document's lone apostrophe must not hide more.
_SHELL_TOKEN = r"""\\.|"(?:\\.|[^"\\\n])*+"?|'[^'\n]*+'?|(?<![^\s;(`])#.*"""


class Comment(Struct, frozen=True):
    at: Span
    about: int
    """Its own line, or for a comment that stands alone, the next line that holds more."""


def comments(document: Document) -> Iterator[Comment]:
    lines = document.text.split("\n")
    starts = [0, *(found.end() for found in re.finditer("\n", document.text))]
    filled = [number for number, line in enumerate(lines, 1) if line.lstrip()[:1] not in ("", "#")]
    for offset in _offsets(document):
        number = bisect(starts, offset)
        line, column = lines[number - 1], offset - starts[number - 1] + 1
        following = bisect(filled, number - 1)
        about = filled[following] if following < len(filled) else number
        yield Comment(Span(document.file, number, column, len(line) + 1, line), about)


def _offsets(document: Document) -> Iterator[int]:
    if document.syntax in ("shell", "python"):
        tokens = re.finditer(_SHELL_TOKEN, document.text)
        yield from (token.start() for token in tokens if token[0].startswith("#"))
    elif document.syntax != "json":
        parser = import_module(f"glucli.formats.text.{document.syntax}_text")
        yield from parser.comment_offsets(document.text)
