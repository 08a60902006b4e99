import json
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from schemas.generate import schemas

ROOT = Path(__file__).parents[1]


def validator(name):
    schema = json.loads((ROOT / f"schemas/{name}.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_published_schemas_are_current():
    published = {path.name: path.read_text() for path in (ROOT / "schemas").glob("*.json")}
    stale = [name for name, _ in published.items() ^ schemas().items()]
    assert not stale, "run python schemas/generate.py"


@pytest.mark.parametrize(
    "command",
    [
        "size --d 4096 --tp 8 --device h100",
        "audit sample_configs/moe.json sample_configs/naive-4d.yaml nowhere.json --layers",
        "lint sample_configs --quant q4_k",
        "diff sample_configs/moe.json sample_configs/swiglu-llama.json",
        "forward --d 64 --backward --device cpu",
        "explain swiglu",
    ],
)
def test_a_real_report_fits_its_schema(glu, monkeypatch, command):
    monkeypatch.chdir(ROOT)
    check = validator(command.split()[0])
    check.validate(glu(*command.split(), "--format", "json").json)
    assert not check.is_valid({"schema_version": 1})


def test_the_documented_settings_fit_their_schema_and_are_accepted(glu, tmp_path):
    example = (ROOT / "docs/settings.md").read_text().split("```toml\n")[1].split("```")[0]
    validator("settings").validate(tomllib.loads(example)["tool"]["glu"])
    (tmp_path / "pyproject.toml").write_text(example)
    assert "budget = 2500000000" in glu("lint", "--show-settings", tmp_path).out


@pytest.mark.parametrize("settings", [{"tp": 0}, {"ignroe": []}, {"budget": "lots"}])
def test_the_settings_schema_refuses_what_glu_does(settings):
    assert not validator("settings").is_valid(settings)
