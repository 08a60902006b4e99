"""Inputs that lint could not check in full, and so must not pass."""

import json

import pytest

import glucli
from glucli.errors import UsageError
from tests.support.projects import SOUND, commit, found, transformers_config, write

UNKNOWN = SOUND.replace("11008", "${oc.env:FF}")
SCRIPT = "python pretrain_gpt.py --num-layers 2 --hidden-size 4096 --ffn-hidden-size $FF\n"


def test_a_selection_keeps_the_rules_that_say_it_could_not_run():
    write({"a.yaml": UNKNOWN, "b.yaml": SOUND + "\tx: ["})
    result = glucli.lint(tp=8, select=["tp-indivisible"])
    assert found(result) == [("a.yaml", "not-checked"), ("b.yaml", "syntax-error")]
    assert not glucli.lint("a.yaml", tp=8, select=["tp-*"], ignore=["not-checked"]).failed


def test_an_empty_selection_is_refused():
    with pytest.raises(UsageError, match="names no rule"):
        glucli.lint(select=[])


@pytest.mark.parametrize(
    ("name", "is_error"),
    [("model.safetensors", True), ("pytorch_model.bin", True), ("tokens.bin", False)],
)
def test_unreadable_weights_deep_in_a_walk(name, is_error):
    write({"a/b/config.json": transformers_config(), f"a/b/{name}": b"\x07" * 40})
    assert bool(glucli.lint().errors) == is_error


def test_a_group_size_needs_something_quantized():
    write({"a/config.json": transformers_config()})
    with pytest.raises(UsageError, match="--group-size needs"):
        glucli.lint(group_size=64)
    awq = {"quant_method": "awq", "bits": 4}
    write({"b/config.json": transformers_config(quantization_config=awq)})
    assert not glucli.lint(group_size=64).failed


def test_a_template_is_not_checked_under_a_target():
    write({"a.yaml": SOUND, "b.json": '{"d_model": 1024, "n_layers": 2, "d_ff": {{ ff }} }'})
    assert found(glucli.lint()) == []
    assert found(glucli.lint(tp=2)) == [("b.json", "not-checked")]


@pytest.mark.parametrize(("edited", "fails"), [("env.sh", True), ("data.sh", False)])
def test_base_asks_after_a_sourced_file(edited, fails):
    script = 'source "$(dirname "$0")/env.sh"\n' + SCRIPT
    commit({"run.sh": script, "env.sh": "FF=4096\n", "data.sh": ""})
    write({edited: "FF=8192\n"})
    assert glucli.lint(base="HEAD").failed == fails


def test_a_sound_adapter_counts_as_checked_but_not_against_a_target():
    import numpy as np
    from safetensors.numpy import save

    stem = "base_model.model.model.layers.0.mlp.up_proj"
    shapes = {f"{stem}.lora_A.weight": (8, 64), f"{stem}.lora_B.weight": (256, 8)}
    settings = {"peft_type": "LORA", "r": 8, "target_modules": ["up_proj"]}
    tensors = save({name: np.ones(shape, "float32") for name, shape in shapes.items()})
    write({"adapter_model.safetensors": tensors, "adapter_config.json": json.dumps(settings)})
    result = glucli.lint()
    assert (len(result.checked), result.errors, result.failed) == (1, [], False)
    assert found(glucli.lint(tp=2)) == [(".", "not-checked")]
