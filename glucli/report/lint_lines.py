"""`glu lint` as plain lines: concise, GitHub's annotations and Markdown."""

import re
from collections import Counter
from collections.abc import Iterator

from glucli.ffn.change import Change
from glucli.report import markdown
from glucli.report.findings import place, tally
from glucli.results.common import Finding
from glucli.results.lint import FileChange, Lint
from glucli.wording import listed, plural, printable

_ANNOTATIONS = {"error": "error", "warning": "warning", "note": "notice"}
_COVERED = {"a budget": "the budget", "a checkpoint": "tensors"}


def summary(result: Lint) -> str:
    models = plural(len(result.checked), "model")
    if unknown := sum(not entry.width_known for entry in result.checked):
        models += f", {unknown:,} with an unknown width"
    ignored = f", {result.ignored:,} ignored" if result.ignored else ""
    unread = f"; {len(result.errors):,} could not be read" if result.errors else ""
    if not (result.checked or result.findings):
        return "Checked no model."
    return f"Checked {models}: {tally(result.findings)}{ignored}{unread}."


def coverage(result: Lint) -> str:
    """Say what the models were held against, and how many where it was not all of them."""
    total = len(result.checked)
    counts = Counter("sizes" for entry in result.checked if entry.width_known)
    counts["settings"] = total
    counts.update(need for entry in result.checked for need in entry.covered)
    parts = [
        _COVERED.get(need, need) + (f" ({count:,} of {total:,})" if count < total else "")
        for need, count in counts.items()
    ]
    covered = f"Covered {listed(parts)}" if total else ""
    passed_over = {each.file for each in result.notices} - {each.file for each in result.checked}
    if covered and passed_over:
        covered += f"; passed over {plural(len(passed_over), 'input')}"
    return covered and f"{covered}."


def comparison(result: Lint) -> str:
    """Say what the list of changes can't: that there are none, or that it may lack some."""
    if result.base is None:
        return ""
    if result.uncompared:
        return (
            f"Could not compare {listed(result.uncompared, most=3)} with {result.base[:7]} in full."
        )
    quiet = result.changes or result.errors or not result.checked
    unknown = sum(not entry.width_known for entry in result.checked)
    but = f", unless outside the files: {plural(unknown, 'width')} unknown" if unknown else ""
    return "" if quiet else f"No FFN has changed since {result.base[:7]}{but}."


def title_of(entry: FileChange) -> str:
    if entry.deleted:
        return f"{entry.file} (deleted)"
    if entry.earlier_file is None:
        return f"{entry.file} (new)"
    return f"{entry.file} (was {entry.earlier_file})" if entry.renamed else entry.file


def cost_step(change: Change) -> str:
    before, after = (_count(cost.params) for cost in (change.before, change.after))
    return f"{before} → {after} FFN parameters{' per layer' if change.per_layer else ''}"


def _count(params: int | None) -> str:
    return "unknown" if params is None else f"{params:,}"


def _one_line(finding: Finding) -> str:
    return f"{place(finding)}: {finding.rule} {finding.message}"


def concise(result: Lint) -> Iterator[str]:
    yield from (printable(_one_line(finding)) for finding in result.findings)


def github(result: Lint) -> Iterator[str]:
    for finding in result.findings:
        # A step shows ten annotations at most, so the message repeats the place for the log.
        lines = (_one_line(finding), f"help: {finding.help}", *finding.fix)
        yield _annotation(
            _ANNOTATIONS[finding.severity],
            "\n".join(map(printable, lines)),
            title=f"glu ({finding.rule})",
            file=finding.file,
            line=finding.line,
            col=finding.column,
            endLine=finding.line,
            endColumn=finding.end_column,
        )
    for entry in result.changes:
        message = printable(f"{title_of(entry)}: {entry.change.summary}")
        file = re.sub(r"(?s)(?<=\.py):.*", "", entry.file)  # It may be model.py:GPT().
        yield _annotation("notice", message, title="glu (FFN changed)", file=file)


def _annotation(level: str, message: str, **properties: object) -> str:
    written = (
        f"{name}={_encoded(printable(str(value)), '%:,')}"
        for name, value in properties.items()
        if value is not None
    )
    return f"::{level} {','.join(written)}::{_encoded(message, '%' + chr(10))}"


def _encoded(text: str, characters: str) -> str:
    return text.translate({ord(char): f"%{ord(char):02X}" for char in characters})


def as_markdown(result: Lint) -> Iterator[str]:
    yield f"### glu lint\n\n{summary(result)} {markdown.escape(coverage(result))}".rstrip()
    if result.changes:
        rows = (
            (title_of(entry), entry.change.summary, cost_step(entry.change))
            for entry in result.changes
        )
        yield "\n" + markdown.table(("Config", "Change", "Size"), rows, left=3)
    if compared := comparison(result):
        yield f"\n{markdown.escape(compared)}"
    if result.findings:
        yield "\n" + markdown.findings_list(result.findings)
    for notice in (*result.errors, *result.notices):
        yield f"\nNot checked: {markdown.code(notice.file)}: {markdown.escape(notice.message)}"
