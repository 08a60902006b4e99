"""From a name to all that the rules see. Every job that reads a model starts here."""

from collections.abc import Sequence
from os import PathLike, fspath

from msgspec.structs import replace

from glucli.api.forks import allowing_for_own_code, doubting_own_copy
from glucli.configs.read import read_config
from glucli.errors import InputError
from glucli.ffn.targets import require_grouped
from glucli.progress import Progress, silent
from glucli.reading.reading import Reading
from glucli.rules.subject import Subject
from glucli.settings.discovery import settings_for
from glucli.settings.resolved import Settings
from glucli.sources.source import Source


def identified(source: Source, settings: Settings, declared: Reading | None = None) -> Subject:
    """Identify a source. Its `reading` is None when it is a config of something else.

    `declared` takes the place of reading the config, when that was built.
    """
    stored = None
    if source.config and declared is None:
        declared = read_config(
            source.config,
            open_relative=source.open_relative,
            key_names=settings.key_names,
            aliases=settings.aliases,
            quantizer_file=source.quantization_config,
        )
        _require_strict_json(source, declared)
        declared = declared and allowing_for_own_code(declared)
        if declared and not source.tensors:  # Those show what was built, and must match it.
            declared = doubting_own_copy(declared)
    if source.tensors:
        from glucli.checkpoints.read import read_tensors

        stored = read_tensors(source, declared)
    quantized = declared is not None and declared.quantized  # Only trained weights are.
    trained = source.has_weights or quantized or stored is not None
    return Subject(
        source.name,
        declared,
        stored,
        settings.targets,
        trained,
        budget=settings.budget,
        notes=source.notes,
        unread=source.unread,
        files=(*source.files, *settings.files),
        format=source.tensors.format if source.tensors else None,
        with_config=lambda config: identified(
            replace(source, config=config, tensors=None, has_weights=False), settings
        ),
    )


def _require_strict_json(source: Source, declared: Reading | None) -> None:
    """A project may read its own files as JSON5. No framework does."""
    if source.config and source.config.strict_error and declared:
        published = source.has_weights or {"architectures", "auto_map"} & {*source.config.data}
        if published or declared.origin != "in-house":
            raise source.config.strict_error


def open_subject(
    name: str | PathLike[str], settings: Settings | None = None, *, progress: Progress = silent
) -> Subject:
    """Open and identify a config, checkpoint, folder or Hub id, which must be a model."""
    from glucli.sources.resolve import open_source

    source = open_source(fspath(name), progress=progress)
    subject = identified(source, settings or settings_for(name))
    required_reading(subject)
    return subject


def require_groups(subjects: Sequence[Subject]) -> None:
    """Refuse a --group-size that no model was held against."""
    if subjects:
        require_grouped([target for subject in subjects for target in subject.constraints.targets])


def required_reading(subject: Subject) -> Reading:
    if subject.reading is None:
        raise InputError(
            subject.name,
            "not a model config: no model width and FFN width found, such as d_model and d_ff; "
            "name your own keys under [tool.glu.keys]",
        )
    return subject.reading
