"""Say what FFN each source holds."""

from os import PathLike, fspath

from glucli.api.figures import block_reports, deployments, ffn_figures, layer_reports, total_figures
from glucli.api.subjects import required_reading, subject_of
from glucli.errors import InputError
from glucli.ffn.quantization import make_target
from glucli.ffn.targets import Target
from glucli.progress import Progress, silent
from glucli.results.audit import Audit, FfnFigures, ModelReport, TotalFigures
from glucli.rules.catalogue import run_rules
from glucli.sources.resolve import open_source


def audit(
    *sources: str | PathLike[str],
    layers: bool = False,
    tp: int | None = None,
    ep: int | None = None,
    quant: str | None = None,
    group_size: int | None = None,
    progress: Progress = silent,
) -> Audit:
    """Audit configs, checkpoints, folders or Hub ids, reading only their headers.

    A source that can't be read gets an entry with its `error`, and the others are still audited.
    """
    target = make_target(tp, ep, quant, group_size)
    models = []
    for name in [fspath(source) for source in sources]:
        try:
            models.append(_audit_one(name, target, layers, progress))
        except InputError as error:
            failed = ModelReport(
                source=name, error=str(error), ffn=FfnFigures(), total=TotalFigures()
            )
            models.append(failed)
    return Audit(models)


def _audit_one(name: str, target: Target, layers: bool, progress: Progress) -> ModelReport:
    source = open_source(name, progress=progress)
    subject = subject_of(source, target)
    reading = required_reading(subject)
    return ModelReport(
        source=name,
        certain=reading.certain,
        family=reading.family,
        origin=(subject.declared or reading).origin,
        format=source.tensors.format if source.tensors else None,
        ffn=ffn_figures(reading),
        total=total_figures(reading),
        blocks=block_reports(reading, prediction=False),
        prediction_blocks=block_reports(reading, prediction=True),
        layers=layer_reports(reading) if layers else None,
        adapter=reading.adapter,
        deployment=deployments(subject),
        unknowns=list(reading.doubts),
        notes=list(source.notes),
        findings=run_rules(subject, name),
    )
