import json

import pytest

import glucli


@pytest.fixture
def findings(tmp_path):
    def lint(config, *, trained=False, **target):
        (tmp_path / "config.json").write_text(json.dumps(config, indent=1))
        if trained:
            (tmp_path / "model.safetensors").touch()
        return glucli.lint(tmp_path / "config.json", **target).findings

    return lint
