"""Open a source with or without `--build`, and the code that the settings name for it."""

import os

from msgspec.structs import replace

from glucli.api.built import code_subject, library_of, library_subject
from glucli.api.subjects import open_subject, required_reading
from glucli.errors import InputError
from glucli.ffn.model import KeyPath
from glucli.formats.text.document import Document, Span
from glucli.formats.text.parsing import code_document, syntax_of
from glucli.limits import MAX_CONFIG_BYTES
from glucli.progress import Progress, silent
from glucli.rules.subject import Subject
from glucli.settings.code import CodeEntry
from glucli.settings.discovery import settings_for
from glucli.settings.resolved import Settings
from glucli.sources.local import LocalFile, read_document
from glucli.sources.names import settings_path, split_code
from glucli.sources.source import Source

ONLY_WITH_BUILD = "this is code, which glu runs only with --build"


def lacks_expression(file: str) -> InputError:
    return InputError(file, f"say what to build from it, as in '{file}:Model(Config())'")


def open_named(
    source: str | os.PathLike[str], *, build: bool, verbose: bool, progress: Progress
) -> Subject:
    """Open a source under its own settings."""
    name = os.fspath(source)
    settings = settings_for(settings_path(name))
    return open_model(name, settings, build=build, verbose=verbose, progress=progress)


def open_model(
    name: str, settings: Settings, *, build: bool, verbose: bool, progress: Progress = silent
) -> Subject:
    """Open whatever a command takes as its source. Nothing is run unless `build` is true."""
    model = None if os.path.lexists(name) else settings.models.get(name)
    builder = settings.builder_of(name) if os.path.isfile(name) else None
    if not build:
        if model or split_code(name):
            raise InputError(name, ONLY_WITH_BUILD)
        subject = open_subject(name, settings, progress=progress)
        note = builder and f"Only its keys were read. With --build, {builder.code} builds it."
        return replace(subject, notes=(*subject.notes, note)) if note else subject
    if model:
        return entry_subject(model, settings, verbose=verbose)
    if builder:
        return builder_subject(builder, builder_input(name), settings, verbose=verbose)
    if split_code(name):
        return code_subject(name, settings, verbose=verbose)
    if name.endswith(".py"):
        raise lacks_expression(name)
    from glucli.sources.resolve import open_source

    subject = library_built(open_source(name, progress=progress), settings, verbose=verbose)
    required_reading(subject)
    return subject


def library_built(source: Source, settings: Settings, *, verbose: bool) -> Subject:
    """Have a config built by its library, and so every other version of it."""
    subject = library_subject(source, settings, verbose=verbose)
    if not library_of(source.config):
        return subject
    from glucli.api.rebuilding import once_each, with_count_keys

    def rebuilt(config: Document) -> Subject:
        untrained = replace(source, config=config, tensors=None, has_weights=False)
        built = library_subject(untrained, settings, verbose=verbose)
        return replace(with_count_keys(built), with_config=with_config)

    with_config = once_each(rebuilt)
    return replace(with_count_keys(subject), with_config=with_config)


def builder_input(file: str) -> Document:
    """A builder may read any format. Of one that glu doesn't parse, only the comments count."""
    if syntax_of(file):
        return read_document(file)
    return code_document(file, LocalFile(file).read(0, MAX_CONFIG_BYTES))


def builder_subject(
    builder: CodeEntry, config: Document, settings: Settings, *, verbose: bool
) -> Subject:
    """Call a builder with a config's path. Other versions are built from edited copies."""
    from glucli.api.rebuilding import edited_copy, once_each, with_count_keys

    def built(version: Document, path: str) -> Subject:
        subject = entry_subject(builder, settings, version, path, verbose=verbose)
        return replace(with_count_keys(subject), with_config=with_config)

    def rebuilt(version: Document) -> Subject:
        with edited_copy(config, version.data, builder.root) as path:
            return built(version, path) if path else original

    with_config = once_each(rebuilt)
    original = built(config, os.path.relpath(config.file, builder.root))
    return original


def entry_subject(
    entry: CodeEntry,
    settings: Settings,
    config: Document | None = None,
    path: str = "",
    *,
    verbose: bool,
) -> Subject:
    """Run an entry in its settings' folder, and name its files from the current one."""

    def from_here(file: str) -> str:
        return os.path.relpath(os.path.join(entry.root, file)).replace(os.sep, "/")

    name, given = config.file if config else entry.source, config and replace(config, file=path)
    try:
        subject = code_subject(entry.code, settings, config=given, root=entry.root, verbose=verbose)
    except InputError as error:
        place = entry.source if error.file == entry.code else from_here(error.file)
        what = config.file if config else entry.name
        raise InputError(place, f"building {what}: {error.cause}") from error
    reading = required_reading(subject)
    assert reading.document
    code = reading.document

    def locate(key: KeyPath) -> Span | None:
        span = code.locate(key)
        is_code = span and span.file.endswith(".py")
        return replace(span, file=from_here(span.file)) if span and is_code else span

    file = config.file if config else from_here(code.file)
    reading = replace(reading, document=replace(code, file=file, locate=locate))
    return replace(subject, name=name, declared=reading, files=(file, *settings.files))
