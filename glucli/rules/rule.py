"""How a rule is declared: a function whose docstring is its page in the manual."""

from collections.abc import Callable, Iterable, Iterator
from inspect import cleandoc
from typing import Any, get_args

from msgspec import Struct
from msgspec.structs import replace

from glucli.ffn.model import SizeFact
from glucli.formats.text.document import Document, Span
from glucli.reading.problems import Problem, ReaderRule, Severity
from glucli.results.common import Excerpt, Finding
from glucli.rules.subject import Need, Subject
from glucli.rules.unchecked import Unchecked, unknown_facts

_EXCERPT_COLUMNS = 72  # A minified config is one line, and none of the rest belongs in a log.


Check = Callable[[Any], Iterable[Problem | Unchecked]]


class Rule(Struct, frozen=True):
    name: str
    severity: Severity
    page: str
    """Markdown, whose first line is the summary."""
    check: Check
    on: type
    """What `check` takes: a Subject, unless the rule judges weight values or a comparison."""
    needs: Need | None = None
    reads: tuple[SizeFact, ...] = ()
    """The facts that it must know of every block. It need not look out for unknown ones."""
    by_framework: bool = False
    """It rests on the framework's code, and so may not hold for a fork."""

    def run(self, subject: object) -> Iterator[Problem | Unchecked]:
        """Check a subject that has what the rule needs."""
        if self.needs and isinstance(subject, Subject) and subject.asks_for(self.needs):
            yield from unknown_facts(subject, self.needs, self.reads)
        for outcome in self.check(subject):
            if self.by_framework and isinstance(outcome, Problem) and isinstance(subject, Subject):
                yield from self._allowing_for_forks(outcome, subject)
            else:
                yield outcome

    def _allowing_for_forks(
        self, problem: Problem, subject: Subject
    ) -> Iterator[Problem | Unchecked]:
        """Make it a note where other code may read the file, unless the user gave the target."""
        asked = self.needs and (subject.asks_for(self.needs) or subject.asked.engine)
        sign = subject.other_code
        if asked or not sign or (problem.severity or self.severity) == "note":
            yield problem
            return
        message = f"{problem.message}, unless other code reads this file"
        doubt = f"{sign.what}: {sign.how_to_know}"
        yield replace(
            problem, message=message, help=f"{problem.help}; but {doubt}", severity="note"
        )
        # That code may build other sizes. A sign about every fact has marked them as guesses.
        if problem.rule and sign.about is not None:
            for need in filter(subject.asks_for, get_args(Need)):
                yield Unchecked(need, "other code may read this file", doubt, problem.at)

    @property
    def summary(self) -> str:
        return self.page.partition("\n")[0]

    def finding(self, problem: Problem, file: str, document: Document | None = None) -> Finding:
        head = self.name, problem.severity or self.severity, problem.message, problem.help
        fix = tuple(document.spell(*item) for item in problem.instead.items()) if document else ()
        span = problem.at
        if isinstance(span, tuple):
            span = document.locate(span) if document and span else None
        if span is None:
            return Finding(*head, file, fix=fix, actionable=problem.actionable)
        place = span.file, span.line, span.column, span.end_column
        return Finding(*head, *place, _excerpt(span, problem.label), fix, problem.actionable)


def rule(
    name: str,
    *,
    severity: Severity,
    on: type = Subject,
    needs: Need | None = None,
    reads: tuple[SizeFact, ...] = (),
    by_framework: bool = False,
) -> Callable[[Check], Rule]:
    return lambda check: Rule(
        name, severity, cleandoc(check.__doc__ or name), check, on, needs, reads, by_framework
    )


def reader_rule(
    name: ReaderRule,
    *,
    severity: Severity,
    needs: Need | None = None,
    unless: Callable[[Subject], bool] = lambda _: False,
    by_framework: bool = False,
) -> Callable[[Callable[[], None]], Rule]:
    """Declare the page of a rule whose problems the readers notice."""

    def check(subject: Subject) -> Iterator[Problem]:
        for reading in filter(None, (subject.declared, subject.stored)):
            yield from (p for p in reading.problems if p.rule == name and not unless(subject))

    return lambda page: Rule(
        name, severity, cleandoc(page.__doc__ or name), check, Subject, needs, (), by_framework
    )


def _excerpt(span: Span, label: str) -> Excerpt:
    start = span.column - 1
    first = max(0, min(start - _EXCERPT_COLUMNS // 2, len(span.text) - _EXCERPT_COLUMNS))
    last = first + _EXCERPT_COLUMNS
    end = min(span.end_column - 1, start + _EXCERPT_COLUMNS // 2)  # This leaves room for a label.
    before = "…" if first else ""
    text = before + span.text[first:last] + ("…" if last < len(span.text) else "")
    shift = len(before) - first
    return Excerpt(text, start + shift, end + shift, label)
