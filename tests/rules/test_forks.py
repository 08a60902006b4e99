"""A finding that rests on a framework's code is firm only where no sign points to other code."""

import json
import struct

import pytest

import glucli

OLMO = "model:\n  d_model: 1024\n  n_layers: 4\n  n_heads: 8\n  include_bias: false\n"
MEGATRON = (
    "python pretrain_gpt.py --num-layers 4 --hidden-size 1152 --num-attention-heads 9 "
    "--ffn-hidden-size 3072 --micro-batch-size 1 --tensor-model-parallel-size 2"
)
LLAMA = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 1024,
    "intermediate_size": 2816,
    "hidden_act": "swiglu",
}
TABLE = 'ACTIVATIONS = {"swiglu": 1, "xielu": 2}\nkeys = "activation_type", "hidden_act"\n'
RATIO = "d_model: 1024\nn_layers: 4\nn_heads: 8\nmlp_ratio: 4\nactivation: swiglu\n"


@pytest.fixture
def firm(tmp_path):
    def rules_above_note(files, **options):
        for name, text in {"setup.py": "", **files}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text if isinstance(text, str) else json.dumps(text))
        findings = glucli.lint(tmp_path, isolated=True, **options).findings
        assert findings
        return {finding.rule for finding in findings if finding.severity != "note"}

    return rules_above_note


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, {"activation-unknown"}),
        ({"model.py": TABLE}, set()),
        ({"tests/cases.py": TABLE}, {"activation-unknown"}),
        ({"model.py": "xielu = activation_type"}, {"activation-unknown"}),
    ],
)
def test_a_name_that_the_projects_code_spells_out(firm, files, expected):
    assert firm({"run.yaml": OLMO + "  activation_type: xielu\n", **files}) == expected


def test_a_key_that_the_trainer_lacks_marks_a_fork(firm):
    assert firm({"run.yaml": OLMO + "  activation_type: xielu\n  moe_style: soft\n"}) == set()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"train.py": TABLE}, {"activation-unknown"}),
        ({"model.py": TABLE + "class LlamaForCausalLM(Model): ..."}, set()),
        ({"config.json": LLAMA | {"architectures": ["MyModel"]}}, set()),
        ({"config.json": LLAMA | {"intermediate_sise": 64}}, {"activation-unknown", "ignored-key"}),
    ],
)
def test_transformers_is_doubted_only_for_a_class_of_ones_own(firm, files, expected):
    assert firm({"config.json": LLAMA, **files}) == expected


@pytest.mark.parametrize(
    ("flags", "options", "fails"),
    [
        ("", {}, True),
        (" --spec ours.layers spec", {}, False),
        (" --spec ours.layers spec", {"tp": 2}, True),
    ],
)
def test_a_target_that_the_user_gives_is_never_softened(firm, flags, options, fails):
    assert ("tp-indivisible" in firm({"run.sh": MEGATRON + flags}, **options)) == fails


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("width = int(mlp_ratio * dim * 2 / 3)", set()),
        ("width = int(mlp_ratio * dim)", {"gated-width-not-reduced"}),
    ],
)
def test_a_ratio_that_the_code_shrinks(firm, code, expected):
    assert firm({"model.yaml": RATIO, "model.py": code}) == expected


def test_a_ctranslate2_model_is_passed_over_in_a_walk_only(tmp_path):
    (folder := tmp_path / "ct2").mkdir()
    (folder / "model.bin").write_bytes(struct.pack("<IH", 6, 12) + b"WhisperSpec\0" + bytes(64))
    (folder / "config.json").write_text('{"bos_token": "<s>"}')
    walked = glucli.lint(tmp_path, allow_empty=True)
    assert not walked.errors
    assert "CTranslate2" in str(walked.notices)
    assert "CTranslate2" in str(glucli.lint(folder).errors)


def test_a_softened_key_leaves_a_target_unchecked(firm):
    config = {"model_type": "gpt2", "n_embd": 768, "intermediate_size": 2047}
    code = 'class Config:\n    model_type = "gpt2"\n    intermediate_size: int\n'
    files = {"config.json": config, "model.py": code}
    assert firm(files) == set()
    assert firm(files, tp=2) == {"not-checked"}


def test_every_model_of_a_long_evaluation_file_is_checked(firm):
    sound = {"model": {"name": "mpt_causal_lm", "d_model": 512, "n_layers": 2}}
    models = [sound] * 100 + [{"model": sound["model"] | {"n_layers": -1}}]
    assert firm({"eval.yaml": {"models": models}}) == {"invalid-value"}
