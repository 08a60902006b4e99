"""The bytes of a JSON, YAML, TOML or shell file to a Document."""

import io
import json
from collections.abc import Callable
from functools import cache
from importlib import import_module
from os.path import splitext
from typing import Literal

from msgspec import structs

from glucli.errors import InputError, ParseError
from glucli.formats.failed_downloads import failed_download
from glucli.formats.text.document import TOO_DEEP, Document, Syntax
from glucli.limits import MAX_CONFIG_BYTES
from glucli.wording import byte_size

SYNTAXES: dict[str, Syntax] = {".json": "json", ".yaml": "yaml", ".yml": "yaml", ".toml": "toml"}
SYNTAXES |= dict.fromkeys((".sh", ".bash", ".sbatch", ".slurm"), "shell")


def syntax_of(file: str) -> Syntax | None:
    return SYNTAXES.get(splitext(file)[1].lower())


def decode(raw: bytes, errors: Literal["strict", "replace"] = "strict") -> str:
    """Return the text, without a byte-order mark and with every line ending in \\n."""
    return io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw), errors).read()


def code_document(file: str, raw: bytes) -> Document:
    """Return a file that glu doesn't parse. It has no keys, and its comments start with #."""
    return Document(file, "python", decode(raw, "replace"), {}, lambda _: None)


class EmptyFileError(ParseError):
    """The file has no bytes at all."""


def parse_document(file: str, raw: bytes, *, json5: bool = False) -> Document:
    """Parse a config by its suffix. A file that holds no mapping has no keys.

    With `json5`, JSON that only JSON5 allows is read too, and keeps its `strict_error`.
    """
    if len(raw) > MAX_CONFIG_BYTES:
        raise InputError(file, f"larger than any config (limit {byte_size(MAX_CONFIG_BYTES)})")
    if failure := failed_download(file, raw):
        raise (ParseError if raw else EmptyFileError)(file, failure.cause)
    syntax = syntax_of(file)
    if syntax is None:
        raise InputError(file, f"not a config: its name should end in {', '.join(SYNTAXES)}")
    try:
        document = _parser_for(syntax)(file, _text(file, raw, syntax))
    except RecursionError:
        raise InputError(file, TOO_DEEP) from None
    if document.strict_error and not json5:
        raise document.strict_error
    if document.syntax == "shell" and b"\\\r\n" in raw:
        from glucli.formats.text.shell.script import doubted_for_crlf

        document = doubted_for_crlf(document)
    return structs.replace(document, encoding=json.detect_encoding(raw))


def _text(file: str, raw: bytes, syntax: Syntax) -> str:
    """Refuse a stray byte, as every loader of JSON, YAML and TOML does. A shell takes any."""
    try:
        return decode(raw, "replace" if syntax == "shell" else "strict")
    except UnicodeDecodeError as error:
        lines = decode(error.object[: error.start], "replace").split("\n")
        byte = error.object[error.start]
        cause = f"byte {byte:#04x} is not valid {error.encoding.upper()}; save the file as UTF-8"
        raise ParseError(file, cause, len(lines), len(lines[-1]) + 1) from None


@cache
def _parser_for(syntax: Syntax) -> Callable[[str, str], Document]:
    """Import the one parser that a file needs: a JSON run should not pay for YAML's."""
    name = "shell.script" if syntax == "shell" else f"{syntax}_text"
    module = import_module(f"glucli.formats.text.{name}")
    parser: Callable[[str, str], Document] = getattr(module, f"parse_{syntax}")
    return parser
