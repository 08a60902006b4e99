import pytest
import torch

from glucli import GluError
from glucli.runtime.devices import describe, free_bytes, memory_for, pick_device, synchronize
from tests.support.runnable import DEVICES

CPU = torch.device("cpu")


@pytest.mark.parametrize("name", ["cuda:99", "cuda:-1", "gpu", ""])
def test_a_device_that_is_not_there_is_one_line(glu, name):
    outcome = glu("forward", "--d", 8, "--device", name)
    assert outcome.status == 2
    assert outcome.err.count("\n") == 1
    assert "device" in outcome.err


@pytest.mark.parametrize(
    ("cuda", "mps", "picked"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_auto_prefers_a_gpu(monkeypatch, cuda, mps, picked):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert pick_device("auto").type == picked


def test_a_failed_allocation_is_worded():
    with pytest.raises(GluError, match="ran out of memory; less"), memory_for("x", 1, CPU, "less"):
        torch.empty(2**60, dtype=torch.uint8)


def test_other_errors_are_not_blamed_on_memory():
    with pytest.raises(RuntimeError, match="size"), memory_for("x", 1, CPU, "less"):
        torch.ones(2) + torch.ones(3)


@pytest.mark.parametrize("name", DEVICES)
def test_a_gpu_reports_its_name_and_memory(name):
    device = pick_device(name)
    synchronize(device)
    assert describe(device)
    assert free_bytes(device) > 0
