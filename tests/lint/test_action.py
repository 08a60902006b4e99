import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from glucli.formats.text.parsing import SYNTAXES
from tests.support.model_code import CODE, GATED_FFN, MODELS
from tests.support.projects import NAIVE, PLAIN, commit, git, write

ACTION = yaml.safe_load((Path(__file__).parents[2] / "action.yml").read_text())


@pytest.fixture
def run_action(tmp_path):
    """Run the action's last step as a runner would, with this environment's glu installed."""
    (tmp_path / "glu").symlink_to(Path(sys.executable).parents[1])
    runner = {"RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md")}

    def run(paths=".", base="", args="", sarif="", python=""):
        inputs = {"LINT_PATHS": paths, "LINT_BASE": base, "LINT_ARGS": args, "LINT_SARIF": sarif}
        command = ["bash", "-eo", "pipefail", "-c", ACTION["runs"]["steps"][-1]["run"]]
        env = os.environ | runner | inputs | {"LINT_PYTHON": python}
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    return run


def test_a_shallow_pull_request_gets_annotations_a_summary_and_sarif(
    run_action, tmp_path, monkeypatch
):
    commit({"my configs/a.yaml": PLAIN})
    base = git("rev-parse", "HEAD")
    commit({"my configs/a.yaml": NAIVE})
    git("clone", "--depth=1", Path.cwd().as_uri(), str(tmp_path / "clone"))
    monkeypatch.chdir(tmp_path / "clone")

    done = run_action("my configs\n", base, "--tp 8", "glu.sarif")
    assert done.returncode == 1
    assert done.stdout.startswith("::warning title=glu (gated-width-not-reduced),file=my configs/")
    assert "GELU to SwiGLU at the same width" in (tmp_path / "summary.md").read_text()
    assert len(json.loads(Path("glu.sarif").read_text())["runs"][0]["results"]) == 1


@pytest.mark.slow
def test_the_projects_own_python_builds_its_models(run_action, tmp_path):
    (tmp_path / "glu").unlink()
    commit(CODE | {"glu.toml": MODELS})
    write({"parts/ffn.py": GATED_FFN})
    done = run_action(base="HEAD", args="--build", python=sys.executable)
    assert done.returncode == 1
    assert "parameters; use 1024" in done.stdout


def test_no_input_is_run(run_action):
    write({"a.yaml": PLAIN, "glucli.py": "open('made', 'w')"})
    assert run_action(paths="$(touch made)", args="; touch made").returncode == 2
    assert not Path("made").exists()
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])


def test_a_project_with_no_model_fails_the_action_unless_allowed(run_action):
    assert run_action().returncode == 2
    assert run_action(args="--allow-empty").returncode == 0


def test_the_hook_is_given_every_kind_of_config():
    [hook] = yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text())
    assert all(re.search(hook["files"], f"train{suffix}") for suffix in SYNTAXES)
    assert "--allow-empty" in hook["entry"].split()
