"""Families whose code is not in transformers, and known types that bring code of their own."""

import pytest

from tests.support.family_configs import read


def code(name):
    return {"auto_map": {"AutoConfig": "a.Config", "AutoModelForCausalLM": f"modeling.{name}"}}


def sizes(d_model, d_ff, layers):
    return {"hidden_size": d_model, "intermediate_size": d_ff, "num_hidden_layers": layers}


def deci(**ffn):
    return {"ffn": {"no_op": False, "replace_with_linear": False, "ffn_mult": None} | ffn}


# Released models' keys; then gating, activation, each layer's width, and the matrices with a bias.
RELEASED = {
    "qwen-7b": ({"model_type": "qwen", **sizes(4096, 22016, 32)}, "swiglu", [11008] * 32, 0),
    "chatglm3-6b": (
        {"model_type": "chatglm", "hidden_size": 4096, "ffn_hidden_size": 13696, "num_layers": 28},
        "swiglu",
        [13696] * 28,
        0,
    ),
    "gla-340m": (
        {"model_type": "gla", "hidden_ratio": 4, **sizes(1024, None, 24)},
        "swiglu",
        [2816] * 24,
        0,
    ),
    "rwkv7": (
        {"model_type": "rwkv7", "hidden_ratio": 4, **sizes(768, None, 2)},
        "relu2",
        [3072] * 2,
        0,
    ),
    "falcon-40b": (
        {"model_type": "RefinedWeb", "hidden_size": 8192, "n_layer": 60},
        "gelu",
        [32768] * 60,
        0,
    ),
    "jina-embeddings-v2-base": (
        {"model_type": "bert", "feed_forward_type": "geglu", **code("JinaBertModel")}
        | sizes(768, 3072, 12),
        "geglu",
        [3072] * 12,
        1,
    ),
    "openelm-270m": (
        {
            "model_type": "openelm",
            "model_dim": 1280,
            "num_transformer_layers": 16,
            "ffn_multipliers": [0.5, 4.0],
        },
        "swiglu",
        [256 * n for n in (3, 4, 5, 6, 7, 8, 10, 11, 12, 13, 14, 15, 17, 18, 19, 20)],
        0,
    ),
    "nemotron-51b, three kinds of layer": (
        {"model_type": "nemotron-nas", "hidden_size": 8192, "num_hidden_layers": 3}
        | {"block_configs": [deci(ffn_mult=1.3125), deci(no_op=True), deci(ffn_mult=5.25)]},
        "swiglu",
        [7168, 28672],
        0,
    ),
}


@pytest.mark.parametrize(("config", "variant", "widths", "biases"), RELEASED.values(), ids=RELEASED)
def test_remote_families_have_their_published_widths(config, variant, widths, biases):
    reading = read(config)
    blocks = [block for _, block in reading.model.blocks()]
    assert reading.certain
    assert {(b.unit.variant.name, len(b.unit.biases)) for b in blocks} == {(variant, biases)}
    assert [block.unit.d_ff for block in blocks for _ in block.layers] == widths


def test_a_plain_name_is_flash_linear_attentions_only_beside_its_keys():
    assert read({"model_type": "transformer", **sizes(512, 2048, 6)}) is None


def shapes(config):
    return [(b.unit.d_model, b.unit.d_ff, b.count) for _, b in read(config).model.blocks()]


def test_molmo_halves_its_width_and_has_a_tower_that_no_key_describes():
    config = {"model_type": "molmo", **sizes(3584, 37888, 28)}
    assert shapes(config) == [(3584, 18944, 28), (1024, 4096, 23)]


def test_kimi_k3s_routed_experts_read_a_latent():
    text = sizes(7168, 33792, 93) | {"first_k_dense_replace": 1, "num_shared_experts": 2}
    text |= {"num_experts": 896, "moe_intermediate_size": 3072, "routed_expert_hidden_size": 3584}
    found = shapes({"model_type": "kimi_k3", "text_config": text})
    assert found[:3] == [(7168, 33792, 1), (3584, 3072, 92 * 896), (7168, 6144, 92)]


def test_a_remote_family_has_no_default_sizes():
    reading = read({"model_type": "baichuan", "hidden_size": 4096, "num_hidden_layers": 32})
    assert reading.model.params is None
    assert "intermediate_size" in reading.doubts[0].what


@pytest.mark.parametrize(
    ("config", "certain"),
    [
        ({"model_type": "deepseek_v3", **code("DeepseekV3ForCausalLM")}, True),
        (
            {"model_type": "deepseek_v3", **code("DeepseekV3ForCausalLM"), "moe_layer_freq": 2},
            False,
        ),
        ({"model_type": "phi3", **code("MyForCausalLM")}, False),
        ({"model_type": "bert", **code("BertForMaskedLM")}, False),
        ({"model_type": "llama", "auto_map": {"AutoTokenizer": ["t.Mine", None]}}, True),
        ({"model_type": "mpt", **code("MPTForCausalLM"), "expansion_ratio": 4}, True),
        ({"model_type": "mpt", **code("MPTForCausalLM"), "expansion_ratio": 2}, False),
        ({"model_type": "qwen", **sizes(4096, 22016, 32), "visual": {"layers": 48}}, False),
        ({"model_type": "llava", "vision_config": {"model_type": "my_tower"}}, False),
    ],
)
def test_only_code_that_glu_knows_is_read_as_certain(config, certain):
    assert read(config).certain is certain


def test_a_users_own_type_can_stand_for_a_known_one():
    config = {"model_type": "mine", **code("MineForCausalLM"), **sizes(512, 1376, 2)}
    assert read(config) is None
    reading = read(config, aliases={"mine": "llama"})
    assert (reading.certain, reading.family) == (True, "llama")
    assert reading.model.params == 2 * 3 * 512 * 1376
