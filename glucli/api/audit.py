"""Say what FFN each source holds."""

from collections.abc import Sequence
from os import PathLike, fspath

from msgspec.structs import replace

from glucli.api.arguments import TorchModule
from glucli.api.built import module_subject
from glucli.api.figures import block_reports, ffn_figures, layer_reports, total_figures
from glucli.api.grid import deployments
from glucli.api.opening import open_model
from glucli.api.subjects import require_groups, required_reading
from glucli.errors import InputError, UsageError, needs_extra
from glucli.ffn.model import SizeFact
from glucli.ffn.targets import make_targets
from glucli.progress import Progress, silent
from glucli.reading.reading import Reading
from glucli.results.audit import Audit, FfnFigures, ModelReport, TotalFigures
from glucli.results.common import FailOn, fails
from glucli.results.scan import Scan
from glucli.rules.catalogue import run_rules
from glucli.rules.subject import Subject
from glucli.settings.discovery import Discovery
from glucli.settings.ignores import without_ignored
from glucli.settings.resolved import Flags, Settings
from glucli.sources.names import settings_path


def audit(
    *sources: str | PathLike[str] | TorchModule,
    build: bool = False,
    verbose: bool = False,
    layers: bool = False,
    deep: bool = False,
    device: str = "auto",
    tp: int | Sequence[int] | None = None,
    ep: int | Sequence[int] | None = None,
    quant: str | Sequence[str] | None = None,
    group_size: int | None = None,
    engine: str | None = None,
    fail_on: FailOn | None = None,
    config: str | PathLike[str] | None = None,
    isolated: bool = False,
    progress: Progress = silent,
) -> Audit:
    """Audit configs, checkpoints, folders or Hub ids, reading only their headers.

    A source may also be a `torch.nn.Module`, which is left as it was. `build` runs code: that of
    a source such as `model.py:GPT(Config())`, or the library's for a transformers or diffusers
    config. `verbose` then shows what it prints, and its traceback.

    With `deep`, every FFN value is read too, which needs the torch extra.

    A source that can't be read gets an entry with its `error`, and the others are still audited.
    """
    if not sources:
        raise UsageError("name a config, a checkpoint, a folder or a Hub id to audit")
    if device != "auto" and not deep:
        raise UsageError("--device says where --deep runs; give that too")
    flags = Flags(targets=make_targets(tp, ep, quant, group_size, engine), fail_on=fail_on)
    discovery = Discovery(flags, config=config, isolated=isolated)
    models, subjects, failed = [], [], False
    for source in sources:
        given = fspath(source) if isinstance(source, str | PathLike) else source
        name = given if isinstance(given, str) else type(given).__name__
        settings = discovery.for_path(settings_path(name) if given is name else ".")
        try:
            subject = _open(given, settings, build, verbose, progress)
            subjects.append(subject)
            model = _report(subject, settings, layers, device if deep else None, progress)
        except InputError as error:
            model = ModelReport(
                source=name, error=str(error), ffn=FfnFigures(), total=TotalFigures()
            )
        models.append(model)
        failed |= fails(model.findings, settings.fail_on)
    if group_size is not None:
        require_groups(subjects)
    return Audit(models, failed)


def _open(
    source: str | TorchModule, settings: Settings, build: bool, verbose: bool, progress: Progress
) -> Subject:
    if not isinstance(source, str):
        return module_subject(source, settings)
    return open_model(source, settings, build=build, verbose=verbose, progress=progress)


def _report(
    subject: Subject, settings: Settings, layers: bool, scan_on: str | None, progress: Progress
) -> ModelReport:
    name, reading = subject.name, required_reading(subject)
    findings, scan = run_rules(subject, name), None
    if scan_on:
        if reading.weights is None and subject.unread:
            raise InputError(name, f"--deep read no weights: {subject.unread}")
        scan = _scan(reading, name, scan_on, progress)
        findings += run_rules(scan, name)
    ffn = ffn_figures(reading)
    findings = without_ignored(findings, settings, subject)
    return ModelReport(
        source=name,
        error=None if fails(findings) else _nothing_read(name, reading),
        certain=reading.certain,
        family=reading.family,
        origin=(subject.declared or reading).origin,
        format=subject.format,
        ffn=ffn,
        total=total_figures(reading.total_params, ffn),
        blocks=block_reports(reading, prediction=False),
        prediction_blocks=block_reports(reading, prediction=True),
        layers=layer_reports(reading) if layers else None,
        adapter=reading.adapter,
        deployment=deployments(subject),
        scan=scan,
        unknowns=list(reading.doubts),
        notes=list(subject.notes),
        findings=findings,
    )


def _nothing_read(name: str, reading: Reading) -> str | None:
    """Say why a config told nothing of an FFN, though it may well have one."""
    blocks = [block for _, block in reading.model.blocks()] if reading.model else []
    facts: tuple[SizeFact, ...] = "d_ff", "gated", "activation"
    told = any(block.key_of(*facts) or any(map(block.knows, facts)) for block in blocks)
    if told or reading.certain or reading.origin in ("tensors", "built") or not reading.doubts:
        return None
    doubt = reading.doubts[0]
    return f"{name}: found no FFN to audit: {doubt.what}; {doubt.how_to_know}"


def _scan(reading: Reading, name: str, device: str, progress: Progress) -> Scan:
    if reading.weights is None:
        raise InputError(name, "holds no FFN weights for --deep to read; name the checkpoint")
    with needs_extra("torch"):
        from glucli.api.engines import engine_for
        from glucli.weights.scan import scan_weights

        scan = scan_weights(reading.weights, engine_for(device), progress)
    return replace(scan, partial=reading.model is None or reading.model.params is None)
