"""JSON, with the position of each value."""

import json
import re
from collections.abc import Iterator
from functools import partial

from glucli.errors import InputError, ParseError
from glucli.ffn.model import KeyPath
from glucli.formats.document import Document, Span, span_at

_DECODER = json.JSONDecoder()
_BETWEEN_VALUES = re.compile(r"[\s,:]*")


def parse_json(file: str, text: str) -> Document:
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        raise ParseError(file, _cause(error), error.lineno, error.colno) from None
    except RecursionError:
        raise InputError(file, "nested too deeply to be a config") from None
    except ValueError:
        raise InputError(file, "holds a number with thousands of digits") from None
    keys = data if isinstance(data, dict) else {}
    return Document(file, "json", text, keys, partial(_locate, file, text))


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if not after or error.msg.startswith("Unterminated"):
        return "the JSON ends too early: the file is truncated"
    if after.startswith(("//", "/*", "#")):
        return "JSON allows no comments"
    if re.match(r",\s*[}\]]", before[-1:] + after) or "trailing comma" in error.msg:
        return "JSON allows no comma before a closing bracket"
    return f"invalid JSON: {error.msg[0].lower()}{error.msg[1:]}"


def _locate(file: str, text: str, path: KeyPath) -> Span | None:
    start, end = _skip(text, 0), len(text)
    for key in path:
        members = {name: extent for name, *extent in _members(text, start)}  # The last one wins.
        if key not in members:
            return None
        start, end = members[key]
    return span_at(file, text, start, end)


def _members(text: str, start: int) -> Iterator[tuple[str | int, int, int]]:
    """Yield the key and the value's offsets for each member of the container at `start`."""
    if text[start] not in "{[":
        return
    position, index = _skip(text, start + 1), 0
    while text[position] not in "}]":
        key: str | int = index
        if text[start] == "{":
            key, position = _DECODER.raw_decode(text, position)
            position = _skip(text, position)
        _, end = _DECODER.raw_decode(text, position)
        yield key, position, end
        position, index = _skip(text, end), index + 1


def _skip(text: str, position: int) -> int:
    gap = _BETWEEN_VALUES.match(text, position)
    return gap.end() if gap else position
