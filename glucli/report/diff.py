"""A comparison of two models on the terminal."""

from collections.abc import Iterator

from msgspec.structs import astuple
from rich.console import RenderableType
from rich.text import Text

from glucli.ffn.change import Change
from glucli.ffn.quantization import storage_title
from glucli.report.diagnostics import diagnostic
from glucli.report.diff_run import output_errors
from glucli.report.plot import layer_bars
from glucli.report.styles import ACCENT, BAD, CAUTION, GOOD, QUIET, Styled
from glucli.report.terminal import add_row, facts, heading, indented, line, table
from glucli.results.diff import Comparison, Diff, LayerComparison
from glucli.results.places import grouped
from glucli.wording import listed, numbered, percent, plural, rounded

_NO_REARRANGEMENT = ("weights-damaged", "structure-changed")
_NO_BREAKAGE = ("not-checked", "weights-changed", "structure-changed")
_STYLES = {
    "identical": GOOD,
    "equal": GOOD,
    "changed": CAUTION,
    "unrelated": CAUTION,
    "unknown": CAUTION,
    "broken": BAD,
}


def diff_screen(diff: Diff) -> Iterator[RenderableType]:
    style = _STYLES.get(diff.verdict)
    yield line((_verdict(diff), f"bold {style}" if style else ACCENT))
    yield line()
    yield indented(facts(*_sides(diff)))
    weights, structure = diff.weights, diff.structure
    if weights and weights.likeness not in ("identical", "unrelated"):
        yield from _layers(weights)
    if weights and weights.run:
        yield from output_errors(weights)
    if structure and (not weights or _costs_differ(structure)):
        yield line()
        yield indented(_structure(structure))
    if notes := [*diff.notes, *(weights.notes if weights else ())]:
        yield line()
        yield indented(facts(*(("note", note) for note in notes)))
    for finding in diff.findings:
        yield line()
        yield diagnostic(finding)


def _verdict(diff: Diff) -> str:
    if (weights := diff.weights) is None:
        return _structure_verdict(diff)
    error = percent(weights.error or 0)
    storage = "quantization" if weights.quantized else "rounding"
    if diff.verdict == "broken":
        kinds = [fault.kind for fault in weights.faults if not fault.deliberate]
        errors = [f.rule for f in diff.findings if f.rule not in _NO_BREAKAGE]
        return f"Broken: {listed(dict.fromkeys([*kinds, *errors]))}"
    if diff.verdict == "unknown" and weights.unread:
        count = rounded(sum(each.weights for each in weights.unread))
        return f"Unknown: {count} weights could not be decoded, so they were not compared"
    if diff.verdict == "unknown":
        what = listed((each.what for each in weights.omissions), most=2) or "the rest"
        return f"Unknown: the weights agree, but {what} went unchecked"
    if diff.verdict == "unrelated":
        return "Unrelated: the two share no FFN weights"
    if diff.verdict == "identical":
        return "Identical: no FFN weight or setting differs"
    if diff.verdict == "equal":
        if not weights.error:
            return "Equal: the same FFN weights, stored or arranged otherwise"
        return f"Equal within {storage}: the error is {error}"
    return _change(weights, f"{error}, more than {storage} explains")


def _structure_verdict(diff: Diff) -> str:
    if diff.verdict == "unknown" or diff.structure is None:
        return "Unknown: the two could not be compared in full"
    if diff.verdict == "same-structure":
        return "Same structure: no change to the FFN"
    if any(each.fact == "part" for each in diff.structure.differences):
        return "Different structure: one has FFNs of a kind that the other lacks"
    return diff.structure.summary


def _change(weights: Comparison, amount: str) -> str:
    if weights.faults:
        return "Changed: " + "; ".join(list(dict.fromkeys(f.what for f in weights.faults))[:2])
    parts = dict.fromkeys(movement.part for movement in weights.movements)
    if parts.keys() & {"gate", "up", "down"}:
        return f"Changed: the FFN weights moved by {amount}"
    return f"Changed: {listed(parts, most=2)} moved"


def _costs_differ(change: Change) -> bool:
    """Beside weights, a fact that only one side's config tells is no difference."""
    pairs = zip(astuple(change.before), astuple(change.after), strict=True)
    return any(None not in pair and pair[0] != pair[1] for pair in pairs)


def _sides(diff: Diff) -> Iterator[tuple[str, Styled | Text]]:
    weights = diff.weights
    storage = (weights.reference_storage, weights.candidate_storage) if weights else ((), ())
    for label, name, formats in zip(
        ("reference", "candidate"), (diff.reference, diff.candidate), storage, strict=True
    ):
        titles = ", ".join(dict.fromkeys(map(storage_title, formats)))
        yield label, line(name, (f"  ({titles})" if titles else "", QUIET))
    if weights and (count := weights.weights_compared):
        yield "compared", f"{count:,} weights ({rounded(count)}) on {weights.device}"
    if weights and (run := weights.run):
        text = run.text or "the bundled text"
        yield "ran", f"{plural(run.tokens, 'token')} of {text}, in {run.dtype} on {run.device}"


def _layers(weights: Comparison) -> Iterator[RenderableType]:
    rearranged = any(fault.mend and fault.kind not in _NO_REARRANGEMENT for fault in weights.faults)
    mended = ", once rearranged" if rearranged else ""
    stacks = grouped(weights.layers, lambda layer: layer.stack)
    for stack, layers in stacks.items():
        yield heading("Layers", stack * (len(stacks) > 1))
        yield indented(facts(*_likenesses(layers), *_errors(layers, mended)))


def _likenesses(layers: list[LayerComparison]) -> Iterator[tuple[str, Styled]]:
    for likeness, own in grouped(layers, lambda layer: layer.likeness).items():
        which = numbered("layer", (layer.layer for layer in own))
        yield likeness, (which, BAD if likeness == "broken" else "")


def _errors(layers: list[LayerComparison], mended: str) -> Iterator[tuple[str, Styled | Text]]:
    errors = [layer.error for layer in layers]
    if not any(errors):
        if mended:
            yield "error", f"none{mended}"
        return
    bars, marks = layer_bars(errors, [layer.likeness == "broken" for layer in layers])
    worst = f"{percent(max(filter(None, errors)))} in the worst layer{mended}"
    if len({*zip(bars, marks, strict=True)}) == 1:  # Equal bars would show nothing.
        yield "error", worst
        return
    yield "error", line((bars, "cyan"), f"  {worst}")
    if marks.strip():
        yield "", (marks.rstrip(), BAD)


def _structure(change: Change) -> RenderableType:
    grid = table("", "reference", "candidate")
    parts = {(each.stack, each.role) for each in change.differences}
    for each in change.differences:
        part = f"{each.stack} {each.role}" if len(parts) > 1 or each.fact == "part" else ""
        fact = "" if each.fact == "part" else each.fact
        add_row(grid, f"{part} {fact}".strip(), each.before or "none", each.after or "none")
    costs, each_layer = (change.before, change.after), " a layer" if change.per_layer else ""
    add_row(grid, f"FFN parameters{each_layer}", *(_count(cost.params) for cost in costs))
    if any(cost.active_params != cost.params for cost in costs):
        add_row(grid, f"FFN active{each_layer}", *(_count(cost.active_params) for cost in costs))
    return grid


def _count(params: int | None) -> str:
    return "unknown" if params is None else f"{params:,} ({rounded(params)})"
