"""Say whether a conversion, merge, reshard or quantization kept the FFN."""

from os import PathLike, fspath

from glucli.api.subjects import open_subject, required_reading
from glucli.errors import InputError, needs_extra
from glucli.ffn.change import compare_models
from glucli.progress import Progress, silent
from glucli.results.common import FailOn, fails
from glucli.results.diff import Diff, Verdict
from glucli.rules.catalogue import run_rules
from glucli.settings.discovery import settings_for
from glucli.settings.ignores import without_ignored


def diff(
    reference: str | PathLike[str],
    candidate: str | PathLike[str],
    *,
    device: str = "auto",
    fail_on: FailOn | None = None,
    progress: Progress = silent,
) -> Diff:
    """Compare two checkpoints' FFN weights; or structure and cost, if either is a config.

    The candidate's settings say which findings are ignored.
    """
    names = fspath(reference), fspath(candidate)
    subjects = [open_subject(name, progress=progress) for name in (reference, candidate)]
    before, after = map(required_reading, subjects)
    notes = [f"{subject.name}: {note}" for subject in subjects for note in subject.notes]
    structure = compare_models(before.model, after.model) if before.model and after.model else None
    if before.weights and after.weights:
        with needs_extra("torch"):
            from glucli.api.engines import engine_for
            from glucli.weights.compare.checkpoints import compare_weights

            weights = compare_weights(before.weights, after.weights, engine_for(device), progress)
        settings = settings_for(candidate)
        findings = without_ignored(run_rules(weights, names[1]), settings, subjects[1])
        failed = fails(findings, fail_on or settings.fail_on)
        return Diff(*names, weights.likeness, structure, weights, notes, findings, failed)
    if structure is None:
        raise InputError(names[bool(before.model)], "has no FFN to compare; `glu audit` says why")
    for name, reading in zip(names, (before, after), strict=True):
        if not reading.weights and (before.weights or after.weights):
            notes.append(f"{name} has no weights, so only the structure was compared")
        notes += [f"{name}: {doubt.what}" for doubt in reading.doubts if doubt.assumed]
    verdict: Verdict = "different-structure" if structure.differences else "same-structure"
    return Diff(*names, verdict, structure, None, notes, [], failed=False)
