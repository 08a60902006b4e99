"""Dropping the findings that settings and comments accept, and noticing ignores that drop none."""

import os
import re
from collections.abc import Iterable, Iterator

from msgspec import structs

from glucli.errors import suggestion
from glucli.formats.text.document import Document, Span
from glucli.formats.text.parsing import code_document
from glucli.limits import MAX_CONFIG_BYTES
from glucli.results.common import Finding
from glucli.rules.catalogue import all_rules, run_rules, unmet_needs
from glucli.rules.checks.project import UnusedIgnore, unused_ignore
from glucli.rules.subject import Subject
from glucli.settings.globs import absolute
from glucli.settings.resolved import Settings, selects
from glucli.sources.local import LocalFile, read_document

_DIRECTIVE = r"(?i)#\s*glu:\s*(file-)?ignore\s*(?:\[([^\][]*)\]|$)"
_WHOLE_FILE = 0

_Comments = dict[int, dict[str, Span]]
"""By the line that they cover: each rule selector, and where it is written."""


class IgnoreFilter:
    """Serves a whole run, since one config's finding can lie in a file that it inherits from."""

    def __init__(self) -> None:
        self.ignored: set[Finding] = set()
        self._comments: dict[str, _Comments] = {}
        self._used: set[tuple[object, ...]] = set()

    def sift(
        self, findings: Iterable[Finding], settings: Settings, subject: Subject
    ) -> list[Finding]:
        """Return the findings about `subject` that nothing accepts."""
        kept = []
        for finding in (each for each in findings if each.rule not in settings.disabled):
            ignores = {
                *_entries_covering(finding, settings, subject),
                *self._comments_covering(finding, subject.document),
            }
            self._used |= ignores
            if ignores:
                self.ignored.add(finding)
            else:
                kept.append(finding)
        return kept

    def unused_comments(self, settings: Settings, subject: Subject) -> Iterator[Finding]:
        """Report a config's idle comments, but not those of rules that had no chance to fire."""
        if document := subject.document:
            for line, selectors in self._comments_in(document.file, document).items():
                for selector, at in selectors.items():
                    if (absolute(document.file), line, selector) not in self._used:
                        silenced = settings.disabled.union(unmet_needs(subject))
                        yield from _unused(selector, at, document.file, silenced)

    def unused_entries(self, settings: Settings, subjects: Iterable[Subject]) -> Iterator[Finding]:
        """Report the idle `per-file-ignores` of a settings file, once all its configs were read."""
        silenced = settings.disabled.union(*map(unmet_needs, subjects))
        for entry in settings.per_file_ignores:
            file = entry.document.file
            # An entry from an extended file may serve another folder.
            if file == settings.files[-1] and (entry.files, entry.selector) not in self._used:
                yield from _unused(entry.selector, entry.document.locate(entry.key), file, silenced)

    def _comments_covering(
        self, finding: Finding, config: Document | None
    ) -> Iterator[tuple[object, ...]]:
        if config is None:
            return
        places = [(config.file, _WHOLE_FILE)]
        if finding.line:
            places += [(finding.file, _WHOLE_FILE), (finding.file, finding.line)]
        for file, line in places:
            for selector in self._comments_in(file, config).get(line, ()):
                # A bare ignore would otherwise hide the report that it is itself unused.
                hides_itself = finding.rule == unused_ignore.name != selector
                if selects(selector, finding.rule) and not hides_itself:
                    yield absolute(file), line, selector

    def _comments_in(self, file: str, config: Document) -> _Comments:
        """Return the comments of the config itself, or of a file that it inherits from."""
        if file not in self._comments:
            if file == config.file:
                self._comments[file] = _ignore_comments(config)
            elif os.path.isfile(file):  # It may be on the Hub.
                self._comments[file] = _ignore_comments(_config_or_code(file))
        return self._comments.get(file, {})


def without_ignored(
    findings: Iterable[Finding], settings: Settings, subject: Subject
) -> list[Finding]:
    """Drop the findings about one subject that its settings or its comments ignore."""
    return IgnoreFilter().sift(findings, settings, subject)


def _entries_covering(
    finding: Finding, settings: Settings, subject: Subject
) -> Iterator[tuple[object, ...]]:
    names = finding.file, subject.name, subject.document and subject.document.file
    for entry in settings.per_file_ignores:
        paths = (absolute(name) for name in names if name)
        if selects(entry.selector, finding.rule) and any(map(entry.files.matches, paths)):
            yield entry.files, entry.selector


def _unused(selector: str, at: Span | None, file: str, silenced: frozenset[str]) -> list[Finding]:
    rules = [rule for name, rule in all_rules().items() if selects(selector, name)]
    if not rules:
        return run_rules(UnusedIgnore(selector, at, suggestion(selector, all_rules())), file)
    could_fire = any(rule.on is Subject and rule.name not in silenced for rule in rules)
    return run_rules(UnusedIgnore(selector, at), file) if could_fire else []


def _config_or_code(file: str) -> Document:
    if file.endswith(".py"):
        return code_document(file, LocalFile(file).read(0, MAX_CONFIG_BYTES))
    return read_document(file)


def _ignore_comments(document: Document) -> _Comments:
    ignores: _Comments = {}
    if "glu:" not in document.text.lower():
        return ignores
    from glucli.formats.text.comments import comments

    for comment in comments(document):
        if found := re.compile(_DIRECTIVE).search(comment.at.text.rstrip(), comment.at.column - 1):
            at = structs.replace(comment.at, column=found.start() + 1, end_column=found.end() + 1)
            selectors = ["all"] if found[2] is None else found[2].replace(",", " ").split()
            covered = ignores.setdefault(_WHOLE_FILE if found[1] else comment.about, {})
            covered |= dict.fromkeys(selectors, at)
    return ignores
