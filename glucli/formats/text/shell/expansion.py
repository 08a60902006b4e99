"""Write out a shell script's words. The environment and the script's arguments are never known."""

import re
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager

from tree_sitter import Node

from glucli.errors import InputError
from glucli.formats.text.arithmetic import calculate
from glucli.formats.text.document import TOO_DEEP
from glucli.formats.text.shell.flags import (
    SPACE,
    Fragment,
    Text,
    Value,
    abridged,
    likely_text,
    text_of,
)
from glucli.formats.text.shell.syntax import VARIABLE
from glucli.formats.text.unresolved import Unresolved
from glucli.limits import MAX_NESTING

_IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*")

_MOST_WORK = 400_000
_LONG_VALUE = 256  # Fragments.
_WITH_DEFAULT = re.compile(r"\$\{(\w+|[@*])(?:\[[@*]\])?(:?[-=?])")
_TOKEN = re.compile(
    rf"{VARIABLE}|(?<![ \t])\\\n|\\(.)|(?P<unread>\$[{{(]\S*)|([^\\$]+|.)", re.DOTALL | re.ASCII
)
_CHANGED = re.compile(r"\b\w++(?= *+(?:[-+*/]?=[^=]|\+\+|--))|(?<=\+\+|--)\w+")
_OVERRIDABLE = "a default that the environment or an argument can override"
_RUN_TIME = "which is only worked out at run time"


class Expander:
    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self.text = text
        self.variables = ChainMap[str, Value]()
        self.work = 0
        self.depth = 0

    def written(self, node: Node | None) -> str:
        return self.text[node.start_byte : node.end_byte].lstrip("\\ \t\n") if node else ""

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > _MOST_WORK:
            raise InputError(self.file, f"expands to more than {_MOST_WORK:,} values")

    def paid(self, value: Value, discount: int = 1) -> Value:
        """Count a value that is about to be read through, or at a discount only copied."""
        self.spend(1 + sum(1 + len(part.text) // 16 for part in value) // discount)
        return value

    @contextmanager
    def deeper(self) -> Iterator[None]:
        self.spend(1 + len(self.variables.maps) // 4)
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise InputError(self.file, TOO_DEEP)
        yield
        self.depth -= 1

    def lookup(self, name: str) -> Value:
        return self.paid(self.variables.get(name, (Unresolved(f"${name}"),)), discount=64)

    def forget(self, names: str) -> None:
        for name in _IDENTIFIER.findall(names):
            self.variables[name] = self.paid((Unresolved(f"${name}", "which is set at run time"),))

    def assign(self, node: Node) -> None:
        target, sign, *rest = node.children
        name = self.written(target)
        if target.type == "subscript":
            self.forget(name.partition("[")[0])
            return
        value = self.lookup(name) if sign.type == "+=" else ()
        value += self.expand(rest[0]) if rest else ()
        grew = len(value) // _LONG_VALUE > len(self.variables.get(name, ())) // _LONG_VALUE
        self.variables[name] = abridged(self.paid(value)) if grew else value

    def known(self, node: Node) -> str | None:
        return text_of(self.paid(self.expand(node)))

    def expand(self, node: Node) -> Value:
        raw, end = self.written(node), min(node.end_byte, len(self.text))
        start = end - len(raw)  # In a string, a node takes in the spaces before it.
        gap = (SPACE,) if start > node.start_byte else ()
        with self.deeper():
            self.spend(len(raw) // 256)
            match node.type:
                case "string":
                    return self._between(node, start + 1, end - 1)
                case "raw_string" | "ansi_c_string":
                    start = self.text.index("'", start) + 1
                    return (Text(self.text[start : end - 1].replace("\\\n", " \n"), start),)
                case "array":
                    items = (item for item in node.named_children if item.type != "comment")
                    return tuple(p for item in items for p in (Text("\n"), *self.expand(item)))
                case "simple_expansion" | "expansion":
                    return gap + self._defaulted(node, raw, start)
                case "arithmetic_expansion" | "command_substitution" if raw.startswith("$(("):
                    return (*gap, self._arithmetic(raw, self._between(node, start + 3, end - 2)))
                case "arithmetic_expansion" | "command_substitution" | "process_substitution":
                    return (*gap, Unresolved(raw, _RUN_TIME))
            return self._between(node, node.start_byte, end)

    def _between(self, node: Node, start: int, end: int) -> Value:
        """Take the text between children from the script, since the tree leaves some out."""
        parts: list[Fragment] = []
        for child in node.named_children:
            plain = child.type in ("word", "number", "string_content", "heredoc_content")
            if not plain and start <= child.start_byte and child.end_byte <= end:
                parts += (*self._literal(start, child.start_byte), *self.expand(child))
                start = child.end_byte
        return (*parts, *self._literal(start, end))

    def _literal(self, start: int, end: int) -> Iterator[Fragment]:
        for found in _TOKEN.finditer(self.text, start, end):
            self.spend(1)
            if name := found["bare"] or found["braced"]:
                yield from self.lookup(name)
            elif found["unread"]:
                yield Unresolved(found[0], _RUN_TIME)
            elif group := found.lastindex:
                yield Text(found[group], found.start(group))

    def _defaulted(self, node: Node, raw: str, start: int) -> Value:
        if not (found := _WITH_DEFAULT.match(raw)):
            return (Unresolved(raw, _RUN_TIME),)
        name, sign = found.groups()
        value = self.variables.get(name)
        emptied = value is not None and ":" in sign and text_of(self.paid(value)) == ""
        if sign.endswith("?") or (value is not None and not emptied):
            return self.lookup(name)
        value = self.paid(self._between(node, start + found.end(), node.end_byte - 1))
        default = likely_text(value)
        if not emptied and default is not None and "--" not in default:
            value = (Unresolved(raw, _OVERRIDABLE, default),)
        if sign.endswith("="):
            self.variables[name] = value
        return value

    def _arithmetic(self, raw: str, formula: Value) -> Fragment:
        used = list(self.paid(formula))

        def substitute(name: re.Match[str]) -> str:
            used.extend(value := self.paid(self.lookup(name[0])))
            return f"({likely_text(value)})"

        number = calculate(_IDENTIFIER.sub(substitute, likely_text(formula) or ""))
        if not isinstance(number, int):
            self.forget(" ".join(_CHANGED.findall(raw)))
            return Unresolved(raw, _RUN_TIME)
        certain = text_of(tuple(used)) is not None
        return Text(str(number)) if certain else Unresolved(raw, _OVERRIDABLE, str(number))
