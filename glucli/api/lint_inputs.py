"""Which files `lint` reads: those named, and the likely model configs under named folders."""

import os
import posixpath
import re
import stat
import sys
from collections.abc import Iterator, Sequence

from msgspec import Struct

from glucli.api.opening import ONLY_WITH_BUILD, lacks_expression
from glucli.errors import InputError, reading
from glucli.formats.text.parsing import SYNTAXES
from glucli.limits import MAX_CONFIG_BYTES
from glucli.results.lint import Notice
from glucli.settings.code import CodeEntry
from glucli.settings.discovery import Discovery
from glucli.settings.globs import absolute, is_within
from glucli.settings.resolved import Settings
from glucli.sources import names
from glucli.sources.names import settings_path, split_code
from glucli.sources.walk import Walker

CONFIG_SUFFIXES = tuple(SYNTAXES)
_WEIGHT_SUFFIXES = tuple(names.FORMATS)
_SUFFIXES = CONFIG_SUFFIXES + _WEIGHT_SUFFIXES
_SURELY_WEIGHTS = re.compile(r"model|consolidated|\.(safetensors|gguf)$", re.IGNORECASE)


class Input(Struct, frozen=True):
    path: str
    settings: Settings
    named: bool
    """The user asked for this very path, and so should hear if it is left unchecked."""
    checkpoint: bool = False
    """A weights file or index, or a folder that holds some."""
    piped: bytes | None = None
    maybe_data: bool = False
    """A walk took it for a checkpoint by a suffix that other data has too, such as .bin."""


class CodeInput(Struct, frozen=True):
    """A model in Python, or a config that a builder turns into one."""

    name: str
    settings: Settings
    entry: CodeEntry | None = None
    """None for a source that the command line spells out."""
    as_text: Input | None = None
    """How a builder's config is read when it is not built."""


Discovered = Input | CodeInput | Notice | InputError


def find_inputs(
    paths: Sequence[str],
    discovery: Discovery,
    walker: Walker,
    force_exclude: bool,
    stdin_filename: str | None,
    build: bool,
) -> Iterator[Discovered]:
    code = {path: item for path in paths if (item := _named_code(path, discovery))}
    for path in paths:
        if path in code and not build:
            raise InputError(path, ONLY_WITH_BUILD)
        if path != "-" and path not in code:
            with reading(path):
                os.stat(path)
    yield from code.values()
    for path in (path for path in dict.fromkeys(paths) if path not in code):
        piped = _stdin() if path == "-" else None
        name = _config_behind(path) if piped is None else stdin_filename or _guessed_name(piped)
        settings = discovery.for_path(name)
        whole = absolute(name)
        if force_exclude and (
            settings.excludes(whole) or (piped is None and walker.passes_over(whole))
        ):
            continue
        if piped is None and os.path.isdir(path):
            around = (e.root for e in settings.models.values() if not is_within(e.root, whole))
            if build or whole == absolute(".") or not any(around):
                yield from _models(settings)
            yield from _walked(path, discovery, walker)
        elif build and (models := [each for each in _models(settings) if _defines(whole, each)]):
            yield from models
        elif build and name.endswith(".py") and not (force_exclude or settings.builder_of(name)):
            yield lacks_expression(name)
        else:
            checkpoint = piped is None and names.format_of(posixpath.basename(name)) is not None
            # --force-exclude marks a list that a tool made, of files that may be anything.
            yield _with_builder(Input(name, settings, not force_exclude, checkpoint, piped))


def _config_behind(path: str) -> str:
    """A quantizer's own file stands for its model's config, as when a commit changes only it."""
    folder, file = os.path.split(path)
    config = os.path.join(folder, "config.json")
    return config if file in names.QUANTIZER_CONFIGS and os.path.isfile(config) else path


def _named_code(name: str, discovery: Discovery) -> CodeInput | None:
    if name == "-" or os.path.lexists(name):
        return None
    settings = discovery.for_path(settings_path(name))
    if entry := settings.models.get(name):
        return CodeInput(entry.source, settings, entry)
    return CodeInput(name, settings) if split_code(name) else None


def _models(settings: Settings) -> Iterator[CodeInput]:
    return (CodeInput(entry.source, settings, entry) for entry in settings.models.values())


def _defines(path: str, model: CodeInput) -> bool:
    return path in map(absolute, (settings_path(model.name), *model.settings.files))


def _with_builder(item: Input) -> Input | CodeInput:
    builder = None if item.checkpoint else item.settings.builder_of(item.path)
    return CodeInput(item.path, item.settings, builder, item) if builder else item


def _stdin() -> bytes:
    if sys.stdin is None:
        raise InputError("stdin", "is closed")
    with reading("stdin"):
        return sys.stdin.buffer.read(MAX_CONFIG_BYTES + 1)


def _guessed_name(piped: bytes) -> str:
    if re.match(rb"\W*?\{", piped):
        return "stdin.json"
    return "stdin.toml" if re.search(rb"(?m)^[\w.]+ *=", piped) else "stdin.yaml"


def _walked(root: str, discovery: Discovery, walker: Walker) -> Iterator[Discovered]:
    top = absolute(root)
    # A folder that was named is walked even if the settings exclude it.
    overruled = {glob for glob in discovery.for_folder(top).exclude if glob.matches(top)}

    def excluded(path: str) -> bool:
        globs = discovery.for_folder(path.rpartition("/")[0] or "/").exclude
        return bool(globs) and any(glob.matches(path) for glob in globs if glob not in overruled)

    def shown(path: str) -> str:
        return posixpath.normpath(f"{root}/{path.removeprefix(top)}")

    def is_wanted(path: str) -> bool:
        settings = discovery.for_folder(path.rpartition("/")[0] or "/")
        return path.lower().endswith(_SUFFIXES) or settings.builder_of(path) is not None

    folders: dict[str, set[str]] = {}
    for path in walker.walk(top, excluded):
        if isinstance(path, InputError):
            yield InputError(shown(path.file), path.cause)
        elif isinstance(path, Exception):
            yield Notice(root, str(path).partition("\n")[0])
        elif is_wanted(path) and _may_be_a_file(path):
            folder, _, file = path.rpartition("/")
            folders.setdefault(folder, set()).add(file)
    for folder, files in sorted(folders.items()):
        settings = discovery.for_folder(folder or "/")
        if settings.files and absolute(os.path.dirname(settings.files[-1])) == folder:
            yield from _models(settings)
        yield from _in_folder(shown(folder), sorted(files), settings, named=folder == top)


def _may_be_a_file(path: str) -> bool:
    """One that may not even be looked at counts, so that reading it says why."""
    try:
        return stat.S_ISREG(os.stat(path).st_mode)
    except OSError as error:
        return isinstance(error, PermissionError)


def _in_folder(
    folder: str, files: list[str], settings: Settings, named: bool
) -> Iterator[Discovered]:
    weights = names.weights_among([f for f in files if f.lower().endswith(_WEIGHT_SUFFIXES)])
    # A stray .bin or .pt is seldom a model; beside a config, or in these formats, it is.
    self_evident = named and any(names.format_of(file) != "pytorch" for file in weights)
    if self_evident or (weights and names.config_for(weights[0], files)):
        maybe_data = not named and not any(map(_SURELY_WEIGHTS.search, weights))
        yield Input(folder, settings, named, checkpoint=True, maybe_data=maybe_data)
    prefix = "" if folder == "." else f"{folder}/"
    for file in files:
        if file.lower().endswith(CONFIG_SUFFIXES) or settings.builder_of(prefix + file):
            yield _with_builder(Input(prefix + file, settings, named=False))
