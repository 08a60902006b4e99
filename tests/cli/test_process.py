"""What only a real process shows: its imports, its pipes and its locale."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import glucli
from glucli.cli.app import COMMANDS
from tests.support.checkpoints import write_safetensors

ROOT = Path(__file__).parents[2]
HEAVY = {"torch", "numpy", "transformers", "huggingface_hub", "safetensors", "gguf"}


def glu_process(*arguments, python=("-m", "glucli"), **options):
    command = [sys.executable, *python, *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run(command, cwd=ROOT, text=True, check=False, **streams | options)


@pytest.mark.parametrize("line", ["--help", "size --d 4096", "audit {}", "lint sample_configs"])
def test_the_light_commands_import_nothing_heavy(tmp_path, line):
    shapes = {"h.0.mlp.up_proj.weight": (256, 64), "h.0.mlp.down_proj.weight": (64, 256)}
    write_safetensors(path := tmp_path / "model.safetensors", shapes)
    arguments = [word.format(path) for word in line.split()]
    done = glu_process(*arguments, python=("-X", "importtime", "-m", "glucli"))
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert done.returncode < 2
    assert "typer" in imported
    assert not imported & HEAVY


@pytest.mark.parametrize("line", ["forward --d 64", "bench --d 64"])
def test_a_missing_extra_is_one_line(line):
    without_torch = (
        "import sys; sys.modules['torch'] = None; from glucli.__main__ import main; main()"
    )
    done = glu_process(*line.split(), python=("-c", without_torch))
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "[torch]" in done.stderr


BASE_INSTALL = f"""
import sys
sys.modules.update(dict.fromkeys({sorted(HEAVY)} + ["psutil"]))
import glucli
from glucli.cli.app import run
assert all(callable(getattr(glucli, name)) for name in glucli.__all__)
for line in sys.argv[1:]:
    assert run(line.split()) == 2, line
"""


def test_the_base_install_names_the_extra_that_each_job_needs(tmp_path):
    shapes = {"up_proj": (256, 64), "gate_proj": (256, 64), "down_proj": (64, 256)}
    tensors = {f"model.layers.0.mlp.{name}.weight": shape for name, shape in shapes.items()}
    write_safetensors(tmp_path / "model.safetensors", tensors)
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    extras = {
        "audit {0} --deep": "torch",
        "lint {0} --build": "torch",
        "diff {0} {0}": "torch",
        "pad {0} -o {0}-wider --d-ff 512": "torch",
        "diff {0} {0} --run": "probe",
        "probe {0}": "probe",
    }
    done = glu_process(*(line.format(tmp_path) for line in extras), python=("-c", BASE_INSTALL))
    assert done.returncode == 0, done.stderr
    assert re.findall(r"(?m)^error: .* in the (\w+) extra", done.stderr) == [*extras.values()]


SOUND = "lint sample_configs/swiglu-llama.json"


@pytest.mark.parametrize(
    ("line", "status"),
    [("--help", 0), (SOUND, 0), (f"{SOUND} --format sarif", 0), ("lint sample_configs", 1)],
)
def test_a_closed_pipe_is_quiet_and_changes_no_status(line, status):
    reader, writer = os.pipe()
    os.close(reader)
    done = glu_process(*line.split(), stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (status, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("line", ["--version", SOUND, f"{SOUND} --format sarif"])
def test_a_full_disk_is_one_line(line):
    with open("/dev/full", "w") as full:
        done = glu_process(*line.split(), stdout=full)
    assert (done.returncode, done.stderr) == (2, "error: stdout: no space left on device\n")


def test_output_may_be_stdout_or_nowhere():
    assert glu_process(*SOUND.split(), "-o", "-").stdout.startswith("Checked 1")
    done = glu_process(*SOUND.split(), "-o", os.devnull)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize("line", ["size --d 4096", "audit sample_configs/moe.json", "explain silu"])
def test_an_ascii_locale_still_reads(line):
    done = glu_process(*line.split(), env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, "")
    assert "?" not in done.stdout


def test_version(glu):
    assert glu("--version").out == f"glu {glucli.__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_help_has_an_example(glu, command):
    assert f"glu {command}" in glu(command, "--help").out.partition("Example")[2]


def test_a_mistyped_command_gets_a_suggestion(glu):
    outcome = glu("audti")
    assert outcome.status == 2
    assert "audit" in outcome.err


@pytest.mark.parametrize(
    ("typed", "offered"), [("glu au", "audit"), ("glu size --fra", "--framework")]
)
def test_shell_completion(typed, offered):
    asking = {"_GLU_COMPLETE": "complete_bash", "COMP_WORDS": typed}
    done = glu_process(env=os.environ | asking | {"COMP_CWORD": str(typed.count(" "))})
    assert done.stdout.split() == [offered]


def test_a_crash_is_one_line_and_not_mistaken_for_findings(glu, monkeypatch):
    monkeypatch.delenv("GLU_DEBUG")
    monkeypatch.setattr("glucli.api.size.make_targets", lambda *_, **__: 1 / 0)
    outcome = glu("size", "--d", 64)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)


@pytest.mark.parametrize("line", ["size", "size --d many", "audit --nope x", "lint --format xml"])
def test_bad_usage_is_one_line(glu, line):
    outcome = glu(*line.split())
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)


def test_the_list_of_commands_cuts_no_summary_short(glu):
    assert "..." not in glu().out.partition("Commands:")[2]


@pytest.mark.parametrize("line", ["size --d 4096", f"lint {ROOT}/sample_configs", "explain glu"])
def test_no_line_ends_in_a_space(glu, line):
    assert " \n" not in glu(*line.split()).out
