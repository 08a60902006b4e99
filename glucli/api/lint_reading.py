"""Opening one input of `lint`, which must pass over whatever is not a model, however broken."""

import json
import os

from glucli.api.lint_inputs import CONFIG_SUFFIXES, Input
from glucli.configs.sniffing import may_be_config
from glucli.errors import InputError, ParseError
from glucli.formats.failed_downloads import LfsPointerError, failed_download
from glucli.formats.text.parsing import decode, parse_document
from glucli.limits import MAX_CONFIG_BYTES
from glucli.results.common import Finding
from glucli.results.lint import Notice
from glucli.rules.checks.project import unparsed
from glucli.sources.local import LocalFile, config_source, has_weights_beside, open_relative
from glucli.sources.source import Source

_MODEL_FILES = ("config.json", "params.json")
_CLASS_KEYS = (b'"model_type"', b'"_diffusers_version"')
_HEAD_BYTES = 2**16


class Template:
    """A model's config with placeholders."""


def open_input(item: Input) -> Source | Notice | Template | None:
    """Return why a file is passed over, or None if it deserves no mention."""
    return _open_checkpoint(item) if item.checkpoint else _open_config(item)


def syntax_finding(error: InputError, item: Input) -> Finding | None:
    """Return the finding that an error is, if it is a config's broken syntax."""
    if not isinstance(error, ParseError) or not error.file.lower().endswith(CONFIG_SUFFIXES):
        return None
    piped = item.piped if error.file == item.path else None
    raw = LocalFile(error.file).read(0, MAX_CONFIG_BYTES) if piped is None else piped
    return unparsed(error, decode(raw, "replace"))


def _open_config(item: Input) -> Source | Notice | Template | None:
    raw = _contents(item)
    likely = raw is not None and _looks_like_model(item, raw)
    if raw is None or not (likely or item.named):
        return (
            Notice(item.path, "not a config or a checkpoint, by its name") if item.named else None
        )
    try:
        document = parse_document(item.path, raw, json5=True)
    except InputError as error:
        if excuse := _excuse(error, item, raw, likely):
            return Notice(item.path, excuse)
        if isinstance(error, ParseError) and _is_template(item.path, raw):
            return Template()
        raise
    if item.piped is None:
        return config_source(document)
    return Source(item.path, document, open_relative=open_relative)


def _excuse(error: InputError, item: Input, raw: bytes, likely: bool) -> str | None:
    """Say why a file that can't be read is no concern of ours, if it is none."""
    if not isinstance(error, ParseError):
        data = len(raw) > MAX_CONFIG_BYTES and not (likely or may_be_config(raw[:_HEAD_BYTES]))
        return "not a model config, and larger than any" if data else None
    if failed_download(error.file, raw):
        return None if likely else error.cause
    if _is_json_lines(item.path, raw):
        return "a log with a JSON object on each line, and no config"
    if not likely:
        return f"not a model config, and at line {error.line}: {error.cause}"
    return None


def _is_json_lines(path: str, raw: bytes) -> bool:
    if not path.lower().endswith(".json") or os.path.basename(path) in _MODEL_FILES:
        return False
    try:
        return len([json.loads(line) for line in raw.splitlines() if line.strip()]) > 1
    except (ValueError, RecursionError):
        return False


def _is_template(path: str, raw: bytes) -> bool:
    from glucli.formats.text.templates import is_template

    return (
        not failed_download(path, raw) and is_template(path, raw) and not has_weights_beside(path)
    )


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
    usual_name = os.path.basename(item.path) in _MODEL_FILES
    if not (usual_name or item.named):
        return False
    failed = bool(raw) and failed_download(item.path, raw) is not None
    return failed or (usual_name and (item.named or any(key in raw for key in _CLASS_KEYS)))


def _open_checkpoint(item: Input) -> Source | Notice:
    from glucli.formats.binary.checkpoint import OtherFormatError
    from glucli.sources.resolve import open_source

    try:
        return open_source(item.path)
    except InputError as error:
        # CI often checks a model's repository out without its weights.
        left_in_lfs = isinstance(error, LfsPointerError) and os.path.isdir(item.path)
        met_in_passing = isinstance(error, OtherFormatError) and not item.named
        if not (left_in_lfs or met_in_passing or item.maybe_data):
            raise
        return Notice(item.path, f"the weights were not checked: {error}")
