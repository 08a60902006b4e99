"""Use each dependency of the base install once. `make lowest` runs this on their oldest versions.

It needs nothing but the base install, so it is a script and not a pytest module.
"""

import json
import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.checkpoints import write_checkpoint
from tests.support.hub import REPOSITORY, serving
from tests.support.projects import GATED_RULE, NAIVE, commit, transformers_config

FLAGGED = {
    "a.yaml": NAIVE,
    "b.toml": 'd_model = 4096\nd_ff = 16384\nactivation = "swiglu"\n',
    "c.json": "{d_model: 4096, d_ff: 16384, activation: 'swiglu',}",
    "d.sh": "FF=$((4 * 4096))\ntorchrun pretrain_gpt.py --num-layers 32 --hidden-size 4096 \\\n"
    "  --num-attention-heads 32 --swiglu --ffn-hidden-size $FF\n",
}
PASSED_OVER = dict.fromkeys(["ignored/a.yaml", "old/a.yaml", "node_modules/a.yaml"], NAIVE)
SETTINGS = {".gitignore": "ignored/\n[z-a]\n", "glu.toml": 'exclude = ["old"]\nbudget = "70B"\n'}
SHAPES = {"gate": (192, 64), "up": (192, 64), "down": (64, 192)}


def glu(line, status, **env):
    command = [sys.executable, "-m", "glucli", *line.split()]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == status, f"glu {line}: {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr if status == 2 else done.stdout


def lint_a_project():
    commit(FLAGGED | PASSED_OVER | SETTINGS)
    findings = json.loads(glu("lint --base HEAD --format json", 1))["findings"]
    assert [each["file"] for each in findings if each["rule"] == GATED_RULE] == [*FLAGGED]
    assert "Checked 4 models" in glu("lint", 1)
    assert "Checked 1 model" in glu("lint --force-exclude a.yaml ignored/a.yaml", 1)
    Path("glu.toml").write_text("budgte = 1")
    assert "budget" in glu("lint", 2)


def audit_a_checkpoint():
    tensors = {f"model.layers.0.mlp.{name}_proj.weight": shape for name, shape in SHAPES.items()}
    config = transformers_config(hidden_size=64, intermediate_size=192, num_hidden_layers=1)
    folder = write_checkpoint(Path("served").absolute(), tensors, json.loads(config))
    assert "SwiGLU" in glu("audit served", 0)
    with serving(folder) as hub:
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": "home", "HF_HUB_CACHE": "cache"}
        env |= {"HF_HUB_OFFLINE": "0", "HF_TOKEN": "made-up"}
        assert "SwiGLU" in glu(f"audit {REPOSITORY}", 0, **env)
        assert any(request.range for request in hub.requests)
        hub.intercept = lambda path: (429, {"Retry-After": 3600})
        assert "rate limit" in glu(f"audit {REPOSITORY}", 2, **env)


def size_a_model():
    assert "11008" in glu("size --d 4096", 0).replace(",", "")
    assert "--allow-empty" in glu("lint --help", 0)


if __name__ == "__main__":
    for check in (lint_a_project, audit_a_checkpoint, size_a_model):
        with TemporaryDirectory() as folder, chdir(folder):
            check()
    print("The base install works.")
