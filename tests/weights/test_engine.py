"""Devices, threads, and what is refused before any value is read."""

import subprocess
import sys
from itertools import count
from threading import Event

import numpy as np
import pytest
import torch
from msgspec import structs

import glucli
from glucli.api import engines
from glucli.api.subjects import open_subject
from glucli.errors import InputError
from glucli.runtime.engine import TorchEngine
from glucli.runtime.networks import load_matrix
from glucli.weights.engine import Engine
from glucli.weights.grids import Grid
from tests.support import weights
from tests.support.runnable import DEVICES
from tests.support.weights import name


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder, tensors = tmp_path_factory.mktemp("pair"), weights.dense()
    reference = weights.save(folder / "reference", tensors)
    tensors[name(0, "down")] = tensors[name(0, "down")].flip(1)
    tensors[name(1, "up")][3, 4] = float("nan")
    tensors[name(2, "gate")][5] = 0
    return reference, weights.save(folder / "candidate", weights.cast(tensors, torch.bfloat16))


@pytest.mark.parametrize("device", ["cpu", *DEVICES])
def test_torch_finds_what_numpy_finds(pair, monkeypatch, device):
    def run(device):
        found = glucli.audit(pair[1], deep=True, device=device).models[0].scan
        return found, glucli.diff(*pair, device=device)

    expected_scan, expected_diff = run("auto")
    if device == "cpu":  # By name it would be NumPy again.
        monkeypatch.setattr(engines, "engine_for", lambda _: TorchEngine(torch.device("cpu")))
    found, compared = run(device)
    assert found.device.startswith(device)
    assert found.defects == expected_scan.defects != ()
    assert found.layers[3].rms == pytest.approx(expected_scan.layers[3].rms, rel=1e-4)
    assert compared.findings == expected_diff.findings != []


def test_the_cpu_path_does_not_import_torch(pair):
    code = (
        "import glucli, sys; glucli.diff(*sys.argv[1:]); glucli.audit(sys.argv[1], deep=True); "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, *pair], check=True)


def test_progress_reaches_its_total(pair):
    steps = []
    glucli.diff(*pair, progress=lambda *step: steps.append(step))
    assert [step[1:] for step in steps if step[0] == "Comparing"] == [(n, 4) for n in range(5)]


def test_an_interrupt_stops_jobs_that_are_under_way():
    engine, grid, started = Engine(), Grid((1, 1), lambda r, c: np.zeros((1, 1))), Event()

    def job(endless):
        for _ in count() if endless else ():
            started.set()
            list(engine.windows(grid))

    def interrupt(task, done, total):
        if done:
            started.wait()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        engine.map(job, [False, True, True, True], 0, "", interrupt)


def test_remote_weights_are_refused_with_the_way_to_get_them(pair):
    class Remote:
        name = "org/model/model.safetensors"

    stored = open_subject(pair[0]).reading.weights
    shards = tuple(structs.replace(shard, source=Remote()) for shard in stored.index.shards)
    with pytest.raises(InputError, match="hf download"):
        load_matrix(structs.replace(stored.index, shards=shards), next(stored.units()).up)


def int8(weight):
    tiled = {"weight_format": torch.tensor(2, dtype=torch.uint8)}
    return {"weight": weight.to(torch.int8), "SCB": torch.ones(len(weight))} | tiled, None


@pytest.mark.parametrize("make", [weights.dense, weights.sparse])
def test_a_format_that_is_not_decoded_is_said_to_be_unread(glu, tmp_path, make):
    plain = weights.save(tmp_path / "plain", make())
    packed = weights.save(tmp_path / "packed", weights.quantized(make(), int8))
    for sides in ((plain, packed), (packed, plain), (packed, packed)):
        outcome = glu("diff", *sides, "--format", "json")
        assert (outcome.status, outcome.json["verdict"]) == (1, "unknown")
        assert {each["rule"] for each in outcome.json["findings"]} == {"not-checked"}
    outcome = glu("diff", plain, packed)
    assert outcome.out.startswith("Unknown: ")
    assert "bitsandbytes 8-bit" in outcome.out


def test_the_scales_and_shapes_of_an_unread_format_are_checked(diff):
    packed = weights.quantized(weights.dense(), int8)
    packed[name(2, "up", "SCB")][7] = float("inf")
    verdict, damage = diff(weights.dense(), packed)
    assert verdict == "broken"
    assert "in layer 2, the scales of up hold NaN or infinity" in damage
    assert "128 → 256 became gated 128 → 512" in diff(weights.dense(d_ff=256), packed)[1]


def test_diff_follows_the_candidates_settings(glu, pair, tmp_path):
    tensors = weights.dense()
    tensors[name(0, "down")] = tensors[name(0, "down")].flip(1)
    candidate = weights.save(tmp_path, tensors)
    assert glu("diff", pair[0], candidate).status == 1
    (candidate / "glu.toml").write_text('ignore = ["channels-misaligned", "not-checked"]')
    outcome = glu("diff", pair[0], candidate)
    assert outcome.status == 0
    assert outcome.out.startswith("Broken: channels-misaligned")


def test_diff_says_which_copy_of_the_weights_it_read(pair, tmp_path):
    folder = weights.save(tmp_path, weights.dense())
    torch.save(weights.dense(), folder / "pytorch_model.bin")
    assert "and not pytorch_model.bin" in glucli.diff(pair[0], folder).notes[0]
