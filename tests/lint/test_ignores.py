import pytest

from glucli import lint
from tests.support.projects import GATED_RULE, NAIVE, SOUND, found, write

IGNORE = f"# glu: ignore[{GATED_RULE}]"
FILE_IGNORE = IGNORE.replace("ignore", "file-ignore")
TOML = 'd_model = 4096\nactivation = "swiglu"\n'
SCRIPT = "torchrun pretrain_gpt.py --num-layers 8 \\\n  --hidden-size 4096 --quick-geglu\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", NAIVE.replace("16384", f"16384  {IGNORE} as Gemma does")),
        ("a.yaml", NAIVE.replace("16384", f"16384 # 4d  #glu:ignore[ {GATED_RULE} , tp-*]")),
        ("a.yaml", NAIVE.replace("16384", "16384 # glu: ignore")),
        ("a.yaml", NAIVE.replace("d_ff", f"{IGNORE}\n# Why.\n\nd_ff")),
        ("a.yaml", f"name: é😀\r\n{NAIVE}{FILE_IGNORE}"),
        ("a.toml", f"{TOML}d_ff = 16384 {IGNORE}"),
        ("a.sh", f"{FILE_IGNORE}\n{SCRIPT}"),
        ("a.sh", SCRIPT.replace("geglu", f"geglu {IGNORE}")),
    ],
)
def test_a_comment_accepts_a_finding(name, text):
    write({name: text})
    result = lint()
    assert (result.findings, result.ignored) == ([], 1)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", f'{{d_model: 4096, d_ff: 16384, activation: swiglu, why: "a {IGNORE}"}}'),
        ("a.yaml", f"why: |\n  text\n  {IGNORE}\n{NAIVE}"),
        ("a.toml", f'{TOML}why = """\n{FILE_IGNORE}\n"""\nd_ff = 16384'),
        ("a.toml", f"{TOML}why = '{FILE_IGNORE}'\nd_ff = 16384"),
        ("a.sh", f'echo "a {FILE_IGNORE}"\n{SCRIPT}'),
    ],
)
def test_a_hash_in_a_string_is_no_comment(name, text):
    write({name: text})
    assert found(lint()) == [(name, GATED_RULE)]


def test_a_comment_on_another_line_accepts_nothing_and_is_reported():
    write({"a.yaml": NAIVE.replace("4096", f"4096 {IGNORE}")})
    assert [(f.rule, f.line) for f in lint().findings] == [("unused-ignore", 1), (GATED_RULE, 2)]


def test_an_unused_ignore_is_a_note_that_quiet_hides(glu):
    write({"a.yaml": SOUND.replace("11008", "11008 # glu: ignore[width-unalined]")})
    outcome = glu("lint")
    assert outcome.status == 0
    assert "did you mean width-unaligned?" in outcome.out
    assert glu("lint", "-q").out == ""
    assert glu("lint", "--fail-on", "note").status == 1


def test_an_ignore_is_not_unused_while_its_rule_does_not_run():
    write({"a.yaml": SOUND.replace("11008", "11008 # glu: ignore[tp-indivisible]")})
    assert found(lint()) == found(lint(tp=7)) == []
    assert found(lint(tp=4)) == [("a.yaml", "unused-ignore")]
    assert found(lint(tp=4, ignore=["tp-indivisible"])) == []


def test_a_comment_in_an_inherited_file_serves_its_children():
    base = f"base_emb_dim: 2048\nbase_mlp_dim: 7168 {IGNORE}\n"
    write({"base.yml": base, "run.yml": "base_config: base.yml\nbase_emb_dim: 1792"})
    result = lint()
    assert (result.findings, result.ignored) == ([], 1)


def test_a_bare_ignore_does_not_hide_that_it_is_unused():
    write({"a.yaml": SOUND.replace("11008", "11008 # glu: ignore")})
    assert found(lint()) == [("a.yaml", "unused-ignore")]


def test_an_idle_per_file_ignore_is_reported_by_a_whole_walk_only():
    entries = f'"a.yaml" = ["{GATED_RULE}"]\n"b.yaml" = ["{GATED_RULE}"]\n'
    write({"a.yaml": NAIVE, "b.yaml": SOUND, "glu.toml": f"[per-file-ignores]\n{entries}"})
    [finding] = lint().findings
    assert (finding.rule, finding.file, finding.line) == ("unused-ignore", "glu.toml", 3)
    assert lint("b.yaml").findings == []
