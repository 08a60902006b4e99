"""Constants and small tensors around the FFN, each of which transformers shows to matter."""

import json

import gguf
import pytest
import torch
import transformers
from safetensors.torch import load_file

from tests.support import weights
from tests.support.weights import assert_broken

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 64}
GATED = {"intermediate_size": 48, "num_key_value_heads": 4}
GEMMA4 = GATED | {"head_dim": 8, "global_head_dim": 8, "hidden_size_per_layer_input": 0}
GEMMA4 |= {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2}
GEMMA4 |= {"moe_intermediate_size": 32}


def saved(folder, family, keys):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | keys)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return load_file(folder / "model.safetensors"), json.loads((folder / "config.json").read_text())


def logits(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    return model(torch.arange(3, 12)[None]).logits


@pytest.mark.parametrize(
    ("family", "keys", "change", "words"),
    [
        ("granite", GATED, {"residual_multiplier": 0.22}, "of the output was 1 and is 0.22"),
        ("gpt_neox", {"intermediate_size": 48}, {"use_parallel_residual": False}, "was true and"),
        ("opt", {"ffn_dim": 48}, {"do_layer_norm_before": False}, "do_layer_norm_before was"),
        ("bloom", {}, {"apply_residual_connection_post_layernorm": True}, "was false and is true"),
    ],
)
def test_a_key_that_changes_the_output_fails(diff, tmp_path, family, keys, change, words):
    tensors, config = saved(first := tmp_path / "a", family, keys)
    second = weights.save(tmp_path / "b", tensors, config | change)
    assert not logits(first).allclose(logits(second))
    assert_broken(diff(first, second), "structure-changed", words)


def test_a_multiplier_may_be_folded_into_down_but_not_lost(diff, tmp_path):
    tensors, config = saved(tmp_path / "a", "granite", GATED | {"residual_multiplier": 0.25})
    llama = config | {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
    assert_broken(diff(tmp_path / "a", weights.save(tmp_path / "b", tensors, llama)), "was 0.25")
    folded = {key: t / 4 if "down_proj" in key else t for key, t in tensors.items()}
    assert diff(tmp_path / "a", weights.save(tmp_path / "b", folded, llama)) == ("equal",)
    assert diff(tmp_path / "a", weights.save(tmp_path / "b", folded, config))[0] == "broken"


@pytest.mark.parametrize("end", ["layer_scalar", "router.scale", "router.per_expert_scale"])
def test_gemma_4s_learnt_scales_are_compared(diff, tmp_path, end):
    tensors, config = saved(tmp_path / "a", "gemma4_text", GEMMA4)
    key = f"model.layers.1.{end}"
    copy = weights.save(tmp_path / "b", tensors | {key: 1.3 * tensors[key]}, config)
    verdict, finding = diff(tmp_path / "a", copy)
    assert (verdict, end in finding) == ("changed", True)


def to_gguf(path, architecture, tensors, extra=None, **metadata):
    kind = next(each for each, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    writer, names = gguf.GGUFWriter(path, architecture), gguf.get_tensor_name_map(kind, 2)
    writer.add_block_count(2)
    for key, value in metadata.items():
        getattr(writer, f"add_{key}")(value)
    renamed = {names.get_name(key, try_suffixes=[".weight"]): t for key, t in tensors.items()}
    for name, tensor in (renamed | (extra or {})).items():
        if name:
            writer.add_tensor(name, tensor.float().numpy())
    return weights.finish_gguf(writer, path)


def test_a_gguf_must_keep_the_residual_scale_and_add_no_other(diff, tmp_path):
    tensors, _ = saved(a := tmp_path / "a", "granite", GATED | {"residual_multiplier": 0.22})
    path = tmp_path / "b.gguf"
    assert diff(a, to_gguf(path, "granite", tensors, residual_scale=0.22)) == ("identical",)
    assert_broken(diff(a, to_gguf(path, "granite", tensors)), "was 0.22 and is 1")
    extra = {"blk.1.ffn_down.scale": torch.tensor([2.0])}
    assert diff(a, to_gguf(path, "granite", tensors, extra, residual_scale=0.22))[0] == "unknown"


def test_a_gguf_keeps_xielus_constants_in_its_metadata(diff, tmp_path):
    tensors, _ = saved(a := tmp_path / "a", "apertus", GATED)
    constants = {
        f"xielu_{end}": [tensors.pop(f"model.layers.{n}.mlp.act_fn.{end}").item() for n in (0, 1)]
        for end in ("alpha_n", "alpha_p", "beta", "eps")
    }
    assert diff(a, to_gguf(tmp_path / "b.gguf", "apertus", tensors, **constants)) == ("identical",)
    constants["xielu_alpha_p"][1] += 0.3
    assert diff(a, to_gguf(tmp_path / "b.gguf", "apertus", tensors, **constants))[0] == "changed"
