"""Every rule, and running them."""

from collections.abc import Collection, Mapping
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import get_args

from glucli.formats.text.document import Document
from glucli.results.common import Finding
from glucli.rules import checks
from glucli.rules.rule import Rule
from glucli.rules.subject import Need, Subject
from glucli.rules.unchecked import Unchecked, merged


@cache
def all_rules() -> dict[str, Rule]:
    modules = (import_module(f"{checks.__name__}.{m.name}") for m in iter_modules(checks.__path__))
    found = (value for module in modules for value in vars(module).values())
    return dict(sorted({rule.name: rule for rule in found if isinstance(rule, Rule)}.items()))


@cache
def _able(kind: type, lacks: tuple[Need, ...]) -> list[Rule]:
    """Return the rules that judge this kind of subject, and need nothing that it lacks."""
    return [r for r in all_rules().values() if issubclass(kind, r.on) and r.needs not in lacks]


def run_rules(subject: object, file: str, document: Document | None = None) -> list[Finding]:
    """Apply the rules that judge this kind of subject. `file` is for findings with no line."""
    return judge(subject, file, document)[0]


def judge(
    subject: object, file: str, document: Document | None = None
) -> tuple[list[Finding], set[str]]:
    """Return the findings, and what was asked for but could not be checked."""
    document = subject.document if isinstance(subject, Subject) else document
    findings, unchecked = [], []
    kind: type = type(subject)
    for rule in _able(kind, subject.lacks if isinstance(subject, Subject) else ()):
        for outcome in rule.run(subject):
            if isinstance(outcome, Unchecked):
                unchecked.append(outcome)
            else:
                findings.append(rule.finding(outcome, file, document))
    for each in merged(unchecked):
        findings += run_rules(each, file, document)
    ordered = sorted(dict.fromkeys(findings), key=lambda f: (f.file, f.line or 0, f.column or 0))
    return ordered, {each.asked for each in unchecked}


def met_needs(subject: Subject, disabled: Collection[str]) -> list[Need]:
    """Return what the subject was held against, by a rule that is selected."""
    served = {rule.needs for rule in _able(Subject, subject.lacks) if rule.name not in disabled}
    return [need for need in get_args(Need) if need in served]


def unmet_needs(subject: Subject) -> dict[str, str]:
    """Map each rule that can't fire on this subject to what it lacks."""
    return dict(_needing(subject.lacks))


@cache
def _needing(needs: tuple[Need, ...]) -> Mapping[str, str]:
    return {name: need for need in needs for name, r in all_rules().items() if r.needs == need}
