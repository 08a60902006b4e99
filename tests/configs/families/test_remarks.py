"""What the reader notices about a config's keys, and the evidence that it keeps."""

import json

import pytest
from transformers import CONFIG_MAPPING
from transformers.activations import ACT2CLS

from glucli.configs.transformers.registry import all_families
from glucli.ffn.activations import IN_TRANSFORMERS
from tests.support.family_configs import read

pytestmark = pytest.mark.filterwarnings("ignore")
CUSTOM = {"auto_map": {"AutoModelForCausalLM": "modeling_mine.MineForCausalLM"}}
TANH = "gelu_pytorch_tanh"

# Model type, keys; then the rule, the key it points at, what to write, and any other severity.
FIRING = [
    ("llama", {"intermediate_size": 2730.67}, "invalid-value", "intermediate_size", {}, None),
    ("llama", {"intermediate_size": None}, "invalid-value", "intermediate_size", {}, None),
    ("llama", {"num_hidden_layers": 0}, "invalid-value", "num_hidden_layers", {}, None),
    ("llama", {"hidden_size": "4096"}, "invalid-value", "hidden_size", {"hidden_size": 4096}, None),
    ("llama", {"mlp_bias": "false"}, "invalid-value", "mlp_bias", {"mlp_bias": False}, None),
    ("glm_moe_dsa", {"mlp_layer_types": ["dense"]}, "invalid-value", "mlp_layer_types", {}, None),
    (
        "llama",
        {"hidden_act": "swiglu"},
        "activation-unknown",
        "hidden_act",
        {"hidden_act": "silu"},
        None,
    ),
    (
        "llama",
        {"hidden_act": "SiLU"},
        "activation-unknown",
        "hidden_act",
        {"hidden_act": "silu"},
        None,
    ),
    (
        "t5",
        {"feed_forward_proj": "swiglu"},
        "activation-unknown",
        "feed_forward_proj",
        {"feed_forward_proj": "gated-silu"},
        None,
    ),
    (
        "t5",
        {"feed_forward_proj": "gelu", "is_gated_act": True},
        "activation-mismatch",
        "is_gated_act",
        {"is_gated_act": False},
        None,
    ),
    (
        "t5",
        {"feed_forward_proj": "gated-gelu", "dense_act_fn": "gelu"},
        "activation-mismatch",
        "dense_act_fn",
        {"dense_act_fn": "gelu_new"},
        "note",
    ),
    (
        "gemma",
        {"hidden_act": "gelu"},
        "activation-mismatch",
        "hidden_act",
        {"hidden_act": TANH},
        "note",
    ),
    (
        "gemma2",
        {"hidden_activation": "gelu"},
        "activation-mismatch",
        "hidden_activation",
        {"hidden_activation": TANH},
        None,
    ),
    *(
        (name, {"intermediate_size": 1024}, "ignored-key", "intermediate_size", instead, None)
        for name, instead in {
            "gpt2": {"n_inner": 1024},
            "gptj": {"n_inner": 1024},
            "opt": {"ffn_dim": 1024},
            "falcon": {"ffn_hidden_size": 1024},
            "t5": {"d_ff": 1024},
            "bloom": {},
        }.items()
    ),
    (
        "gpt2",
        {"hidden_act": "relu"},
        "ignored-key",
        "hidden_act",
        {"activation_function": "relu"},
        None,
    ),
    (
        "gemma2",
        {"hidden_act": "silu"},
        "ignored-key",
        "hidden_act",
        {"hidden_activation": "silu"},
        None,
    ),
    (
        "llama",
        {"hidden_activation": "gelu"},
        "ignored-key",
        "hidden_activation",
        {"hidden_act": "gelu"},
        None,
    ),
    (
        "llama",
        {"ffn_hidden_size": 640},
        "ignored-key",
        "ffn_hidden_size",
        {"intermediate_size": 640},
        None,
    ),
    (
        "llama",
        {"hidden_size": 256, "d_ff": 640},
        "ignored-key",
        "d_ff",
        {"intermediate_size": 640},
        None,
    ),
    ("mistral", {"mlp_bias": True}, "ignored-key", "mlp_bias", {}, None),
    (
        "olmoe",
        {"moe_intermediate_size": 640},
        "ignored-key",
        "moe_intermediate_size",
        {"intermediate_size": 640},
        None,
    ),
    ("mpt", {"expansion_ratio": 3}, "ignored-key", "expansion_ratio", {}, None),
    ("phimoe", {"num_experts_per_tok": 4}, "ignored-key", "num_experts_per_tok", {}, None),
    (
        "starcoder2",
        {"activation_function": "gelu"},
        "ignored-key",
        "activation_function",
        {"hidden_act": "gelu"},
        "note",
    ),
    (
        "llama",
        {"hidden_size": 2048},
        "width-defaulted",
        "hidden_size",
        {"intermediate_size": 5632},
        None,
    ),
    (
        "gpt_neox",
        {"hidden_size": 512},
        "width-defaulted",
        "hidden_size",
        {"intermediate_size": 2048},
        None,
    ),
    (
        "recurrent_gemma",
        {"intermediate_size": 15360},
        "width-not-as-written",
        "intermediate_size",
        {},
        None,
    ),
    ("moshi", {"ffn_dim": 11008}, "width-not-as-written", "ffn_dim", {"ffn_dim": 22016}, "warning"),
]
SILENT = [
    ("gpt2", {"n_embd": 1024, "n_inner": None, "intermediate_size": 4096}),
    ("falcon", {"hidden_size": 8192}),
    ("deepseek_v3", {"n_shared_experts": 0, "first_k_dense_replace": 0}),
    ("gemma3n_text", {"num_hidden_layers": 2, "intermediate_size": [640, 1280]}),
    ("gpt_oss", {"hidden_act": "swiglu"}),
    ("gemma2", {"hidden_act": "gelu"}),
    ("llama", {"hidden_activation": "swish", "mlp_ratio": 2.6875}),
    ("mixtral", {"num_experts": 4}),
    ("qwen3_moe", {"num_local_experts": 16, "intermediate_size": 6144}),
    ("solar_open", {"intermediate_size": 10240}),
    ("t5", {"feed_forward_proj": "gated-gelu", "dense_act_fn": "gelu_new", "is_gated_act": True}),
    ("t5", {"feed_forward_proj": "gated-silu", "dense_act_fn": "swish"}),
    ("llava", {"text_config": {"hidden_size": 5120}}),
    ("llama", {"hidden_act": "swiglu", "ffn_hidden_size": 640, "hidden_size": 2048, **CUSTOM}),
]


@pytest.mark.parametrize(("model_type", "keys", "rule", "key", "instead", "severity"), FIRING)
def test_one_mistake_gives_one_remark(model_type, keys, rule, key, instead, severity):
    remarks = read({"model_type": model_type, **keys}).problems
    found = [(r.rule, r.at, r.instead, r.severity) for r in remarks]
    assert found == [(rule, (key,), instead, severity)]


@pytest.mark.parametrize(("model_type", "keys"), SILENT)
def test_near_misses_give_none(model_type, keys):
    assert read({"model_type": model_type, **keys}).problems == ()


@pytest.mark.slow
def test_no_saved_default_config_is_faulted():
    faults = {}
    for model_type in sorted(all_families().keys() & set(CONFIG_MAPPING.keys())):
        try:
            saved = json.loads(CONFIG_MAPPING[model_type]().to_json_string())
        except Exception:  # Some have no defaults, or need another library.
            continue
        reading = read(saved | {"model_type": model_type})
        serious = [r.message for r in reading.problems if r.rule != "width-not-as-written"]
        if serious and reading.certain:
            faults[model_type] = serious
    assert faults == {}


def test_activation_names_are_those_of_transformers():
    assert IN_TRANSFORMERS.keys() == ACT2CLS.keys()


def test_a_number_typed_as_text_is_read_as_meant():
    reading = read({"model_type": "llama", "intermediate_size": "14336"})
    assert reading.certain
    assert reading.model.params == 32 * 3 * 4096 * 14336


def width_evidence(config):
    return next(read(config).model.blocks())[1].evidence["d_ff"]


def test_evidence_tells_a_written_width_from_a_default():
    written = width_evidence({"model_type": "llava", "text_config": {"intermediate_size": 640}})
    assert (written.key, written.defaulted) == (("text_config", "intermediate_size"), False)
    assert written.rewrite is None
    default = width_evidence({"model_type": "llama"})
    assert (default.key, default.defaulted) == (None, True)
    assert default.text == "intermediate_size defaults to 11008"


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "llama"},
        {"model_type": "gpt2", "n_inner": None},
        {"model_type": "lfm2", "block_ff_dim": 6656},
        {"model_type": "xlstm", "ffn_proj_factor": 4.0},
        {"model_type": "recurrent_gemma", "intermediate_size": 15360},
    ],
    ids=lambda config: config["model_type"],
)
def test_the_line_to_write_gives_the_width_asked_for(config):
    edited = config | width_evidence(config).rewrite(5632)
    assert next(read(edited).model.blocks())[1].unit.d_ff == 5632


@pytest.mark.parametrize("key", ["ffn_dim", "ff_dim", "d_ffn", "dim_feedforward"])
def test_any_usual_name_for_the_width_is_an_ignored_key(key):
    (problem,) = read({"model_type": "llama", "architectures": [], key: 2048}).problems
    assert (problem.rule, problem.instead) == ("ignored-key", {"intermediate_size": 2048})
