"""Keys that older or released files use, which no saved default config shows."""

import pytest

from tests.configs.families.gaps import NEEDS
from tests.configs.families.test_against_transformers import assert_agrees
from tests.configs.families.variations import classes_of
from tests.support.family_configs import read
from tests.support.referee import referee

pytestmark = pytest.mark.filterwarnings("ignore")
SIX = {"num_hidden_layers": 6}
SWITCHES = [
    ("axk1", SIX | {"first_k_dense_replace": 2, "moe_layer_freq": 2}),
    ("bailing_hybrid", SIX | {"num_experts": 16, "num_shared_experts": 3, "n_routed_experts": 8}),
    ("bailing_hybrid", SIX | {"expert_swiglu_limit_list": [0, 0, 0, 4, 0, 4]}),
    ("bloom", {"n_embed": 128, "num_hidden_layers": 3}),
    ("cohere2_moe", SIX | {"first_k_dense_replace": 2, "prefix_dense_intermediate_size": 640}),
    ("dbrx", {"n_layers": 2, "ffn_config": {"ffn_act_fn": {"name": "gelu"}, "moe_top_k": 2}}),
    ("deepseek_v2", SIX | {"num_experts": 8, "num_local_experts": 4, "mlp_bias": True}),
    ("deepseek_v3", SIX | {"n_shared_experts": 0, "first_k_dense_replace": 9}),
    ("deepseek_v32", SIX | {"mlp_layer_types": ["sparse", "dense"] * 3, "num_experts": 16}),
    ("deepseek_v4", SIX | {"intermediate_size": 640, "n_shared_experts": 3}),
    ("dots3_note_text", SIX | {"moe_layer_freq": [1, 1, 0, 1, 0, 1]}),
    ("dots3_note_text", SIX | {"moe_shared_expert_intermediate_size": 320}),
    ("ernie4_5_moe", SIX | {"moe_layer_interval": 2, "moe_layer_end_index": 4, "use_bias": True}),
    ("falcon", SIX | {"n_embed": 1136}),
    ("fuyu", SIX | {"hidden_size": 1024, "intermediate_size": 640}),
    ("gemma", SIX | {"hidden_act": "gelu", "hidden_activation": "relu"}),
    ("gemma2", SIX | {"hidden_act": "relu", "hidden_activation": "gelu"}),
    ("granitemoehybrid", SIX | {"num_local_experts": 0}),
    ("hy_v3", SIX | {"num_shared_experts": 0}),
    ("inkling_text", SIX | {"dense_mlp_idx": 2, "dense_intermediate_size": 640}),
    ("kimi_linear", SIX | {"first_k_dense_replace": 3, "num_experts_per_token": 2}),
    ("lfm2", SIX | {"block_ff_dim": 6656, "block_ffn_dim_multiplier": 1.3}),
    ("lfm2", SIX | {"intermediate_size": 1000, "block_auto_adjust_ff_dim": False}),
    ("levit", {"hidden_sizes": [192, 288, 512], "depths": [1, 3, 2], "mlp_ratio": [3, 2, 4]}),
    ("llama4_text", SIX | {"moe_layers": [0, 5], "interleave_moe_layer_step": 2}),
    ("llama4_text", SIX | {"moe_layers": []}),
    ("longcat_flash", {"num_layers": 5, "num_hidden_layers": 4}),
    ("minimax_m3_vl_text", SIX | {"moe_layer_freq": [0, 0, 1, 1, 0, 1]}),
    ("mobilevitv2", {"width_multiplier": 0.7, "ffn_multiplier": 3, "n_attn_blocks": [1, 2, 2]}),
    ("nemotron_h", {"hybrid_override_pattern": "M-M*EE-", "moe_latent_size": 512}),
    ("openai-gpt", {"afn": "swish"}),
    ("qwen2_moe", SIX | {"mlp_only_layers": [1, 4], "decoder_sparse_step": 2}),
    ("qwen3_moe", SIX | {"num_experts": 0}),
    ("step3p5", SIX | {"moe_layers_enum": "1, 2,5", "moe_num_experts": 8, "moe_top_k": 2}),
    ("step3p5", SIX | {"swiglu_limits": [0, 0, 0, 7, 0, 7], "hidden_act": "relu"}),
    ("xlstm", {"num_blocks": 3, "ffn_proj_factor": 2.0001, "weight_mode": "single"}),
    ("zamba2", SIX | {"layers_block_type": ["mamba", "hybrid"] * 3, "num_mem_blocks": 2}),
]


@pytest.mark.parametrize(("model_type", "keys"), SWITCHES, ids=[name for name, _ in SWITCHES])
def test_switch_is_read_as_transformers_builds_it(model_type, keys):
    classes = classes_of(model_type)
    name = next((name for name in classes if name.endswith("ForCausalLM")), classes[-1])
    config = {
        "model_type": model_type,
        "architectures": [name],
        **NEEDS.get(model_type, {}),
        **keys,
    }
    assert read(config).certain
    assert_agrees(config, referee(config))


def test_reused_weights_count_their_runs():
    config = {"layers_block_type": ["mamba", "hybrid"] * 3, "num_mem_blocks": 2, **SIX}
    (stack,) = read({"model_type": "zamba2", **config}).model.stacks
    assert [(block.layers, block.uses) for block in stack.blocks] == [((1,), 2), ((3,), 1)]


def test_a_layer_may_override_a_key():
    overrides = {"per_layer_config": {"04": {"intermediate_size": 640}}}
    (stack,) = read({"model_type": "gemma4_text", **SIX, **overrides}).model.stacks
    widths = [(block.unit.d_ff, block.layers) for block in stack.blocks]
    assert widths == [(9216, (0, 1, 2, 3, 5)), (640, (4,))]


@pytest.mark.parametrize(
    ("config", "layers"),
    [
        ({"model_type": "deepseek_v3", "num_nextn_predict_layers": 1}, (61,)),
        ({"model_type": "glm4_moe", "num_hidden_layers": 92, "num_mtp_layers": 1}, (92,)),
        ({"model_type": "qwen3_5_moe_text", "mtp_num_hidden_layers": 1}, (0,)),
        ({"model_type": "nemotron_h", "num_nextn_predict_layers": 1}, (1,)),
    ],
)
def test_declared_prediction_layers_stand_apart_from_the_totals(config, layers):
    model = read(config).model
    assert (model.stacks[-1].name, model.stacks[-1].kind) == ("mtp", "mtp")
    assert {block.layers for block in model.stacks[-1].blocks} == {layers}
    plain = read({k: v for k, v in config.items() if "mtp" not in k and "nextn" not in k}).model
    assert [stack.kind for stack in plain.stacks] == ["text"]
    assert model.params == plain.params


def test_the_bias_of_an_empty_shared_ffn_is_admitted():
    config = {"model_type": "deepseek_v2", "n_shared_experts": 0, "num_experts_per_tok": 2}
    assert read(config).certain
    assert not read(config | {"mlp_bias": True}).certain


def test_kimi_k25_is_read_as_it_was_released():
    vision = {"vt_hidden_size": 1152, "vt_intermediate_size": 4304, "vt_num_hidden_layers": 27}
    code = {"AutoModel": "modeling_kimi_k25.KimiK25ForConditionalGeneration"}
    parts = {"text_config": {"hidden_size": 7168}, "vision_config": vision}
    assert read({"model_type": "kimi_k25", "auto_map": code} | parts).certain
