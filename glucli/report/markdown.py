"""Markdown for pull requests and model cards, in which text from an input stays text."""

import re
from collections.abc import Iterable, Sequence

from glucli.results.common import Finding
from glucli.wording import printable

# An underscore inside a word starts no emphasis, so d_model can stay readable. On GitHub, @ and #
# would notify people and link issues, $ opens a formula, and bare addresses become links.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#@!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def code(text: str) -> str:
    """Write a code span, fenced by more backticks than it holds."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    gap = " " if "`" in text else ""
    return f"{fence}{gap}{printable(text)}{gap}{fence}"


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> str:
    """Lay out plain text, which is escaped here. The first `left` columns are words."""
    rules = ("---" if position < left else "--:" for position in range(len(headers)))
    lines = (map(escape, headers), rules, *(map(escape, row) for row in rows))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def findings_list(findings: Iterable[Finding]) -> str:
    return "\n".join(map(_item, findings))


def _item(finding: Finding) -> str:
    place = f"{finding.file}:{finding.line}" if finding.line else finding.file
    advice = " ".join((escape(finding.help), *map(code, finding.fix)))
    head = f"- **{finding.severity}** {code(finding.rule)} in {code(place)}"
    return f"{head}: {escape(finding.message)}" + (f"\\\n  help: {advice}" if advice else "")
