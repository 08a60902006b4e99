import json

import pytest

import glucli
from tests.support.projects import commit, write

QWEN_72B = {"model_type": "qwen2", "hidden_size": 8192, "intermediate_size": 29568}
DEEPSEEK = {"model_type": "deepseek_v3"}
GPT_OSS = {"model_type": "gpt_oss"}
QWEN_MOE = {"model_type": "qwen2_moe", "num_experts": 60}
QWEN3_MOE = {"model_type": "qwen3_moe", "hidden_size": 2048, "moe_intermediate_size": 768}
INTERNLM_1_8B = {"model_type": "internlm2", "hidden_size": 2048, "intermediate_size": 8192}
INTERNLM_1_8B |= {"num_hidden_layers": 24}
INTERNLM_1_8B |= {"auto_map": {"AutoModel": "modeling_internlm2.InternLM2ForCausalLM"}}
OPENELM = {"model_type": "openelm", "model_dim": 1280, "num_transformer_layers": 2}
OPENELM |= {"ffn_multipliers": [0.5, 4.0], "ffn_dim_divisor": 256, "ffn_with_glu": True}
THIRDS = {"num_attention_heads": 96, "num_key_value_heads": 96, "vocab_size": 192}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}


def llama(d_model, d_ff, **keys):
    return {"model_type": "llama", "hidden_size": d_model, "intermediate_size": d_ff, **keys}


@pytest.mark.parametrize(
    ("config", "target", "expected"),
    [
        (llama(4096, 16384), {}, "gated-width-not-reduced warning"),
        (llama(2048, 8192), {}, "gated-width-not-reduced warning"),
        (llama(2048, 8192, num_hidden_layers=16), {}, "gated-width-not-reduced note"),
        (llama(2560, 10240, num_hidden_layers=34), {}, "gated-width-not-reduced note"),
        (llama(256, 1024, auto_map={"AutoModel": "m.M"}), {}, "gated-width-not-reduced warning"),
        (llama(128, 512), {}, "gated-width-not-reduced note"),
        (llama(32, 37), {}, ""),
        (llama(8196, 28672), {}, "width-unaligned warning"),
        (llama(8196, 28672), {"trained": True}, "width-unaligned note"),
        (llama(8196, 28672), {"quant": "awq"}, "quant-indivisible error"),
        (llama(1440, 3840), {}, ""),
        (llama(4096, 16384), {"trained": True}, "gated-width-not-reduced note"),
        (llama(4096, 14336), {}, ""),
        (INTERNLM_1_8B, {}, "gated-width-not-reduced note"),
        (OPENELM, {}, "gated-width-not-reduced note"),
        (DEEPSEEK | THIRDS | {"first_k_dense_replace": 0}, {"tp": 3}, "tp-indivisible error"),
        ({"model_type": "mixtral", "hidden_size": 1024, "intermediate_size": 4096}, {}, ""),
        ({"model_type": "gpt2"}, {}, ""),
        (llama(4096, 10922), {}, "width-unaligned warning"),
        (llama(4096, 10922), {"trained": True}, "width-unaligned note"),
        (llama(4096, 10928), {}, "width-unaligned note"),
        (llama(3200, 8640), {}, ""),
        (llama(3200, 8640), {"tp": 16}, "width-unaligned warning"),
        (QWEN_72B, {"tp": 8}, "width-unaligned note"),
        (llama(3584, 18944, **THIRDS), {"tp": 3, "quant": "awq"}, "tp-indivisible error"),
        (llama(3584, 18944), {"tp": 4}, ""),
        (QWEN_MOE, {"ep": 8}, "ep-indivisible error"),
        (QWEN_MOE, {"ep": 4}, ""),
        (llama(4096, 11008), {"ep": 8}, ""),
        (QWEN_72B, {"tp": 2, "quant": "gptq"}, "quant-indivisible error"),
        (QWEN_72B, {"tp": 2, "quant": "gptq", "group_size": 64}, ""),
        (QWEN_72B, {"quant": "gptq"}, ""),
        (QWEN_72B | {"quantization_config": GPTQ}, {"tp": 2}, "quant-indivisible error"),
        (DEEPSEEK, {"tp": 16, "quant": "fp8-block"}, ""),
        (llama(2048, 10944), {"quant": "fp8-block"}, "quant-indivisible warning"),
        (QWEN3_MOE, {"tp": 4, "quant": "awq"}, "quant-fallback warning"),
        (QWEN3_MOE, {"tp": 16, "quant": "awq"}, "quant-indivisible error"),
        (QWEN3_MOE, {"tp": 16, "ep": 16, "quant": "awq"}, ""),
        (llama(5120, 13696), {"quant": "Q4_K_M"}, "quant-fallback warning"),
        (llama(4096, 11008), {"quant": "q4_k"}, ""),
        (llama(3200, 8640), {"quant": "mlx-4bit"}, ""),
        (GPT_OSS, {"quant": "mxfp4"}, "quant-padded note"),
        (llama(4096, 11008), {"quant": "mxfp4"}, ""),
    ],
)
def test_each_cause_gives_its_one_finding(findings, config, target, expected):
    found = [f"{finding.rule} {finding.severity}" for finding in findings(config, **target)]
    assert found == ([expected] if expected else [])


def test_the_naive_width_gets_the_line_to_write(findings):
    (finding,) = findings(llama(4096, 16384))
    assert "+50% parameters; use 11008" in finding.message
    assert (finding.line, finding.column, finding.fix) == (4, 23, ('"intermediate_size": 11008',))


def test_trained_weights_are_padded_and_never_edited(findings, tmp_path):
    (finding,) = findings(QWEN_72B, trained=True, tp=8, quant="gptq")
    assert "pad the weights with zero channels to 29696" in finding.help
    assert f"`glu pad {tmp_path} -o NEW --tp 8 --quant gptq`" in finding.help
    assert finding.fix == ()


def test_quantized_weights_are_padded_before_quantizing(findings):
    (finding,) = findings(QWEN_72B | {"quantization_config": GPTQ}, tp=8)
    assert "`glu pad ORIGINAL -o NEW --tp 8 --quant gptq --group-size 128`" in finding.help


def test_a_released_models_config_gets_no_line_to_write(findings):
    (finding,) = findings(QWEN_72B, tp=8, quant="gptq")
    assert "after it, pad the weights with zero channels to 29696" in finding.help
    assert finding.fix == ()


@pytest.mark.parametrize(("encoder", "lines"), [("relu", [3]), ("swiglu", [2, 3])])
def test_each_line_that_sets_a_width_is_judged(tmp_path, encoder, lines):
    (tmp_path / "a.yaml").write_text(
        f"dim: 512\nencoder: {{d_ff: 2048, act: {encoder}}}\ndecoder: {{d_ff: 2048, act: geglu}}"
    )
    assert [finding.line for finding in glucli.lint(tmp_path).findings] == lines


def test_spare_experts_keep_the_routing_groups_whole(findings):
    (finding,) = findings(DEEPSEEK | {"n_routed_experts": 256, "n_group": 8}, ep=5)
    assert finding.fix == ('"n_routed_experts": 280',)


def test_a_small_width_is_not_tripled_to_align_it(findings):
    (finding,) = findings(llama(256, 20))
    assert finding.fix == ('"intermediate_size": 24',)


def test_a_width_built_by_mistake_gets_one_line_in_the_files_style(tmp_path):
    (tmp_path / "a.yml").write_text(
        '# Code Llama\n{"num_layers": 2, "hidden_size": 3584, "activation": "swiglu",\n'
        '"num_attention_heads": 28, "model_parallel_size": 7, "mlp_multiple_of": 256}'
    )
    (finding,) = glucli.lint(tmp_path).findings
    assert (finding.rule, finding.fix) == ("width-not-as-written", ('"intermediate_size": 29184,',))


def test_a_fallback_says_how_many_bytes_it_adds(findings):
    (finding,) = findings(llama(5120, 13696, num_hidden_layers=40), quant="q4_k")
    assert "+334 MiB" in finding.message  # One more bit for 40 down matrices of 5120 × 13696.


def test_padding_matches_the_shapes_that_marlin_holds(findings):
    (finding,) = (f for f in findings(GPT_OSS, tp=8, quant="mxfp4") if f.rule == "quant-padded")
    assert "3072 × 3072" in finding.message
    assert "+14%" in finding.help


@pytest.mark.parametrize(
    ("skipped", "fires"),
    [
        (["mlp"], False),
        (["model.layers.0.mlp", "model.layers.1.mlp"], False),
        (["re:.*mlp\\.down_proj"], False),
        (["model.layers.0.mlp"], True),
        (["mlp.gate", "lm_head", "mlp.shared_expert"], True),
    ],
)
def test_modules_that_the_quantizer_skips_are_not_judged(findings, skipped, fires):
    settings = GPTQ | {"modules_to_not_convert": skipped}
    config = llama(2048, 10944, num_hidden_layers=2, quantization_config=settings)
    assert any(finding.rule == "quant-indivisible" for finding in findings(config)) == fires


@pytest.mark.parametrize(
    ("before", "severity"),
    [
        (llama(2048, 8192, num_hidden_layers=19), "note"),
        (llama(2048, 5632, num_hidden_layers=19), "warning"),
    ],
)
def test_only_a_new_width_warns_against_a_base(tmp_path, monkeypatch, before, severity):
    monkeypatch.chdir(tmp_path)
    commit({"config.json": json.dumps(before)})
    write({"config.json": json.dumps(llama(2048, 8192, num_hidden_layers=19, use_cache=False))})
    assert [finding.severity for finding in glucli.lint(base="HEAD").findings] == [severity]


def test_own_code_may_take_two_thirds_even_of_a_written_width(findings):
    (finding,) = findings({"d_model": 1024, "d_ff": 4096, "activation": "swiglu"})
    assert (finding.severity, "--build" in finding.help) == ("warning", True)
