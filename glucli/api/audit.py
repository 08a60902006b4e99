"""Say what FFN each source holds."""

from collections.abc import Sequence
from os import PathLike, fspath

from glucli.api.figures import block_reports, deployments, ffn_figures, layer_reports, total_figures
from glucli.api.subjects import identified, required_reading
from glucli.errors import InputError, needs_extra
from glucli.ffn.targets import make_targets
from glucli.progress import Progress, silent
from glucli.reading.reading import Reading
from glucli.results.audit import Audit, FfnFigures, ModelReport, TotalFigures
from glucli.results.common import FailOn, fails
from glucli.results.scan import Scan
from glucli.rules.catalogue import run_rules
from glucli.settings.discovery import Discovery
from glucli.settings.ignores import without_ignored
from glucli.settings.resolved import Flags, Settings
from glucli.sources.resolve import open_source


def audit(
    *sources: str | PathLike[str],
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

    With `deep`, every FFN value is read too, which needs the torch extra.

    A source that can't be read gets an entry with its `error`, and the others are still audited.
    """
    flags = Flags(targets=make_targets(tp, ep, quant, group_size, engine), fail_on=fail_on)
    discovery = Discovery(flags, config=config, isolated=isolated)
    models, failed = [], False
    for source in sources:
        name, settings = fspath(source), discovery.for_path(source)
        try:
            model = _audit_one(name, settings, layers, device if deep else None, progress)
        except InputError as error:
            model = ModelReport(
                source=name, error=str(error), ffn=FfnFigures(), total=TotalFigures()
            )
        models.append(model)
        failed |= fails(model.findings, settings.fail_on)
    return Audit(models, failed)


def _audit_one(
    name: str, settings: Settings, layers: bool, scan_on: str | None, progress: Progress
) -> ModelReport:
    source = open_source(name, progress=progress)
    subject = identified(source, settings)
    reading = required_reading(subject)
    findings, scan = run_rules(subject, name), None
    if scan_on:
        scan = _scan(reading, name, scan_on, progress)
        findings += run_rules(scan, name)
    ffn = ffn_figures(reading)
    return ModelReport(
        source=name,
        certain=reading.certain,
        family=reading.family,
        origin=(subject.declared or reading).origin,
        format=source.tensors.format if source.tensors else None,
        ffn=ffn,
        total=total_figures(reading.total_params, ffn),
        blocks=block_reports(reading, prediction=False),
        prediction_blocks=block_reports(reading, prediction=True),
        layers=layer_reports(reading) if layers else None,
        adapter=reading.adapter,
        deployment=deployments(subject),
        scan=scan,
        unknowns=list(reading.doubts),
        notes=list(source.notes),
        findings=without_ignored(findings, settings, subject),
    )


def _scan(reading: Reading, name: str, device: str, progress: Progress) -> Scan:
    if reading.weights is None:
        raise InputError(name, "holds no FFN weights for --deep to read; name the checkpoint")
    with needs_extra("torch"):
        from glucli.api.engines import engine_for
        from glucli.weights.scan import scan_weights

        return scan_weights(reading.weights, engine_for(device), progress)
