import subprocess
import sys

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from glucli import GluError
from glucli.runtime import measure
from glucli.runtime.devices import describe, free_bytes, memory_for, pick_device, synchronize
from tests.support.runnable import DEVICES, saved, tiny_model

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


def test_the_backward_kernel_of_mps_is_counted():
    x, weight, y = (torch.empty(shape, device="meta") for shape in ((5, 8), (24, 8), (5, 24)))
    with FlopCounterMode(display=False, custom_mapping=measure._MPS_FLOPS) as counter:
        torch.ops.aten.linear_backward(x, y, weight, [True, True, False])
    assert counter.get_total_flops() == 2 * (2 * 5 * 8 * 24)


def test_a_base_install_names_the_extra_and_still_compares_configs(tmp_path):
    model = saved(tiny_model("llama"), tmp_path)
    absent = ["numpy", "torch", "safetensors", "gguf", "psutil", "transformers"]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent}))"
    code += "; from glucli.__main__ import main; main()"
    for line, status, words in (
        ("forward .", 2, "[torch]"),
        ("bench --d 8", 2, "[torch]"),
        ("audit . --deep", 2, "[torch]"),
        ("diff . .", 2, "[torch]"),
        ("probe .", 2, "[probe]"),
        ("diff config.json config.json", 0, ""),
    ):
        command = [sys.executable, "-c", code, *line.split()]
        done = subprocess.run(command, cwd=model, capture_output=True, text=True)
        assert done.returncode == status, line
        assert words in done.stderr, line


@pytest.mark.parametrize("name", DEVICES)
def test_a_gpu_reports_its_name_and_memory(name):
    device = pick_device(name)
    synchronize(device)
    assert describe(device)
    assert free_bytes(device) > 0
