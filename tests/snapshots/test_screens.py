"""Each command's screen, with its styles at 80 columns and plain at 140, and its --help."""

import io
import re
from contextlib import redirect_stderr
from importlib import import_module
from pathlib import Path

import msgspec
import pytest

from glucli.cli.app import COMMANDS, run
from glucli.cli.output import progress_bar
from tests.snapshots.corpus import SnapshotText
from tests.support.projects import commit

TESTS = Path(__file__).parents[1]
# What these measure depends on the machine, so they draw a stored report.
REPLAYED = {
    "forward --d 1024 --backward": "snapshots/reports/forward-fresh.json",
    "forward mixture --variant geglu": "snapshots/reports/forward-expert.json",
    "forward smol --layer 11 --input x.npy --expect y.npy": "snapshots/reports/forward-port.json",
    "probe model": "stored/v1/probe.json",
    "probe tinymoe": "snapshots/reports/probe-mixture.json",
    "probe smol --neuron 11:100": "snapshots/reports/probe-neuron.json",
    "diff smol smol.gguf --run": "snapshots/reports/diff-run.json",
    "bench --d 64": "stored/v1/bench.json",
}
SCREENS = [
    "size --d 5120 --tp 8 --quant gptq",
    "size --d 4096 --d-ff 10922 --quant awq,q4_k_m --bandwidth 900",
    "size --d 2048 --experts 64 --top-k 6 --shared-experts 2 --layers 24 --device h100",
    "size samples/swiglu-llama.json --total 2B",
    "size samples/swiglu-llama.json --match relu2 --framework megatron",
    "size samples/moe.json --total 8B --active 1.2B --ep 8 --gpus 8 --zero 1 --device l4",
    "audit samples/swiglu-llama.json",
    "audit samples/naive-4d.yaml",
    "audit hf/gemma3.json",
    "audit hf/unknown-gptq.json --tp 4",
    "audit llama4.json",
    "audit bare",
    "audit halved --verbose",
    "audit mixtral --layers",
    "audit q8.gguf --deep",
    "audit hf/gemma3.json samples/moe.json",
    "audit --build samples/model.py:GPT(Config())",
    "lint samples/swiglu-llama.json",
    "lint hf/gpt2.json hf/gemma3.json",
    "lint hf trainers --statistics",
    "lint samples --show-files",
    "lint samples --show-settings --isolated",
    "diff samples/swiglu-llama.json samples/moe.json",
    "diff base base",
    "diff base base-gptq",
    "diff base tuned",
    "diff base ragged",
    "diff base samples/moe.json",
    "diff dense swapped",
    "pad sharded -o OUTPUT --d-ff 192",
    "pad base -o OUTPUT --tp 2",
    "explain",
    "explain width",
    "explain activations",
    "explain comparison",
    "explain quant-indivisible",
    *REPLAYED,
]
ERRORS = [
    "audit absent.json",
    "explain nothing",
    "pad gptq -o padded --d-ff 1024",
    "size --d 64 --variant swigloo",
    "size --d 64 --group-size 32",
]
_ESCAPE = r"\x1b\[([\d;]*)m"
_STYLES = {"0": "", "1": "bold", "2": "dim", "31": "red", "32": "green", "33": "yellow"}
_STYLES |= {"34": "blue", "35": "magenta", "36": "cyan"}


def legible(text):
    """Write «bold red|text». Any other style, such as a background, may not suit every theme."""

    def spell(escape):
        names = " ".join(_STYLES[code] for code in escape[1].split(";"))
        return f"«{names}|" if names else "»"

    def join(run):
        return f"«{run[1]}|{run[2].replace(f'»«{run[1]}|', '')}»"

    spelt = re.sub(r"«[\w ]+\|»", "", re.sub(_ESCAPE, spell, text))
    return re.sub(r"«([\w ]+)\|([^»]*(?:»«\1\|[^»]*)*)»", join, spelt)


def replay(monkeypatch, command):
    name = command.split()[0]
    kind = getattr(import_module(f"glucli.results.{name}"), name.title())
    report = msgspec.json.decode((TESTS / REPLAYED[command]).read_bytes(), type=kind)
    monkeypatch.setattr(import_module(f"glucli.api.{name}"), name, lambda **_: report)


@pytest.fixture
def at_both_widths(corpus, monkeypatch, snapshot):
    """Hold what `draw(columns)` returns against its snapshot."""
    monkeypatch.chdir(corpus)
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")

    def check(draw):
        shown = []
        for columns, color in ((140, False), (80, True)):
            monkeypatch.setenv("COLUMNS", str(columns))
            if color:
                monkeypatch.setenv("FORCE_COLOR", "1")
            lines = re.sub(_ESCAPE, "", text := draw(columns)).splitlines()
            assert [line for line in lines if len(line) > columns or line.endswith(" ")] == []
            assert "\n\n\n" not in "\n".join(lines)
            shown.append(f"$ COLUMNS={columns}\n{legible(text)}")
        assert "\n".join(shown) == snapshot.use_extension(SnapshotText)

    return check


@pytest.mark.parametrize("command", SCREENS)
def test_screen(glu, at_both_widths, monkeypatch, command):
    if command in REPLAYED:
        replay(monkeypatch, command)
    at_both_widths(lambda columns: glu(*command.replace("OUTPUT", f"new-{columns}").split()).out)


def test_a_change_since_a_revision(glu, at_both_widths, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    sizes = "d_model: 4096\nd_ff: 16384\nn_layers: 32\n"
    commit({"7b.yaml": f"{sizes}activation: gelu\n"})
    Path("7b.yaml").write_text(f"{sizes}activation: swiglu\n")
    at_both_widths(
        lambda _: re.sub(r"against \w{7}", "against HEAD", glu("lint", "--base=HEAD").out)
    )


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("command", ERRORS)
def test_an_error_on_a_terminal(at_both_widths, command):
    def draw(_):
        with redirect_stderr(Terminal()) as terminal:
            assert run(command.split()) == 2
        return terminal.getvalue()

    at_both_widths(draw)


def test_progress(at_both_widths):
    def draw(_):
        with redirect_stderr(Terminal()) as terminal, progress_bar() as report:
            report("Reading weights", 1, 4)
        frames = re.split(r"\r|\n", re.sub(r"\x1b\[(?:\?25.|\d[AK])", "", terminal.getvalue()))
        return next(frame for frame in frames if "25%" in frame) + "\n"

    at_both_widths(draw)


def test_every_command_has_a_screen():
    assert {command.split()[0] for command in SCREENS} == set(COMMANDS)


@pytest.mark.parametrize("command", [f"{name} --help".strip() for name in ("", *COMMANDS)])
def test_help(glu, monkeypatch, snapshot, command):
    narrow = glu(*command.split()).out
    assert not re.search(r"[<{]\w|(?m: $)|.{81}", narrow)
    monkeypatch.setenv("COLUMNS", "140")
    assert glu(*command.split()).out == narrow == snapshot.use_extension(SnapshotText)
