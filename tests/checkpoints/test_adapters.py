"""LoRA adapters as PEFT and gguf write them."""

import warnings

import gguf
import numpy as np
import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora.layer import ParamWrapper
from safetensors.torch import load_file, save_file

import glucli
from tests.support.checkpoints import write_safetensors
from tests.support.runnable import tiny_model
from tests.support.weights import finish_gguf

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("no_hub_kernels")]
LLAMA_NAMES = ["gate_proj", "up_proj", "down_proj"]


def audited(folder, family, targets, **options):
    model = get_peft_model(tiny_model(family), LoraConfig(r=4, target_modules=targets, **options))
    model.save_pretrained(folder)
    (report,) = glucli.audit(folder).models
    assert report.total.params == model.get_nb_trainable_parameters()[0]
    return report


def reached(report):
    return sorted(matrix for reach in report.adapter.reached for matrix in reach.matrices)


@pytest.mark.parametrize(
    ("family", "targets", "matrices"),
    [
        ("llama", LLAMA_NAMES, ["down", "gate", "up"]),
        ("llama", ["q_proj", "v_proj", "query_key_value"], []),
        ("llama", [*LLAMA_NAMES, "fc1", "fc2", "gate_up_proj"], ["down", "gate", "up"]),
        ("phi3", "all-linear", ["down", "gate", "up"]),
        ("apertus", LLAMA_NAMES, ["down", "up"]),
        ("gpt2", ["c_proj"], ["down"]),
        ("bert", ["dense"], ["down", "up"]),
        ("t5", ["wi_0"], ["gate", "gate"]),
    ],
)
def test_an_adapter_says_which_matrices_it_reaches(tmp_path, family, targets, matrices):
    report = audited(tmp_path, family, targets)
    assert (reached(report), report.findings, report.blocks) == (matrices, [], [])


def test_it_counts_its_parameters_in_the_ffn(tmp_path):
    report = audited(tmp_path, "llama", ["q_proj", "up_proj"], use_dora=True, layers_to_transform=1)
    (reach,) = report.adapter.reached
    assert (report.adapter.method, reach.layers, reach.rank) == ("DoRA", (1,), 4)
    assert report.adapter.ffn_params == 4 * (32 + 48) + 48


@pytest.mark.parametrize("family", ["gpt_oss", "mixtral"])
@pytest.mark.parametrize(
    "names", [["down_proj"], ["gate_up_proj"], ["down_proj", "gate_up_proj"]], ids="+".join
)
def test_stacked_experts_have_the_matrices_and_rank_that_peft_gave_them(tmp_path, family, names):
    parameters = [f"mlp.experts.{name}" for name in names]
    options = {"target_parameters": parameters, "rank_pattern": {"down_proj": 2}}
    config = LoraConfig(r=4, target_modules=["q_proj"], **options)
    model = get_peft_model(tiny_model(family), config)
    model.save_pretrained(tmp_path)
    wanted = {
        (wrapper.parameter_name, wrapper.r["default"], 2 * wrapper.lora_A.default.weight.numel()
         + 2 * wrapper.lora_B.default.weight.numel())
        for wrapper in model.modules()
        if isinstance(wrapper, ParamWrapper)
    }  # fmt: skip
    (report,) = glucli.audit(tmp_path).models
    found = report.adapter.reached
    assert {(r.module.removeprefix("mlp.experts."), r.rank, r.params) for r in found} == wanted
    assert (report.certain, report.findings, {r.role for r in found}) == (True, [], {"routed"})
    assert ("down" in reached(report), "gate" in reached(report)) == (
        "down_proj" in names,
        "gate_up_proj" in names,
    )

    (tmp_path / "adapter_config.json").unlink()
    assert not glucli.audit(tmp_path / "adapter_model.safetensors").models[0].certain


def test_split_names_on_stacked_experts_are_read_as_peft_converts_them(tmp_path):
    report = audited(tmp_path, "mixtral", ["w1", "w2", "w3"])
    assert {r.matrices: r.rank for r in report.adapter.reached} == {("down",): 4, ("gate", "up"): 8}
    assert report.findings == []


UP_B = "base_model.model.model.layers.1.mlp.up_proj.lora_B.weight"


@pytest.mark.parametrize(
    ("damage", "rule", "words"),
    [
        (lambda t: t | {UP_B: torch.zeros(0)}, "shape-mismatch", "is empty, in layer 1"),
        (lambda t: t | {UP_B: torch.zeros(48, 2)}, "shape-mismatch", "ranks 4 and 2"),
        (
            lambda t: {n: (v[:2] if "_A" in n else v[:, :2]).contiguous() for n, v in t.items()},
            "shape-mismatch",
            "gives rank 4",
        ),
        (
            lambda t: {n: v for n, v in t.items() if n != UP_B},
            "missing-tensor",
            "only the factor A",
        ),
        (lambda t: {f"_orig_mod.{n}": v for n, v in t.items()}, "missing-tensor", "_orig_mod"),
        (lambda t: {}, "missing-tensor", "no factors"),
    ],
)
def test_what_peft_cannot_load_is_one_finding(tmp_path, damage, rule, words):
    audited(tmp_path, "llama", LLAMA_NAMES)
    path = tmp_path / "adapter_model.safetensors"
    save_file(damage(load_file(path)), path)
    warnings.filterwarnings("error", ".*missing adapter keys")
    with pytest.raises((RuntimeError, UserWarning)):
        PeftModel.from_pretrained(tiny_model("llama"), tmp_path)
    (finding,) = glucli.audit(tmp_path).models[0].findings
    assert (finding.rule, words in finding.message) == (rule, True)


def test_split_names_miss_a_fused_matrix(tmp_path):
    report = audited(tmp_path, "phi3", ["o_proj", *LLAMA_NAMES])
    (finding,) = report.findings
    assert (finding.rule, reached(report)) == ("lora-target-missed", ["down"])
    assert "only down_proj" in finding.message
    line = (tmp_path / "adapter_config.json").read_text().splitlines()[finding.line - 1]
    assert line.strip('", ') in ("gate_proj", "up_proj")


def test_a_gguf_adapter_shows_a_fused_matrix_by_its_shape(tmp_path):
    path = tmp_path / "adapter.gguf"
    writer = gguf.GGUFWriter(path, "phi3")
    for name, (outputs, inputs) in {"ffn_up": (96, 32), "ffn_down": (32, 48)}.items():
        writer.add_tensor(f"blk.0.{name}.weight.lora_a", np.ones((4, inputs), np.float32))
        writer.add_tensor(f"blk.0.{name}.weight.lora_b", np.ones((outputs, 4), np.float32))
    (report,) = glucli.audit(finish_gguf(writer, path)).models
    assert reached(report) == ["down", "gate", "up"]


def test_an_mlx_adapter_stores_its_factors_inputs_first(tmp_path):
    factors = {
        f"model.layers.{layer}.mlp.{name}.lora_{factor}": shape
        for layer in (2, 3)
        for name, (outputs, inputs) in {"gate_up_proj": (96, 32), "down_proj": (32, 48)}.items()
        for factor, shape in {"a": (inputs, 4), "b": (4, outputs)}.items()
    }
    write_safetensors(tmp_path / "adapters.safetensors", factors)
    (tmp_path / "adapter_config.json").write_text('{"lora_parameters": {"rank": 4}}')
    (report,) = glucli.audit(tmp_path).models
    assert (reached(report), report.findings) == (["down", "gate", "up"], [])
    assert {(reach.layers, reach.rank) for reach in report.adapter.reached} == {((2, 3), 4)}
    assert report.adapter.ffn_params == 2 * 4 * (96 + 32 + 32 + 48)
