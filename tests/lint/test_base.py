import subprocess
from pathlib import Path

import pytest

from glucli import lint
from tests.support.projects import (
    GATED_RULE,
    NAIVE,
    PLAIN,
    SOUND,
    commit,
    found,
    git,
    transformers_config,
    write,
)

# 32 layers × 4096 × 16384 = 2,147,483,648 more weights.
GATE_ADDED = "GELU to SwiGLU at the same width: +2.15B parameters, +50%"


def mixtral(**keys):
    return transformers_config("mixtral", intermediate_size=14336, **keys)


@pytest.mark.parametrize("output_format", ["text", "json", "markdown"])
def test_the_change_is_reported(glu, output_format):
    commit({"a.yaml": PLAIN, "same.yaml": SOUND})
    write({"a.yaml": NAIVE})
    outcome = glu("lint", "--base", "HEAD", "--format", output_format)
    assert outcome.status == 1
    assert GATE_ADDED in outcome.out


@pytest.mark.parametrize(
    ("before", "after", "summary"),
    [
        (PLAIN, SOUND, "GELU to SwiGLU, d_ff 16384 to 11008: +33.6M parameters, +0.78%"),
        (SOUND, SOUND.replace(": 32", ": 16"), "layers 32 to 16: -2.16B parameters, -50%"),
        (
            PLAIN,
            PLAIN.replace("gelu", "relu"),
            "GELU to ReLU at the same width: the same parameters",
        ),
        (
            PLAIN.replace("n_layers", "x"),
            NAIVE.replace("n_layers", "x"),
            "GELU to SwiGLU at the same width: +67.1M parameters per layer, +50%",
        ),
        (
            mixtral(),
            mixtral(num_local_experts=16),
            "experts 8 to 16: +45.1B parameters, +100%; the same active parameters",
        ),
        (
            transformers_config("mistral", intermediate_size=14336),
            mixtral(),
            "dense FFN removed (SwiGLU 4096 → 14336); routed experts added (8 × SwiGLU 4096 → "
            "14336): +39.5B parameters, +700%; +5.64B active parameters, +100%",
        ),
    ],
)
def test_a_change_is_worded_with_its_cost(before, after, summary):
    commit({"a.yaml": before})
    write({"a.yaml": after})
    assert [entry.change.summary for entry in lint(base="HEAD").changes] == [summary]


def test_a_gate_added_at_any_width_is_a_finding_only_against_the_base():
    commit({"a.yaml": PLAIN.replace("16384", "12288")})
    write({"a.yaml": NAIVE.replace("16384", "12288")})
    assert found(lint()) == []
    assert found(lint(base="HEAD")) == [("a.yaml", GATED_RULE)]


def test_renamed_new_and_reformatted_files(monkeypatch):
    commit({"old.yaml": PLAIN, "sub/same.yaml": SOUND})
    git("mv", "old.yaml", "sub/new é.yaml")
    monkeypatch.chdir("sub")
    write({"new é.yaml": NAIVE, "same.yaml": f"# Tidied.\n{SOUND}", "fresh.yaml": SOUND})
    fresh, renamed = lint(base="HEAD").changes
    assert (fresh.earlier_file, fresh.change.after.params) == (None, 4_328_521_728)
    assert (renamed.earlier_file, renamed.renamed) == ("old.yaml", True)
    assert renamed.change.summary == GATE_ADDED


def test_an_inherited_file_is_read_at_the_base_too():
    base = "base_emb_dim: 2048\nbase_num_decoder_layers: 16\nbase_mlp_dim: "
    commit({"base.yml": base + "7168", "run.yml": "base_config: base.yml"})
    write({"base.yml": base + "3584"})
    [entry] = lint("run.yml", base="HEAD").changes
    assert entry.change.summary.startswith("d_ff 7168 to 3584")


def test_a_file_that_was_broken_is_still_checked():
    commit({"a.yaml": "d_model: [", "b.yaml": PLAIN})
    write({"a.yaml": NAIVE, "b.yaml": NAIVE})
    result = lint(base="HEAD")
    assert [entry.file for entry in result.changes] == ["b.yaml"]
    assert "not compared" in result.notices[0].message
    assert len(result.findings) == 2


@pytest.mark.parametrize(
    "ref", ["nowhere", "", "--output=made", "-h", "^HEAD", "HEAD..HEAD", "HEAD:a.yaml"]
)
def test_a_bad_ref_is_one_line_and_status_2(glu, ref):
    commit({"a.yaml": SOUND})
    outcome = glu("lint", f"--base={ref}")
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert "is not a commit" in outcome.err
    assert sorted(path.name for path in Path().iterdir()) == [".git", "a.yaml"]


def test_outside_a_repository(glu):
    assert "needs a git repository" in glu("lint", "--base", "HEAD").err


def test_many_files_take_no_more_git_processes_than_one(monkeypatch):
    commit({f"{number}.yaml": PLAIN for number in range(20)})
    started, real = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(a) or real(*a, **k))
    lint("0.yaml", base="HEAD")
    for_one = len(started)
    lint(base="HEAD")
    assert len(started) == 2 * for_one
