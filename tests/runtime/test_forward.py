import json
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import glucli
from glucli.ffn.variants import VARIANTS
from glucli.nn import ACTIVATIONS
from tests.support.runnable import DEVICES

DTYPES = ["float32", "bfloat16", "float16", "float64"]


def run(*source, **options):
    return glucli.forward(*source, **{"device": "cpu"} | options)


def test_the_report_has_the_figures_worked_out_by_hand(glu):
    outcome = glu("forward", "--d", 64, "--tokens", 3, "--backward", "--format", "json")
    figures = {
        "params": 3 * 64 * 256,
        "flops": 3 * 6 * 64 * 256,
        "saved_bytes": 3 * (64 + 4 * 256) * 4,
        "backward_flops": 3 * 12 * 64 * 256,
    }
    assert outcome.status == 0
    assert outcome.json["schema_version"] == 1
    assert outcome.json["predicted"] == outcome.json["measured"] == figures
    assert [step["shape"][1] for step in outcome.json["steps"]] == [64, 256, 256, 256, 256, 64]


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_predictions_equal_measurements_for_every_variant(dtype, bias):
    for variant in VARIANTS:
        result = run(d=12, d_ff=20, variant=variant, bias=bias, dtype=dtype, backward=True)
        assert result.predicted == result.measured, variant


@pytest.mark.parametrize("activation", sorted(set(ACTIVATIONS) - {"xielu"}))
@pytest.mark.slow
def test_predictions_equal_measurements_for_every_other_activation(activation):
    for variant in ("swiglu",) if activation == "clamped_swiglu" else ("swiglu", "gelu"):
        result = run(d=12, d_ff=20, variant=variant, activation=activation, backward=True)
        assert result.predicted == result.measured, variant


@given(
    d=st.integers(1, 9),
    d_ff=st.integers(1, 9),
    tokens=st.integers(1, 4),
    variant=st.sampled_from(list(VARIANTS)),
    bias=st.booleans(),
)
def test_predictions_hold_at_any_size(**options):
    result = run(backward=True, **options)
    assert result.predicted == result.measured


@pytest.mark.parametrize("options", [{"beta": 2.0}, {"learn_beta": True}, {"gate_bias": 0.1}])
def test_predictions_follow_the_options_for_fresh_weights(options):
    result = run(d=8, backward=True, **options)
    assert result.predicted == result.measured != run(d=8, backward=True).measured


def test_a_network_that_costs_more_than_predicted_exits_1(glu, monkeypatch):
    monkeypatch.setattr(torch.nn.SiLU, "forward", lambda _, z: z * torch.sigmoid(z))
    outcome = glu("forward", "--d", 8, "--backward")
    assert outcome.status == 1
    assert [row.split()[0] for row in outcome.out.splitlines() if "DIFFERS" in row] == ["Saved"]


def test_the_gated_variance_grows_with_the_fourth_power_of_the_scale():
    steps = {step.name: step for step in run(d=512, tokens=256).steps}
    hidden = steps["hidden"]
    measured = hidden.variance_at_half_scale, hidden.variance, hidden.variance_at_double_scale
    assert steps["gate"].variance == pytest.approx(1, rel=0.03)
    assert measured == pytest.approx((0.018, 0.355, 7.0), rel=0.05)
    assert run(d=512, tokens=256, init_scale=2).steps[-2].variance == pytest.approx(measured[2])


def test_a_config_gives_fresh_weights_of_its_shape(tmp_path):
    config = tmp_path / "model.yaml"
    config.write_text("d_model: 16\nd_ff: 40\nactivation: geglu\nn_layers: 2\n")
    result = run(config)
    assert (result.weights, result.variant, result.measured.params) == ("fresh", "geglu", 1920)


def test_the_seed_decides_the_output_and_leaves_the_callers_alone(tmp_path):
    state = torch.get_rng_state()
    for name, seed in {"a": 1, "b": 1, "c": 2}.items():
        run(d=8, seed=seed, output=tmp_path / name)
    a, b, c = (load_file(tmp_path / name)["y"] for name in "abc")
    assert torch.equal(a, b)
    assert not torch.equal(a, c)
    assert torch.equal(state, torch.get_rng_state())


def test_an_overflow_is_named_and_the_json_stays_valid(glu):
    outcome = glu("forward", "--d", 64, "--init-scale", 900, "--dtype", "fp16", "--format", "json")
    report = json.loads(outcome.out, parse_constant=pytest.fail)
    assert report["notes"] == ["In float16, NaN or infinity first appears in h = act(gate) ⊙ up."]


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"y": torch.ones(2, 8)}, "has no tensor x; it holds y"),
        ({"x": torch.ones(2, 9)}, "[2, 9], not [tokens, 8]"),
        ({"x": torch.ones(0, 8)}, "x holds no values"),
        ({"x": torch.ones(8)}, "[8], not [tokens, 8]"),
        ({"x": torch.ones(2, 8, dtype=torch.long)}, "x is I64"),
    ],
)
def test_an_unusable_input_is_refused(glu, tmp_path, tensors, message):
    save_file(tensors, tmp_path / "x.safetensors")
    outcome = glu("forward", "--d", 8, "--input", tmp_path / "x.safetensors")
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_the_output_never_replaces_the_input(glu, tmp_path):
    x, link = tmp_path / "x.safetensors", tmp_path / "link.safetensors"
    save_file({"x": torch.ones(2, 8)}, x)
    link.symlink_to(x)
    assert glu("forward", "--d", 8, "--input", x, "--output", link).status == 2
    assert list(load_file(x)) == ["x"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give a config or a checkpoint"),
        ("--d 0", "--d must be at least 1"),
        ("--d 8 --tokens 0", "--tokens must be at least 1"),
        ("--d 8 --layer 0", "--layer can't be used with --d"),
        ("model --d 8", "--d can't be used with a SOURCE"),
        ("--d 8 --dtype int4", "unknown dtype"),
        ("--d 8 --beta nan", "--beta must be"),
        ("--d 8 --variant relu --gate-bias 1", "needs a gate"),
        ("--d 4000000", "free; try fewer --tokens"),
        ("--d 4096 --tokens 2000000000", "free; try fewer --tokens"),
    ],
)
def test_bad_usage_is_one_line(glu, arguments, message):
    outcome = glu("forward", *arguments.split())
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert message in outcome.err


@pytest.mark.parametrize("command", ["forward", "bench"])
def test_without_torch_the_answer_says_how_to_get_it(command):
    script = "import sys; sys.modules['torch'] = None; from glucli.__main__ import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, command, "--d", "8"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "[torch]" in done.stderr


@pytest.mark.parametrize("device", DEVICES)
def test_a_gpu_gives_the_cpus_output_at_the_predicted_cost(tmp_path, device):
    for variant in VARIANTS:
        for name in ("cpu", device):
            result = run(d=64, variant=variant, backward=True, device=name, output=tmp_path / name)
            assert result.predicted == result.measured, variant
        on_cpu, on_gpu = (load_file(tmp_path / name)["y"] for name in ("cpu", device))
        torch.testing.assert_close(on_gpu, on_cpu, atol=1e-4, rtol=1e-4)
