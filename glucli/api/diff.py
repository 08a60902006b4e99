"""Say whether a conversion, merge, reshard or quantization kept the FFN."""

from collections.abc import Iterator
from os import PathLike, fspath

from msgspec import structs

from glucli.api.diff_run import ReferenceRun
from glucli.api.opening import open_named
from glucli.api.subjects import required_reading
from glucli.errors import InputError, needs_extra, refuse_without
from glucli.ffn.change import Change, compare_models
from glucli.ffn.targets import Targets
from glucli.progress import Progress, silent
from glucli.results.common import FailOn, Finding, fails
from glucli.results.diff import Comparison, Diff, Verdict
from glucli.rules.catalogue import all_rules, run_rules
from glucli.rules.checks.comparison import unchecked_in
from glucli.rules.subject import Subject
from glucli.rules.unchecked import Unchecked, merged
from glucli.settings.discovery import settings_for
from glucli.settings.ignores import without_ignored
from glucli.sources.names import settings_path
from glucli.wording import listed

_DROPPED = ("unexpected-tensor", "warning")
_SIDES = ("reference", "candidate")


def diff(
    reference: str | PathLike[str],
    candidate: str | PathLike[str],
    *,
    run: bool = False,
    text: str | PathLike[str] | None = None,
    build: bool = False,
    verbose: bool = False,
    device: str = "auto",
    fail_on: FailOn | None = None,
    progress: Progress = silent,
) -> Diff:
    """Compare all that decides two checkpoints' FFN outputs, or two configs' structure and cost.

    With `run`, both sides' FFNs are also fed what the reference meets on the file `text`, or on
    a short bundled one. The candidate's settings say which findings are ignored. `build` runs the
    sources' code, as in `audit`.
    """
    refuse_without("--run, which reads it", run, text=text)
    refuse_without("--build, whose output it shows", build, verbose=verbose)
    names = fspath(reference), fspath(candidate)
    subjects = [open_named(n, build=build, verbose=verbose, progress=progress) for n in names]
    before, after = map(required_reading, subjects)
    notes = [
        f"{subject.name}: {note}"
        for subject in subjects
        for note in subject.notes
        if note != subject.unread
    ]
    structure = compare_models(before.model, after.model) if before.model and after.model else None
    settings = settings_for(settings_path(names[1]))
    reference_run = ReferenceRun.of(subjects[0], reference, text) if run else None
    weights, findings = None, []
    verdict: Verdict
    if before.weights and after.weights:
        with needs_extra("torch"):
            from glucli.api.engines import engine_for
            from glucli.weights.compare.checkpoints import compare_weights

            weights = compare_weights(before, after, engine_for(device), progress)
        if reference_run:
            weights = reference_run.measured(weights, after, device, progress)
        faulty, errors = _own_errors(subjects)
        errors = without_ignored(errors, settings, subjects[1])
        unchecked = [*unchecked_in(weights), *_unsound_reference(faulty)]
        findings = run_rules(weights, names[1]) + errors
        verdict = _verdict(weights, broken=bool(errors), complete=not unchecked)
    elif structure is None:
        raise InputError(names[bool(before.model)], "has no FFN to compare; `glu audit` says why")
    else:
        unchecked = list(_lacking_weights(subjects)) or list(_gaps(structure, subjects))
        verdict = "different-structure" if structure.differences else "same-structure"
        verdict = "unknown" if unchecked else verdict
    findings += [finding for each in merged(unchecked) for finding in run_rules(each, names[1])]
    findings = without_ignored(findings, settings, subjects[1])
    failed = fails(findings, fail_on or settings.fail_on)
    return Diff(*names, verdict, structure, weights, notes, findings, failed)


def _verdict(weights: Comparison, *, broken: bool, complete: bool) -> Verdict:
    if broken and weights.likeness != "unrelated":
        return "broken"
    return (
        weights.likeness
        if complete or weights.likeness not in ("identical", "equal")
        else "unknown"
    )


def _own_errors(subjects: list[Subject]) -> tuple[list[Finding], list[Finding]]:
    """Return the audit's errors that only the reference has, and all of the candidate's.

    A tensor that loading drops counts too, unless both sides drop it.
    """
    old, new = map(_audited, subjects)
    shared = {(f.rule, f.message) for f in old} & {(f.rule, f.message) for f in new}
    return (
        [f for f in old if (f.rule, f.message) not in shared],
        [f for f in new if (f.rule, f.message) not in shared or f.severity == "error"],
    )


def _audited(subject: Subject) -> list[Finding]:
    """Return what is wrong with the model itself, and nothing about where it is to run."""
    alone = structs.replace(subject, asked=Targets(), budget=None)
    return [
        finding
        for finding in run_rules(alone, subject.name)
        if all_rules()[finding.rule].needs in (None, "a checkpoint")
        and (finding.severity == "error" or (finding.rule, finding.severity) == _DROPPED)
    ]


def _unsound_reference(errors: list[Finding]) -> Iterator[Unchecked]:
    """A reference whose config and tensors disagree does not compute what its tensors say."""
    if rules := [finding.rule for finding in errors]:
        why = f"the reference itself has {listed(dict.fromkeys(rules))}"
        yield Unchecked(
            "what the reference computes", why, "`glu audit` the reference, and mend it"
        )


def _lacking_weights(subjects: list[Subject]) -> Iterator[Unchecked]:
    """Weights are asked for as soon as either side has some, even in a format that is not read."""
    has = [required_reading(subject).weights is not None for subject in subjects]
    if any(has) or any(subject.unread for subject in subjects):
        advice = "name two checkpoints; or two config files, to compare only the structure"
        for side, subject, own in zip(_SIDES, subjects, has, strict=True):
            if not own:
                why = f"the {side} has none that glu reads"
                yield Unchecked("the weights", why, subject.unread or advice)


def _gaps(structure: Change, subjects: list[Subject]) -> Iterator[Unchecked]:
    if facts := dict.fromkeys(gap.fact.replace("top_k", "top-k") for gap in structure.gaps):
        doubts = [doubt for subject in subjects for doubt in required_reading(subject).doubts]
        advice = doubts[0].how_to_know if doubts else "`glu audit` shows what each leaves unsaid"
        yield Unchecked(listed(facts), "one config or both leave that unknown", advice)
    for reading in map(required_reading, subjects):
        for doubt in reading.doubts[:1] if reading.origin == "built" else ():
            yield Unchecked("the structure", doubt.what, doubt.how_to_know)
