import json
import subprocess
from pathlib import Path

import pytest

from glucli import lint
from tests.support.projects import (
    GATED_RULE,
    NAIVE,
    PLAIN,
    SOUND,
    commit,
    found,
    git,
    transformers_config,
    write,
)

# 32 layers × 4096 × 16384 = 2,147,483,648 more weights.
GATE_ADDED = "GELU to SwiGLU at the same width: +2.15B parameters, +50%"


def mixtral(**keys):
    return transformers_config("mixtral", intermediate_size=14336, **keys)


@pytest.mark.parametrize("output_format", ["text", "json", "markdown"])
def test_the_change_is_reported(glu, output_format):
    commit({"a.yaml": PLAIN, "same.yaml": SOUND})
    write({"a.yaml": NAIVE})
    outcome = glu("lint", "--base", "HEAD", "--format", output_format)
    assert outcome.status == 1
    assert GATE_ADDED in outcome.out


@pytest.mark.parametrize(
    ("before", "after", "summary"),
    [
        (PLAIN, SOUND, "GELU to SwiGLU, d_ff 16384 to 11008: +33.6M parameters, +0.78%"),
        (SOUND, SOUND.replace(": 32", ": 16"), "layers 32 to 16: -2.16B parameters, -50%"),
        (
            PLAIN,
            PLAIN.replace("gelu", "relu"),
            "GELU to ReLU at the same width: the same parameters",
        ),
        (
            PLAIN.replace("n_layers", "x"),
            NAIVE.replace("n_layers", "x"),
            "GELU to SwiGLU at the same width: +67.1M parameters per layer, +50%",
        ),
        (
            mixtral(),
            mixtral(num_local_experts=16),
            "experts 8 to 16: +45.1B parameters, +100%; the same active parameters",
        ),
        (
            transformers_config("mistral", intermediate_size=14336),
            mixtral(),
            "dense FFN removed (SwiGLU 4096 → 14336); routed experts added (8 × SwiGLU 4096 → "
            "14336): +39.5B parameters, +700%; +5.64B active parameters, +100%",
        ),
    ],
)
def test_a_change_is_worded_with_its_cost(before, after, summary):
    commit({"a.yaml": before})
    write({"a.yaml": after})
    assert [entry.change.summary for entry in lint(base="HEAD").changes] == [summary]


def test_a_gate_added_at_any_width_is_a_finding_only_against_the_base():
    commit({"a.yaml": PLAIN.replace("16384", "12288")})
    write({"a.yaml": NAIVE.replace("16384", "12288")})
    assert found(lint()) == []
    assert found(lint(base="HEAD")) == [("a.yaml", GATED_RULE)]


def test_renamed_new_and_reformatted_files(monkeypatch):
    commit({"old.yaml": PLAIN, "sub/same.yaml": SOUND})
    git("mv", "old.yaml", "sub/new é.yaml")
    monkeypatch.chdir("sub")
    write({"new é.yaml": NAIVE, "same.yaml": f"# Tidied.\n{SOUND}", "fresh.yaml": SOUND})
    fresh, renamed = lint(base="HEAD").changes
    assert (fresh.earlier_file, fresh.change.after.params) == (None, 4_328_521_728)
    assert (renamed.earlier_file, renamed.renamed) == ("old.yaml", True)
    assert renamed.change.summary == GATE_ADDED


def test_an_inherited_file_is_read_at_the_base_too():
    base = "base_emb_dim: 2048\nbase_num_decoder_layers: 16\nbase_mlp_dim: "
    commit({"base.yml": base + "7168", "run.yml": "base_config: base.yml"})
    write({"base.yml": base + "3584"})
    [entry] = lint("run.yml", base="HEAD").changes
    assert entry.change.summary.startswith("d_ff 7168 to 3584")


def test_a_file_that_was_broken_is_still_checked():
    commit({"a.yaml": "d_model: [", "b.yaml": PLAIN})
    write({"a.yaml": NAIVE, "b.yaml": NAIVE})
    result = lint(base="HEAD")
    assert [entry.earlier_file for entry in result.changes] == [None, "b.yaml"]
    assert len(result.findings) == 2


@pytest.mark.parametrize(
    "ref", ["nowhere", "", "--output=made", "-h", "^HEAD", "HEAD..HEAD", "HEAD:a.yaml"]
)
def test_a_bad_ref_is_one_line_and_status_2(glu, ref):
    commit({"a.yaml": SOUND})
    outcome = glu("lint", f"--base={ref}")
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert "is not a commit" in outcome.err
    assert sorted(path.name for path in Path().iterdir()) == [".git", "a.yaml"]


def test_outside_a_repository(glu):
    assert "needs a git repository" in glu("lint", "--base", "HEAD").err


def test_many_files_take_no_more_git_processes_than_one(monkeypatch):
    commit({f"{number}.yaml": PLAIN for number in range(20)})
    started, real = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(a) or real(*a, **k))
    lint("0.yaml", base="HEAD")
    for_one = len(started)
    lint(base="HEAD")
    assert len(started) == 2 * for_one + 1  # A walk also asks which ignored files are tracked.


OPEN_WIDTH = SOUND.replace("11008", "${oc.env:FF}")
FORMULA = SOUND.replace("11008", "${my_width:${d_model},${k}}") + "k: 4\nlr: 0.1\n"
SCRIPT = """RATIO=4
LR=0.1
FF=$(python width.py $RATIO)
torchrun pretrain_gpt.py --num-layers 32 --hidden-size 4096 --num-attention-heads 32 \\
  --swiglu --ffn-hidden-size $FF --lr $LR
"""
NO_WIDTH = "d_model: 1024\nn_heads: 16\nn_layers: 8\nactivation: gelu\n"
EXPERTS = SOUND + "num_experts: 8\nmoe_top_k: 2\n"
PASSING = SCRIPT.replace("$FF ", "11008 ").replace("--lr $LR", "--lr $LR $SMALL_ARGS $REST")
CAPPED = SCRIPT.replace("$FF ", "11008 --num-experts 8 --moe-expert-capacity-factor 1.25 ")


def edited(name, text, old, new):
    assert old in text
    commit({name: text, "other.yaml": SOUND})
    write({name: text.replace(old, new)})


@pytest.mark.parametrize(
    ("name", "text", "old", "new"),
    [
        ("a.yaml", OPEN_WIDTH, "FF", "FF_LARGE"),
        ("a.yaml", SOUND, "11008", "${oc.env:FF}"),
        ("a.yaml", FORMULA, "k: 4", "k: 16"),
        ("a.sh", SCRIPT, "RATIO=4", "RATIO=16"),
        ("a.yaml", NO_WIDTH + "widening: 4\n", "widening: 4", "widening: 16"),
        ("a.yaml", NO_WIDTH + "ffn_blowup: 4\n", "blowup: 4", "blowup: 16"),
        ("a.yaml", NO_WIDTH.replace("1024", "${oc.env:D}") + "mlp_ratio: 4\n", "o: 4", "o: 16"),
        ("a.yaml", EXPERTS + "router_kind: hash\n", "hash", "sinkhorn"),
        ("a.sh", PASSING, "$SMALL_ARGS", "$LARGE_ARGS"),
        ("a.sh", PASSING, "$REST", "$OTHERS"),
        ("a.sh", PASSING, " $SMALL_ARGS $REST", ""),
        ("a.sh", PASSING.replace(" $SMALL_ARGS $REST", ""), "$LR\n", '$LR "$@"\n'),
        ("a.sh", "REST=$(cat small.txt)\n" + PASSING, "small.txt", "large.txt"),
        ("a.sh", CAPPED, "1.25", "2"),
        ("a.sh", CAPPED, "--moe-expert-capacity-factor 1.25", ""),
        ("a.sh", "C=$(cat low)\n" + CAPPED.replace("1.25", "$C"), "low", "high"),
        ("a.yaml", EXPERTS + "capacity_factor: 1.25\n", "1.25", "2"),
        ("a.yaml", EXPERTS + "moe_drop_tokens: true\n", "true", "false"),
        ("a.json", transformers_config("switch_transformers", expert_capacity=77), "77", "99"),
        ("a.yaml", SOUND, SOUND, ""),
        ("a.yaml", SOUND, "d_model", "d_modle"),
        ("a.json", transformers_config(), transformers_config(), "{}"),
    ],
)
def test_an_edit_that_cannot_be_worked_out_is_no_pass(glu, name, text, old, new):
    edited(name, text, old, new)
    assert (name, "not-checked") in found(lint(base="HEAD"))
    assert "No FFN has changed" not in glu("lint", "--base", "HEAD").out


@pytest.mark.parametrize(
    ("name", "text", "old", "new"),
    [
        ("a.yaml", FORMULA, "lr: 0.1", "lr: 0.2"),
        ("a.sh", SCRIPT, "LR=0.1", "LR=0.2"),
        ("a.sh", PASSING, "LR=0.1", "LR=0.2"),
        ("a.sh", 'REST="$REST --seed 1"\n' + PASSING, "seed 1", "seed 2"),
        ("a.sh", CAPPED, "LR=0.1", "LR=0.2"),
        ("a.yaml", SOUND + "capacity_factor: 1.25\n", "1.25", "2"),
        ("a.yaml", OPEN_WIDTH, "d_model", "# Tidied.\nd_model"),
        ("a.yaml", NO_WIDTH + "warmup_ratio: 0.1\n", "0.1", "0.2"),
        ("a.yaml", EXPERTS + "router_aux_loss_coef: 0.1\nmlp_dropout: 0.1\n", "0.1", "0.2"),
        ("a.yaml", SOUND, "swiglu", "SwiGLU"),
    ],
)
def test_an_edit_that_sets_no_ffn_asks_for_nothing(glu, name, text, old, new):
    edited(name, text, old, new)
    outcome = glu("lint", "--base", "HEAD")
    assert (outcome.status, "No FFN has changed" in outcome.out) == (0, True), outcome.out


@pytest.mark.parametrize(
    ("text", "old", "new", "says"),
    [
        (transformers_config("qwen3_moe", norm_topk_prob=True), "true", "false", "on to off"),
        (transformers_config("deepseek_v3", routed_scaling_factor=2.5), "2.5", "1", "2.5 to 1"),
        (transformers_config(num_attention_heads=16), "16", "8", "heads 16 to 8"),
        (EXPERTS, "moe_top_k", "score_func: sigmoid\nmoe_top_k", "scoring unknown to sigmoid"),
        (OPEN_WIDTH, "${oc.env:FF}", "11008", "d_ff unknown to 11008"),
    ],
)
def test_routing_heads_and_newly_known_values_are_changes(text, old, new, says):
    edited("a.yaml", text, old, new)
    result = lint(base="HEAD")
    assert says in result.changes[0].change.summary
    assert result.uncompared == []


def test_a_deleted_model_is_a_change_and_no_finding():
    commit({"old/a.yaml": SOUND, "b.yaml": SOUND, "notes.yaml": "lr: 1"})
    git("rm", "old/a.yaml", "notes.yaml")
    result = lint(base="HEAD")
    assert [(entry.file, entry.deleted) for entry in result.changes] == [("old/a.yaml", True)]
    assert (result.findings, lint("b.yaml", base="HEAD").changes) == ([], [])


def test_a_new_model_whose_width_is_open_is_not_checked():
    commit({"b.yaml": SOUND})
    write({"a.yaml": OPEN_WIDTH})
    assert found(lint(base="HEAD")) == [("a.yaml", "not-checked")]


def test_a_parents_edit_changes_each_heir_and_its_fault_is_reported_once():
    heirs = {
        f"{name}.yaml": f"extends: base.yaml\nn_layers: {n}\n" for n, name in enumerate("xy", 8)
    }
    commit({"base.yaml": SOUND, **heirs})
    write({"base.yaml": NAIVE})
    result = lint(base="HEAD")
    assert [entry.file for entry in result.changes] == ["base.yaml", *heirs]
    assert found(result) == [("base.yaml", GATED_RULE)]


def test_a_former_model_is_read_in_full_before_it_is_called_lost(monkeypatch):
    edited("a.yaml", SOUND, "11008", "11264")
    monkeypatch.setattr("glucli.api.lint_reading.may_be_config", lambda *_: False)
    result = lint(base="HEAD")
    assert (result.findings, [entry.file for entry in result.changes]) == ([], ["a.yaml"])


def test_a_sourced_file_may_set_the_arguments_that_a_script_passes_through():
    commit({"a.sh": "source ./args.env\n" + PASSING, "args.env": "REST=\n"})
    write({"args.env": "REST='--num-experts 8'\n"})
    assert ("a.sh", "not-checked") in found(lint(base="HEAD"))


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}


def quantized(section=..., **own_file):
    files = {"config.json": transformers_config(quantization_config=section)}
    return files | {f"{name}.json": json.dumps(keys) for name, keys in own_file.items()}


def test_a_quantizers_settings_may_be_respelt():
    same = GPTQ | {"damp_percent": float("nan")}
    commit(quantized(same | {"ignore": ["a", "b"]}))
    write(quantized(same | {"ignore": ["b", "a"], "bits": "4"}))
    assert lint(base="HEAD").changes == []


@pytest.mark.parametrize(
    ("before", "after", "summary"),
    [
        (quantized(GPTQ), quantized(GPTQ | {"bits": 8}), "quantization bits 4 to 8"),
        (quantized(), quantized(quantize_config=GPTQ), "quantization off to gptq"),
        (
            quantized(GPTQ | {"ignore": ["lm_head"]}),
            quantized(GPTQ | {"ignore": ["lm_head", "down_proj"]}),
            'quantization ignore […] to ["down_proj", …]',
        ),
        (
            quantized(quantize_config=GPTQ),
            quantized(quantize_config=GPTQ | {"group_size": 64}),
            "quantization group_size 128 to 64",
        ),
        (
            quantized(GPTQ, quantize_config=GPTQ),
            quantized(GPTQ, quantize_config=GPTQ | {"group_size": 64}),
            "quantization group_size 128 to 64",
        ),
        (
            quantized(hf_quant_config={"quantization": {"quant_algo": "FP8"}}),
            quantized(hf_quant_config={"quantization": {"quant_algo": "NVFP4"}}),
            'quantization quant_algo "FP8" to "NVFP4"',
        ),
        (quantized(quantize_config=GPTQ), quantized(GPTQ), None),
        (quantized(GPTQ), quantized(GPTQ | {"meta": {"quantizer": ["gptqmodel:5"]}}), None),
    ],
)
def test_a_quantizers_settings_are_compared_wherever_they_are(before, after, summary):
    commit(before)
    write(after)
    for path in (".", *after):
        changes = [entry.change.summary for entry in lint(path, base="HEAD").changes]
        assert changes == ([f"{summary}: the same parameters"] if summary else [])
