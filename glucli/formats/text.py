"""The bytes of a JSON, YAML or TOML file to a Document."""

import io
import json
from pathlib import PurePath

from glucli.errors import InputError, ParseError
from glucli.formats.document import Document, Syntax
from glucli.formats.impostors import impostor
from glucli.limits import MAX_CONFIG_BYTES
from glucli.wording import byte_size

SYNTAXES: dict[str, Syntax] = {".json": "json", ".yaml": "yaml", ".yml": "yaml", ".toml": "toml"}


def syntax_of(file: str) -> Syntax | None:
    return SYNTAXES.get(PurePath(file).suffix.lower())


def decode(raw: bytes) -> str:
    """Return the text, without a byte-order mark and with every line ending in \\n."""
    return io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw), "replace").read()


def parse_document(file: str, raw: bytes) -> Document:
    """Parse a config by its suffix. A file that holds no mapping has no keys."""
    if len(raw) > MAX_CONFIG_BYTES:
        raise InputError(file, f"larger than any config (limit {byte_size(MAX_CONFIG_BYTES)})")
    if cause := impostor(raw):
        raise ParseError(file, cause)
    # Each parser is imported on use: a JSON run should not pay for YAML's.
    match syntax_of(file):
        case "json":
            from glucli.formats.json_text import parse_json

            return parse_json(file, decode(raw))
        case "yaml":
            from glucli.formats.yaml_text import parse_yaml

            return parse_yaml(file, decode(raw))
        case "toml":
            from glucli.formats.toml_text import parse_toml

            return parse_toml(file, decode(raw))
    raise InputError(file, f"not a config: its name should end in {', '.join(SYNTAXES)}")
