"""What all results share."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from glucli.reading.problems import Severity

FailOn = Literal["error", "warning", "note"]
_RANK = {"note": 0, "warning": 1, "error": 2}


class Result(Struct, kw_only=True):
    """The top of a JSON report. Fields may be added within a version; none changes meaning."""

    schema_version: int = 1


class Excerpt(Struct, frozen=True):
    """Part of a source line, to show under a finding."""

    text: str
    start: int
    end: int
    """The flagged characters are `text[start:end]`."""
    label: str = ""


class Finding(Struct, frozen=True):
    rule: str
    severity: Severity
    message: str
    help: str
    file: str
    line: int | None = None
    column: int | None = None
    end_column: int | None = None
    excerpt: Excerpt | None = None
    fix: tuple[str, ...] = ()
    """Lines to write instead, in the file's own syntax."""
    actionable: bool = True
    """False for a note that asks for no change. The text view shows it only with --verbose."""


def fails(findings: Iterable[Finding], level: FailOn = "warning") -> bool:
    return any(_RANK[finding.severity] >= _RANK[level] for finding in findings)
