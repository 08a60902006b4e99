"""JSON and JSON5, with the position of each value."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from glucli.errors import InputError, ParseError
from glucli.ffn.model import KeyPath
from glucli.formats.text.document import HUGE_NUMBER, Document, Span, broken, check_nesting, span_at
from glucli.limits import MAX_NESTING

_DECODER = json.JSONDecoder()
# Patterns are compiled on use: a sound file with no findings needs none of them.
_COMMENT = r"//[^\n\u2028\u2029]*|/\*(?s:.*?)\*/"
_BETWEEN_VALUES = rf"(?:[\s\ufeff,:]+|{_COMMENT})*+"
_JSON5_TOKEN = (
    rf"""{_COMMENT}|"(?:\\(?s:.)|[^"\\])*+"|'(?:\\(?s:.)|[^'\\])*+'|[][{{}}]|[^][{{}}\s,:/]+"""
)
_HUGE_HEXADECIMAL = r"0[xX][0-9a-fA-F]{3000}"  # Python reads one, but refuses to write it out.

# What stands where the parser stopped, and what that means.
_CAUSES = {
    r"//|/\*|#": "JSON allows no comments",
    r"['‘’“”]": 'JSON takes only straight double quotes (")',
    r"(True|False|None)\b": "JSON spells these true, false and null",
}


def parse_json(file: str, text: str) -> Document:
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        return _parse_json5(
            file, text, broken(file, text, _cause(error), error.lineno, error.colno)
        )
    except ValueError:
        raise InputError(file, HUGE_NUMBER) from None
    if text.count("[") + text.count("{") > MAX_NESTING:
        check_nesting(file, data)
    keys = data if isinstance(data, dict) else {}
    return Document(file, "json", text, keys, _Positions(file, text, _DECODER.raw_decode).locate)


def _parse_json5(file: str, text: str, strict_error: ParseError) -> Document:
    import pyjson5

    try:
        data = pyjson5.decode(text, MAX_NESTING)
    except (pyjson5.Json5Exception, ValueError):
        raise strict_error from None
    if not isinstance(data, dict):
        raise strict_error
    if re.search(_HUGE_HEXADECIMAL, text):
        raise InputError(file, HUGE_NUMBER)
    locate = _Positions(file, text, _json5_step).locate
    return Document(file, "json", text, data, locate, strict_error=strict_error)


def _json5_step(text: str, start: int) -> tuple[str, int]:
    """Return a key's name, and where the key or the value at `start` ends."""
    depth = 0
    for token in re.compile(_JSON5_TOKEN).finditer(text, start):
        depth += (token[0] in "{[") - (token[0] in "}]")
        if depth == 0:
            break
    return token[0].strip("\"'"), token.end()


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    in_string = error.msg.startswith(("Invalid control", "Invalid \\"))
    if not (before or after.strip()):
        return "the file is empty"
    if error.msg.startswith("Unterminated") or re.fullmatch(r"[\w.+-]*+\s*+", after):
        return "the JSON ends too early: the file is truncated"
    if re.match(r",\s*[}\]]", before[-1:] + after[:1]) or "trailing comma" in error.msg:
        return "JSON allows no comma before a closing bracket"
    known = (cause for start, cause in _CAUSES.items() if not in_string and re.match(start, after))
    if error.msg == "Extra data":
        return next(known, "more follows the end of the JSON value")
    return next(known, f"invalid JSON: {error.msg[0].lower()}{error.msg[1:].removesuffix(' at')}")


class _Positions:
    """Steps through the text a value at a time, and through each container only once."""

    def __init__(self, file: str, text: str, step: Callable[[str, int], tuple[Any, int]]) -> None:
        self._file, self._text, self._step = file, text, step
        self._containers: dict[int, dict[str | int, tuple[int, int]]] = {}

    def locate(self, path: KeyPath) -> Span | None:
        start, end = self._skip(0), len(self._text)
        for key in path:
            if start not in self._containers:
                self._containers[start] = dict(self._members(start))  # The last of a name wins.
            if key not in self._containers[start]:
                return None
            start, end = self._containers[start][key]
        return span_at(self._file, self._text, start, end)

    def _members(self, start: int) -> Iterator[tuple[str | int, tuple[int, int]]]:
        """Yield the key and the value's offsets for each member of the container at `start`."""
        text = self._text
        if text[start] not in "{[":
            return
        position, index = self._skip(start + 1), 0
        while text[position] not in "}]":
            key: str | int = index
            if text[start] == "{":
                key, position = self._step(text, position)
                position = self._skip(position)
            _, end = self._step(text, position)
            yield key, (position, end)
            position, index = self._skip(end), index + 1

    def _skip(self, position: int) -> int:
        gap = re.compile(_BETWEEN_VALUES).match(self._text, position)
        return gap.end() if gap else position
