"""Each command's screen, with its styles at 80 columns and plain at 140, and its --help."""

import re
from importlib import import_module
from pathlib import Path

import msgspec
import pytest

from glucli.cli.app import COMMANDS
from tests.snapshots.corpus import SnapshotText

STORED = Path(__file__).parents[1] / "stored/v1"
SCREENS = [
    "size samples/moe.json --total 8B --active 1.2B --ep 8 --gpus 8 --zero 1 --device l4",
    "audit halved --verbose",
    "audit hf/gemma3.json samples/moe.json",
    "lint hf/gpt2.json hf/gemma3.json",
    "diff dense swapped",
    "pad sharded -o OUTPUT --d-ff 192",
    "explain width",
    # What these measure depends on the machine, so they draw a stored report.
    "forward --d 64",
    "probe model",
    "bench --d 64",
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


def replay(monkeypatch, name):
    kind = getattr(import_module(f"glucli.results.{name}"), name.title())
    report = msgspec.json.decode((STORED / f"{name}.json").read_bytes(), type=kind)
    monkeypatch.setattr(import_module(f"glucli.api.{name}"), name, lambda **_: report)


@pytest.mark.parametrize("command", SCREENS)
def test_screen(glu, corpus, monkeypatch, snapshot, command):
    monkeypatch.chdir(corpus)
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    if (name := command.split()[0]) in ("forward", "probe", "bench"):
        replay(monkeypatch, name)
    shown = []
    for columns, color in ((140, False), (80, True)):
        monkeypatch.setenv("COLUMNS", str(columns))
        if color:
            monkeypatch.setenv("FORCE_COLOR", "1")
        typed = command.replace("OUTPUT", f"padded-{columns}")
        outcome = glu(*typed.split())
        lines = re.sub(_ESCAPE, "", outcome.out).splitlines()
        assert [line for line in lines if len(line) > columns or line.endswith(" ")] == []
        shown.append(f"$ COLUMNS={columns} glu {typed}\n{legible(outcome.out)}{outcome.err}")
    assert "\n".join(shown) == snapshot.use_extension(SnapshotText)


def test_every_command_has_a_screen():
    assert {command.split()[0] for command in SCREENS} == set(COMMANDS)


@pytest.mark.parametrize("command", [f"{name} --help".strip() for name in ("", *COMMANDS)])
def test_help(glu, monkeypatch, snapshot, command):
    narrow = glu(*command.split()).out
    assert not re.search(r"[<{]\w|(?m: $)|.{81}", narrow)
    monkeypatch.setenv("COLUMNS", "140")
    assert glu(*command.split()).out == narrow == snapshot.use_extension(SnapshotText)
