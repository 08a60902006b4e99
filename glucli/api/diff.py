"""Say whether a conversion, merge, reshard or quantization kept the FFN."""

from os import PathLike, fspath

from glucli.api.subjects import open_subject, required_reading
from glucli.errors import InputError, needs_extra
from glucli.ffn.change import compare_models
from glucli.progress import Progress, silent
from glucli.results.diff import Diff, Verdict
from glucli.rules.catalogue import run_rules


def diff(
    reference: str | PathLike[str],
    candidate: str | PathLike[str],
    *,
    device: str = "auto",
    progress: Progress = silent,
) -> Diff:
    """Compare two checkpoints' FFN weights; or structure and cost, if either is a config."""
    names = fspath(reference), fspath(candidate)
    before, after = (
        required_reading(open_subject(name, progress=progress)) for name in (reference, candidate)
    )
    structure = compare_models(before.model, after.model) if before.model and after.model else None
    if before.weights and after.weights:
        with needs_extra("torch"):
            from glucli.runtime.compare.checkpoints import compare_weights

            weights = compare_weights(
                before.weights, after.weights, device=device, progress=progress
            )
        return Diff(*names, weights.likeness, structure, weights, [], run_rules(weights, names[1]))
    if structure is None:
        raise InputError(names[bool(before.model)], "has no FFN to compare; `glu audit` says why")
    notes = []
    for name, reading in zip(names, (before, after), strict=True):
        if not reading.weights and (before.weights or after.weights):
            notes.append(f"{name} has no weights, so only the structure was compared")
        notes += [f"{name}: {doubt.what}" for doubt in reading.doubts if doubt.assumed]
    verdict: Verdict = "different-structure" if structure.differences else "same-structure"
    return Diff(*names, verdict, structure, None, notes, [])
