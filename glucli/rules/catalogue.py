"""Every rule, and running them."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from glucli.results.common import Finding
from glucli.rules import checks
from glucli.rules.rule import Rule
from glucli.rules.subject import Subject


@cache
def all_rules() -> dict[str, Rule]:
    modules = (import_module(f"{checks.__name__}.{m.name}") for m in iter_modules(checks.__path__))
    found = (value for module in modules for value in vars(module).values())
    return dict(sorted({rule.name: rule for rule in found if isinstance(rule, Rule)}.items()))


def run_rules(subject: object, file: str) -> list[Finding]:
    """Apply the rules that judge this kind of subject. `file` is for findings with no line."""
    document = subject.document if isinstance(subject, Subject) else None
    findings = (
        rule.finding(problem, file, document)
        for rule in all_rules().values()
        if isinstance(subject, rule.on)
        for problem in rule.check(subject)
    )
    return sorted(dict.fromkeys(findings), key=lambda f: (f.file, f.line or 0, f.column or 0))
