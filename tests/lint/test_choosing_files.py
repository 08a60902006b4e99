import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from glucli import lint
from tests.support.checkpoints import write_safetensors
from tests.support.projects import (
    GATED_RULE,
    NAIVE,
    SOUND,
    commit,
    files_checked,
    found,
    git,
    transformers_config,
    write,
)

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"
NOT_MODELS = {
    "package.json": '{"name": "site"}',
    "tsconfig.json": '{"strict": true, // a comment\n}',
    "web/config.json": "{port: 80}",
    "chart.yaml": "{{- if .Values.on }}\nkind: Pod\n{{- end }}\n",
    "empty.yml": "",
    "list.json": "[1, 2]",
    "notes.md": NAIVE,
}


def test_the_naive_swiglu_fails_and_the_sound_one_passes(glu):
    write({"naive.yaml": NAIVE, "sound.yaml": SOUND})
    assert glu("lint", "sound.yaml").status == 0
    outcome = glu("lint")
    assert outcome.status == 1
    assert "2 | d_ff: 16384" in outcome.out
    assert "+ d_ff: 11008" in outcome.out
    assert "Checked 2 models: 1 warning." in outcome.out


def test_what_is_not_a_model_passes_in_silence(glu):
    write(NOT_MODELS)
    for arguments in ([], ["--force-exclude", *NOT_MODELS]):
        outcome = glu("lint", "--format", "concise", "--allow-empty", *arguments)
        assert (outcome.status, outcome.out) == (0, "")
        assert outcome.err == "Checked no model.\n"
        assert glu("lint", "--exit-zero", *arguments).status == 2


def test_a_named_file_that_is_no_model_is_said_to_be_so(glu):
    write(NOT_MODELS)
    outcome = glu("lint", "package.json", "chart.yaml")
    assert outcome.status == 2
    assert "package.json: not a model config" in outcome.err
    assert "chart.yaml: not a model config, and at line 1" in outcome.err


@pytest.mark.parametrize(
    ("name", "text", "line", "cause"),
    [
        ("a.json", transformers_config()[:-2] + ",\n}", 6, "no comma before"),
        ("a.json", transformers_config()[:40], 3, "truncated"),
        ("a.yaml", "model:\n\td_model: 8\n\td_ff: 16\n", 2, "tabs"),
        ("a.toml", "d_model = 8\nd_ff = 16\nactivation = gelu\n", 3, "invalid TOML"),
        ("config.json", "<!DOCTYPE html><p>404", 1, "HTML"),
        ("config.json", LFS_POINTER, 1, "Git LFS"),
    ],
)
def test_a_broken_config_is_a_finding_and_the_rest_is_checked(name, text, line, cause):
    write({name: text, "z.yaml": NAIVE})
    result = lint()
    assert found(result) == [(name, "syntax-error"), ("z.yaml", GATED_RULE)]
    assert cause in result.findings[0].message
    assert abs(result.findings[0].line - line) <= (cause == "no comma before")  # 3.13 moved it.


def test_a_broken_base_is_one_finding_and_its_children_are_said_to_be_unchecked():
    write(
        {
            "a.yml": "base_config: base.yml",
            "base.yml": "base_emb_dim: [",
            "c.yml": "base_config: base.yml",
        }
    )
    result = lint()
    assert (found(result), result.errors) == ([("base.yml", "syntax-error")], [])
    assert [notice.file for notice in result.notices] == ["a.yml", "c.yml"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "{% if big %}\nd_model: 8\nd_ff: 16\n{% endif %}\n"),
        ("a.yaml", "{{- if .Values.on }}\nd_model: {{ .D }}\nd_ff: 16\n{{- end }}\n"),
        ("a.json", '{"d_model": {% if big %}16{% else %}8{% endif %}, "d_ff": {{ f }}}'),
        ("a.json", '{"d_model": ${WIDTH}, "d_ff": THE_FFN_width,\n"n_layers": @DEPTH@\n}'),
        ("a.toml", "d_model = __WIDTH__\nd_ff = <inner>\n"),
    ],
)
def test_a_template_of_a_config_is_no_syntax_error(name, text):
    write({name: text})
    result = lint()
    assert result.findings == []
    assert "template" in result.notices[0].message


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", f'<<<<<<< HEAD\n{SOUND}=======\n>>>>>>> main\nprompt: "{{{{ q }}}}"\n'),
        ("a.json", '{"d_model": {{ d }}, "d_ff": 16 "n_layers": 2}'),
        ("a.json", '{"d_model": 8, "d_ff": 16, "activation": SILU}'),
        ("a.json", '{"d_model": 8, "d_ff": 16, "mlp_bias": TRUE}'),
        ("a.json", transformers_config(chat_template="{{ x }}")[:-2] + ",}"),
        ("a.json", '{"architectures": ["Mine"], "d_model": 8, "d_ff": 16,}'),
    ],
)
def test_neither_placeholders_nor_json5_excuse_a_real_fault(name, text):
    write({name: text})
    assert found(lint()) == [(name, "syntax-error")]


def test_a_projects_own_json5_is_checked_with_its_positions(glu):
    text = """{ // a "brace": {
      note: 'it\\'s [', /* } */ list: [{a: 1,},],
      model: {d_model: 4096, 'd_ff': 16384, activation: "swiglu",},
    }"""
    write({"a.json": text})
    [finding] = lint().findings
    flagged = text.split("\n")[finding.line - 1][finding.column - 1 : finding.end_column - 1]
    assert (finding.rule, flagged) == (GATED_RULE, "16384")
    assert glu("audit", "a.json").status == 1


def test_a_tracked_file_is_checked_whatever_gitignore_says():
    commit({"sub/a.yaml": NAIVE, "old/b.yaml": NAIVE, "gone.yaml": NAIVE})
    write({".gitignore": "*.yaml\nsub/", "c.yaml": NAIVE, "glu.toml": 'exclude = ["old"]'})
    os.remove("gone.yaml")
    assert files_checked(lint()) == files_checked(lint("sub")) == ["sub/a.yaml"]
    assert files_checked(lint("sub/a.yaml", "c.yaml", force_exclude=True)) == ["sub/a.yaml"]


@pytest.mark.parametrize(("mode", "named"), [(0o000, "locked"), (0o444, "locked/b.yaml")])
def test_a_folder_that_cannot_be_read_is_status_2(glu, monkeypatch, mode, named):
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.chdir(folder)
        write({"a.yaml": SOUND, "locked/b.yaml": SOUND})
        assert glu("lint").status == 0
        os.chmod(folder, 0o755)
        os.chmod("locked", mode)
        user = os.geteuid()
        os.seteuid(user or 65534)  # Root may read anything.
        try:
            outcome = glu("lint")
        finally:
            os.seteuid(user)
    assert (outcome.status, outcome.err) == (2, f"error: {named}: permission denied\n")


def test_the_summary_says_what_was_covered(glu):
    sound = SOUND + "n_heads: 32\n"
    write({"a.yaml": sound, "b.yaml": sound.replace("11008", "${oc.env:FF}")})
    assert glu("lint").out.startswith("Checked 2 models, 1 with an unknown width: no findings.")
    assert "--tp (1 of 2)" in glu("lint", "--tp", 2, "--ignore", "not-checked").out


def test_a_missing_path_is_status_2_even_with_exit_zero(glu):
    outcome = glu("lint", "nowhere.yaml", "--exit-zero")
    assert (outcome.status, outcome.err) == (2, "error: nowhere.yaml: no such file or directory\n")


def test_a_config_past_a_limit_is_status_2_and_the_rest_is_checked(glu):
    write({"a.yaml": SOUND.replace(": 32", ": 1000000000"), "b.yaml": NAIVE})
    outcome = glu("lint", "--format", "json", "--exit-zero")
    assert outcome.status == 2
    assert "a.yaml: n_layers is above" in outcome.err
    assert [finding["file"] for finding in outcome.json["findings"]] == ["b.yaml"]


@pytest.mark.parametrize("in_repository", [True, False])
def test_walks_honour_nested_gitignores(in_repository):
    names = ["a.yaml", "out/b.yaml", "sub/c.yaml", "sub/keep.yaml", ".hidden/d.yaml"]
    write(dict.fromkeys([*names, "node_modules/e.yaml"], SOUND))
    write({".gitignore": "out/\n", "sub/.gitignore": "*.yaml\n!keep.yaml\n"})
    if in_repository:
        git("init", "--quiet")
    assert files_checked(lint()) == ["a.yaml", ".hidden/d.yaml", "sub/keep.yaml"]
    assert sorted(files_checked(lint(respect_gitignore=False))) == sorted(names)
    assert files_checked(lint("out", "sub/c.yaml")) == ["out/b.yaml", "sub/c.yaml"]
    assert files_checked(lint(*names, force_exclude=True)) == ["a.yaml", *names[3:]]


def test_a_gitignore_line_that_makes_no_sense_stops_nothing():
    write({".gitignore": "[z-a]\nb.yaml\n", "sub/a.yaml": SOUND, "sub/b.yaml": SOUND})
    assert files_checked(lint()) == files_checked(lint("sub")) == ["sub/a.yaml"]


def test_settings_in_an_excluded_folder_are_not_read():
    write({"glu.toml": 'exclude = ["old"]', "old/sub/glu.toml": "[", "older/a.yaml": SOUND})
    assert files_checked(lint()) == ["older/a.yaml"]


def test_exclude_spares_named_paths_unless_forced(glu):
    write({"glu.toml": 'exclude = ["old"]', "old/a.yaml": NAIVE, "b.yaml": SOUND})
    assert glu("lint", "--show-files").out == "b.yaml\n"
    assert files_checked(lint("old/a.yaml")) == files_checked(lint("old")) == ["old/a.yaml"]
    assert files_checked(lint("old/a.yaml", "old", force_exclude=True)) == []


def test_a_file_reached_twice_is_checked_once():
    write({"sub/a.yaml": NAIVE})
    assert found(lint(".", "sub", "./sub/a.yaml")) == [("sub/a.yaml", GATED_RULE)]


def test_links_and_pipes_neither_hang_nor_fail_a_walk(glu):
    write({"blobs/1": NAIVE})
    Path("linked.yaml").symlink_to("blobs/1")
    Path("loop.yaml").symlink_to("loop.yaml")
    Path("again").symlink_to(".")
    Path("folder.json").mkdir()
    os.mkfifo("pipe.yaml")
    result = lint()
    assert (files_checked(result), result.errors) == (["linked.yaml"], [])
    assert glu("lint", "pipe.yaml").status == glu("lint", "loop.yaml").status == 2


@pytest.mark.parametrize(
    ("text", "arguments", "name"),
    [
        (NAIVE, ["-"], "stdin.yaml"),
        (transformers_config(intermediate_size=16384), ["-"], "stdin.json"),
        ('d_model = 4096\nd_ff = 16384\nactivation = "swiglu"', ["-"], "stdin.toml"),
        (NAIVE, ["--stdin-filename", "unsaved/model.yml"], "unsaved/model.yml"),
    ],
)
def test_stdin(glu, monkeypatch, text, arguments, name):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    [finding] = glu("lint", "--format", "json", *arguments).json["findings"]
    assert (finding["file"], finding["rule"]) == (name, GATED_RULE)


def write_mismatched_checkpoint():
    sizes = {"hidden_size": 64, "intermediate_size": 192, "num_hidden_layers": 1}
    write({"model/config.json": transformers_config(**sizes)})
    shapes = {"gate": [128, 64], "up": [128, 64], "down": [64, 128]}
    tensors = {f"model.layers.0.mlp.{name}_proj.weight": shape for name, shape in shapes.items()}
    write_safetensors(Path("model/model.safetensors"), tensors)


@pytest.mark.parametrize(
    "paths", [["."], ["model"], ["model/model.safetensors"], ["model/config.json", "model"]]
)
def test_a_checkpoint_gets_the_checkpoint_rules(paths):
    write_mismatched_checkpoint()
    result = lint(*paths)
    assert [finding.rule for finding in result.findings] == ["shape-mismatch"]
    assert len(result.checked) == 1


def test_ignored_weights_are_reached_only_on_request():
    write_mismatched_checkpoint()
    write({".gitignore": "*.safetensors"})
    assert not lint().failed
    assert lint(respect_gitignore=False).failed


def test_weights_left_in_lfs_stop_only_a_run_that_names_them(glu):
    write({"config.json": transformers_config(hidden_act="x"), "model.safetensors": LFS_POINTER})
    outcome = glu("lint")
    assert outcome.status == 1
    assert "Git LFS" in outcome.err
    assert glu("lint", "model.safetensors").status == 2


def test_a_json_run_without_settings_loads_nothing_heavy():
    write({"config.json": transformers_config()})
    script = "import sys, glucli; glucli.lint(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "numpy", "huggingface_hub", "pydantic", "rich", "yaml"} & set(loaded)
