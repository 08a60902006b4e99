"""Packed matrices against their scales, and against the config's exclusion list."""

# The tables read best with one case a line.
# ruff: noqa: E501

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import glucli
from glucli.reading.exclusions import Exclusions
from tests.support.checkpoints import write_checkpoint
from tests.support.headers import D, config, gated, in_layers, read, without
from tests.support.runnable import tiny_model

PLAIN = in_layers(gated(128))
FP8 = {"quant_method": "fp8", "weight_block_size": [64, 64]}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
DOWN = "model.layers.1.mlp.down_proj"


def fp8(o, i):
    return {"weight": ("F8_E4M3", (o, i)), "weight_scale_inv": ("F32", (o // 64, i // 64))}


def gptq(o, i):
    return {"qweight": ("I32", (i // 8, o)), "qzeros": ("I32", (i // 32, o // 8)), "scales": ("F16", (i // 32, o))}  # fmt: skip


def packed(layout, tensors=PLAIN, but="-"):
    result = {}
    for name, shape in tensors.items():
        parts = layout(*shape) if "_proj" in name and but not in name else {"weight": shape}
        result |= {name.removesuffix("weight") + suffix: entry for suffix, entry in parts.items()}
    return result


def faults(folder, tensors, declared):
    (report,) = glucli.audit(write_checkpoint(folder, tensors, declared)).models
    wanted = ("missing-tensor", "quant-config-mismatch")
    return [f"{each.rule}: {each.message}" for each in report.findings if each.rule in wanted]


@pytest.mark.parametrize(
    ("tensors", "section", "pattern"),
    [
        (packed(fp8), FP8, None),
        (packed(gptq), GPTQ, None),
        (without(packed(fp8), f"{DOWN}.weight_scale"), FP8, "missing.* no weight_scale_inv, in layer 1"),
        (without(packed(fp8), "scale"), FP8, "missing.* no scales"),
        (without(packed(fp8), "scale"), None, None),
        (packed(lambda *shape: {"weight": ("I8", shape)}), None, "missing.* no scales"),
        (packed(lambda *shape: {"weight": ("U8", shape)}), None, "missing.* no scales"),
        (packed(lambda *shape: {"weight": ("I64", shape)}), None, "missing.* no scales"),
        (packed(lambda *shape: {"weight": ("I8", shape), "alpha": ()}), None, None),
        (without(packed(gptq), "qzeros"), GPTQ, "missing.* no qzeros"),
        (packed(fp8, but=DOWN), FP8, "quant-config.* does not exclude it, in layer 1"),
        (packed(fp8, but=DOWN), FP8 | {"modules_to_not_convert": [DOWN]}, None),
        (packed(fp8, but=DOWN), FP8 | {"modules_to_not_convert": ["model.layers.11"]}, "does not exclude"),
        (packed(fp8, but="layers.1."), FP8 | {"ignored_layers": ["model.layers.1"]}, None),
        (packed(fp8, but="down"), FP8 | {"modules_to_not_convert": ["down_proj"]}, None),
        (packed(fp8, but=DOWN), FP8 | {"ignore": [r"re:.*\.(1|7)\.mlp\.down_proj$"]}, None),
        (packed(fp8, but=DOWN), FP8 | {"ignore": [r"re:.*\.(2|7)\.mlp\.down_proj$"]}, "does not exclude"),
        (packed(fp8, but=DOWN), FP8 | {"ignore": ["re:(.+)+[a-z]{99}"]}, "can't tell whether it is excluded"),
        (packed(fp8, but=DOWN), FP8 | {"ignore": [r"re:.*\.[1-2]\.mlp\.down.*"]}, None),
        (packed(fp8, but=DOWN), FP8 | {"ignore": [r"re:.*\.[2-5]\.mlp.*"]}, "does not exclude"),
        (packed(gptq, but=DOWN), GPTQ | {"dynamic": {"-:.*down_proj": {}}}, None),
        (packed(fp8), FP8 | {"modules_to_not_convert": [DOWN]}, "exclusion list names it, in layer 1"),
        (packed(fp8), FP8 | {"ignore": ["re:.*mlp.gate$", "*mlp.gate", "lm_head"]}, None),
        (PLAIN, GPTQ, "does not exclude it, in layers 0-1"),
        (PLAIN, {"quant_method": "compressed-tensors", "kv_cache_scheme": {"num_bits": 8}}, None),
        (packed(gptq), None, "has no quantization_config"),
        (packed(gptq), GPTQ | {"bits": 8}, "gives bits 8"),
        (packed(gptq), GPTQ | {"group_size": 64}, "gives group size 64"),
    ],
)  # fmt: skip
def test_storage_must_be_whole_and_as_declared(tmp_path, tensors, section, pattern):
    keys = {"quantization_config": section} if section else {}
    declared = config(intermediate_size=128, architectures=["LlamaForCausalLM"], **keys)
    found = faults(tmp_path, tensors, declared)
    assert [bool(re.search(pattern or "$^", each)) for each in found] == [True] * bool(pattern), (
        found
    )


@pytest.mark.parametrize(("ignore", "count"), [([], 1), (["*mlp.gate"], 0)])
def test_a_router_that_loaders_would_quantize_must_be_excluded(tmp_path, ignore, count):
    experts = gated(128, under="mlp.experts.0") | gated(128, under="mlp.experts.1")
    tensors = packed(fp8, in_layers(experts | {"mlp.gate.weight": (2, D)}))
    keys = {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
    declared = config("qwen3_moe", quantization_config=FP8 | {"ignore": ignore}, **keys)
    assert ["router" in each for each in faults(tmp_path, tensors, declared)] == [True] * count


PIECES = [
    "model",
    "layers",
    r"\.",
    ".",
    ".*",
    r"\d+",
    "1",
    "[0-2]",
    r"\d",
    "(mlp|self_attn)",
    "(gate|down)_proj",
    "$",
    "|",
]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join))
def test_a_pattern_is_read_between_what_it_surely_and_perhaps_matches(expression):
    exclusions = Exclusions([f"re:{expression}"])
    perhaps = exclusions.perhaps(DOWN) or bool(exclusions.unread)
    assert exclusions.surely(DOWN) <= bool(re.match(expression, DOWN)) <= perhaps


@pytest.mark.parametrize(("skipped", "count"), [("*.mlp.router", 1), ("*.mlp.experts", 0)])
def test_gpt_oss_that_was_dequantized_must_drop_its_section(tmp_path, skipped, count):
    model = tiny_model("gpt_oss")
    section = {"quant_method": "mxfp4", "modules_to_not_convert": [f"model.layers.{skipped}"]}
    tensors = {name: tuple(each.shape) for name, each in model.state_dict().items()}
    declared = model.config.to_dict() | {"quantization_config": section}
    assert len(faults(tmp_path, tensors, declared)) == count


@pytest.mark.parametrize("place", ["hf_quant_config.json", "quantize_config.json", "text_config"])
def test_settings_count_wherever_they_are_kept(tmp_path, place):
    declared = config(intermediate_size=128, architectures=["LlamaForCausalLM"])
    tensors = packed(fp8, but=DOWN)
    if place == "text_config":
        text = declared | {"quantization_config": FP8}
        declared = {"model_type": "llava", "text_config": text}
    else:
        modelopt = {"quantization": {"quant_algo": "FP8", "exclude_modules": ["lm_head"]}}
        (tmp_path / place).write_text(json.dumps(modelopt if "hf" in place else FP8))
    assert any(
        "does not exclude it, in layer 1" in each for each in faults(tmp_path, tensors, declared)
    )


@pytest.mark.parametrize(
    ("keys", "followed"),
    [({}, True), ({"dynamic": {"-:.*up_proj": {}}}, False), ({"ignore": ["re:(a|b){2}"]}, False)],
)
def test_settings_that_glu_cannot_follow_are_among_the_unknowns(tmp_path, keys, followed):
    settings = config(quantization_config={"quant_method": "gptq", "bits": 4} | keys)
    doubts = read(tmp_path, in_layers(gated()), settings).doubts
    assert any("can't follow" in doubt.what for doubt in doubts) != followed
