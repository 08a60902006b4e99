"""Wording about findings that every output format shares."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_args

from glucli.reading.problems import Severity
from glucli.results.common import Finding, fails
from glucli.wording import listed, plural


def place(finding: Finding) -> str:
    return ":".join(str(part) for part in (finding.file, finding.line, finding.column) if part)


def sifted(
    findings: Sequence[Finding], *, verbose: bool, failed: bool
) -> tuple[list[Finding], list[Finding]]:
    """Return the findings to show, and the notes to leave out. The cause of a failure is shown."""
    if verbose or (failed and not fails(findings)):
        return list(findings), []
    return [f for f in findings if f.actionable], [f for f in findings if not f.actionable]


def left_out(notes: Sequence[Finding]) -> str:
    rules = listed(dict.fromkeys(note.rule for note in notes))
    count = plural(len(notes), "note that needs", "notes that need")
    return f"--verbose shows {count} no change ({rules})."


def tally(findings: Iterable[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    parts = [plural(counts[level], level) for level in get_args(Severity) if counts[level]]
    return ", ".join(parts) or "no findings"
