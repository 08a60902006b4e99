"""Wording about findings that every output format shares."""

from collections import Counter
from collections.abc import Iterable
from typing import get_args

from glucli.reading.problems import Severity
from glucli.results.common import Finding
from glucli.wording import plural


def place(finding: Finding) -> str:
    return ":".join(str(part) for part in (finding.file, finding.line, finding.column) if part)


def tally(findings: Iterable[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    parts = [plural(counts[level], level) for level in get_args(Severity) if counts[level]]
    return ", ".join(parts) or "no findings"
