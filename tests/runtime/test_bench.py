"""The verdicts are tested on made-up samples, since real times differ from run to run."""

import random

import pytest
import torch

import glucli
from glucli.api.bench_verdicts import judge, recommend
from glucli.ffn.candidates import Candidate, default_widths
from glucli.ffn.variants import VARIANTS
from glucli.runtime import timing
from tests.support.runnable import DEVICES

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def small_pool(monkeypatch):
    monkeypatch.setattr(timing, "_POOL_BYTES", 2**22)


def verdict(seconds, *, noise=0.01, rounds=9, plain=None, seed=0):
    """Judge widths whose true times are `seconds`, against a plain network's."""
    draw, first = random.Random(seed), next(iter(seconds))
    units = [Candidate(VARIANTS["swiglu"], 4096, width) for width in seconds]
    units.append(Candidate(VARIANTS["gelu"], 4096, first * 3 // 2))
    times = [*seconds.values(), plain or seconds[first]]
    races = [[time * draw.lognormvariate(0, noise) for _ in range(rounds)] for time in times]
    return judge("prefill", 64, units, races)


def test_a_clearly_faster_width_is_recommended():
    found = verdict({10922: 1.3, 11008: 1.0})
    assert recommend([found]) == 11008
    assert found.wins[0].gain == pytest.approx(0.23, abs=0.02)


@pytest.mark.parametrize(
    ("seconds", "options"),
    [
        pytest.param({10922: 1.1, 11008: 1.0}, {"noise": 0.3}, id="within-the-spread"),
        pytest.param({10922: 1.3, 11008: 1.0}, {"rounds": 4}, id="too-few-rounds"),
        pytest.param({10922: 1.01, 11008: 1.0}, {"noise": 0}, id="too-small-to-matter"),
        pytest.param({5504: 0.5, 11008: 1.0}, {}, id="quicker-only-by-doing-less"),
        pytest.param({5504: 0.9, 11008: 1.0}, {}, id="quicker-only-per-weight"),
    ],
)
def test_nothing_is_recommended(seconds, options):
    assert recommend([verdict(seconds, **options)]) is None


def test_a_width_that_loses_another_workload_is_not_recommended():
    assert recommend([verdict({10922: 1.3, 11008: 1}), verdict({10922: 1, 11008: 1.3})]) is None


@pytest.mark.parametrize(("aligned_seconds", "expected"), [(1.025, None), (1.3, 10922)])
def test_an_unaligned_width_must_beat_the_aligned_ones(aligned_seconds, expected):
    seconds = {10922: 1.0, 11008: aligned_seconds, 11264: 1.075}
    found = verdict(seconds, noise=0)
    assert (10922, 11264) in {(win.faster, win.slower) for win in found.wins}
    assert recommend([found], seconds) == expected


@pytest.mark.parametrize("rounds", [5, 8, 20])
def test_pure_noise_seldom_yields_a_recommendation(rounds):
    equal = {10922: 1.0, 11008: 1.0, 11264: 1.0}
    runs = [verdict(equal, noise=0.2, rounds=rounds, seed=seed) for seed in range(400)]
    assert sum(recommend([run]) is not None for run in runs) <= 20


@pytest.mark.parametrize(("plain", "faster"), [(0.8, "plain"), (1.0, None), (1.25, "gated")])
def test_structures_are_compared_at_equal_parameters(plain, faster):
    found = verdict({11008: 1.0}, plain=plain)
    assert found.faster_structure == faster
    assert found.gated_over_plain == pytest.approx(1 / plain, rel=0.02)


@pytest.mark.parametrize(
    ("d", "variant", "widths"),
    [(4096, "swiglu", [11008, 10922, 11264]), (128, "swiglu", [341, 384]), (1, "gelu", [4, 8])],
)
def test_default_widths_stay_near_parity(d, variant, widths):
    assert default_widths(d, VARIANTS[variant]) == widths


def test_each_call_runs_on_weights_that_the_last_did_not_touch():
    unit = Candidate(VARIANTS["swiglu"], 16, 40)
    runner = timing.Runner(unit, "decode", 1, timing.Pool([unit], CPU, torch.float32))
    addresses = []
    runner.network.up.register_forward_hook(lambda up, *_: addresses.append(up.weight.data_ptr()))
    runner.time(calls=50)
    assert len(set(addresses)) == 50


def test_candidates_are_warmed_up_and_interleaved():
    calls = []

    class Recorder(str):
        def time(self, count=1):
            calls.append(self)
            return 1.0

    runners = [Recorder(name) for name in "abc"]
    samples = timing.race(runners, timing.Plan(1, 0.1), 3600, 3600, lambda: None)
    rounds = [tuple(calls[at : at + 3]) for at in range(0, len(calls), 3)]
    assert all(sorted(order) == ["a", "b", "c"] for order in rounds)
    assert len(set(rounds)) > 1
    assert len(samples[0]) == len(rounds) - 1


def test_a_fixed_wait_on_each_call_is_not_taken_for_a_slow_device(monkeypatch):
    def pretend(runner):
        return 0.03 + 1e-7 * runner.network.up.weight.numel()

    monkeypatch.setattr(timing.Runner, "time", pretend)
    units = [Candidate(VARIANTS["swiglu"], 64, 4096)] * 4
    plan = timing.plan(units, "decode", timing.Pool(units, CPU, torch.float32), 1, None)
    assert plan.round_seconds < 1


def test_the_report_has_one_entry_for_each_width(glu):
    arguments = ["--widths", "96, 64", "--seconds", 0.5, "--tokens", 4, "--device", "cpu"]
    report = glu("bench", "--d", 32, *arguments, "--format", "json").json
    assert (report["schema_version"], report["device"]) == (1, "cpu")
    assert [result["d_ff"] for result in report["results"]] == [96, 64]
    assert report["counterpart"]["params"] == report["results"][0]["params"] == 3 * 32 * 96
    timings = report["results"][0]["timings"]
    assert report["results"][0]["seconds"] == timings["decode"]["seconds"] > 0
    work = {name: each["flops_per_second"] * each["seconds"] for name, each in timings.items()}
    token = 6 * 32 * 96
    assert work == pytest.approx({"decode": token, "prefill": 4 * token, "training": 12 * token})


def test_the_screen_fits_80_columns(glu):
    out = glu("bench", "--d", 32, "--seconds", 0.3, "--tokens", 2).out
    assert all(word in out for word in ("Decode", "Prefill", "Training", "GB/s"))
    assert max(map(len, out.splitlines())) <= 80


def test_a_workload_too_slow_to_time_is_left_out_and_said_so(monkeypatch):
    def plan(units, workload, *_):
        return timing.Plan(1, 500 if workload == "training" else 0)

    monkeypatch.setattr(timing, "plan", plan)
    result = glucli.bench(8, seconds=0.1, workloads=["training", "decode"])
    assert [each.workload for each in result.workloads] == ["decode"]
    assert "Training is too slow here to time; try --seconds" in result.notes[0]


def test_time_is_kept_back_for_a_slow_workload(monkeypatch):
    clock, calls = [0.0], {(1, False): 0.03, (16, False): 0.4, (16, True): 1.4}

    def pretend(runner, count=1):
        clock[0] += count * (seconds := calls[len(runner.x), runner.training])
        return seconds

    def plan(units, workload, *_):
        tokens = 1 if workload == "decode" else 16
        return timing.Plan(tokens, len(units) * calls[tokens, workload == "training"])

    monkeypatch.setattr(timing.Runner, "time", pretend)
    monkeypatch.setattr(timing, "plan", plan)
    for module in ("api.bench", "runtime.timing"):
        monkeypatch.setattr(f"glucli.{module}.perf_counter", lambda: clock[0])
    result = glucli.bench(8, widths=[16, 24, 32])
    assert [each.workload for each in result.workloads] == ["decode", "prefill", "training"]
    assert clock[0] < 21


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--d 0", "--d must be at least 1"),
        ("--d 8 --widths 8,big", "takes numbers"),
        ("--d 8 --widths 8,0", "--widths must be at least 1"),
        ("--d 8 --workloads train", "did you mean training"),
        ("--d 8 --seconds 0", "--seconds must be at least"),
        ("--d 4000000", "free; try a smaller"),
    ],
)
def test_bad_usage_is_one_line(glu, arguments, message):
    outcome = glu("bench", *arguments.split())
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert message in outcome.err


@pytest.mark.parametrize("device", DEVICES)
def test_a_gpu_runs_every_workload(device):
    result = glucli.bench(256, seconds=5, tokens=16, device=device)
    assert result.device == device
    assert list(result.results[0].timings) == ["decode", "prefill", "training"]
