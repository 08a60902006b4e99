"""Opening one input of `lint`, which must pass over whatever is not a model, however broken."""

import posixpath
import re

from msgspec import Struct

from glucli.api.lint_inputs import CONFIG_SUFFIXES, Input
from glucli.errors import InputError, ParseError
from glucli.formats.impostors import impostor
from glucli.formats.text import decode, parse_document, syntax_of
from glucli.identify.config import may_be_config
from glucli.limits import MAX_CONFIG_BYTES
from glucli.results.common import Finding
from glucli.rules.checks.project import unparsed
from glucli.sources.local import LocalFile, has_weights_beside, open_relative
from glucli.sources.source import Source

_MODEL_FILES = ("config.json", "params.json")
_HEAD_BYTES = 2**16
_PLACEHOLDER = r"(?<!\$)\{\{[^{}\n]+\}\}|\{%[^{}\n]+%\}"  # Jinja's, Helm's and cookiecutter's.


class Unparsed(Struct):
    finding: Finding


class Skip(Struct):
    reason: str


def open_input(item: Input) -> Source | Unparsed | Skip | None:
    """Return None for a file that deserves no mention."""
    return _open_checkpoint(item) if item.checkpoint else _open_config(item)


def _open_config(item: Input) -> Source | Unparsed | Skip | None:
    raw = _contents(item)
    likely = raw is not None and _looks_like_model(item, raw)
    if raw is None or not (likely or item.named):
        return Skip("not a config or a checkpoint, going by its name") if item.named else None
    try:
        document = parse_document(item.path, raw)
    except ParseError as error:
        text = decode(raw)
        if not likely:
            return Skip(
                impostor(raw) or f"not a model config, and at line {error.line}: {error.cause}"
            )
        if re.search(_PLACEHOLDER, text) and not impostor(raw):
            return Skip("a template, which is not a config until it is filled in")
        return Unparsed(unparsed(error, text))
    except InputError:
        if len(raw) > MAX_CONFIG_BYTES and not may_be_config(raw[:_HEAD_BYTES]) and not likely:
            return Skip("not a model config, and larger than any")
        raise
    trained = item.piped is None and has_weights_beside(item.path)
    return Source(item.path, document, has_weights=trained, open_relative=open_relative)


def _contents(item: Input) -> bytes | None:
    file = None if item.piped is not None else LocalFile(item.path)
    data = file and file.size > MAX_CONFIG_BYTES and not item.named
    if data or not item.path.lower().endswith(CONFIG_SUFFIXES):
        return None
    return file.read(0, MAX_CONFIG_BYTES + 1) if file else item.piped


def _looks_like_model(item: Input, raw: bytes) -> bool:
    """Go by its keys, or by its name where a failed download or a long label list hides them."""
    if may_be_config(raw, item.settings.key_names.values()):
        return True
    usual_name = posixpath.basename(item.path) in _MODEL_FILES
    if not (usual_name or item.named):
        return False
    failed_download = bool(raw) and impostor(raw) is not None
    return failed_download or (usual_name and (item.named or b'"model_type"' in raw))


def _open_checkpoint(item: Input) -> Source | Unparsed | Skip | None:
    from glucli.sources.resolve import open_source

    try:
        return open_source(item.path)
    except InputError as error:
        in_folder = error.file != item.path
        if isinstance(error, ParseError) and syntax_of(error.file) and item.named:
            text = decode(LocalFile(error.file).read(0, MAX_CONFIG_BYTES))
            return Unparsed(unparsed(error, text))
        # CI often checks a model's repository out without its weights.
        if not item.named or (in_folder and "Git LFS" in error.cause):
            return Skip(f"the weights were not checked: {error}")
        raise
