"""Flags reach a job by name, where the type checker can't follow them."""

from importlib import import_module
from inspect import Parameter, signature
from pathlib import Path

import pytest

import glucli
from glucli.cli import lint
from glucli.cli.app import COMMANDS
from glucli.errors import UsageError
from tests.support import weights

CONFIG = Path(__file__).parents[2] / "sample_configs/swiglu-llama.json"


def parameters(module, function):
    return dict(signature(getattr(import_module(f"glucli.{module}"), function)).parameters)


def sides(name):
    """Return the flags that a command hands on, and the job's parameters that they fill."""
    flags, taken = parameters(f"cli.{name}", "command"), parameters(f"api.{name}", name)
    own = lint._OWN if name == "lint" else {"sources", "output_format"}
    supplied = {"progress", "respect_gitignore", "sources", "paths"}
    return (
        {flag: each for flag, each in flags.items() if flag not in own},
        {flag: each for flag, each in taken.items() if flag not in supplied},
    )


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_and_its_job_take_the_same_names(name):
    flags, taken = sides(name)
    assert flags.keys() == taken.keys()
    assert all(each.kind is not Parameter.POSITIONAL_ONLY for each in taken.values())


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_and_its_job_have_the_same_defaults(name):
    flags, taken = sides(name)
    for flag, each in flags.items():
        if each.default is None:  # It is left out, so the job needs a default of its own.
            assert taken[flag].default is not Parameter.empty, flag
        elif flag not in ("widths", "workloads"):  # These are split at their commas first.
            assert each.default == taken[flag].default, flag


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("audit CONFIG --device cuda", "--deep"),
        ("audit CONFIG --group-size 64", "--quant"),
        ("audit CONFIG --config glu.toml --isolated", "--isolated"),
        ("lint CONFIG --config glu.toml --isolated", "--isolated"),
        ("lint CONFIG --show-files --show-settings", "--show-files"),
        ("lint CONFIG --show-files --statistics", "--statistics"),
        ("lint CONFIG --show-settings -o out.toml", "--output"),
        ("lint CONFIG --stdin-filename a.json", "--stdin-filename"),
        ("lint CONFIG --select width-unaligned --ignore width-unaligned", "--ignore"),
        ("lint CONFIG --show-settings --base HEAD", "--base"),
        ("lint CONFIG --show-settings --format sarif", "--format"),
        ("lint CONFIG --show-files --format json", "--format"),
        ("lint CONFIG --quiet --verbose", "--verbose"),
        ("diff CONFIG CONFIG --text a.txt", "--run"),
        ("diff CONFIG CONFIG --verbose", "--build"),
        ("forward --d 64 --verbose", "--build"),
        ("size CONFIG --verbose", "--build"),
        ("size CONFIG --ep 4", "--ep"),
        ("size --d 512 --group-size 64", "--quant"),
        ("size --d 512 --ep 4", "--experts"),
        ("size --d 512 --build", "--build"),
        ("pad CONFIG -o padded --group-size 64", "--quant"),
        ("forward --d 64 --build", "--build"),
        ("bench --d 64 --workloads decode --tokens 64", "--tokens"),
    ],
)
def test_flags_that_make_no_sense_together_are_refused(glu, command, named):
    outcome = glu(*(CONFIG if word == "CONFIG" else word for word in command.split()))
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert named in outcome.err


@pytest.mark.parametrize(
    "idle", [{"stdin_filename": "a.json"}, {"select": ["ignored-key"], "ignore": ["ignored-key"]}]
)
def test_python_refuses_them_too(idle):
    with pytest.raises(UsageError):
        glucli.lint(CONFIG, **idle)


def test_a_format_from_the_environment_conflicts_with_no_flag(glu, monkeypatch):
    monkeypatch.setenv("GLU_FORMAT", "github")
    for flags in ("--show-files", "--show-settings", "--color always"):
        assert glu("lint", CONFIG, *flags.split()).status == 0


def test_a_seed_is_refused_where_nothing_is_random(glu, tmp_path):
    weights.save(tmp_path / "model", weights.dense(layers=1))
    outcome = glu("forward", tmp_path / "model", "--input", "x.npy", "--seed", 1)
    assert (outcome.status, outcome.err.split()[1]) == (2, "--seed")


@pytest.mark.parametrize(
    "line",
    ["size --d 512 --gpus 1 --zero 2", "size --d 512 --recompute --kernel fused"],
)
def test_a_real_setup_is_accepted_though_one_flag_changes_no_figure(glu, line):
    *without, _, _ = words = line.split()
    assert (
        glu(*words, "--format", "json").json["per_device"]
        == (glu(*without, "--format", "json").json["per_device"])
    )
