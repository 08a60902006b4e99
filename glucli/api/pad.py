"""Write a copy of a model whose FFNs are widened with zero channels."""

import json
from collections.abc import Sequence
from math import prod
from os import PathLike, fspath
from pathlib import Path

from msgspec import structs

from glucli.api.diff import diff
from glucli.api.pad_plan import PadPlan, plan_padding
from glucli.api.subjects import open_subject
from glucli.errors import InputError, UsageError, needs_extra, require_between
from glucli.ffn.schemes import SCHEMES, MatrixSite, Scheme
from glucli.ffn.targets import Targets, make_targets, require_grouped
from glucli.formats.binary.tensors import TensorIndex
from glucli.limits import MAX_WIDTH
from glucli.progress import Progress, silent
from glucli.reading.stored import StoredWeights
from glucli.results.common import Finding, fails
from glucli.results.pad import Pad, QuantizedSize
from glucli.rules.catalogue import run_rules
from glucli.rules.subject import Subject
from glucli.settings.discovery import Discovery
from glucli.settings.ignores import without_ignored
from glucli.settings.resolved import Flags, Settings
from glucli.sources import names
from glucli.sources.new_folder import copy_others, drafted, require_new, stale_among
from glucli.weights.pad import padded_bytes, write_padded


def pad(
    model: str | PathLike[str],
    output: str | PathLike[str],
    *,
    d_ff: int | None = None,
    tp: int | Sequence[int] | None = None,
    ep: int | Sequence[int] | None = None,
    quant: str | Sequence[str] | None = None,
    group_size: int | None = None,
    engine: str | None = None,
    progress: Progress = silent,
) -> Pad:
    """Pad unquantized safetensors to `d_ff`, or to the narrowest widths that the targets accept.

    The copy is compared with the model, as `diff` would, before it takes the name `output`.
    """
    require_between(1, MAX_WIDTH, d_ff=d_ff)
    flags = Flags(targets=make_targets(tp, ep, quant, group_size, engine))
    settings = Discovery(flags).for_path(model)
    if d_ff is None and structs.replace(settings.targets, engine=None) == Targets():
        raise UsageError("say what to pad for: --d-ff N, or a target such as --tp 8 --quant awq")
    if not Path(model).exists():
        raise InputError(
            model, "no such file or folder; fetch a Hub model with `hf download` first"
        )
    with needs_extra("torch"):
        import glucli.weights.engine  # noqa: F401  # Before a long copy, not after it.
    before = after = open_subject(model, settings, progress=progress)
    if group_size is not None:
        require_grouped(before.constraints.targets)
    found = _findings(before, settings)
    weights = _paddable(before)
    folder = Path(weights.index.name).parent
    require_new(Path(output), folder)
    left_out: list[str] = []
    if plan := plan_padding(before, weights, d_ff):
        size = sum(padded_bytes(shard, plan.stretches) for shard in weights.index.shards)
        left_out = _left_out(weights.index, plan)
        with drafted(Path(output), size) as draft:
            written = _write(weights.index, plan, draft, size, progress)
            copy_others(folder, draft, [*written, *left_out])
            _verify(model, draft, progress)
        after = open_subject(output, settings)
    left = _findings(after, settings)
    remaining = set(map(_cause, left))
    schemes = [SCHEMES[name] for name in settings.targets.quant]
    sizes = (QuantizedSize(s.name, _bytes_in(s, before), _bytes_in(s, after)) for s in schemes)
    return Pad(
        source=fspath(model),
        output=fspath(output) if plan else None,
        widened=plan.widened if plan else [],
        params_before=sum(block.params or 0 for _, block in before.blocks()),
        params_after=sum(block.params or 0 for _, block in after.blocks()),
        mended=[f.message for f in found if _cause(f) not in remaining and f.severity != "note"],
        sizes=[size for size in sizes if size.after < size.before],
        left_out=left_out,
        findings=left,
        failed=fails(left, settings.fail_on),
    )


def _findings(subject: Subject, settings: Settings) -> list[Finding]:
    return without_ignored(run_rules(subject, subject.name), settings, subject)


def _cause(finding: Finding) -> tuple[str, str]:
    """A finding is the same one if it flags the same value, though its figures may differ."""
    at = finding.excerpt
    return finding.rule, at.text[at.start : at.end] if at else ""


def _paddable(subject: Subject) -> StoredWeights:
    stored, declared = subject.stored, subject.declared
    if not (stored and stored.weights and stored.model and stored.model.stacks):
        reason = "it holds no FFN weights; name the model's folder"
    elif stored.weights.index.format != "safetensors" or stored.weights.index.sliced:
        reason = "glu pads only safetensors; convert it first"
    elif stored.quantized:
        reason = "it is quantized; pad the original, and quantize that"
    elif not (
        declared and declared.document and Path(declared.document.file).name == "config.json"
    ):
        reason = "it has no config.json in which to state the new width"
    elif fault := next((p for p in stored.problems if p.severity != "note"), None):
        reason = f"{fault.message}; `glu audit` says more"
    elif doubt := next((d for d in (*declared.doubts, *stored.doubts) if d.assumed), None):
        reason = doubt.what
    else:
        return stored.weights
    raise InputError(subject.name, f"can't be padded: {reason}")


def _left_out(index: TensorIndex, plan: PadPlan) -> list[str]:
    folder = Path(index.name).parent
    own = [Path(name).name for name in (index.name, *(s.source.name for s in index.shards))]
    widths = {halves * each.before for each in plan.widened for halves in (1, 2)}
    stale = stale_among(folder, [*own, "config.json"], widths)
    if adapter := next(filter(names.is_adapter, stale), None):
        raise InputError(folder, f"can't be padded: {adapter} would no longer fit; merge it first")
    return stale


def _write(
    index: TensorIndex, plan: PadPlan, draft: Path, size: int, progress: Progress
) -> list[str]:
    """Write the config, the shards and their index, and return their names."""
    folder = Path(index.name).parent
    (draft / "config.json").write_text(plan.config, encoding="utf-8")
    copies = {draft / Path(each.source.name).relative_to(folder): each for each in index.shards}
    write_padded(copies, plan.stretches, progress)
    if names.is_index(name := Path(index.name).name):
        listing = json.loads(Path(index.name).read_bytes())
        totals = listing["metadata"] = dict(listing.get("metadata") or {}, total_size=size)
        if isinstance(totals.get("total_parameters"), int):
            tensors = ((index.find(key)[0][1], each) for key, each in plan.stretches.items())
            totals["total_parameters"] += sum(
                prod(s.shape_of(t)) - prod(t.shape) for t, s in tensors
            )
        (draft / name).write_text(json.dumps(listing, indent=2) + "\n", encoding="utf-8")
    return [entry.name for entry in draft.iterdir()]


def _verify(model: str | PathLike[str], draft: Path, progress: Progress) -> None:
    compared = diff(model, draft, progress=progress)
    verdict = compared.weights.likeness if compared.weights else compared.verdict
    if verdict not in ("identical", "equal"):
        why = "".join(f": {finding.message}" for finding in compared.findings[:1])
        raise InputError(model, f"the padded copy was {verdict}, and so was not kept{why}")


def _bytes_in(scheme: Scheme, subject: Subject) -> int:
    bits = 0.0
    for stack, block in subject.blocks():
        depth = max(stack.layers, default=0) + 1
        for name, (rows, row) in (block.unit.shapes or {}).items():
            for site in (MatrixSite(row, name == "down", n, depth) for n in block.layers or ()):
                stored = scheme.substitute(site) if row % scheme.group else None
                each = stored.bits if stored else scheme.meant_bits(site)
                bits += (block.per_layer or 0) * rows * row * each
    return int(bits / 8)
