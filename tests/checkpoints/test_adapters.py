"""LoRA adapters as PEFT and gguf write them."""

import gguf
import numpy as np
import pytest
from peft import LoraConfig, get_peft_model

import glucli
from tests.support.checkpoints import write_safetensors
from tests.support.runnable import tiny_model
from tests.support.weights import finish_gguf

pytestmark = pytest.mark.filterwarnings("ignore")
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


def test_stacked_experts_are_reached_as_a_whole(tmp_path):
    parameters = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
    report = audited(tmp_path, "gpt_oss", ["q_proj"], target_parameters=parameters)
    assert [(reach.module, reach.role) for reach in report.adapter.reached] == [
        ("mlp.experts", "routed")
    ]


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
