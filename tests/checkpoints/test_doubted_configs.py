"""A doubt about one thing in a config must not hide what the tensors show about another."""

import json

import pytest

import glucli
from glucli.errors import UsageError
from tests.support.checkpoints import write_checkpoint
from tests.support.headers import D, config, gated, in_layers

TENSORS = in_layers(gated(128))
CODE = {"auto_map": {"AutoModel": "modeling.Other"}}


def found(folder, tensors, declared, **flags):
    (report,) = glucli.audit(write_checkpoint(folder, tensors, declared), **flags).models
    quiet = ("width-unaligned", "gated-width-not-reduced")
    return {(each.rule, each.severity) for each in report.findings if each.rule not in quiet}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            {"intermediate_size": 128.5, "num_hidden_layers": 3},
            {("invalid-value", "error"), ("layer-count-mismatch", "warning")},
        ),
        ({"intermediate_size": 128.5}, {("invalid-value", "error")}),
        ({"ffn_novelty": 3, "intermediate_size": 256}, {("shape-mismatch", "warning")}),
        ({"ffn_novelty": 3}, set()),
        ({"model_type": "never_seen", "intermediate_size": 96}, {("shape-mismatch", "note")}),
        (CODE | {"intermediate_size": 256}, {("shape-mismatch", "note")}),
    ],
)
def test_sizes_are_compared_despite_a_doubt(tmp_path, keys, expected):
    assert found(tmp_path, TENSORS, config(**{"intermediate_size": 128} | keys)) == expected


@pytest.mark.parametrize("tensors", [{}, {"model.embed_tokens.weight": (10, D)}])
def test_weights_in_which_transformers_finds_no_ffn(tmp_path, tensors):
    expected = {("missing-tensor", "error")}
    assert found(tmp_path, tensors, config(intermediate_size=128)) == expected


@pytest.mark.parametrize("tensors", [TENSORS, {"conv.weight": (8, 8, 3, 3)}])
def test_a_bare_checkpoint_does_not_pass_a_target(tmp_path, tensors):
    assert found(tmp_path, tensors, None, tp=2) == {("not-checked", "warning")}


@pytest.mark.parametrize(
    ("declared", "is_error"),
    [
        ({"_class_name": "FluxTransformer2DModel", "_diffusers_version": "0.30.0"}, True),
        ({"model_type": "novel", "hidden_size": 512, "num_attention_heads": 4}, True),
        ({"model_type": "mamba"}, False),
    ],
)
def test_an_audit_that_could_read_no_ffn_is_an_error(tmp_path, declared, is_error):
    (tmp_path / "config.json").write_text(json.dumps(declared))
    assert bool(glucli.audit(tmp_path).models[0].error) == is_error


def test_audit_refuses_a_group_size_with_nothing_quantized(tmp_path):
    with pytest.raises(UsageError, match="--group-size needs"):
        found(tmp_path, TENSORS, config(intermediate_size=128), group_size=64)
