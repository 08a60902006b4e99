"""The keys of a trainer's or an in-house config, where a value may be left to run time."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

from msgspec import Struct

from glucli.configs.keys import Keys, shown
from glucli.configs.unread import ASK_THE_CODE
from glucli.configs.vocabulary import facts_set_by
from glucli.errors import suggestion
from glucli.ffn.model import Evidence, KeyPath, SizeFact
from glucli.formats.text.unresolved import Unresolved
from glucli.limits import MAX_WIDTH
from glucli.reading.problems import ReaderRule
from glucli.reading.reading import Doubt, OtherCode

T = TypeVar("T")
Rewrite = Callable[[int], Mapping[str, object]]

_PLACEHOLDERS = ("$", "{{", "<", "%(", "???", "!")  # Of shells, templates, Hydra and YAML tags.


class Found(Struct, Generic[T], frozen=True):
    """A fact, None when the file can't tell, and where it came from."""

    value: T | None
    evidence: Evidence


def fixed(value: T, reason: str) -> Found[T]:
    """Return a fact that no key sets."""
    return Found(value, Evidence(reason, defaulted=True))


def derived(
    value: int | None, formula: str, source: Evidence | None, rewrite: Rewrite
) -> Found[int]:
    """Return a width that a formula gives, from the key behind `source` or from defaults."""
    key = source.key if source else None
    return Found(value, Evidence(formula, key, defaulted=key is None, rewrite=rewrite))


class Options(Keys):
    """Keys whose getters follow `${...}`, and doubt a value that stays unresolved."""

    @cached_property
    def doubts(self) -> list[Doubt]:
        return []

    @cached_property
    def asked(self) -> dict[KeyPath, set[str]]:
        """For each mapping of the file, the keys whose meaning the reader has taken in."""
        return {}

    def understand(self, *names: str) -> None:
        """Vouch for keys that were not read: they change nothing, given those that were."""
        self.asked.setdefault(self.path, set()).update(names)

    def at(self, path: KeyPath, defaults: Mapping[str, Any] | None = None) -> Self:
        """Return the mapping at a path from the top. Problems and doubts go to the same lists."""
        other = type(self)(
            self.document, path, defaults, strict=self.strict, problems=self.problems
        )
        other.doubts, other.asked = self.doubts, self.asked
        return other

    def section(self, *path: str | int, defaults: Mapping[str, Any] | None = None) -> Self:
        section = self.at((*self.path, *path), defaults)
        if len(path) == 1 and isinstance(path[0], str) and not section.values:
            target = self.raw(path[0])
            section.values = target if isinstance(target, Mapping) else {}
        return section

    def stated(self, *names: str) -> Any:
        """Return a value as far as the file resolves it."""
        self.understand(*names, self.written(*names) or "")
        value = super().raw(*names)
        if not isinstance(value, str) or not any(mark in value for mark in _PLACEHOLDERS):
            return value
        if "${" not in value:
            return Unresolved(value, "a placeholder")
        from glucli.configs.interpolation import resolve

        return resolve(self.document, (*self.path, self.written(*names) or ""), value)

    def peek(self, *names: str) -> Any:
        """Return a value, or its likely one, or else an Unresolved, and doubt nothing."""
        value = self.stated(*names)
        return value.likely if isinstance(value, Unresolved) and value.likely is not None else value

    def raw(self, *names: str) -> Any:
        value = self.stated(*names)
        if not isinstance(value, Unresolved):
            return value
        self.doubt(
            f"{self.written(*names)} is {shown(value)}, {value.reason}",
            "write the value in the file, or audit the checkpoint that the run saves",
            about=() if value.likely is None else facts_set_by(self.written(*names) or ""),
        )
        return value.likely

    def given(self, *names: str) -> bool:
        """Say whether a key has a value, known or not, so that no fallback applies."""
        return self.peek(*names) is not None

    def size(
        self, *names: str, least: int = 1, most: int = MAX_WIDTH, nullable: bool = False
    ) -> int | None:
        unresolved = isinstance(self.peek(*names), Unresolved)
        return super().size(*names, least=least, most=most, nullable=nullable or unresolved)

    def sized(
        self, *names: str, least: int = 1, most: int = MAX_WIDTH, nullable: bool = False
    ) -> Found[int]:
        size = self.size(*names, least=least, most=most, nullable=nullable)
        return Found(size, self.evidence(*names))

    def named(self, rule: ReaderRule, table: Mapping[str, T], *names: str) -> Found[T]:
        """Look a value up among the names that the framework accepts."""
        word = self.text(*names)
        if word is not None and word not in table:
            name = self.written(*names) or names[0]
            message = f"{name} is {shown(word)}, which the framework does not know"
            self.remark(rule, (name,), message, suggestion(word, table), unknown=(name, word))
        return Found(table.get(word or ""), self.evidence(*names))

    def flagged(self, *names: str, negated: bool = False) -> Found[bool]:
        flag = self.flag(*names) if self.given(*names) else False
        return Found(None if flag is None else flag != negated, self.evidence(*names))

    def doubt(self, what: str, how_to_know: str, about: tuple[SizeFact, ...] | None = None) -> None:
        self.doubts.append(Doubt(what, how_to_know, about=about))

    def suspect_fork(self, what: str) -> None:
        self.doubts.append(OtherCode(what, ASK_THE_CODE))
