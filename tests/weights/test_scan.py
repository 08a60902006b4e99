"""What `glu audit --deep` finds, and what it leaves alone."""

import json

import pytest
import torch

from glucli.api.subjects import open_subject
from glucli.results.scan import Scan
from glucli.rules.catalogue import all_rules
from glucli.weights.engine import Engine
from glucli.weights.scan import scan_weights
from tests.support import weights
from tests.support.weights import MATRICES, expert_name, name

NAN, INF = float("nan"), float("inf")


@pytest.fixture
def deep(glu, tmp_path):
    """Audit tensors or a path, and return each finding as `severity rule: message; help`."""

    def call(source):
        path = weights.save(tmp_path / "model", source) if isinstance(source, dict) else source
        outcome = glu("audit", "--deep", path, "--format", "json")
        (model,) = json.loads(outcome.out, parse_constant=pytest.fail)["models"]
        assert model["error"] is None
        assert outcome.status == any(f["severity"] != "note" for f in model["findings"])
        findings = (f for f in model["findings"] if all_rules()[f["rule"]].on is Scan)
        return ["{severity} {rule}: {message}; {help}".format(**f) for f in findings]

    return call


def scan(path):
    return scan_weights(open_subject(path).reading.weights, Engine())


def channel(tensors, layer, matrix):
    weight = tensors[name(layer, matrix)]
    return weight.T if matrix == "down" else weight


@pytest.mark.parametrize(
    "repository",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "google/flan-t5-small",
        "openai-community/gpt2",
        "google-bert/bert-base-uncased",
    ],
)
def test_released_models_are_read_whole_and_get_no_warning(deep, real_model, repository):
    folder = real_model(repository)
    assert all(finding.startswith("note") for finding in deep(folder))
    assert scan(folder).values_read == open_subject(folder).reading.model.params


def test_figures_are_those_of_torch(tmp_path):
    tensors = weights.dense(2, 700, 900)
    layer = scan(weights.save(tmp_path, tensors)).layers[1]
    own = {matrix: tensors[name(1, matrix)] for matrix in MATRICES}
    assert layer.rms == pytest.approx({m: w.square().mean().sqrt().item() for m, w in own.items()})
    assert layer.max_abs == max(weight.abs().max().item() for weight in own.values())


@pytest.mark.parametrize("value", [NAN, INF, -INF])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float8_e5m2])
def test_a_single_bad_value_is_found_and_placed(deep, value, dtype):
    tensors = weights.dense(3, 600, 960)
    tensors[name(2, "down")][599, 17] = value
    (finding,) = deep(weights.cast(tensors, dtype))
    assert finding.startswith("error non-finite-weights: 1 value is NaN or infinite in layer 2")
    assert "model.layers.2.mlp.down_proj.weight, at [599, 17]" in finding


@pytest.mark.parametrize(
    ("tensors", "key"),
    [
        (lambda: weights.dense(biases=True), name(1, "up", "bias")),
        (weights.sparse, weights.router_name(1)),
        (
            lambda: weights.quantized(weights.dense(2, 64, 64), weights.gptq),
            name(1, "up", "scales"),
        ),
        (lambda: weights.quantized(weights.dense(2, 64, 64), weights.awq), name(1, "up", "scales")),
        (
            lambda: weights.quantized(weights.fused(weights.dense()), weights.fp8),
            name(1, "gate_up", "weight_scale_inv"),
        ),
    ],
)
def test_a_bad_bias_router_or_scale_is_one_value(deep, tensors, key):
    tensors = tensors()
    assert deep(tensors) == []
    tensors[key][(0,) * tensors[key].ndim] = NAN
    (finding,) = deep(tensors)
    assert finding.startswith("error non-finite-weights: 1 value is NaN or infinite in layer 1")
    assert key in finding


def test_a_bad_scale_inside_a_gguf_block(deep, tmp_path):
    path = weights.save_gguf(tmp_path / "a.gguf", weights.dense())
    assert deep(path) == []
    path.write_bytes(path.read_bytes()[:-34] + b"\x00\x7e" + bytes(32))
    (finding,) = deep(path)
    assert "32 values are NaN or infinite in layer 3" in finding


def test_values_that_are_not_decoded_are_not_checked(deep, glu, tmp_path):
    def hqq(weight):
        codes = torch.ones(weight.numel() // 128, 64, dtype=torch.uint8)
        scales = torch.ones(weight.numel() // 64, 1)
        return {"W_q": codes, "scale": scales, "shape": torch.tensor(weight.shape)}, None

    tensors = weights.quantized(weights.dense(), hqq)
    outcome = glu("audit", "--deep", weights.save(tmp_path, tensors), "--format", "json")
    (finding,) = (f for f in outcome.json["models"][0]["findings"] if f["severity"] != "note")
    assert (outcome.status, finding["rule"]) == (1, "not-checked")
    assert "786K weights in 12 matrices are stored as HQQ" in finding["message"]
    tensors[name(0, "up", "scale")][3] = INF
    assert "non-finite-weights" in deep(tensors)[0]


def test_reading_no_value_is_no_pass(glu, tmp_path):
    def ternary(weight):
        return {"weight": weight[::4].to(torch.uint8), "weight_scale": torch.ones(1)}, None

    weights.save(tmp_path, weights.quantized(weights.dense(), ternary))
    outcome = glu("audit", "--deep", tmp_path, "--format", "json")
    assert outcome.status == 1
    assert [f["rule"] for f in outcome.json["models"][0]["findings"]] == ["not-checked"]


def test_experts_that_copy_another(deep):
    tensors = weights.sparse()
    for copy in (5, 7):
        tensors[expert_name(1, copy, "up")] = tensors[expert_name(1, 2, "up")]
    assert deep(tensors) == []
    for copy in (5, 7):
        tensors |= {expert_name(1, copy, m): tensors[expert_name(1, 2, m)] for m in MATRICES}
    (finding,) = deep(tensors)
    assert finding.startswith("warning copied-experts: 2 experts are copies of another")
    assert "experts.5.up_proj.weight, which repeats expert 2" in finding


def test_a_zeroed_expert(deep):
    tensors = weights.sparse()
    for matrix in MATRICES:
        tensors[expert_name(1, 10, matrix)].zero_()
    (finding,) = deep(tensors)
    assert finding.startswith(
        "error zero-weights: gate, up and down weights are all zero in expert 10 of layer 1"
    )


@pytest.mark.parametrize(
    ("matrix", "layers", "severity"),
    [("down", [1, 3], "warning"), ("down", range(4), "error"), ("gate", [1], "error")],
)
def test_only_fresh_identity_layers_are_less_than_an_error(deep, matrix, layers, severity):
    tensors = weights.dense(biases=True)
    tensors[name(0, "up", "bias")].zero_()
    for layer in layers:
        tensors[name(layer, matrix)].zero_()
    (finding,) = deep(tensors)
    assert finding.startswith(f"{severity} zero-weights")


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize(("count", "severity"), [(3, "note"), (128, "note"), (129, "warning")])
def test_dead_channels(deep, matrix, count, severity):
    tensors = weights.dense()
    channel(tensors, 2, matrix)[40 : 40 + count] = 0
    (finding,) = deep(tensors)
    assert finding.startswith(f"{severity} dead-channels: {count} channels are dead in layer 2")
    assert f"the {matrix} weights of channels 40-" in finding


def test_tiny_channels_are_not_dead_even_when_their_squares_are_zero(deep):
    tensors = weights.dense()
    tensors[name(0, "up")][:200] *= 1e-30
    (finding,) = deep(tensors)
    assert finding.startswith("note dead-channels: 200 channels are nearly zero in layer 0")


def test_padding_and_two_in_four_sparsity_are_not_dead_channels(deep, tmp_path):
    tensors = weights.dense()
    for layer in range(4):
        for matrix in MATRICES:
            tensors[name(layer, matrix)].view(-1, 4)[:, :2] *= matrix == "down"
            channel(tensors, layer, matrix)[1:128:2] = 0
    assert deep(tensors) == []
    assert [layer.padding_channels for layer in scan(tmp_path / "model").layers] == [64] * 4


@pytest.mark.parametrize(("value", "found"), [(65504, 0), (-70000, 1), (3e38, 1)])
def test_values_beyond_fp16(deep, value, found):
    tensors = weights.dense()
    tensors[name(1, "gate")][5, 6] = value
    expected = "warning fp16-unsafe-weights: 1 value exceeds float16's 65,504 in layer 1"
    assert [finding.partition(";")[0] for finding in deep(tensors)] == [expected] * found


def test_a_matrix_too_small_for_fp16(deep):
    tensors = weights.dense()
    tensors[name(1, "up")] *= 1e-6
    assert deep(tensors)[0].startswith("note fp16-unsafe-weights: up weights are too small")


def test_an_outlying_layer_is_marked_under_the_plot(glu, tmp_path):
    tensors = weights.dense(8, 32, 64)
    tensors[name(5, "down")] *= 10
    lines = glu("audit", "--deep", weights.save(tmp_path, tensors)).out.splitlines()
    (marks,) = [text for text in lines if "outlying:" in text]
    assert marks.rstrip().endswith("outlying: layer 5")
    assert lines[lines.index(marks) - 1][marks.index("^")] == "▇"
