"""How a rule is declared: a function whose docstring is its page in the manual."""

from collections.abc import Callable, Iterable, Iterator
from inspect import cleandoc
from typing import Any

from msgspec import Struct

from glucli.formats.text.document import Span
from glucli.reading.reading import Severity
from glucli.results.common import Excerpt, Finding
from glucli.rules.subject import Subject

_EXCERPT_MARGIN = 40  # A minified config is one line, and none of the rest belongs in a log.


class Problem(Struct, frozen=True):
    """What a rule yields. It becomes a Finding under the rule's name."""

    message: str
    help: str
    at: Span | None = None
    label: str = ""
    fix: tuple[str, ...] = ()
    severity: Severity | None = None
    """Where it is not the rule's own."""


Check = Callable[[Any], Iterable[Problem]]


class Rule(Struct, frozen=True):
    name: str
    severity: Severity
    check: Check
    on: type
    """What `check` takes: a Subject, unless the rule judges weight values or a comparison."""

    @property
    def page(self) -> str:
        """Markdown, whose first line is the summary."""
        return cleandoc(self.check.__doc__ or self.name)

    @property
    def summary(self) -> str:
        return self.page.partition("\n")[0]

    def finding(self, problem: Problem, file: str) -> Finding:
        head = self.name, problem.severity or self.severity, problem.message, problem.help
        if (span := problem.at) is None:
            return Finding(*head, file, fix=problem.fix)
        place = span.file, span.line, span.column, span.end_column
        return Finding(*head, *place, _excerpt(span, problem.label), problem.fix)


def rule(name: str, *, severity: Severity, on: type = Subject) -> Callable[[Check], Rule]:
    return lambda check: Rule(name, severity, check, on)


def remarked(subject: Subject, name: str) -> Iterator[Problem]:
    """Yield what the readers noticed on behalf of the rule called `name`."""
    for reading in filter(None, (subject.declared, subject.stored)):
        document = reading.document or subject.document
        for remark in reading.remarks:
            if remark.rule == name:
                at = document.locate(remark.key) if document and remark.key else None
                fix = subject.spell(remark.instead)
                yield Problem(remark.message, remark.help, at, "", fix, remark.severity)


def _excerpt(span: Span, label: str) -> Excerpt:
    start = span.column - 1
    end = min(span.end_column - 1, start + _EXCERPT_MARGIN)
    first, last = max(0, start - _EXCERPT_MARGIN), end + _EXCERPT_MARGIN
    before = "…" if first else ""
    text = before + span.text[first:last] + ("…" if last < len(span.text) else "")
    shift = len(before) - first
    return Excerpt(text, start + shift, end + shift, label)
