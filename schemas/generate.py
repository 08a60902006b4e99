"""Rewrite the JSON Schemas of the settings and of each report: python schemas/generate.py"""

import json
from importlib import import_module
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

from glucli.cli.app import COMMANDS
from glucli.settings.schema import SettingsFile

DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def report_schema(command: str) -> dict[str, Any]:
    """A report is whatever the command's function returns."""
    job = getattr(import_module(f"glucli.api.{command}"), command)
    schema = msgspec.json.schema(get_type_hints(job)["return"])
    return {"title": f"glu {command} --format json", **schema}


def schemas() -> dict[str, str]:
    """Return each file's name and text."""
    named = {command: report_schema(command) for command in COMMANDS}
    named["settings"] = SettingsFile.model_json_schema()
    return {
        f"{name}.schema.json": json.dumps(DIALECT | schema, indent=2) + "\n"
        for name, schema in named.items()
    }


if __name__ == "__main__":
    for name, text in schemas().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
