"""TOML, with the position of each value."""

import tomllib
from functools import partial
from typing import Any

from glucli.errors import InputError, ParseError
from glucli.ffn.model import KeyPath
from glucli.formats.document import Document, Span


def parse_toml(file: str, text: str) -> Document:
    try:
        data = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        cause, _, place = str(error).rpartition(" (at ")
        line_and_column = (int(word.strip(",)")) for word in place.split() if word[0].isdigit())
        raise ParseError(file, f"invalid TOML: {cause.lower()}", *line_and_column) from None
    except RecursionError:
        raise InputError(file, "nested too deeply to be a config") from None
    except ValueError:
        raise InputError(file, "holds a number with thousands of digits") from None
    return Document(file, "toml", text, data, partial(_locate, file, text))


def _locate(file: str, text: str, path: KeyPath) -> Span | None:
    import toml_rs  # tomllib keeps no positions.

    try:
        node: Any = toml_rs.load_with_metadata(text, toml_version="1.1.0").meta["nodes"]
        for key in path:
            node = (node["value"] if _has_position(node) else node)[key]
    except (LookupError, TypeError, ValueError):
        return None
    if not _has_position(node):
        return None
    line, columns = node["value_line"], node["value_col"]
    line = line if isinstance(line, int) else line[0]
    first, last = (columns, columns) if isinstance(columns, int) else columns
    return Span(file, line, first, max(first, last) + 1, text.split("\n")[line - 1])


def _has_position(node: object) -> bool:
    return isinstance(node, dict) and ("value_line" in node or "key_line" in node)
