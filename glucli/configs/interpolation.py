"""OmegaConf's `${...}`, worked out from the file alone: no environment and no code."""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import PurePath

from glucli.configs.keys import as_number
from glucli.ffn.model import KeyPath
from glucli.formats.text.document import Document
from glucli.formats.text.unresolved import Unresolved
from glucli.limits import MAX_INHERITANCE

_INNERMOST = re.compile(r"\$\{([^${}]*)\}")
_LONGEST_VALUE = 500

# The arithmetic that NeMo and its launcher register.
_RESOLVERS: Mapping[str, Callable[[float, float], float]] = {
    "multiply": lambda a, b: a * b,
    "sum": lambda a, b: a + b,
    "int_div": lambda a, b: a // b,
    "divide_floor": lambda a, b: math.floor(a / b),
    "divide_ceil": lambda a, b: math.ceil(a / b),
}


class _UnresolvableError(Exception):
    pass


def resolve(document: Document, path: KeyPath, text: str) -> object:
    """Return what the text at `path` stands for, or why the file can't tell."""
    try:
        return _Resolver(document).expand(path, text)
    except _UnresolvableError as error:
        return Unresolved(text, str(error))


class _Resolver:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.known: dict[KeyPath, object] = {}
        self.open: list[KeyPath] = []

    def expand(self, path: KeyPath, text: str) -> object:
        if path in self.open or len(self.open) > MAX_INHERITANCE:
            raise _UnresolvableError("which refers to itself")
        self.open.append(path)
        value: object = text
        for _ in range(text.count("${")):
            if len(text) > _LONGEST_VALUE or not (match := _INNERMOST.search(text)):
                break
            value = self._evaluate(path, match[1].strip())
            if match[0] != text:
                if isinstance(value, Mapping | list):
                    break
                value = text = f"{text[: match.start()]}{value}{text[match.end() :]}"
            else:
                text = ""
        self.open.pop()
        if "${" in text:
            raise _UnresolvableError("which is not an interpolation that glu can follow")
        return value

    def _evaluate(self, path: KeyPath, expression: str) -> object:
        name, is_call, arguments = expression.partition(":")
        if not is_call:
            return self._value_at(self._target(path, expression))
        numbers = [as_number(argument) for argument in arguments.split(",")]
        match _RESOLVERS.get(name), numbers:
            case (function, [int(a) | float(a), int(b) | float(b)]) if function and b:
                return function(a, b) if max(abs(a), abs(b)) < 2**64 else math.inf
        raise _UnresolvableError(f"whose {name} is only worked out at run time")

    def _target(self, path: KeyPath, reference: str) -> KeyPath:
        relative = reference.lstrip(".")
        names = tuple(re.findall(r"[^.\[\]]+", relative))
        if dots := len(reference) - len(relative):
            return (*path[:-dots], *names)
        if not names or names[0] in self.document.data:
            return names
        if path[0] == "parameters":  # A job file of MosaicML's wraps the config in this.
            return ("parameters", *names)
        # Hydra mounts a file of a config group under the name of its folder.
        return names[1:] if names[0] in PurePath(self.document.file).parent.parts else names

    def _value_at(self, path: KeyPath) -> object:
        if path not in self.known:
            value = self._member(self._value_at(path[:-1]), path) if path else self.document.data
            interpolated = isinstance(value, str) and "${" in value
            self.known[path] = self.expand(path, str(value)) if interpolated else value
        return self.known[path]

    @staticmethod
    def _member(container: object, path: KeyPath) -> object:
        if isinstance(container, list):
            container = {str(index): item for index, item in enumerate(container)}
        if not isinstance(container, Mapping) or container.get(str(path[-1]), "???") == "???":
            raise _UnresolvableError(f"but the file does not set {'.'.join(map(str, path))}")
        return container[str(path[-1])]
