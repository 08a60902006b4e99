import json
from pathlib import Path

import pytest

from glucli import lint
from glucli.rules.catalogue import all_rules, unmet_needs
from glucli.rules.subject import Subject
from tests.support.checkpoints import write_safetensors
from tests.support.projects import SOUND, transformers_config, write

config = transformers_config
T5 = {"hidden_size": ..., "intermediate_size": ..., "d_model": 768, "d_ff": 2048}
GPT2 = {"hidden_size": ..., "num_hidden_layers": ..., "n_embd": 768, "n_layer": 12}
NEOX = "num_layers: 24\nhidden_size: 4096\nnum_attention_heads: 32\npos_emb: rotary\n"


def deepseek(**keys):
    return config("deepseek_v3", **{"n_routed_experts": 64, "n_group": 8, "topk_group": 4} | keys)


def findings_of(rule, text):
    name = "config.json" if text.startswith("{") else "model.yml"
    write({name: text})
    result = lint(name)
    assert result.checked
    return [finding for finding in result.findings if finding.rule == rule]


@pytest.mark.parametrize(
    ("rule", "severity", "flagged", "text"),
    [
        ("invalid-value", "error", "2730.67", config(intermediate_size=2730.67)),
        ("invalid-value", "error", '"11008"', config(intermediate_size="11008")),
        ("invalid-value", "error", "0", config(intermediate_size=0)),
        ("activation-unknown", "error", '"swiglu"', config(hidden_act="swiglu")),
        ("activation-unknown", "note", "ours", SOUND.replace("swiglu", "ours")),
        ("activation-mismatch", "warning", '"gelu"', config("gemma2", hidden_activation="gelu")),
        ("ignored-key", "warning", "2048", config("gpt2", **GPT2, intermediate_size=2048)),
        ("width-defaulted", "warning", "768", config(hidden_size=768, intermediate_size=...)),
        (
            "width-not-as-written",
            "warning",
            "12288",
            NEOX + "no_weight_tying: true\nactivation: swiglu\nintermediate_size: 12288",
        ),
        # Without a key that only GPT-NeoX has, the file may be somebody else's.
        (
            "width-not-as-written",
            "note",
            "12288",
            NEOX + "activation: swiglu\nintermediate_size: 12288",
        ),
        (
            "top-k-exceeds-experts",
            "error",
            "4",
            config("mixtral", num_local_experts=2, num_experts_per_tok=4),
        ),
        ("top-k-exceeds-experts", "error", "1", config("mixtral", num_local_experts=1)),
        ("expert-groups-invalid", "error", "8", deepseek(n_routed_experts=60)),
        ("expert-groups-invalid", "error", "9", deepseek(topk_group=9)),
        ("fp16-overflow-risk", "warning", '"float16"', config("gemma3_text", dtype="float16")),
        ("fp16-overflow-risk", "note", '"float16"', config("t5", **T5, torch_dtype="float16")),
    ],
)
def test_a_rule_fires_once_on_the_value_at_fault(rule, severity, flagged, text):
    [finding] = findings_of(rule, text)
    assert finding.severity == severity
    assert (
        text.split("\n")[finding.line - 1][finding.column - 1 : finding.end_column - 1] == flagged
    )


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        ("invalid-value", config("gpt2", **GPT2, intermediate_size=..., n_inner=None)),
        ("invalid-value", SOUND.replace("11008", '"11008"')),
        ("invalid-value", SOUND.replace("11008", "{{ width }}")),
        ("invalid-value", SOUND.replace("11008", "!ref <width>")),
        ("activation-unknown", config(hidden_act="swish")),
        ("activation-mismatch", config("gemma2", hidden_activation="gelu_pytorch_tanh")),
        ("ignored-key", config("gpt2", **GPT2, intermediate_size=3072)),
        ("width-defaulted", config(intermediate_size=...)),
        ("width-not-as-written", NEOX + "activation: gelu\nintermediate_size: 16384"),
        ("top-k-exceeds-experts", config("mixtral", num_local_experts=2, num_experts_per_tok=2)),
        ("top-k-exceeds-experts", deepseek(num_experts_per_tok=99, first_k_dense_replace=32)),
        ("expert-groups-invalid", deepseek()),
        ("expert-groups-invalid", deepseek(n_routed_experts=61, n_group=1, topk_group=1)),
        ("fp16-overflow-risk", config(torch_dtype="float16")),
        ("fp16-overflow-risk", config("gemma3_text", dtype="bfloat16")),
    ],
)
def test_a_rule_is_silent_on_a_near_miss(rule, text):
    assert findings_of(rule, text) == []


def test_weights_confirm_a_defaulted_width():
    write({"config.json": config(hidden_size=64, intermediate_size=..., num_hidden_layers=1)})
    shapes = {"gate": [11008, 64], "up": [11008, 64], "down": [64, 11008]}
    tensors = {f"model.layers.0.mlp.{name}_proj.weight": shape for name, shape in shapes.items()}
    assert lint().failed
    write_safetensors(Path("model.safetensors"), tensors)
    assert not lint().failed


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_encoding_that_transformers_refuses_is_read_and_reported(encoding):
    from transformers import AutoConfig

    write({"config.json": config(hidden_act="swiglu").encode(encoding)})
    with pytest.raises(OSError, match="not a valid JSON"):
        AutoConfig.from_pretrained(".")
    assert [finding.rule for finding in lint().findings] == ["syntax-error", "activation-unknown"]


def test_a_byte_order_mark_passes_where_nothing_is_known_to_refuse_it():
    in_house = json.dumps({"d_model": 4096, "d_ff": 11008, "activation": "swiglu"})
    write({"a.json": in_house.encode("utf-8-sig"), "b.yml": NEOX.encode("utf-8-sig")})
    result = lint()
    assert (len(result.checked), result.findings) == (2, [])


@pytest.mark.parametrize(
    ("budget", "text", "severities"),
    [
        (4_328_521_728, SOUND, []),  # Llama 2 7B's FFN, exactly.
        (4_328_521_727, SOUND, ["error"]),
        ('"100M"', SOUND.replace("n_layers: 32\n", ""), ["error"]),  # One layer has 135M.
        ('"1B"', SOUND.replace("n_layers: 32\n", ""), []),
    ],
)
def test_the_budget(budget, text, severities):
    write({"glu.toml": f"budget = {budget}"})
    assert [finding.severity for finding in findings_of("budget-exceeded", text)] == severities


def test_only_real_rules_are_said_to_be_skipped():
    assert set(unmet_needs(Subject("any"))) < set(all_rules())
