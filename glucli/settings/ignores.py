"""Dropping the findings that settings and comments accept, and noticing ignores that drop none."""

import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from msgspec import Struct, structs

from glucli.errors import suggestion
from glucli.formats.document import Document, Span
from glucli.results.common import Finding
from glucli.rules.catalogue import all_rules, run_rules
from glucli.rules.checks.project import UnusedIgnore
from glucli.rules.needs import unmet_needs
from glucli.rules.subject import Subject
from glucli.settings.globs import absolute
from glucli.settings.outcome import Settings, selects
from glucli.sources.local import read_document

_DIRECTIVE = r"(?i)#\s*glu:\s*(file-)?ignore\s*(?:\[([^\]]*)\]|$)"


class _Comment(Struct, frozen=True):
    selector: str
    at: Span
    line: int | None
    """The line that it covers, or None for the whole file."""


class Sieve:
    """Serves a whole run, since one config's finding can lie in a file that it inherits from."""

    def __init__(self) -> None:
        self.ignored = 0
        self._comments: dict[str, list[_Comment]] = {}
        self._used: set[object] = set()

    def sift(
        self, findings: Iterable[Finding], settings: Settings, subject: Subject
    ) -> list[Finding]:
        """Return the findings about `subject` that nothing accepts."""
        if subject.document:
            self._comments_in(subject.document.file, subject.document)
        kept = []
        for finding in findings:
            if finding.rule in settings.disabled:
                continue
            ignores = list(self._covering(finding, settings, subject))
            self._used.update(ignores)
            self.ignored += bool(ignores)
            if not ignores:
                kept.append(finding)
        return kept

    def unused_comments(self, settings: Settings, subject: Subject) -> list[Finding]:
        """Report a config's idle comments, but not those of rules that had no chance to fire."""
        document = subject.document
        comments = self._comments_in(document.file, document) if document else []
        idle = [c for c in comments if _identity(c) not in self._used]
        silenced = settings.disabled | set(unmet_needs(subject)) if idle else frozenset()
        ignores = (_unused(comment.selector, comment.at, silenced) for comment in idle)
        return [f for ignore in filter(None, ignores) for f in run_rules(ignore, subject.name)]

    def unused_entries(self, settings: Settings, subjects: Iterable[Subject]) -> list[Finding]:
        """Report the idle `per-file-ignores` of a settings file, once all its configs were read."""
        silenced = settings.disabled.union(*map(unmet_needs, subjects))
        findings = []
        for entry in settings.per_file_ignores:
            inherited = entry.document.file != settings.files[-1]
            if inherited or (entry.files, entry.selector) in self._used:
                continue
            at = entry.document.locate(entry.key)
            if ignore := _unused(entry.selector, at, silenced):
                findings += run_rules(ignore, entry.document.file)
        return findings

    def _covering(self, finding: Finding, settings: Settings, subject: Subject) -> Iterator[object]:
        config = subject.document.file if subject.document else finding.file
        for entry in settings.per_file_ignores:
            paths = map(absolute, filter(None, (finding.file, config, subject.name)))
            if selects(entry.selector, finding.rule) and any(map(entry.files.matches, paths)):
                yield entry.files, entry.selector
        if not subject.document:
            return
        own = [comment for comment in self._comments_in(config) if comment.line is None]
        for comment in (*own, *(self._comments_in(finding.file) if finding.line else ())):
            # A bare ignore would otherwise hide the report that it is itself unused.
            exact = finding.rule != "unused-ignore" or fnmatchcase(comment.selector, "unused*")
            if (
                exact
                and comment.line in (None, finding.line)
                and selects(comment.selector, finding.rule)
            ):
                yield _identity(comment)

    def _comments_in(self, file: str, document: Document | None = None) -> list[_Comment]:
        path = absolute(file)
        if path not in self._comments:
            document = document or (read_document(file) if os.path.lexists(file) else None)
            self._comments[path] = list(_ignore_comments(document)) if document else []
        return self._comments[path]


def without_ignored(
    findings: Iterable[Finding], settings: Settings, subject: Subject
) -> list[Finding]:
    """Drop the findings about one subject that its settings or its comments ignore."""
    return Sieve().sift(findings, settings, subject)


def _identity(comment: _Comment) -> object:
    return absolute(comment.at.file), comment.at.line, comment.selector


def _unused(selector: str, at: Span | None, silenced: frozenset[str]) -> UnusedIgnore | None:
    rules = [rule for name, rule in all_rules().items() if selects(selector, name)]
    if not rules:
        return UnusedIgnore(selector, at, suggestion(selector, all_rules()))
    could_fire = any(rule.on is Subject and rule.name not in silenced for rule in rules)
    return UnusedIgnore(selector, at) if could_fire else None


def _ignore_comments(document: Document) -> Iterator[_Comment]:
    if "glu:" not in document.text.lower():
        return
    from glucli.formats.comments import comments

    for comment in comments(document):
        if found := re.compile(_DIRECTIVE).search(comment.at.text.rstrip(), comment.at.column - 1):
            at = structs.replace(comment.at, column=found.start() + 1, end_column=found.end() + 1)
            for selector in (found[2] or "").replace(",", " ").split() or ["all"]:
                yield _Comment(selector, at, None if found[1] else comment.about)
