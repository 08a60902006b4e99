"""`glu lint` as plain lines: concise, GitHub's annotations and Markdown."""

from collections.abc import Iterator

from glucli.ffn.change import Change
from glucli.report import markdown
from glucli.report.findings import place, tally
from glucli.results.common import Finding
from glucli.results.lint import FileChange, Lint
from glucli.wording import listed, plural, printable

_ANNOTATIONS = {"error": "error", "warning": "warning", "note": "notice"}


def summary(result: Lint) -> str:
    ignored = f", {result.ignored:,} ignored" if result.ignored else ""
    unread = f"; {len(result.errors):,} could not be read" if result.errors else ""
    return (
        f"Checked {plural(len(result.checked), 'file')}: {tally(result.findings)}{ignored}{unread}."
    )


def skipped_rules(result: Lint) -> str:
    needs = listed(dict.fromkeys(result.skipped_rules.values()), "or")
    return needs and f"Skipped {plural(len(result.skipped_rules), 'rule')} for lack of {needs}."


def title_of(entry: FileChange) -> str:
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
        yield _annotation("notice", message, title="glu (FFN changed)", file=entry.file)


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
    yield f"### glu lint\n\n{summary(result)}"
    if result.changes:
        rows = (
            (title_of(entry), entry.change.summary, cost_step(entry.change))
            for entry in result.changes
        )
        yield "\n" + markdown.table(("Config", "Change", "Size"), rows, left=3)
    elif result.base:
        yield f"\nNo FFN has changed since {result.base[:7]}."
    if result.findings:
        yield "\n" + markdown.findings_list(result.findings)
    for notice in (*result.errors, *result.notices):
        yield f"\nNot checked: {markdown.code(notice.file)}: {markdown.escape(notice.message)}"
