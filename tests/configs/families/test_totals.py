"""Whole-model totals from a config alone."""

import random

import pytest

from glucli.configs.transformers.totals import BODIES
from tests.configs.families.gaps import NEEDS
from tests.support.family_configs import read
from tests.support.referee import build

pytestmark = pytest.mark.filterwarnings("ignore")
SWITCHES = """add_cross_attention attention_bias bias lm_head_bias mlp_bias multi_query
new_decoder_architecture parallel_attn qk_layernorm qkv_bias tie_word_embeddings use_bias
use_qk_norm"""
CHOICES = {key: [True, False] for key in SWITCHES.split()} | {
    "vocab_size": [300_000, 333_333],
    "num_attention_heads": [8, 16],
    "num_key_value_heads": [2, 4],
    "num_kv_heads": [2, None],
    "num_ln_in_parallel_attn": [1, 2, None],
    "head_dim": [32, 96],
    "q_lora_rank": [96, None],
    "kv_lora_rank": [48],
    "v_head_dim": [24],
    "max_position_embeddings": [8192],
    "first_k_dense_replace": [0, 1],
}
SEVEN_B = {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}


@pytest.mark.parametrize("model_type", sorted(BODIES.keys() - {"kimi_k2"}))
def test_total_is_that_of_the_class(model_type):
    rng, prefix = random.Random(model_type), BODIES[model_type].prefix
    base = {"model_type": model_type, "num_hidden_layers": 3, **NEEDS.get(model_type, {})}
    head = "GPT2LMHeadModel" if prefix == "GPT2" else f"{prefix}ForCausalLM"
    trunk = "Gemma3TextModel" if prefix == "Gemma3" else f"{prefix}Model"
    varied = (
        {key: rng.choice(values) for key, values in CHOICES.items()} | {"hidden_size": 768}
        for _ in range(6)
    )
    for keys, name in zip([{}, *varied], [head] * 6 + [trunk], strict=True):
        config = base | keys | {"architectures": [name]}
        if model_type == "falcon" and "head_dim" in config:
            del config["head_dim"]  # A property there, which can't be set.
        built = sum(parameter.numel() for parameter in build(config).parameters())
        assert read(config).total_params == built, config


def test_llama_2_7b_has_its_published_total():
    assert read(SEVEN_B).total_params == 6_738_415_616


def test_with_no_class_named_the_total_is_the_language_models():
    assert read({"model_type": "llama"}).total_params == 6_738_415_616


@pytest.mark.parametrize(
    "keys",
    [
        {"hidden_act": "prelu"},
        {"architectures": ["LlamaForSequenceClassification"]},
        {"vocab_size": "many"},
        {"vocab_size": 2**40},
        {"intermediate_size": -1},
        {"per_layer_config": {"3": {"num_key_value_heads": 4}}},
        {"auto_map": {"AutoModelForCausalLM": "modeling.LlamaForCausalLM"}},
    ],
    ids=str,
)
def test_total_is_unknown_where_it_would_not_be_exact(keys):
    assert read(SEVEN_B | keys).total_params is None
