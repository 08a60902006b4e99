"""TOML, with the position of each value."""

import re
import tomllib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from glucli.errors import InputError
from glucli.ffn.model import KeyPath
from glucli.formats.text.document import (
    HUGE_NUMBER,
    TOO_DEEP,
    Document,
    Span,
    broken,
    check_nesting,
)
from glucli.limits import MAX_NESTING

# An unclosed string runs to its line's or the file's end, so that no text is scanned twice.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]++|\\.?|"(?!""))*+"{0,5}'
    r"|'''(?:[^']++|'(?!''))*+'{0,5}"
    r'|"(?:[^"\\\n]++|\\[^\n]?)*+"?'
    r"|'[^'\n]*+'?"
    r"|#[^\n]*",
    re.DOTALL,
)
_LONGEST_WORD = 4000


def parse_toml(file: str, text: str) -> Document:
    _check_words(file, text)
    try:
        data = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        cause, _, place = str(error).rpartition(" (at ")
        line, column = map(int, re.findall(r"\d+", place) or (text.rstrip().count("\n") + 1, 1))
        cause = f"invalid TOML: {cause[0].lower()}{cause[1:]}"
        raise broken(file, text, cause, line, column) from None
    check_nesting(file, data)  # Also keeps toml_rs, which has no limit, from overflowing its stack.
    return Document(file, "toml", text, data, _TomlPositions(file, text).locate)


def _check_words(file: str, text: str) -> None:
    """Refuse what takes tomllib quadratic time: a key of very many dots, and a huge number."""
    if text.count(".") < MAX_NESTING and len(text) < _LONGEST_WORD:
        return
    bare = _STRING_OR_COMMENT.sub("s", text).replace(" ", "").replace("\t", "")
    for word in re.findall(rf"[^=,\[\]{{}}\n]{{{MAX_NESTING},}}", bare):
        if word.count(".") >= MAX_NESTING:
            raise InputError(file, TOO_DEEP)
        if len(word) > _LONGEST_WORD and re.match(r"[+-]?\d", word):
            raise InputError(file, HUGE_NUMBER)


class _TomlPositions:
    def __init__(self, file: str, text: str) -> None:
        self._file, self._text = file, text

    @cached_property
    def _parsed(self) -> tuple[Any, list[str]]:
        import toml_rs  # tomllib keeps no positions.

        try:
            nodes = toml_rs.load_with_metadata(self._text, toml_version="1.1.0").meta["nodes"]
        except ValueError:  # It is stricter in places, as with numbers beyond 64 bits.
            nodes = {}
        return nodes, self._text.split("\n")

    def locate(self, path: KeyPath) -> Span | None:
        node, lines = self._parsed
        try:
            for key in path:
                is_record = _holds(node, "key_raw") or _holds(node, "value_raw")
                node = (node["value"] if is_record else node)[key]
        except (LookupError, TypeError):
            return None
        if not _holds(node, "value_raw"):
            return None
        number, byte = (_first(node[name]) for name in ("value_line", "value_col"))
        line = lines[number - 1]
        column = len(line.encode()[: byte - 1].decode(errors="ignore")) + 1
        width = len(node["value_raw"].partition("\n")[0])
        return Span(self._file, number, column, column + max(1, width), line)


def _holds(node: object, text: str) -> bool:
    """Tell toml_rs's record of a key or value from a table, whose members are all records."""
    return isinstance(node, dict) and isinstance(node.get(text), str)


def _first(extent: int | tuple[int, int]) -> int:
    return extent if isinstance(extent, int) else extent[0]


def comment_offsets(text: str) -> Iterator[int]:
    tokens = _STRING_OR_COMMENT.finditer(text)
    return (token.start() for token in tokens if token[0].startswith("#"))
