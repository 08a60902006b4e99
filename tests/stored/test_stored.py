"""What users stored with a release must open, whole, in every later one.

The files in each version's folder were written by that version. Never regenerate them.
"""

import json
import shutil
from importlib import import_module
from pathlib import Path

import msgspec
import pytest

V1 = Path(__file__).parent / "v1"


def kept(stored, reopened):
    """Cut `reopened` down to the fields of `stored`, since later releases may add some."""
    if isinstance(stored, dict):
        return {key: kept(value, reopened[key]) for key, value in stored.items()}
    if isinstance(stored, list):
        return [kept(*pair) for pair in zip(stored, reopened, strict=True)]
    return reopened


@pytest.mark.parametrize("path", sorted(V1.glob("*.json")), ids=lambda path: path.stem)
def test_a_stored_report_opens_whole(path):
    name = "Explanation" if path.stem == "explain" else path.stem.title()
    kind = getattr(import_module(f"glucli.results.{path.stem}"), name)
    stored, reopened = (
        json.loads(path.read_text()),
        msgspec.json.decode(path.read_text(), type=kind),
    )
    assert kept(stored, msgspec.to_builtins(reopened)) == stored


def test_stored_settings_keep_their_meaning(glu, tmp_path):
    shutil.copy(V1 / "settings.toml", tmp_path / "pyproject.toml")
    shown = glu("lint", "--show-settings", tmp_path).out
    for setting in ("tp = 8", "ep = 2", "group-size = 64", "budget = 2500000000", "acme_lm"):
        assert setting in shown
