"""What a project asks of its configs: that they parse, keep to a budget and ignore with reason."""

from collections.abc import Iterator

from msgspec import Struct

from glucli.errors import ParseError
from glucli.formats.text.document import Span
from glucli.reading.problems import Problem
from glucli.results.common import Finding
from glucli.rules.rule import rule
from glucli.rules.subject import Subject
from glucli.rules.unchecked import Unchecked
from glucli.wording import change, rounded


@rule("syntax-error", severity="error")
def syntax_error(subject: Subject) -> Iterator[Problem]:
    """A file that looks like a model config won't parse.

    ## Why it matters
    The run that needs it will stop at once, and no other rule could check it. The usual causes
    are a trailing comma or a comment in JSON, a tab in YAML, and a download that left an error
    page or a Git LFS pointer. glu reads past a byte-order mark, but transformers and the
    trainers that load JSON refuse one, and none of them reads UTF-16.

    ## How to fix it
    Mend the place shown, and save the file as UTF-8 without a byte-order mark. A project's own JSON
    may be JSON5, and a file that parses once its placeholders are filled in is passed over as a
    template. List any other template under `exclude` in the settings.
    """
    declared, document = subject.declared, subject.document
    if not declared or not document or declared.origin == "in-house":
        return
    marked = document.encoding == "utf-8-sig"
    if document.encoding != "utf-8" and (document.syntax == "json" or not marked):
        saved = "with a byte-order mark" if marked else f"as {document.encoding.upper()}"
        yield Problem(
            f"the file is saved {saved}, which {declared.origin} refuses",
            "save it as UTF-8 without a byte-order mark",
            at=Span(document.file, 1, 1, 2, document.text.partition("\n")[0]),
        )


def unparsed(error: ParseError, text: str) -> Finding:
    """Report a file that gave no Subject, since its syntax is broken."""
    lines = text.split("\n")
    line = lines[error.line - 1] if error.line <= len(lines) else ""
    at = Span(error.file, error.line, error.column, error.column + 1, line)
    advice = "mend the file, or list it under exclude in the settings if it is not a model config"
    return syntax_error.finding(Problem(error.cause, advice, at), error.file)


@rule(
    "budget-exceeded",
    severity="error",
    needs="a budget",
    reads=("gated", "d_model", "d_ff", "layers", "experts"),
)
def budget_exceeded(subject: Subject) -> Iterator[Problem]:
    """The FFN has more parameters than the `budget` in the settings.

    ## Why it matters
    The FFN is most of a transformer, and one edited key can multiply it: a gate adds half, and
    experts multiply. A budget turns the size that the team agreed on into a check. Every expert
    counts. Where the config leaves the count unknown, `not-checked` says so.

    ## How to fix it
    Narrow the FFN, use fewer layers or experts, or raise `budget`.
    """
    budget, model = subject.budget, subject.reading.model if subject.reading else None
    blocks = [block for _, block in subject.blocks()]
    if budget is None or model is None or not blocks:
        return
    largest = max(blocks, key=lambda block: block.params or block.layer_params or 0)
    at = largest.key_of("d_ff", "experts", "d_model", "layers")
    # An unknown count is still at least one layer of each block that is known.
    least = sum(block.params or block.layer_params or 0 for block in blocks)
    if least > budget:
        yield Problem(
            f"the FFN has {'at least ' if model.params is None else ''}{least:,} parameters, "
            f"{change(least / budget - 1)} on the budget of {rounded(budget)}",
            f"remove {least - budget:,} parameters, or raise budget in the settings",
            at,
        )


@rule("not-checked", severity="warning", on=Unchecked)
def not_checked(unchecked: Unchecked) -> Iterator[Problem]:
    """Something that you asked for could not be checked.

    ## Why it matters
    A pass means that the check ran and held. A target or a budget asks for the widths, and a file
    may leave them to an environment variable, a formula or the code. A width that glu
    only guessed counts as unknown. `--base` asks for every changed value that sets an FFN or its
    routing, and for every file that was a model at that revision.

    ## How to fix it
    Do what the finding says to make the value known, or check the model's checkpoint in place of
    its config. To accept the gap, ignore this rule for that file.
    """
    message = f"could not check {unchecked.asked}: {unchecked.why}"
    yield Problem(message, unchecked.help, unchecked.at, severity=unchecked.severity)


class UnusedIgnore(Struct, frozen=True):
    name: str
    """The rule that it names."""
    at: Span | None
    hint: str | None = None
    """What may have been meant, when no rule has that name."""


@rule("unused-ignore", severity="note", on=UnusedIgnore)
def unused_ignore(ignore: UnusedIgnore) -> Iterator[Problem]:
    """A `# glu: ignore[...]` comment or a `per-file-ignores` entry matches no finding.

    ## Why it matters
    An ignore outlives its reason, and then hides the next real mistake on that line. One that
    misspells its rule, or sits on another line than the finding, never worked at all.

    ## How to fix it
    Delete it, correct the name, or move it to the line that is flagged.
    """
    if ignore.hint:
        yield Problem(f"no rule is named {ignore.name!r}", ignore.hint, ignore.at)
    else:
        name = "finding" if ignore.name.lower() == "all" else ignore.name
        yield Problem(f"there is no {name} to ignore here", "delete the ignore", ignore.at)
