"""YAML, with the position of each value. Tags are read as plain data and build nothing."""

import re
from collections.abc import Iterator
from functools import partial

import yaml

from glucli.errors import InputError, ParseError
from glucli.ffn.model import KeyPath
from glucli.formats.document import Document, Span, span_at
from glucli.limits import MAX_EXPANDED_VALUES, MAX_NESTING

_COMMENT = re.compile("#.*")


class _Loader(yaml.CSafeLoader):
    def construct_untagged(self, node: yaml.Node) -> object:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        return node.value


_Loader.add_constructor(None, _Loader.construct_untagged)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_untagged)


def parse_yaml(file: str, text: str) -> Document:
    """Read the first document of a file."""
    loader = _Loader(text)
    try:
        _check_limits(file, text)
        root = loader.get_node() if loader.check_node() else None
        data = loader.construct_document(root) if root else None
    except yaml.MarkedYAMLError as error:
        raise _parse_error(file, text, error) from None
    except (yaml.YAMLError, ValueError, KeyError) as error:
        raise ParseError(file, f"invalid YAML: {str(error).splitlines()[0]}") from None
    keys = data if isinstance(data, dict) else {}
    return Document(file, "yaml", text, keys, partial(_locate, file, text, root))


def _parse_error(file: str, text: str, error: yaml.MarkedYAMLError) -> ParseError:
    mark = error.problem_mark
    line, column = (mark.line, mark.column) if mark else (0, 0)
    tabbed = mark and text[mark.index : mark.index + 1] == "\t"
    cause = "YAML allows no tabs for indentation" if tabbed else f"invalid YAML: {error.problem}"
    return ParseError(file, cause, line + 1, column + 1)


def _check_limits(file: str, text: str) -> None:
    """Measure depth and expanded size on the event stream, before anything is built."""
    values = 0
    open_collections: list[tuple[str | None, int]] = []
    anchored: dict[str | None, int] = {}
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent):
            values += 1
            anchored[event.anchor] = 1
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            anchored[event.anchor] = MAX_EXPANDED_VALUES  # An alias to it from inside never ends.
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            anchored[anchor] = values - before
        elif isinstance(event, yaml.AliasEvent):
            values += anchored.get(event.anchor, 1)
        if len(open_collections) > MAX_NESTING:
            raise InputError(file, f"nested more than {MAX_NESTING} levels deep")
        if values > MAX_EXPANDED_VALUES:
            raise InputError(file, f"expands to more than {MAX_EXPANDED_VALUES:,} values")


def _locate(file: str, text: str, node: yaml.Node | None, path: KeyPath) -> Span | None:
    for key in path:
        if isinstance(node, yaml.MappingNode):  # Building the data has flattened its merges.
            node = next((v for k, v in reversed(node.value) if k.value == str(key)), None)
        elif isinstance(node, yaml.SequenceNode) and isinstance(key, int):
            node = node.value[key] if key < len(node.value) else None
        else:
            return None
    return span_at(file, text, node.start_mark.index, node.end_mark.index) if node else None


def comment_offsets(text: str) -> Iterator[int]:
    """Yield where each comment starts: at a # that lies between two tokens."""
    end = 0
    for token in yaml.scan(text, yaml.CSafeLoader):
        yield from (found.start() for found in _COMMENT.finditer(text, end, token.start_mark.index))
        end = max(end, token.end_mark.index)
