"""Read a config's values as they were meant, and remark on those that make no sense."""

import math
from collections.abc import Mapping
from typing import Any

from glucli.errors import InputError
from glucli.ffn.model import Evidence, KeyPath
from glucli.formats.text.document import Document
from glucli.limits import MAX_WIDTH
from glucli.reading.problems import Problem, ReaderRule, Severity

_FLAGS = {"true": True, "yes": True, "on": True, "1": True}
_FLAGS |= {"false": False, "no": False, "off": False, "0": False}


def as_number(value: object) -> int | float | None:
    """Return the number that a value means, also when it was typed as text."""
    if isinstance(value, str):
        try:
            number = float(value)
        except ValueError:
            return None
        value = int(number) if number.is_integer() else number
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value if isinstance(value, int) or math.isfinite(value) else None


def shown(value: object) -> str:
    """Quote a config's value in a message, briefly."""
    if isinstance(value, Mapping | list):
        return "a list" if isinstance(value, list) else "a mapping"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    text = f'"{value}"' if isinstance(value, str) else str(value)
    return text if len(text) <= 40 else f"{text[:39]}…"


def dotted(key: KeyPath) -> str:
    return ".".join(map(str, key))


class Keys:
    """One mapping of a config, over its framework's defaults.

    Each getter takes a key's name and its aliases, and returns None for a value that is null,
    missing without a default, or senseless. With `strict`, the framework itself refuses a
    number typed as text, so that is remarked on even though it is read.
    """

    def __init__(
        self,
        document: Document,
        path: KeyPath = (),
        defaults: Mapping[str, Any] | None = None,
        *,
        strict: bool = False,
        problems: list[Problem] | None = None,
    ) -> None:
        self.document = document
        self.path = path
        self.defaults = defaults or {}
        self.strict = strict
        self.problems = [] if problems is None else problems
        values: Any = document.data
        for key in path:
            values = _member(values, key)
        self.values: Mapping[str, Any] = values if isinstance(values, Mapping) else {}

    def section(self, *path: str | int, defaults: Mapping[str, Any] | None = None) -> "Keys":
        """Return the mapping under `path`, empty if there is none. Problems go to one list."""
        return Keys(
            self.document, (*self.path, *path), defaults, strict=self.strict, problems=self.problems
        )

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def written(self, *names: str) -> str | None:
        """Return the first of these names that the file itself has."""
        for name in names:
            if name in self.values:
                return name
        return None

    def raw(self, *names: str) -> Any:
        if name := self.written(*names):
            return self.values[name]
        for name in names:
            if name in self.defaults:
                return self.defaults[name]
        return None

    def size(
        self, *names: str, least: int = 1, most: int = MAX_WIDTH, nullable: bool = False
    ) -> int | None:
        """Return a whole number. Past `most`, one of glu's limits, the file is refused."""
        value, name = self.raw(*names), self.written(*names)
        if value is None and (nullable or name is None):
            return None
        return self.whole(value, self._key(names), least=least, most=most)

    def number(self, *names: str) -> float | None:
        """Return a positive factor, such as a ratio of widths."""
        return self.factor(self.raw(*names), self._key(names))

    def flag(self, *names: str) -> bool | None:
        return self.truth(self.raw(*names), self._key(names))

    def text(self, *names: str) -> str | None:
        return self.word(self.raw(*names), self._key(names))

    # The same checks, for a value found at `key` below this mapping, such as an item of a list.

    def whole(
        self, value: object, key: KeyPath, *, least: int = 1, most: int = MAX_WIDTH
    ) -> int | None:
        if type(value) is int and least <= value <= most:
            return value
        number = as_number(value)
        if number is not None and number > most:
            raise InputError(self.document.file, f"{dotted(key)} is above glu's limit of {most:,}")
        if number is None or number < least or number != int(number):
            wanted = "a positive whole number" if least else "a whole number, zero or more"
            self.refuse(value, key, wanted)
            return None
        if not isinstance(value, int):
            self._mistyped(value, key, int(number), "a plain integer")
        return int(number)

    def factor(self, value: object, key: KeyPath) -> float | None:
        number = as_number(value)
        if value is not None and (number is None or not 0 < number <= MAX_WIDTH):
            self.refuse(value, key, "a positive number")
            return None
        if isinstance(value, str):
            self._mistyped(value, key, number, "a plain number")
        return number

    def truth(self, value: object, key: KeyPath) -> bool | None:
        if value is None or isinstance(value, bool):
            return value
        flag = _FLAGS.get(shown(value).strip('"').lower())
        if flag is None:
            self.refuse(value, key, "true or false")
        elif isinstance(value, str):
            self._mistyped(value, key, flag, "true or false, without quotes")
        return flag

    def word(self, value: object, key: KeyPath) -> str | None:
        if value is None or isinstance(value, str):
            return value
        self.refuse(value, key, "a name")
        return None

    def evidence(self, *names: str) -> Evidence:
        """Say which of these keys gave the value, or that its default did."""
        if name := self.written(*names):
            key = (*self.path, name)
            return Evidence(f"{dotted(key)} = {shown(self.values[name])}", key)
        return Evidence(
            f"{names[0]} defaults to {shown(self.raw(*names))}",
            defaulted=True,
            rewrite=lambda value: {names[0]: value},
        )

    def remark(
        self,
        rule: ReaderRule,
        key: KeyPath,
        message: str,
        advice: str,
        instead: Mapping[str, object] | None = None,
        severity: Severity | None = None,
        *,
        actionable: bool = True,
        unknown: tuple[str, str | None] | None = None,
    ) -> None:
        at = (*self.path, *key)
        # Several blocks may read one key, and items of one list that break one rule are one fault.
        cause = tuple(part for part in at if not str(part).isdecimal())
        if all((each.rule, each.cause) != (rule, cause) for each in self.problems):
            head = message, advice, at, "", instead or {}
            self.problems.append(Problem(*head, severity, rule, cause, actionable, unknown))

    def refuse(self, value: object, key: KeyPath, wanted: str) -> None:
        message = f"{dotted(key)} is {shown(value)}, but must be {wanted}"
        self.remark("invalid-value", key, message, f"write {wanted}")

    def _mistyped(self, value: object, key: KeyPath, meant: object, wanted: str) -> None:
        if self.strict:
            message = f"{dotted(key)} is {shown(value)}, which the framework refuses"
            instead = {key[-1]: meant} if isinstance(key[-1], str) else {}
            self.remark("invalid-value", key, message, f"write {wanted}", instead)

    def _key(self, names: tuple[str, ...]) -> KeyPath:
        return (self.written(*names) or names[0],)


def _member(container: object, key: str | int) -> object:
    if isinstance(container, list) and isinstance(key, int):
        return container[key] if key < len(container) else None
    return container.get(key) if isinstance(container, Mapping) else None
