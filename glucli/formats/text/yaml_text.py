"""YAML, with the position of each value. Tags are read as plain data and build nothing.

The values are put together from libyaml's events, and not by PyYAML's loader, so that one pass
enforces the limits, keeps the positions and gets past unknown tags.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import yaml

from glucli.errors import InputError, ParseError
from glucli.ffn.model import KeyPath
from glucli.formats.text.document import TOO_DEEP, Document, Span, broken, span_at
from glucli.limits import MAX_EXPANDED_VALUES, MAX_NESTING

_STANDARD = "tag:yaml.org,2002:"
_TYPED = {_STANDARD + kind for kind in ("int", "float", "bool", "null")}
_LONGEST_NUMBER = 100  # Longer ones stay text: Python takes quadratic time over huge integers.
_ENDS: set[object] = {yaml.SequenceEndEvent, yaml.MappingEndEvent}
_COMMENT = re.compile("#.*")
_SCALARS = yaml.SafeLoader("")

_Extent = tuple[int, int]


def parse_yaml(file: str, text: str) -> Document:
    """Keys are always text. Several documents in one file become sections of one."""
    builder = _Builder(file, text)
    try:
        documents = [each for each in builder.documents() if isinstance(each, dict) and each]
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has a limit too.
            raise InputError(file, TOO_DEEP) from None
        raise _parse_error(file, text, error) from None
    except yaml.reader.ReaderError as error:
        offset = len(text.encode()[: error.position].decode(errors="ignore"))
        raise _error_at(file, text, offset, "YAML allows no control characters") from None
    sections = {f"document {number}": each for number, each in enumerate(documents, 1)}
    data = documents[0] if len(documents) == 1 else sections
    return Document(file, "yaml", text, data, lambda path: builder.locate(data, path))


class _Builder:
    def __init__(self, file: str, text: str) -> None:
        self._file, self._text = file, text
        self._next: Callable[[], Any] = yaml.CSafeLoader(text).get_event
        self._count = 0
        self._deepest = 0
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        """Each anchor's value, with the values and the levels that it expands to."""
        self._extents: dict[int, tuple[object, dict[Any, _Extent]]] = {}
        """By a collection's id: itself, to keep the id in use, and where each member is."""

    def documents(self) -> Iterator[object]:
        while event := self._next():
            if type(event) is yaml.DocumentStartEvent:
                yield self._value(self._next(), 1)

    def locate(self, value: Any, path: KeyPath) -> Span | None:
        extent = None
        for key in path:
            extent = self._extents.get(id(value), (value, {}))[1].get(key)
            try:
                value = value[key]
            except (LookupError, TypeError):
                return None
        return extent and span_at(self._file, self._text, *extent)

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            return self._aliased(event, depth)
        if event.anchor is None:
            return self._built(event, depth)
        count, deepest, self._deepest = self._count, self._deepest, depth - 1
        self._anchors[event.anchor] = None, MAX_EXPANDED_VALUES, 0  # Using it within never ends.
        value = self._built(event, depth)
        self._anchors[event.anchor] = value, self._count - count, self._deepest - depth + 1
        self._deepest = max(deepest, self._deepest)
        return value

    def _aliased(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            cause = f"invalid YAML: no anchor &{event.anchor} comes before this alias"
            raise _error_at(self._file, self._text, event.start_mark.index, cause)
        value, count, levels = self._anchors[event.anchor]
        self._spend(count, depth - 1 + levels)
        return value

    def _spend(self, count: int, depth: int) -> None:
        self._count += count
        if self._count > MAX_EXPANDED_VALUES:
            raise InputError(self._file, f"expands to more than {MAX_EXPANDED_VALUES:,} values")
        if depth > self._deepest:
            self._deepest = depth
            if depth > MAX_NESTING:
                raise InputError(self._file, TOO_DEEP)

    def _built(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.ScalarEvent:
            self._spend(1, 0)
            return _scalar(event)
        self._spend(1, depth)
        if type(event) is yaml.MappingStartEvent:
            return self._mapping(event, depth)
        items: list[object] = []
        extents = {}
        while type(item := self._next()) not in _ENDS:
            extents[len(items)] = item.start_mark.index, item.end_mark.index
            items.append(self._value(item, depth + 1))
        if event.tag and event.tag.startswith("!"):  # A call such as !mul [4, 1024] is no list.
            return self._text[event.start_mark.index : item.end_mark.index]
        self._extents[id(items)] = items, extents
        return items

    def _mapping(self, start: Any, depth: int) -> Any:
        values: dict[str, Any] = {}
        extents: dict[str, _Extent] = {}
        merged: list[Any] = []
        templated = False
        while type(event := self._next()) not in _ENDS:
            if type(event) is yaml.ScalarEvent and event.anchor is None:
                key = event.value
            else:
                named = self._value(event, depth + 1)
                templated = isinstance(named, dict) and start.flow_style
                key = "?" if isinstance(named, dict | list) else str(named)
            value = self._value(event := self._next(), depth + 1)
            if key == "<<":
                merged += value if isinstance(value, list) else [value]
            else:
                values[key], extents[key] = value, (event.start_mark.index, event.end_mark.index)
        if templated:  # {{ width }} is a template's placeholder.
            return self._text[start.start_mark.index : event.end_mark.index]
        for base in (each for each in merged if isinstance(each, dict)):
            for key in (key for key in base if key not in values):
                values[key], extents[key] = base[key], self._extents[id(base)][1][key]
        self._extents[id(values)] = values, extents
        return values


def _scalar(event: Any) -> object:
    if event.tag is None:
        return event.value if event.style else _plain(event.value)
    if event.tag in _TYPED:
        return _plain(event.value)
    # A tag of the program's own, such as !ref, says that the text is not yet the value.
    return event.value if event.tag.startswith(_STANDARD) else f"{event.tag} {event.value}"


@lru_cache(maxsize=4096)
def _plain(text: str) -> object:
    """Read an unquoted scalar as PyYAML does, except that a date stays text."""
    if len(text) > _LONGEST_NUMBER:
        return text
    tag = _SCALARS.resolve(yaml.ScalarNode, text, (True, False))
    if tag not in _TYPED:
        return text
    try:
        return _SCALARS.yaml_constructors[tag](_SCALARS, yaml.ScalarNode(tag, text))
    except ValueError:  # Such as 0x_, which looks like a number and has no digits.
        return text


def _parse_error(file: str, text: str, error: yaml.MarkedYAMLError) -> ParseError:
    # A missing colon or quote is noticed further on, but belongs where its key or string began.
    unfinished = re.search("simple key|quoted scalar", error.context or "")
    mark = error.context_mark if unfinished else error.problem_mark
    offset = mark.index if mark else 0
    line = span_at(file, text, offset, offset).text
    cause = f"invalid YAML: {' '.join(filter(None, (error.problem, error.context)))}"
    if re.match(r" *\t", line):
        cause = "YAML allows no tabs for indentation"
    return _error_at(file, text, offset, cause)


def _error_at(file: str, text: str, offset: int, cause: str) -> ParseError:
    at = span_at(file, text, offset, offset)
    return broken(file, text, cause, at.line, at.column)


def comment_offsets(text: str) -> Iterator[int]:
    """Yield where each comment starts: at a # that lies between two tokens."""
    end = 0
    token: Any
    for token in yaml.scan(text, yaml.CSafeLoader):
        yield from (found.start() for found in _COMMENT.finditer(text, end, token.start_mark.index))
        end = max(end, token.end_mark.index)
