"""Whole-model totals from a config alone, held against the classes that transformers builds."""

import copy
import dataclasses
import json
import random

import pytest
import transformers

from glucli.configs.transformers.totals.count import tables
from tests.configs.families.gaps import NEEDS
from tests.support.family_configs import read
from tests.support.referee import build, load_config

pytestmark = pytest.mark.filterwarnings("ignore")
BODIES = {model_type: body for table in tables() for model_type, body in table.items()}
EXPORTED = set(dir(transformers))
CLASSES = {
    model_type: names
    for model_type, body in BODIES.items()
    if (names := [name for name in body.classes if name in EXPORTED]) and model_type != "kimi_k2"
}
DEPTH = 4
DEPTHS = "num_hidden_layers n_layer n_layers num_layers depth encoder_layers"
FULL, LINEAR, SLIDING = "full_attention", "linear_attention", "sliding_attention"

# Written into every config, since a class that ignores one of these must not be moved by it.
STRAYS = {
    "attention_bias": [True, False],
    "tie_word_embeddings": [True, False],
    "use_qk_norm": [True, False],
    "add_cross_attention": [False, True],
    "head_dim": [32, 96],
    "num_key_value_heads": [2, 4],
    "embedding_size": [96, 768],
    "type_vocab_size": [1, 3],
    "num_labels": [1, 5],
    "id2label": [dict.fromkeys("0123", "label")],
}
# For a class's own keys, where any other number, or either side of a switch, would not do.
OWN = {
    **{key: [768, 384] for key in ("hidden_size", "d_model", "n_embd", "embed_dim", "dim")},
    **{key: [8, 16] for key in ("num_attention_heads", "n_head", "n_heads", "num_heads")},
    **{f"{stack}_attention_heads": [8] for stack in ("encoder", "decoder")},
    **{key: [2, 3] for key in ("decoder_layers", "num_decoder_layers", "num_global_layers")},
    **{key: [96, None] for key in ("word_embed_proj_dim", "pooler_output_size", "projection_size")},
    **{key: [2, None] for key in ("num_kv_heads", "num_image_with_embedding")},
    **{key: [0, 0.1] for key in ("layer_scale_init_value", "mask_time_prob", "mask_feature_prob")},
    **{key: [[1, 2], [0, 9]] for key in ("cross_attention_layers", "deepstack_visual_indexes")},
    **{key: [[1, 2]] for key in ("attn_layer_indices", "full_attn_idxs")},
    "attention_types": [[[["global", "local"], 2]]],
    "feat_extract_norm": ["group", "layer"],
    "feed_forward_proj": ["relu", "gated-gelu"],
    "first_k_dense_replace": [0, 1],
    "hidden_size_per_layer_input": [0, 24],
    "norm_type": ["layer_norm", "rms_norm"],
    "is_decoder": [True],
    "mamba_dt_rank": ["auto", 20],
    "moe_latent_size": [96, None],
    "num_kv_shared_layers": [0],
    "num_ln_in_parallel_attn": [1, 2, None],
    "q_lora_rank": [96, 96, None],
    "subsampling_conv_channels": [[64, 24]],
    "supported_aspect_ratios": [[[1, 1], [1, 2]], None],
    "vision_feature_layer": [-1, [-1, -2]],
}
_QWEN = {"layer_types": [None, [FULL, LINEAR, FULL, FULL]], "full_attention_interval": [2, 3]}
_DELTA = {"head_dim": 48, "num_heads": 6, "short_conv_kernel_size": 3}
_GEMMA4 = {"layer_types": [[SLIDING, FULL, SLIDING, SLIDING]], "num_kv_shared_layers": [0, 1, 2]}
_GEMMA4 |= {"global_head_dim": [48], "num_global_key_value_heads": [1, None]}
PECULIAR = {
    **dict.fromkeys(["qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"], _QWEN),
    "deepseek_v4": {
        "compress_ratios": [None, [0, 4, 128, 4, 0]],
        "compress_rates": [
            None,
            {"compressed_sparse_attention": 8, "heavily_compressed_attention": 64},
        ],
        "compress_rate_csa": [None, 2],
    },
    **dict.fromkeys(["gemma4_text", "gemma4_unified_text"], _GEMMA4),
    **{model_type: {"is_decoder": [False]} for model_type in ("t5", "mt5", "umt5")},
    "deberta-v2": {
        "embedding_size": [768],
        "hidden_size": [768],
        "position_buckets": [-1, 64],
        "max_relative_positions": [-1, 48],
        "pos_att_type": ["p2c|c2p", ["c2p"], None],
        "share_att_key": [True, False],
        "norm_rel_ebd": ["layer_norm", "none"],
        "conv_kernel_size": [0, 3],
    },
    "glm5_next_text": {
        "layer_types": [None, [FULL, LINEAR, FULL, FULL]],
        "index_topk_pattern": [None, "FSSF"],
        "linear_attn_config": [{}, _DELTA],
    },
    "kimi_linear": {
        "linear_attn_config": [{}, _DELTA | {"full_attn_layers": [2, 4], "kda_layers": [1, 3]}]
    },
    "minimax_m3_vl_text": {
        "sparse_attention_config": [{"sparse_attention_freq": [0, 1, 1, 1], "sparse_index_dim": 48}]
    },
    "glm_moe_dsa": {"index_topk_freq": [1, 2, 3], "index_topk_pattern": [None, "FSSF"]},
    "granitemoehybrid": {"layer_types": [["mamba", "attention", "mamba", "mamba"]]},
    "jamba": {"attn_layer_period": [2, 3], "attn_layer_offset": [0, 1]},
    "nemotron_h": {"hybrid_override_pattern": ["MEM*-E", "M-*"], "mamba_n_groups": [2, 4]},
}
REQUIRED = {
    "gemma4_text": {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 48},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
}


def fields_of(config_class):
    return {field.name: field.default for field in dataclasses.fields(config_class)}


def choices_for(model_type, fields):
    numbers = {k: [2 * v, 3 * v] for k, v in fields.items() if type(v) is int and v > 0}
    switches = {k: [True, False] for k, v in fields.items() if type(v) is bool}
    own = {key: values for key, values in OWN.items() if key in fields}
    choices = numbers | switches | STRAYS | own | PECULIAR.get(model_type, {})
    fixed = (*DEPTHS.split(), "return_dict", "is_encoder_decoder")
    return {k: v for k, v in choices.items() if k not in fixed and "_token_i" not in k}


def shallow(model_type, rng=None):
    """A config of few layers, on its defaults or with most of its keys varied."""
    config_class = transformers.CONFIG_MAPPING[model_type]
    fields = fields_of(config_class)
    config = {"model_type": model_type} | {k: DEPTH for k in DEPTHS.split() if k in fields}
    config |= NEEDS.get(model_type, {}) | REQUIRED.get(model_type, {})
    for key, spec in (config_class.sub_configs_defaults or {}).items():
        config[key] = shallow(spec.model_type or spec.config_class.model_type, rng)
    for key, values in choices_for(model_type, fields).items() if rng else ():
        if rng.random() < 0.7:
            config[key] = rng.choice(values)
    return config


def built_total(config):
    return sum(parameter.numel() for parameter in build(copy.deepcopy(config)).parameters())


def buildable(model_type, name, rng):
    """Draw until transformers accepts the keys together."""
    for _ in range(200):
        config = shallow(model_type, rng) | {"architectures": [name]}
        try:
            return config, built_total(config)
        except Exception as error:
            refusal = error
    raise refusal


def is_modelled(config):
    if config["model_type"] == "deberta-v2":
        return config.get("embedding_size") in (None, config.get("hidden_size", 1536))
    return not config.get("add_adapter") and config.get("share_encoder_decoder_embeddings", True)


@pytest.mark.slow
@pytest.mark.parametrize("model_type", CLASSES)
def test_total_is_that_of_each_class(model_type):
    rng, names = random.Random(model_type), CLASSES[model_type]
    usual = shallow(model_type) | {"architectures": names[:1]}
    assert read(usual).total_params == built_total(usual)
    for name in names * max(1, 4 // len(names)):
        config, built = buildable(model_type, name, rng)
        assert read(config).total_params == (built if is_modelled(config) else None), config


@pytest.mark.parametrize("model_type", ["gemma4", "qwen3_5_moe", "deepseek_v4", "nemotron_h"])
def test_total_survives_saving(model_type):
    """save_pretrained writes derived keys, such as per_layer_config, in place of those given."""
    config, built = buildable(model_type, CLASSES[model_type][0], random.Random(0))
    saved = json.loads(load_config(config).to_json_string())
    assert (read(config).total_params, read(saved).total_params) == (built, built)


@pytest.mark.parametrize("tied", [True, False])
def test_text_keys_may_stand_beside_the_vision_config(tied):
    config = shallow("qwen2_vl") | {"architectures": ["Qwen2VLForConditionalGeneration"]}
    config = config.pop("text_config") | config | {"tie_word_embeddings": tied, "vocab_size": 999}
    assert read(config).total_params == built_total(config)


@pytest.mark.parametrize(
    ("model_type", "name", "published"),
    [
        ("llama", "LlamaForCausalLM", 6_738_415_616),
        ("llama", "LLaMAForCausalLM", 6_738_415_616),
        ("bert", "BertModel", 109_482_240),
        ("t5", "T5ForConditionalGeneration", 60_506_624),
        ("whisper", "WhisperForConditionalGeneration", 37_760_640),
    ],
)
def test_a_class_on_its_defaults_has_the_published_total(model_type, name, published):
    assert read({"model_type": model_type, "architectures": [name]}).total_params == published


def test_with_no_class_named_only_a_decoder_has_a_total():
    assert read({"model_type": "llama"}).total_params == 6_738_415_616
    assert read({"model_type": "bert"}).total_params is None


def test_no_type_is_in_two_tables():
    assert sum(map(len, tables())) == len(BODIES)


@pytest.mark.parametrize(
    ("model_type", "keys"),
    [
        ("llama", {"hidden_act": "prelu"}),
        ("llama", {"architectures": ["LlamaForRewardModelling"]}),
        ("llama", {"vocab_size": "many"}),
        ("llama", {"vocab_size": 2**40}),
        ("llama", {"intermediate_size": -1}),
        ("llama", {"per_layer_config": {"3": {"num_key_value_heads": 4}}}),
        ("llama", {"auto_map": {"AutoModelForCausalLM": "modeling.LlamaForCausalLM"}}),
        ("gpt2", {"architectures": ["GPT2ForTokenClassification"], "token_classification_bias": 0}),
        ("olmoe", {"architectures": ["OlmoeForQuestionAnswering"]}),
        ("llava", {"projector_hidden_act": "prelu"}),
        ("llava", {"vision_config": None}),
        ("llava", {"vision_config": {"model_type": "vit", "num_hidden_layers": 2}}),
        ("qwen3_next", {"layer_types": [FULL]}),
        ("qwen3_next", {"layer_types": [SLIDING] * DEPTH}),
        ("qwen3_next", {"layer_types": [[FULL]] * DEPTH}),
        ("t5", {"is_decoder": True, "architectures": ["T5EncoderModel"]}),
        ("vit", {"image_size": [224, 224, 224]}),
    ],
    ids=str,
)
def test_total_is_unknown_where_it_would_not_be_exact(model_type, keys):
    config = shallow(model_type) | {"architectures": CLASSES[model_type][:1]}
    assert read(config).total_params
    assert read(config | keys).total_params is None


@pytest.mark.parametrize(("tied", "told"), [(False, True), (True, False)])
def test_flan_t5s_total_says_that_its_checkpoint_has_a_head_too(tied, told):
    config = {"model_type": "t5", "architectures": ["T5ForConditionalGeneration"], "d_model": 512}
    reading = read(config | {"tie_word_embeddings": tied})
    assert (reading.certain, reading.total_params, bool(reading.doubts)) == (True, 60506624, told)
