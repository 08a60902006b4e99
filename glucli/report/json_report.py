"""Any result as JSON."""

import json

import msgspec


def to_json(result: object) -> str:
    """Write ASCII, which survives any locale and any file name."""
    return json.dumps(msgspec.to_builtins(result), indent=2) + "\n"
