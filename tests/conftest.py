import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from glucli.cli.app import run

if "PYTEST_XDIST_WORKER" in os.environ:  # Each core has a worker, so more threads only contend.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def glu(capsys, monkeypatch):
    """Run a command line in this process, at 80 columns and without colour."""
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("GLU_DEBUG", "1")
    for name in ("FORCE_COLOR", "GITHUB_ACTIONS"):
        monkeypatch.delenv(name, raising=False)

    def call(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return call


@pytest.fixture
def no_hub_kernels(monkeypatch):
    """When it is imported, bitsandbytes asks the Hub for a kernel to run. peft imports it too."""
    monkeypatch.setitem(sys.modules, "kernels", None)


@pytest.fixture(scope="session")
def real_model():
    """Download a released model, and return its folder."""
    from huggingface_hub import snapshot_download

    def download(repository):
        files = ["*.json", "model.safetensors", "*.txt", "*.model"]
        return Path(snapshot_download(repository, allow_patterns=files, ignore_patterns="*/*"))

    return download


def pytest_itemcollected(item):
    if "real_model" in item.fixturenames:
        item.add_marker("slow")
