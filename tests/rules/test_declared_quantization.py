"""What a config's own quantization section does to a target."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import glucli

LLAMA = {"model_type": "llama", "hidden_size": 4096, "intermediate_size": 11008}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}


def serious(found):
    return [each.rule for each in found if each.severity != "note"]


@pytest.mark.parametrize(
    ("pattern", "skips_all"),
    [
        (r"re:.*mlp.*", True),
        (r"re:model\.layers\.\d+\.mlp", True),
        (r"re:model\.layers\.[0-2]\.mlp.*", True),
        (r"re:.*layers\.(0|1|2)\..*", True),
        (r"re:model\.layers\.[0-1]\.mlp", False),
        (r"re:.*layers\.0\.mlp", False),
        (r"re:.*layers\.(0|1)\..*", False),
        (r"re:.*mlp\.(gate|up|gate_up|down)_proj.*", True),
        (r"re:.*(down_proj|up_proj)", True),
        ("down_proj", True),
        ("gate_proj", False),
        (r"re:.*mlp\.up_proj", False),
        ("model.mm_projector.mlp", False),
        (r"re:(?!model).*mlp", False),
    ],
)
def test_an_expression_skips_only_the_layers_that_it_names(findings, pattern, skips_all):
    config = LLAMA | {"num_hidden_layers": 3, "quantization_config": GPTQ | {"ignore": [pattern]}}
    assert serious(findings(config, tp=8)) == ["quant-indivisible"] * (not skips_all)


@pytest.mark.parametrize(
    ("keys", "refused"),
    [
        ({"bits": 3}, True),
        ({"sym": False}, True),
        ({"desc_act": True}, True),
        ({"desc_act": True, "group_size": -1}, False),
        ({"bits": 8, "sym": True, "desc_act": False}, False),
    ],
)
def test_gptq_settings_that_vllm_refuses(findings, keys, refused):
    config = LLAMA | {"quantization_config": GPTQ | keys}
    assert serious(findings(config, tp=2)) == ["quant-indivisible"] * refused
    assert serious(findings(config)) == serious(findings(config, tp=2, engine="sglang")) == []


@pytest.mark.parametrize(
    ("section", "rules"),
    [
        ({"quant_method": "auto-round", "bits": 4, "group_size": 128}, ["not-checked"]),
        ({"quant_method": "fp8", "weight_block_size": [256, 256]}, ["not-checked"]),
        ({"quant_method": "fp8"}, []),
    ],
)
def test_groups_that_glu_cannot_judge_do_not_pass(findings, section, rules):
    assert serious(findings(LLAMA | {"quantization_config": section}, tp=8)) == rules


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("quantize_config.json", {"bits": 4, "group_size": 128, "quant_method": "gptq"}),
        ("quantize_config.json", {"bits": 4, "group_size": 128, "desc_act": False}),
        ("quantize_config.json", {"bits": 4, "group_size": 128}),
        ("quant_config.json", {"w_bit": 4, "q_group_size": 128, "version": "GEMM"}),
        ("hf_quant_config.json", {"quantization": {"quant_algo": "NVFP4", "group_size": 16}}),
    ],
)
def test_a_quantizers_own_file_counts_without_the_weights(tmp_path, file, settings):
    sizes = {"hidden_size": 4096, "intermediate_size": 11072, "num_attention_heads": 32}
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"model_type": "llama", **sizes}))
    assert not glucli.lint(config, tp=8).failed
    (tmp_path / file).write_text(json.dumps(settings))
    for path in (config, tmp_path):
        for result in (glucli.lint(path, tp=8), glucli.audit(path, tp=8).models[0]):
            assert "quant-indivisible" in {finding.rule for finding in result.findings}


@pytest.mark.parametrize(
    ("ignore", "skips_all"),
    [
        ([r"re:.*mlp\.experts.*"], True),
        ([r"re:.*mlp.*down_proj"], True),
        ([f"model.layers.0.mlp.experts.{n}.down_proj" for n in range(4)], True),
        (["model.layers.0.mlp.experts.0.down_proj"], False),
        (["model.layers.0.mlp.down_proj"], False),
        ([r"re:.*mlp\.(gate|up|gate_up|down)_proj.*"], False),
    ],
)
def test_experts_are_skipped_only_by_their_own_names(findings, ignore, skips_all):
    keys = {"num_hidden_layers": 1, "num_experts": 4, "num_experts_per_tok": 2}
    config = LLAMA | keys | {"model_type": "qwen3_moe", "moe_intermediate_size": 640}
    found = findings(config | {"quantization_config": GPTQ | {"ignore": ignore}}, tp=8)
    assert ("quant-indivisible" in serious(found)) != skips_all


KEYS = """quant_method bits w_bit group_size weight_block_size sym desc_act format mode quant_algo
    load_in_4bit config_groups weights num_bits type ignore"""
PATTERNS = st.lists(st.sampled_from(["re:", ".*", "mlp", "layers.", "(", "|", ")", "[", "1", "²"]))
VALUES = st.recursive(
    st.sampled_from([None, True, -2, -1, 0, 4, "128", 1.5, 2**70, "gptq", "fp8", "int"])
    | PATTERNS.map("".join),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
    max_leaves=6,
)


@settings(suppress_health_check=list(HealthCheck))
@given(st.dictionaries(st.sampled_from(KEYS.split()), VALUES))
def test_no_settings_hide_a_width_that_does_not_split(findings, section):
    config = LLAMA | {"intermediate_size": 11012, "quantization_config": GPTQ | section}
    assert "tp-indivisible" in serious(findings(config, tp=8))
