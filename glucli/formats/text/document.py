"""A text config as plain values that can say where they were written."""

import json
import re
from bisect import bisect
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import accumulate
from typing import Any, Literal

from msgspec import Struct

from glucli.errors import InputError, ParseError
from glucli.ffn.model import KeyPath
from glucli.limits import MAX_NESTING

Syntax = Literal["json", "yaml", "toml", "shell", "python"]

TOO_DEEP = f"nested more than {MAX_NESTING} levels deep"
MERGE_CONFLICT = "an unresolved merge conflict"
HUGE_NUMBER = "holds a number with thousands of digits"

# What pasting and merging leave behind, which every parser reports as something else.
_MISHAPS = {
    r" *(```)": "a Markdown code fence was pasted with the config",
    r"(<{7}) ": MERGE_CONFLICT,
    r"""\s*?(?:"?[\w.-]+"? *[:=]? *)?([\xa0\u2000-\u200f\u202f\u2060\u3000\ufeff])""": (
        "an invisible character, such as a no-break space, stands where a plain space should"
    ),
}


class Span(Struct, frozen=True):
    """A stretch of one line. All count from 1, in characters; `end_column` is one past it."""

    file: str
    line: int
    column: int
    end_column: int
    text: str
    """The whole line."""


class Document(Struct, frozen=True):
    file: str
    syntax: Syntax
    text: str
    data: Mapping[str, Any]
    locate: Callable[[KeyPath], Span | None]
    """Find the value at a path of keys. Positions are worked out only when asked for."""
    encoding: str = "utf-8"
    """As the file was saved: utf-8-sig has a byte-order mark, which some frameworks refuse."""
    strict_error: ParseError | None = None
    """Why a JSON parser refuses this file, which was read as JSON5."""

    def spell(self, key: str, value: object) -> str:
        """Write a key and its value as this file's syntax would."""
        if self.syntax == "yaml" and _is_in_braces(self.text):
            return f"{spell('json', key, value)},"
        return spell(self.syntax, key, value)


@lru_cache(maxsize=4)
def _is_in_braces(text: str) -> bool:
    """Say whether YAML is written like JSON, as GPT-NeoX's files are."""
    lines = (line.strip() for line in text.splitlines())
    return next((x for x in lines if x[:1] not in ("", "#") and x != "---"), "").startswith("{")


def spell(syntax: Syntax, key: str, value: object) -> str:
    if syntax == "shell":
        flag = f"--{key.removeprefix('--')}"
        return flag if value is True else f"{flag} {value}"
    if syntax == "yaml":
        return f"{key}: {value if isinstance(value, str) else json.dumps(value)}"
    return f'"{key}": {json.dumps(value)}' if syntax == "json" else f"{key} = {json.dumps(value)}"


def leaves(values: Mapping[str, Any], path: KeyPath = ()) -> dict[KeyPath, object]:
    """Return each value that is no mapping, by its path of keys."""
    found: dict[KeyPath, object] = {}
    for name, value in values.items():
        key = (*path, name)
        found |= leaves(value, key) if isinstance(value, Mapping) else {key: value}
    return found


def check_nesting(file: str, data: object) -> None:
    level = [data]
    for _ in range(MAX_NESTING + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        if not containers:
            return
        level = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
    raise InputError(file, TOO_DEEP)


def broken(file: str, text: str, cause: str, line: int, column: int) -> ParseError:
    """Report a parser's complaint, or else the mishap on or just above its line that caused it."""
    lines = text.split("\n", line)
    for number in range(min(line, len(lines)), max(0, line - 3), -1):
        for pattern, mishap in _MISHAPS.items():
            if found := re.match(pattern, lines[number - 1][:200]):
                return ParseError(file, mishap, number, found.start(1) + 1)
    return ParseError(file, cause, line, column)


def span_at(file: str, text: str, start: int, end: int) -> Span:
    """Turn character offsets into a Span, cut at the end of its first line."""
    lines, starts = _lines(text)
    number = bisect(starts, start)
    line, line_start = lines[number - 1], starts[number - 1]
    column = start - line_start + 1
    end_column = max(column + 1, min(end - line_start, len(line)) + 1)
    return Span(file, number, column, end_column, line)


@lru_cache(maxsize=4)
def _lines(text: str) -> tuple[list[str], list[int]]:
    """Return the lines and their offsets, once for all of a file's findings."""
    lines = text.split("\n")
    return lines, list(accumulate((len(line) + 1 for line in lines[:-1]), initial=0))
