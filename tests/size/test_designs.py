"""Designs and ablations from a config, refereed by transformers and by `glu lint`."""

import json
import random

import numpy as np
import pytest
from safetensors.numpy import save_file

import glucli
from tests.support.referee import referee

_ATTENTION = {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 64}
_BODY = {"hidden_size": 1024, "num_hidden_layers": 4, "vocab_size": 8000, **_ATTENTION}
_ROUTED = {"moe_intermediate_size": 384, "num_experts_per_tok": 8, "intermediate_size": 2736}


def config(model_type, prefix, **keys):
    return {"model_type": model_type, "architectures": [f"{prefix}ForCausalLM"], **_BODY, **keys}


LLAMA = config("llama", "Llama", intermediate_size=3072, hidden_act="silu")
QWEN = config("qwen3", "Qwen3", intermediate_size=3072, layer_types=["full_attention"] * 4)
QWEN_MOE = config("qwen3_moe", "Qwen3Moe", num_experts=128, **_ROUTED)
GLM = config("glm4_moe", "Glm4Moe", n_routed_experts=128, n_shared_experts=1, **_ROUTED)
GROUPED = GLM | {"n_routed_experts": 120, "n_group": 5, "topk_group": 2, "n_shared_experts": 3}
MIXTRAL = config("mixtral", "Mixtral", intermediate_size=3584, num_local_experts=8)
MEGATRON = """torchrun pretrain_gpt.py --num-layers 4 --hidden-size 1024 --ffn-hidden-size 3072 \\
  --swiglu --num-attention-heads 16 --disable-bias-linear --bf16"""


@pytest.fixture
def write(tmp_path):
    def write(content, name="config.json"):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / name

    return write


def assert_built_as_stated(changed, design):
    built = referee(changed)
    active = built.total_params - built.params + built.active_params
    assert (design.total_params, design.active_params) == (built.total_params, active)


@pytest.mark.parametrize(
    ("own", "total", "active", "targets"),
    [
        (QWEN, 90e6, None, {}),
        (QWEN, 92e6, None, {"tp": [2, 4, 8], "quant": "awq,fp8-block,q4_k_m"}),
        (QWEN_MOE, 400e6, 67e6, {"ep": [4, 8], "quant": "awq,fp8-block,q4_k_m"}),
        (QWEN_MOE, 1.2e9, None, {"tp": 4, "ep": 16, "engine": "megatron"}),
        (GLM, 700e6, 80e6, {"tp": [2, 4], "ep": 8, "quant": "awq,fp8-block"}),
        (GLM | {"intermediate_size": 4096}, 500e6, None, {}),  # Its dense layer is gated at 4d.
        (GROUPED, 300e6, 75e6, {"tp": 8, "ep": 4}),
        (MIXTRAL, 600e6, 110e6, {"tp": 2}),
    ],
)
def test_the_first_design_builds_meets_the_budget_and_passes(write, own, total, active, targets):
    size = glucli.size(source=write(own), total=total, active=active, **targets)
    design = size.designs[0]
    assert size.obstacles == []
    assert_built_as_stated(own | design.changes, design)
    assert design.total_params == pytest.approx(total, rel=0.03)
    assert design.active_params == pytest.approx(active or design.active_params, rel=0.03)
    assert not glucli.lint(write(own | design.changes), **targets).failed


@pytest.mark.parametrize("seed", range(30))
def test_a_design_with_no_obstacle_holds_and_any_other_says_why(write, seed):
    choose = random.Random(seed).choice
    own = choose([QWEN, QWEN_MOE, GLM, GROUPED, MIXTRAL])
    targets = {"tp": choose([None, 2, [4, 8], 3]), "quant": choose([None, "gptq", "q4_k"])}
    targets["engine"] = choose([None, "sglang", "megatron"])
    total = glucli.size(source=write(own)).current.total_params * choose([0.3, 0.8, 1.13, 2.5])
    size = glucli.size(source=write(own), total=total, **targets)
    design = size.designs[0]
    passes = not glucli.lint(write(own | design.changes), **targets).failed
    assert (passes and abs(design.total_params / total - 1) <= 0.03) == (not size.obstacles)


@pytest.mark.parametrize(
    ("own", "flags", "condition"),
    [
        (QWEN, "--total 20M", "already holds 29M"),
        (QWEN, "--total 200M", "released models have about 1.5d to 8d; try --layers 15"),
        (QWEN, "--total 85M --tp 8 --quant gptq", "multiples of 1024"),
        (QWEN, "--total 90M --d-ff 3072", "only without --d-ff"),
        (QWEN, "--total 90M --tp 3", "tp-indivisible"),
        (QWEN_MOE, "--total 600M --active 35M", "an active width of 0.4"),
    ],
)
def test_when_nothing_fits_it_names_the_condition(glu, write, own, flags, condition):
    outcome = glu("size", write(own), *flags.split(), "--format", "json")
    assert outcome.status == 1
    assert condition in " ".join(outcome.json["obstacles"])
    assert outcome.json["designs"]


def test_a_gated_design_is_never_exactly_4d(write):
    at_4d = glucli.size(source=write(QWEN | {"intermediate_size": 4096})).current.total_params
    size = glucli.size(source=write(QWEN), total=at_4d)
    assert (size.obstacles, size.d_ff in (4032, 4160)) == ([], True)


@pytest.mark.parametrize(
    ("own", "flags"),
    [
        (QWEN, {"layers": 6, "d_ff": 2560}),
        (QWEN_MOE, {"experts": 4, "top_k": 2, "dense_layers": 1}),
        (GLM, {"experts": 64, "shared_experts": 2, "dense_layers": 2}),
    ],
)
def test_flags_change_the_config(write, own, flags):
    size = glucli.size(source=write(own), **flags)
    assert_built_as_stated(own | size.designs[0].changes, size.designs[0])
    shown = {name: getattr(size, name, size.shared_width // size.d_ff) for name in flags}
    assert shown == flags


def test_a_given_size_stays_while_the_others_are_solved(write):
    size = glucli.size(source=write(QWEN_MOE), total="400M", experts=64)
    assert ({design.experts for design in size.designs}, size.obstacles) == ({64}, [])


@pytest.mark.parametrize("text", [LLAMA, {"model_type": "llama"}])
def test_changes_name_the_section_that_they_belong_in(write, text):
    own = {"model_type": "llava", "text_config": text}
    design = glucli.size(source=write(own), d_ff=2560).designs[0]
    assert design.changes == {"text_config.intermediate_size": 2560}


def test_a_trainers_config_changes_in_its_own_convention(write):
    neox = "num_layers: 4\nhidden_size: 1024\nnum_attention_heads: 16\npipe_parallel_size: 1\n"
    path = write(f"{neox}activation: swiglu\nintermediate_size: 8448\n", "neox.yml")
    assert glucli.size(source=path, d_ff=2560).config_lines == ["intermediate_size: 7680"]


def test_a_trainers_config_meets_a_budget_given_the_rest(write):
    script = f"{MEGATRON} --num-experts 16 --moe-router-topk 2"
    size = glucli.size(source=write(script, "run.sh"), total="1B", rest="30M")
    design = size.designs[0]
    assert design.total_params == 30_000_000 + 4 * design.experts * 1024 * (3 * design.d_ff + 1)
    assert (design.total_params, size.obstacles) == (pytest.approx(1e9, rel=0.03), [])


def test_weights_give_the_total_that_their_config_cannot(write, tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 192, "num_hidden_layers": 1}
    write({"model_type": "baichuan", "hidden_act": "silu", **sizes})
    shapes = {"gate": (192, 64), "up": (192, 64), "down": (64, 192)}
    tensors = {f"model.layers.0.mlp.{n}_proj.weight": np.ones(s, "f") for n, s in shapes.items()}
    tensors["model.embed_tokens.weight"] = np.ones((100, 64), "f")
    save_file(tensors, tmp_path / "model.safetensors")
    design = glucli.size(source=tmp_path, total=6400 + 3 * 64 * 320).designs[0]
    assert (design.changes, design.total_params) == ({"intermediate_size": 320}, 67840)


def test_a_ratio_that_the_class_takes_whole_stays_whole(write):
    own = {"model_type": "dinov2", "architectures": ["Dinov2Model"], "mlp_ratio": 4}
    design = glucli.size(source=write(own), total="68M").designs[0]
    assert_built_as_stated(own | design.changes, design)


def test_the_verdict_names_every_target_that_was_linted(glu, write):
    targets = "--tp 2 --quant gptq --group-size 64 --engine sglang"
    outcome = glu("size", write(QWEN), "--total", "90M", *targets.split())
    assert f"passes glu lint with {targets}\n" in outcome.out


def test_a_nested_line_can_be_pasted_as_it_is(glu, write):
    path = write({"model_type": "llava", "text_config": LLAMA})
    assert (
        '  under text_config:\n  "intermediate_size": 2560\n'
        in glu("size", path, "--d-ff", 2560).out
    )


def test_another_framework_gets_the_design_in_its_keys(write):
    size = glucli.size(source=write(QWEN), total="90M", framework="megatron")
    script = " ".join([MEGATRON.split("--num-layers")[0], *size.ported.config_lines])
    assert glucli.size(source=write(script.replace("\\", ""), "run.sh")).params == size.params


def test_no_odd_width_is_offered_for_a_budget_that_none_meets(write):
    size = glucli.size(source=write(QWEN_MOE), total="600M", active="35M")
    assert {design.d_ff % 64 for design in size.designs} == {0}


def test_the_table_of_designs_breaks_no_number(glu, write):
    path = write(QWEN_MOE | {"hidden_size": 7168, "num_hidden_layers": 60})
    flags = ["size", path, "--total", "1T", "--gpus", 8]
    designs = glu(*flags, "--format", "json").json["designs"]
    shown = glu(*flags).out
    assert all(f" {design['total_params']:,} " in shown for design in designs)


def test_an_ablation_matches_my_width_and_each_arm_builds(write):
    size = glucli.size(source=write(LLAMA), match="relu2,geglu")
    assert [(arm.variant, arm.d_ff) for arm in size.matches] == [("relu2", 4608), ("geglu", 3072)]
    for arm, kind in zip(size.matches, [(False, "relu2"), (True, "gelu")], strict=True):
        built = referee(LLAMA | arm.changes)
        assert [(shape.gated, shape.activation) for shape in built.units] == [kind]
        assert (built.params, built.total_params) == (arm.params, size.current.total_params)


def test_an_arm_obeys_the_targets_and_says_what_that_costs():
    (arm,) = glucli.size(1024, d_ff=3072, match="gelu", tp=8, quant="gptq").matches
    assert (arm.d_ff % 1024, abs(arm.change)) == (0, pytest.approx(1 / 9))


def test_an_arms_shared_experts_stay_a_count_of_the_routed_ones():
    flags = {"d_ff": 1408, "experts": 64, "shared_experts": 2, "tp": 4, "ep": 4, "quant": "awq"}
    (arm,) = glucli.size(2048, match="relu2", **flags).matches
    assert (2 * arm.d_ff % (4 * 128), arm.params) == (0, 66 * 2 * 2048 * arm.d_ff)


def test_a_megatron_script_gets_megatrons_defaults_and_flags(write):
    size = glucli.size(source=write(MEGATRON, "run.sh"), match="relu2")
    assert size.per_device.gradients == 4 * size.params
    assert "--squared-relu" in "".join(size.matches[0].config_lines)


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (MEGATRON, "--total 1B", "its total, which is unknown; give the parameters outside"),
        (MEGATRON.replace("1024", "$WIDTH"), "", "does not tell its d_model"),
        (QWEN, "--rest 1M", "has a known total"),
        (QWEN, "--active 1B", "is dense"),
        (QWEN, "--experts 8", "is dense"),
        (QWEN, "--d 512", "give no config"),
        (QWEN, "--variant gelu", "--match compares"),
        (QWEN, "--total 1.5", "a count of parameters such as 1.5B"),
        (QWEN, "--total lots", "a count of parameters such as 1.5B"),
        (QWEN_MOE, "--total 1B --active 2B", "less than --total"),
        (QWEN_MOE, "--experts 4", "top-k 8 is more than the 4 experts"),
        (QWEN_MOE, "--shared-experts 1", "no key in it that gives this --shared-experts"),
    ],
)
def test_what_cannot_be_answered_gets_one_line(glu, write, content, flags, cause):
    path = write(content, "run.sh" if isinstance(content, str) else "config.json")
    outcome = glu("size", path, *flags.split())
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert cause in outcome.err


def test_a_size_that_no_key_gives_is_refused_beside_a_second_set_of_experts(glu, write):
    file = write({"model_type": "ernie4_5_vl_moe_text", "moe_intermediate_size": [1536, 512]})
    for flags in (["--d-ff", 2048], ["--total", "30B", "--rest", "1B"]):
        outcome = glu("size", file, *flags)
        assert (outcome.status, "no key" in outcome.err or "no one key" in outcome.err) == (2, True)
    assert glucli.size(source=file, experts=32).experts == 32


def test_a_list_of_widths_keeps_up_with_the_depth(glu, write):
    listed = {"model_type": "gemma3n_text", "intermediate_size": [8192] * 35}
    assert "finds no key" in glu("size", write(listed), "--layers", 20).err
    file = write(listed | {"num_hidden_layers": 35})
    changes = glucli.size(source=file, layers=20).designs[0].changes
    assert changes == {"num_hidden_layers": 20, "intermediate_size": [8192] * 20}
