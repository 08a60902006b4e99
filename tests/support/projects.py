"""Small projects on disk, for the tests of `lint` and its settings."""

import json
import subprocess
from pathlib import Path

# The tests split this over 7 ranks and over 8, and only its width should stand in the way.
NAIVE = "d_model: 4096\nd_ff: 16384\nactivation: swiglu\nn_layers: 32\nn_heads: 56\n"
SOUND = NAIVE.replace("16384", "11008")
PLAIN = NAIVE.replace("swiglu", "gelu")
GATED_RULE = "gated-width-not-reduced"


def transformers_config(model_type="llama", **keys):
    """Llama 2 7B's sizes, under `keys`. A key given as ... is left out."""
    sizes = {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32}
    config = {"model_type": model_type, **sizes, **keys}
    return json.dumps({key: value for key, value in config.items() if value is not ...}, indent=2)


def write(files):
    """Write files below the current folder."""
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(files):
    write(files)
    git("init", "--quiet")
    git("add", "--all")
    git("commit", "--quiet", "--message", "Save")


def found(result):
    return [(finding.file, finding.rule) for finding in result.findings]


def files_checked(result):
    return [entry.file for entry in result.checked]
