"""A GGUF file against its own metadata, as llama.cpp reads it."""

# The tables read best with one case a line.
# ruff: noqa: E501

import gguf
import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import glucli
from glucli.checkpoints.gguf import Metadata
from tests.support.headers import D, F, without
from tests.support.weights import finish_gguf

DENSE = {"ffn_gate": (F, D), "ffn_up": (F, D), "ffn_down": (D, F), "ffn_norm": (D,)}
SPARSE = {"ffn_gate_exps": (4, 32, D), "ffn_up_exps": (4, 32, D), "ffn_down_exps": (4, D, 32), "ffn_gate_inp": (4, D)}  # fmt: skip
SHARED = {"ffn_gate_shexp": (96, D), "ffn_up_shexp": (96, D), "ffn_down_shexp": (D, 96)}
EXPERTS = {"expert_count": 4, "expert_used_count": 2, "expert_feed_forward_length": 32}


def audited(folder, architecture, layer, keys, layers=(0, 1)):
    writer = gguf.GGUFWriter(folder / "model.gguf", architecture)
    for key, value in (
        {"block_count": 2, "embedding_length": D, "feed_forward_length": F} | keys
    ).items():
        if value is not None:
            writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
    for number in layers:
        for name, shape in ({"attn_output": (D, D)} | layer).items():
            writer.add_tensor(f"blk.{number}.{name}.weight", np.zeros(shape, np.float16))
    return glucli.audit(finish_gguf(writer, folder / "model.gguf", add_sizes=False)).models[0]


def errors(report):
    return [finding.message for finding in report.findings if finding.severity == "error"]


@pytest.mark.parametrize(
    ("architecture", "layer", "keys", "words"),
    [
        ("llama", DENSE, {}, None),
        ("llama", DENSE, {"feed_forward_length": 2 * F}, "feed_forward_length is 320"),
        ("llama", DENSE, {"embedding_length": 128}, "embedding_length is 128"),
        ("llama", DENSE, {"feed_forward_length": None}, "feed_forward_length is absent"),
        ("llama", DENSE, {"embedding_length": None}, "embedding_length is absent"),
        ("llama", DENSE, {"feed_forward_length": "160"}, "feed_forward_length is no number"),
        ("qwen3moe", SPARSE, EXPERTS | {"expert_used_count": -1}, "expert_used_count is -1"),
        ("llama", DENSE, {"block_count": 0}, "block_count is 0"),
        ("llama", DENSE, {"block_count": None, "feed_forward_length": None}, "block_count is absent"),
        ("never-seen", DENSE, {"block_count": None}, None),
        ("qwen35moe", SPARSE, EXPERTS | {"feed_forward_length": None}, None),
        ("qwen35moe", SPARSE, without(EXPERTS, "used") | {"feed_forward_length": None}, "used_count is absent"),
        ("llama", without(DENSE, "gate"), {}, "has no gate"),
        ("llama", DENSE, EXPERTS, "expert_count = 4, but the weights are dense"),
        ("qwen", DENSE, {"feed_forward_length": 2 * F}, None),
        ("openelm", DENSE, {"feed_forward_length": [F, 96]}, "in layer 1"),
        ("never-seen", DENSE, {"feed_forward_length": 96}, None),
        ("qwen3moe", SPARSE, EXPERTS, None),
        ("qwen3moe", SPARSE, without(EXPERTS, "length"), "takes 160 / 2"),
        ("qwen3moe", SPARSE, without(EXPERTS, "length") | {"feed_forward_length": 64}, None),
        ("qwen3moe", SPARSE, EXPERTS | {"expert_count": 8}, "expert_count is 8"),
        ("qwen3moe", SPARSE, without(EXPERTS, "used"), "expert_used_count is absent"),
        ("qwen3moe", without(SPARSE, "inp"), EXPERTS, "no router"),
        ("llama", SPARSE, EXPERTS, "feed_forward_length is 160"),
        ("deepseek2", SPARSE, without(EXPERTS, "length"), "expert_feed_forward_length is absent"),
        ("deepseek2", SPARSE | SHARED, EXPERTS | {"expert_shared_count": 3}, None),
        ("deepseek2", SPARSE | SHARED, EXPERTS | {"expert_shared_count": 2}, "each of 2 shared"),
        ("qwen2moe", SPARSE | SHARED, EXPERTS | {"expert_shared_feed_forward_length": 64}, "is 64"),
        ("glm4moe", SPARSE, EXPERTS, "no selection bias"),
    ],
)  # fmt: skip
def test_tensors_must_have_the_sizes_that_llama_cpp_expects(
    tmp_path, architecture, layer, keys, words
):
    found = errors(audited(tmp_path, architecture, layer, keys))
    assert [words in message for message in found] == [True] * bool(words), found


@pytest.mark.parametrize(("layers", "sound"), [([3], True), ([0, 3], False), ([2], False)])
def test_a_file_may_hold_the_prediction_layer_alone(tmp_path, layers, sound):
    keys = {"block_count": 4, "nextn_predict_layers": 1}
    assert (errors(audited(tmp_path, "qwen35", DENSE, keys, layers)) == []) == sound


def test_a_clamp_is_part_of_the_activation_in_the_layers_that_have_it(tmp_path):
    report = audited(tmp_path, "step35", SPARSE, EXPERTS | {"swiglu_clamp_exp": [0.0, 7.0]})
    assert [block.activation for block in report.blocks] == ["silu", "clamped_silu"]


def test_every_architecture_that_gguf_gives_an_ffn_has_an_activation():
    with_ffn = (
        arch for arch, names in gguf.MODEL_TENSORS.items() if gguf.MODEL_TENSOR.FFN_UP in names
    )
    names = map(gguf.MODEL_ARCH_NAMES.get, with_ffn)
    assert [name for name in names if not Metadata({"general.architecture": name}).known] == []


def test_comfys_rows_of_256_are_read_in_their_true_shapes(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "unet.gguf", "sdxl")
    for name, shape in {"net.0.proj": (2 * F, D), "net.2": (D, F)}.items():
        tensor = f"blocks.0.ff.{name}.weight"
        writer.add_array(f"comfy.gguf.orig_shape.{tensor}", list(shape))
        writer.add_tensor(tensor, np.ones(shape, np.float16).reshape(-1, 256))
    (block,) = glucli.audit(finish_gguf(writer, tmp_path / "unet.gguf")).models[0].blocks
    assert (block.gated, block.d_model, block.d_ff) == (True, D, F)


KEYS = """block_count feed_forward_length expert_count expert_used_count expert_shared_count
    attention.head_count expert_gating_func expert_weights_scale expert_group_count swiglu_clamp_exp"""
ODD = [0, -1, 2**31 - 1, True, 1.5, float("nan"), "4", [1], [0, 0], ["a"]]


@given(st.dictionaries(st.sampled_from(KEYS.split()), st.sampled_from(ODD), max_size=3))
def test_odd_metadata_changes_no_size_and_gives_a_report_that_opens(tmp_path_factory, keys):
    folder = tmp_path_factory.mktemp("gguf")
    report = audited(folder, "deepseek2", SPARSE, EXPERTS | keys)
    again = msgspec.json.decode(msgspec.json.encode(report), type=type(report))
    assert again == report
    assert {block.d_ff for block in report.blocks} == {32}
