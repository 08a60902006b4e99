"""The router, the norm, the routing and the heads that a checkpoint is read to have."""

import gguf
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from glucli.api.subjects import open_subject
from glucli.checkpoints.read import read_tensors
from glucli.ffn.model import Block, Evidence, Heads, Model, Routing, Stack, Unit
from glucli.ffn.traits import FFN_NORMS
from glucli.reading.reading import Reading
from glucli.reading.stored import Norm
from glucli.sources.resolve import open_source
from glucli.weights.values import open_matrix, read_bias
from tests.support.checkpoints import write_checkpoint
from tests.support.headers import D, F, in_layers, read, routed
from tests.support.runnable import tiny_model

_EXPERTS = dict.fromkeys(
    ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"), 4
)
_SIZES = _EXPERTS | {
    **dict.fromkeys(("hidden_size", "n_embd"), 32),
    **dict.fromkeys(("num_hidden_layers", "n_layer", "num_experts_per_tok", "moe_k"), 2),
    **dict.fromkeys(("num_attention_heads", "num_key_value_heads", "n_head", "rotary_dim"), 4),
    **dict.fromkeys(("intermediate_size", "intermediate_size_mlp"), 48),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), 24),
    **dict.fromkeys(("head_dim", "kv_lora_rank", "q_lora_rank", "qk_rope_head_dim"), 8),
    **dict.fromkeys(("first_k_dense_replace", "num_dense_layers", "n_group", "topk_group"), 1),
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
    "vocab_size": 64,
}
_FULL = {"layer_types": ["full_attention"] * 2}
_CHANGES = dict.fromkeys(("lfm2_moe", "qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"), _FULL)
# GGUF's spelling, and composites whose text models are in the list.
_NOT_BUILT = {"lfm2moe", "gemma3", "qwen3_5", "qwen3_5_moe"}


def built(family):
    usual = transformers.AutoConfig.for_model(family)
    sizes = {key: size for key, size in _SIZES.items() if key in vars(usual)}
    settings = transformers.AutoConfig.for_model(family, **sizes | _CHANGES.get(family, {}))
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(settings, experts_implementation="eager")
    for tensor in model.eval().requires_grad_(False).parameters():
        tensor.normal_(std=0.3)
    return model


def last_layers_units(model, folder):
    model.save_pretrained(folder)
    return list(open_subject(folder).stored.weights.units(layer=1))


@pytest.mark.parametrize("family", sorted(FFN_NORMS.keys() - _NOT_BUILT))
@pytest.mark.slow
def test_the_named_norm_makes_the_input_of_the_real_ffn(family, tmp_path):
    model = built(family)
    units = last_layers_units(model, tmp_path)
    (norm,) = {unit.norm for unit in units}
    tensors = load_file(tmp_path / "model.safetensors")
    (name,) = [n for n, t in model.named_parameters() if torch.equal(t, tensors[norm.weight])]
    layer = model.get_submodule(name.rsplit(".", 2)[0])
    ffn = next(
        m for n, m in layer.named_children() if n in ("mlp", "feed_forward", "block_sparse_moe")
    )
    seen = {}
    model.get_submodule(name.removesuffix(".weight")).register_forward_pre_hook(
        lambda _, inputs: seen.update(x=inputs[0].clone())
    )
    ffn.register_forward_pre_hook(lambda _, inputs: seen.update(fed=inputs[0].clone()))
    model(torch.arange(1, 6)[None], use_cache=False)

    scale, bias = tensors[norm.weight] + norm.plus_one, tensors.get(norm.bias, 0)
    kinds = (torch.nn.functional.rms_norm, torch.nn.functional.layer_norm)
    made = [kind(seen["x"], scale.shape, eps=1e-6) * scale + bias for kind in kinds]
    assert any(torch.allclose(each, seen["fed"], atol=1e-3) for each in made)


@pytest.mark.parametrize("family", ["bert", "olmo2", "exaone4", "openai-gpt"])
def test_no_norm_comes_before_the_ffn_of_a_post_norm_model(family, tmp_path):
    assert [unit.norm for unit in last_layers_units(built(family), tmp_path)] == [None]


def test_names_alone_do_not_tell_the_norm(tmp_path):
    tensors = in_layers(routed(range(2)) | {"post_attention_layernorm.weight": (D,)})
    assert next(read(tmp_path, tensors).weights.units()).norm is None


@pytest.mark.parametrize(
    ("family", "end"),
    [
        ("deepseek_v3", "mlp.gate.e_score_correction_bias"),
        ("lfm2_moe", "feed_forward.expert_bias"),
        ("ernie4_5_moe", "moe_statics.e_score_correction_bias"),
    ],
)
def test_the_selection_bias_is_found_wherever_it_is_stored(family, end, tmp_path):
    router = last_layers_units(built(family), tmp_path)[0].router
    assert router.selection_bias.endswith(end)
    assert router.selection_bias in load_file(tmp_path / "model.safetensors")
    assert router.logits.bias is None


def test_a_router_is_read_as_any_projection_is(tmp_path):
    model = tiny_model("gpt_oss")
    model.save_pretrained(tmp_path)
    weights = open_subject(tmp_path).stored.weights
    router, real = next(weights.units()).router, model.model.layers[0].mlp.router
    assert np.array_equal(open_matrix(weights.index, router.logits).corner(4, 32), real.weight)
    assert np.array_equal(read_bias(weights.index, router.logits), real.bias)
    assert router.selection_bias is None


def test_routing_and_heads_are_the_declared_ones(tmp_path):
    folder = write_checkpoint(tmp_path, in_layers(routed(range(4))))
    routing, heads = Routing("sigmoid", scale=2.5), [Heads(n, Evidence("")) for n in (4, 2)]
    block = Block(Unit(True, "silu", D, F), (0, 1), "routed", 4, 2, routing=routing)
    declared = Reading(Model((Stack("text", "text", (block,), *heads),)), "family")
    (stack,) = read_tensors(open_source(str(folder)), declared).model.stacks
    assert (stack.blocks[0].routing, stack.heads, stack.kv_heads) == (routing, *heads)


def read_gguf(folder, architecture, vectors=(), **keys):
    writer = gguf.GGUFWriter(folder / "model.gguf", architecture)
    for key, value in keys.items():
        getattr(writer, f"add_{key}")(value)
    shapes = {"ffn_gate_inp": (4, D), "ffn_up_exps": (4, F, D), "ffn_down_exps": (4, D, F)}
    for name, shape in shapes.items():
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros(shape, np.float32))
    for name in vectors:
        writer.add_tensor(f"blk.0.{name}", np.zeros(4 if "bias" in name else D, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return open_subject(folder / "model.gguf").stored


SIGMOID = {"expert_gating_func": gguf.ExpertGatingFuncType.SIGMOID}
SCALED = {"expert_weights_scale": 2.5, "expert_weights_norm": True}
GROUPED = {"expert_group_count": 2, "expert_group_used_count": 1}


@pytest.mark.parametrize(
    ("architecture", "keys", "expected"),
    [
        ("qwen3moe", {"expert_weights_norm": False}, ("softmax", True, 1, 1, 1)),
        ("olmoe", {}, ("softmax", False, 1, 1, 1)),
        ("deepseek2", {"expert_weights_scale": 0.0}, ("softmax", False, 1, 1, 1)),
        ("deepseek2", SIGMOID | SCALED | GROUPED, ("sigmoid", True, 2.5, 2, 1)),
        ("deepseek2", {"block_count": 47, "vocab_size": 154880}, ("sigmoid", False, 1, 1, 1)),
        ("glm4moe", {}, ("sigmoid", False, 1, 1, 1)),
        ("lfm2moe", SIGMOID | SCALED, ("sigmoid", True, 1, 1, 1)),
    ],
)
def test_a_gguf_routes_as_llama_cpp_reads_it(tmp_path, architecture, keys, expected):
    (stack,) = read_gguf(tmp_path, architecture, **keys).model.stacks
    assert stack.blocks[0].routing == Routing(*expected, selection_bias=False)


def test_an_unknown_architecture_has_unknown_routing_and_heads(tmp_path):
    (stack,) = read_gguf(tmp_path, "novel", **SIGMOID).model.stacks
    assert (stack.blocks[0].routing, stack.heads, stack.kv_heads) == (Routing(), None, None)


@pytest.mark.parametrize(("written", "count"), [(None, 8), (2, 2), ([0, 2, 2], 2), ([2, 4], None)])
def test_a_ggufs_heads(tmp_path, written, count):
    keys = {"head_count_kv": written} if written else {}
    (stack,) = read_gguf(tmp_path, "llama", head_count=8, **keys).model.stacks
    assert (stack.heads.count, stack.kv_heads and stack.kv_heads.count) == (8, count)


@pytest.mark.parametrize(
    ("architecture", "norms"),
    [("gemma2", ["ffn_norm", "post_attention_norm"]), ("glm4moe", ["post_attention_norm"])],
)
def test_a_ggufs_norm_and_selection_bias(tmp_path, architecture, norms):
    vectors = ["exp_probs_b.bias", *(f"{name}.weight" for name in norms)]
    unit = next(read_gguf(tmp_path, architecture, vectors).weights.units())
    assert unit.norm == Norm(f"blk.0.{norms[0]}.weight", plus_one=False)
    assert unit.router.selection_bias == "blk.0.exp_probs_b.bias"
