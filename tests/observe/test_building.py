import json
import subprocess
import sys
from pathlib import Path

import pytest

import glucli
from glucli.api.built import code_subject
from glucli.cli.app import run
from glucli.formats.text.parsing import parse_document
from glucli.settings.resolved import Settings

SAMPLE = (Path(__file__).parents[2] / "sample_configs/model.py").read_text(encoding="utf-8")
GPT = "model.py:GPT(Config(n_layer=2))"
LLAMA = {"model_type": "llama", "hidden_size": 512, "num_attention_heads": 4}
LLAMA |= {"intermediate_size": 1366, "num_hidden_layers": 2, "architectures": ["LlamaModel"]}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("model.py", SAMPLE)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def built(source):
    return glucli.audit(source, build=True).models[0]


def test_a_finding_points_at_the_line_that_made_the_matrix():
    (finding,) = built(GPT).findings
    assert (finding.rule, finding.file) == ("width-unaligned", "model.py")
    assert "self.w1 = " in SAMPLE.splitlines()[finding.line - 1]


def test_a_comment_on_that_line_accepts_it():
    write("model.py", SAMPLE.replace("False)\n", "False)  # glu: ignore[width-unaligned]\n", 1))
    assert built(GPT).findings == []


def test_nothing_is_run_without_the_flag():
    write("model.py", "open('ran', 'w')\n" + SAMPLE)
    assert "--build" in glucli.audit(GPT).models[0].error
    assert not Path("ran").exists()


def test_what_the_code_prints_stays_out_of_the_json(capfd):
    write("model.py", SAMPLE + "import os\nprint('loud')\nos.write(1, b'louder')\n")
    run(["audit", "--build", GPT, "--format", "json"])
    out, err = capfd.readouterr()
    assert (json.loads(out)["models"][0]["certain"], err) == (True, "")


@pytest.mark.parametrize(
    ("code", "source", "says"),
    [
        ("def f():\n    return 1 / 0", "bad.py:f", "bad.py:2: ZeroDivisionError"),
        ("def f(:", "bad.py:f", "bad.py:1: SyntaxError"),
        ("\nimport no_such_library", "bad.py:f", "bad.py:2: needs no_such_library"),
        ("raise SystemExit(0)", "bad.py:f", "bad.py:1: SystemExit"),
        ("f = 3", "bad.py:f", "not a torch.nn.Module"),
        ("", "bad.py:g()", "NameError"),
        ("", "bad.py", "say what to build"),
        ("", "absent.py:f", "absent.py: no such file"),
    ],
)
def test_an_error_in_the_code_is_one_line(code, source, says, capfd):
    write("bad.py", code)
    assert run(["audit", "--build", source]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert says in line


def test_verbose_shows_the_traceback(capfd):
    write("bad.py", "1 / 0")
    assert run(["audit", "--build", "--verbose", "bad.py:f"]) == 2
    assert "Traceback" in capfd.readouterr().err


def test_a_constructor_may_read_values_and_choose_a_device():
    text = """
import torch
def make():
    width = int(torch.ones(32, 32).sum())
    return GPT(Config(n_embd=width, n_layer=int(torch.linspace(1, 2, 2)[1]))).cuda().half()
"""
    write("model.py", SAMPLE + text)
    (block,) = built("model.py:make").blocks
    assert (block.d_model, block.count, block.storage) == (1024, 2, "float16")


def test_each_root_gives_its_own_modules_and_leaves_none_behind():
    for root, text in {"new": SAMPLE, "old": SAMPLE.replace("2 * 4 *", "3 * 3 *")}.items():
        write(f"{root}/pkg/layers.py", text)
        write(f"{root}/pkg/presets.py", "from .layers import *\nsmall = lambda: GPT(Config())")
    path = sys.path[:]
    sources = {"new": "pkg.presets:small", "old": "pkg/presets.py:small"}
    subjects = [code_subject(source, Settings(), root=root) for root, source in sources.items()]
    assert [block.unit.d_ff for s in subjects for _, block in s.blocks()] == [2730, 3072]
    assert (sys.path, "pkg" in sys.modules, list(Path().rglob("__pycache__"))) == (path, False, [])


def test_a_builder_is_called_with_a_configs_path():
    load = "import json\ndef load(path):\n    return GPT(Config(json.load(open(path))['vocab']))"
    write("model.py", SAMPLE + load)
    write("a.json", text := '{"vocab": 10, "ffn_dim": 2730}')
    config = parse_document("a.json", text.encode())
    subject = code_subject("model.py:load", Settings(), config=config)
    assert [block.key_of("d_ff") for _, block in subject.blocks()] == [("ffn_dim",)]


def test_a_type_that_the_tables_lack_is_exact_and_points_at_its_key(monkeypatch):
    monkeypatch.setattr("glucli.configs.transformers.read.family_named", lambda _: None)
    write("config.json", json.dumps({"max_position_embeddings": 1366} | LLAMA, indent=1))
    report = built("config.json")
    assert (report.certain, report.ffn.params) == (True, 2 * 3 * 512 * 1366)
    assert report.total.params == 32000 * 512 + 2 * (3 * 512 * 1366 + 4 * 512 * 512 + 2 * 512) + 512
    assert "intermediate_size" in report.findings[0].excerpt.text


def test_remote_code_is_never_run():
    write("code.py", "open('ran', 'w')")
    remote = {"model_type": "acme", "auto_map": {"AutoConfig": "code.Config"}}
    write("config.json", json.dumps(LLAMA | remote))
    assert "no remote code" in built("config.json").error
    assert not Path("ran").exists()


def test_the_heads_are_seen_and_judged():
    report = glucli.audit("model.py:GPT(Config(n_embd=768, n_head=12))", build=True, tp=8).models[0]
    assert any(f.rule == "tp-indivisible" and "12" in f.message for f in report.findings)


def test_no_way_of_making_a_large_matrix_takes_memory():
    from torch import Tensor, nn

    from glucli.observe.building import weightless

    def make():
        model, tied = nn.Linear(512, 512), nn.Parameter(Tensor(512, 512))
        model.first = model.second = tied
        return model.to_empty(device="cpu")

    matrices = [p for p in weightless(make).parameters() if p.ndim == 2]
    assert [matrix.is_meta for matrix in matrices] == [True, True]


def test_the_codes_default_device_and_dtype_are_its_own():
    import torch

    defaults = "torch.set_default_device('cuda')\ntorch.set_default_dtype(torch.bfloat16)\n"
    write("model.py", f"import torch\n{defaults}RATES = torch.arange(4)\n{SAMPLE}")
    assert built(GPT).certain
    assert (torch.get_default_device().type, torch.get_default_dtype()) == ("cpu", torch.float32)


def test_what_the_code_prints_at_exit_stays_out_of_the_json():
    write("model.py", SAMPLE + "import atexit\natexit.register(print, 'bye')\n")
    command = [sys.executable, "-m", "glucli", "audit", "--build", GPT, "--format", "json"]
    done = subprocess.run(command, capture_output=True, check=False)
    assert json.loads(done.stdout)["models"][0]["certain"]
