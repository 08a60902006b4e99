"""Keys that no reader follows must not let a target or --base pass."""

import json

import pytest

import glucli
from tests.support.projects import commit, files_checked, found, transformers_config, write

OWN = "d_model: 768\nd_ff: 3072\nn_layers: 12\nactivation: gelu\n"
FLUX = {"_class_name": "FluxTransformer2DModel", "_diffusers_version": "0.30.0", "num_layers": 19}


def serious(result):
    return [finding.rule for finding in result.findings if finding.severity != "note"]


@pytest.mark.parametrize(
    ("keys", "rules"),
    [
        ("n_query_heads: 6", ["tp-indivisible"]),
        ("n_heads: 12\nnum_query_groups: 3", ["tp-indivisible"]),
        ("n_heads: 12\nn_local_heads: 3", ["not-checked"]),
        ("head_dim: 64", ["not-checked"]),
        ("attention:\n  num_heads: 6", ["not-checked"]),
        ("n_heads: 12", []),
        ("", []),
    ],
)
def test_heads_in_a_projects_own_file(keys, rules):
    write({"model.yaml": OWN + keys})
    assert serious(glucli.lint(tp=4)) == rules


def test_a_transformers_config_with_unknown_heads_does_not_pass():
    sizes = {"model_dim": 1280, "num_transformer_layers": 2, "ffn_multipliers": [1, 2]}
    write({"config.json": json.dumps({"model_type": "openelm", **sizes})})
    assert serious(glucli.lint(tp=4)) == ["not-checked"]


@pytest.mark.parametrize(("experts", "rules"), [(8, ["not-checked"]), (0, [])])
def test_experts_under_a_name_of_their_own(experts, rules):
    write({"config.json": transformers_config("novel", moe_num_primary_experts=experts)})
    assert serious(glucli.lint(ep=3)) == rules


def test_a_merge_conflict_in_a_script():
    flags = "<<<<<<< HEAD\n--ffn-hidden-size 512 \\\n=======\n--ffn-hidden-size 768 \\\n>>>>>>> b\n"
    write({"run.sh": f"python pretrain_gpt.py --num-layers 2 --hidden-size 256 \\\n{flags}"})
    assert found(glucli.lint()) == [("run.sh", "syntax-error")]


@pytest.mark.parametrize("opener", ["EOF", "'EOF'"])
@pytest.mark.parametrize(
    ("lines", "after", "rules"),
    [
        ("<<<<<<< marks a conflict in $FILE; try --abort", "", []),
        ("An example:\n<<<<<<< HEAD\na\n=======\nb\n>>>>>>> b", "", []),
        ("<<<<<<< HEAD\n--swiglu\n=======\n>>>>>>> b", "", ["syntax-error"]),
        ("<<<<<<< text", "<<<<<<< HEAD\nA=1\n=======\nA=2\n>>>>>>> b\n", ["syntax-error"]),
    ],
)
def test_conflict_markers_in_a_here_document(opener, lines, after, rules):
    launch = "python pretrain_gpt.py --num-layers 2 --hidden-size 256 --num-attention-heads 4\n"
    write({"run.sh": f"cat <<{opener}\n{lines}\nEOF\n{after}{launch}"})
    assert serious(glucli.lint()) == rules


@pytest.mark.parametrize(("name", "rules"), [("log.json", []), ("config.json", ["syntax-error"])])
def test_a_log_of_runs_is_no_broken_config(name, rules):
    write({name: '{"d_model": 512, "d_ff": 2048, "n_heads": 4, "loss": NaN}\n' * 2})
    assert serious(glucli.lint()) == rules


def test_a_chart_is_not_taken_for_a_torchtune_recipe():
    recipe = "model:\n  _component_: torchtune.models.llama2.llama2_7b\n"
    write({"chart.yaml": "labels:\n  component: a\nmodel: [\n", "recipe.yaml": recipe})
    result = glucli.lint(tp=2)
    assert found(result) == [("recipe.yaml", "not-checked")]


def test_a_walk_finds_a_file_that_only_names_a_release():
    named = "model:\n  name: hf_causal_lm\n  pretrained_model_name_or_path: mosaicml/mpt-7b\n"
    write({"sft.yaml": named})
    assert files_checked(glucli.lint()) == files_checked(glucli.lint("sft.yaml")) == ["sft.yaml"]


@pytest.mark.parametrize(
    ("name", "text", "old", "new", "fails"),
    [
        ("config.json", json.dumps(FLUX), "19", "38", True),
        ("config.json", json.dumps(FLUX), "0.30.0", "0.31.0", False),
        ("m.yaml", OWN + "n_heads: 12\nnum_experts: 8\nk: 2\n", "k: 2", "k: 4", True),
        (
            "config.json",
            '{"model_type": "deepseek_v3", "scoring_func": "sigmoid"}',
            "sigmoid",
            "softmax",
            True,
        ),
    ],
)
def test_base_asks_after_an_edit_that_no_reader_follows(name, text, old, new, fails):
    commit({name: text})
    write({name: text.replace(old, new)})
    assert serious(glucli.lint(name, base="HEAD")) == ["not-checked"] * fails
