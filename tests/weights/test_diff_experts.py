"""`glu diff` on mixtures of experts."""

import re

import gguf
import pytest
import torch
from transformers import Lfm2MoeConfig, Lfm2MoeForCausalLM
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from tests.support import weights
from tests.support.runnable import tiny_model
from tests.support.weights import MATRICES, assert_broken, expert_name, router_name, trained

AS_TEXT = sorted(range(12), key=str)


def experts_moved(tensors, order, matrices=MATRICES, *, router):
    moved = {
        expert_name(1, number, matrix): tensors[expert_name(1, source, matrix)]
        for number, source in enumerate(order)
        for matrix in matrices
    }
    return tensors | moved | ({router_name(1): tensors[router_name(1)][order]} if router else {})


def upcycled():
    """Experts that began as copies of one FFN, and are still much alike."""
    tensors = weights.sparse()
    alike = {
        expert_name(layer, number, matrix): tensors[expert_name(layer, 0, matrix)]
        for layer in range(2)
        for number in range(12)
        for matrix in MATRICES
    }
    return tensors | trained(alike, 0.1)


@pytest.mark.parametrize("build", [weights.sparse, upcycled])
def test_experts_are_harmless_to_reorder_only_with_their_router(diff, build):
    tensors = build()
    assert diff(tensors, weights.quantized(tensors, weights.fp8)) == ("equal",)
    assert diff(tensors, experts_moved(tensors, AS_TEXT, router=True)) == ("equal",)
    candidate = weights.quantized(experts_moved(tensors, AS_TEXT, router=False), weights.fp8)
    assert_broken(diff(tensors, candidate), "experts-reordered: in layer 1", "4 to 2, 5 to 3")
    assert_broken(
        diff(tensors, experts_moved(tensors, AS_TEXT, [], router=True)), "the router is reordered"
    )
    candidate = experts_moved(tensors, AS_TEXT, ["down"], router=False)
    assert_broken(diff(tensors, candidate), "reordered in down only")


def test_a_router_bias_must_follow_too(diff):
    tensors = weights.sparse() | {"model.layers.1.mlp.gate.e_score_correction_bias": torch.rand(12)}
    assert_broken(
        diff(tensors, experts_moved(tensors, AS_TEXT, router=True)), "e_score_correction_bias"
    )


def test_a_router_that_was_not_loaded(diff):
    tensors = weights.sparse()
    candidate = tensors | {router_name(0): weights.sparse(seed=1)[router_name(0)]}
    assert_broken(diff(tensors, candidate), "in layer 0, the router is unrelated")


def test_one_transposed_expert(diff):
    tensors, key = weights.sparse(), expert_name(1, 7, "down")
    assert_broken(
        diff(tensors, tensors | {key: tensors[key].T}), "transposed: in expert 7 of layer 1"
    )


def test_an_expert_overwritten_by_another(diff):
    tensors = weights.sparse()
    candidate = experts_moved(tensors, [0, 1, 2, 5], router=False)
    assert_broken(
        diff(tensors, candidate), "weights-damaged: in layer 1, expert 3 is a copy of expert 5"
    )


@pytest.mark.parametrize("family", ["mixtral", "qwen2_moe", "gpt_oss", "llama4_text"])
def test_stacked_experts_as_transformers_holds_and_saves_them(diff, tmp_path, family):
    model = tiny_model(family)
    model.save_pretrained(tmp_path / "saved")
    held, config = model.state_dict(), model.config.to_dict()
    assert diff(tmp_path / "saved", weights.save(tmp_path / "held", held, config)) == ("identical",)

    def changed(change, word):
        keys = [key for key in held if re.search(rf"\.0\.\w+\.experts\.{word}", key)]
        tensors = held | {key: change(held[key]) for key in keys}
        return diff(tmp_path / "saved", weights.save(tmp_path / "held", tensors, config))

    def mix_up(tensor):
        if family == "gpt_oss":
            return torch.cat([tensor[..., ::2], tensor[..., 1::2]], -1)
        axis = -1 if family == "llama4_text" else 1
        return torch.cat(tensor.chunk(2, axis)[::-1], axis)

    assert_broken(changed(lambda t: t[[1, 0, 2, 3]], ""), "in layer 0", "exchange experts 0 and 1")
    assert_broken(changed(mix_up, "gate_up"), "gate-up-swapped: in layer 0, gate and up are")


def test_experts_stacked_in_a_gguf(diff, tmp_path):
    tensors = weights.sparse()

    def converted(order):
        writer = gguf.GGUFWriter(tmp_path / "a.gguf", "qwen3moe")
        kind = gguf.GGMLQuantizationType.Q4_0
        for layer in range(2):
            writer.add_tensor(
                f"blk.{layer}.ffn_gate_inp.weight", tensors[router_name(layer)].numpy()
            )
            for matrix in MATRICES:
                stack = torch.stack([tensors[expert_name(layer, n, matrix)] for n in order])
                packed = gguf.quantize(stack.numpy(), kind)
                writer.add_tensor(f"blk.{layer}.ffn_{matrix}_exps.weight", packed, raw_dtype=kind)
        return weights.finish_gguf(writer, tmp_path / "a.gguf")

    assert diff(tensors, converted(range(12))) == ("equal",)
    assert_broken(diff(tensors, converted(AS_TEXT)), "experts-reordered: in layers 0-1")


def test_gpt_oss_in_mxfp4_against_its_own_expansion(diff, tmp_path):
    model = tiny_model("gpt_oss", hidden_size=64, intermediate_size=64)
    plain, packed, config = model.state_dict(), model.state_dict(), model.config.to_dict()
    for key in [key for key in plain if key.endswith("_proj")]:
        outputs = packed.pop(key).shape[-1]
        blocks = packed[f"{key}_blocks"] = torch.randint(
            256, (4, outputs, 2, 16), dtype=torch.uint8
        )
        scales = packed[f"{key}_scales"] = torch.full((4, outputs, 2), 122, dtype=torch.uint8)
        plain[key] = convert_moe_packed_tensors(blocks, scales)
    reference = weights.save(tmp_path / "packed", packed, config)
    assert diff(reference, weights.save(tmp_path / "plain", plain, config)) == ("identical",)
    key = "model.layers.1.mlp.experts.down_proj"
    candidate = weights.save(tmp_path / "plain", plain | {key: plain[key].mT}, config)
    assert_broken(diff(reference, candidate), "matrix-transposed: in layer 1, down is transposed")


@pytest.mark.parametrize("followed", [True, False])
def test_lfm2s_expert_bias_must_follow_its_experts(diff, tmp_path, followed):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "moe_intermediate_size": 24}
    layers = {"num_hidden_layers": 2, "num_dense_layers": 1, "layer_types": ["full_attention"] * 2}
    config = Lfm2MoeConfig(vocab_size=64, num_attention_heads=8, num_experts=8, **sizes, **layers)
    torch.manual_seed(0)
    model = Lfm2MoeForCausalLM(config).eval().requires_grad_(False)
    moe, x = model.model.layers[1].feed_forward, torch.randn(1, 9, 32)
    tensors = moe.state_dict()
    (bias,) = (name for name in tensors if name.endswith("expert_bias"))
    tensors[bias].normal_()
    model.save_pretrained(tmp_path / "before")
    before = moe(x)
    for name, tensor in tensors.items():
        if followed or name != bias:
            tensor.copy_(tensor.roll(3, 0))
    model.save_pretrained(tmp_path / "after")

    assert torch.allclose(moe(x), before, atol=1e-7) == followed
    verdict = diff(tmp_path / "before", tmp_path / "after")
    if followed:
        assert verdict == ("equal",)
    else:
        assert_broken(verdict, "experts-reordered: in layer 1", "expert_bias is not")


@pytest.mark.parametrize("module", ["gate.", ""])
def test_a_table_that_routes_by_token_is_compared_exactly(diff, module):
    """DeepSeek-V4's first layers choose their experts from one."""
    name = router_name(1).replace("gate.weight", f"{module}tid2eid")
    table = torch.arange(400_000).reshape(-1, 4) % 1000
    tensors, other = weights.sparse() | {name: table}, table.clone()
    other[7, 1] += 1
    assert diff(tensors, tensors) == ("identical",)
    assert diff(tensors, experts_moved(tensors, AS_TEXT, router=True))[0] == "unknown"
    verdict, finding = diff(tensors, tensors | {name: other})
    assert verdict == "changed"
    assert "tid2eid" in finding
    assert_broken(diff(tensors, weights.sparse()), "structure-changed", "tid2eid is missing")
