import json
import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glucli import lint
from glucli.configs.vocabulary import NAMES
from glucli.errors import InputError
from glucli.settings.discovery import settings_for
from glucli.settings.globs import Glob
from glucli.settings.schema import KeyNames
from tests.support.projects import GATED_RULE, NAIVE, SOUND, found, transformers_config, write

IGNORING = f'ignore = ["{GATED_RULE}"]\n'


def test_the_nearest_settings_apply_and_are_not_merged():
    write(dict.fromkeys(["a.yaml", "own/b.yaml", "other/c.yaml", "child/d.yaml"], NAIVE))
    write(
        {
            "pyproject.toml": "[tool.glu]\n" + IGNORING,
            "own/glu.toml": "",
            "other/pyproject.toml": "[project]\nname = 'broken",
            "child/glu.toml": 'extend = "../pyproject.toml"\ntp = 7',
        }
    )
    assert found(lint()) == [("child/d.yaml", "tp-indivisible"), ("own/b.yaml", GATED_RULE)]


def test_config_replaces_discovery_and_isolated_ends_it():
    write({"a.yaml": NAIVE, "glu.toml": IGNORING, "ci/strict.toml": "tp = 7\n" + IGNORING})
    assert found(lint()) == []
    assert found(lint(isolated=True)) == [("a.yaml", GATED_RULE)]
    assert found(lint(config="ci/strict.toml")) == [("a.yaml", "tp-indivisible")]


def test_flags_win_over_settings(glu):
    write({"a.yaml": NAIVE, "glu.toml": 'tp = 7\nselect = ["tp-*"]\nfail-on = "error"'})
    assert glu("lint").status == 1
    assert glu("lint", "--tp", 8).status == 0
    assert glu("lint", "--ignore", "tp-indivisible,ep-*").status == 0
    assert glu("lint", "--tp", 8, "--extend-select", GATED_RULE).status == 0
    assert glu("lint", "--tp", 8, "--select", "ALL", "--fail-on", "warning").status == 1
    assert glu("lint", "--exit-zero").status == 0


@pytest.mark.parametrize(
    ("written", "budget"),
    [('"2.5B"', 2_500_000_000), ('"4.35b"', 4_350_000_000), ("2.5e9", 2_500_000_000),
     ('"1,000,000"', 10**6), ('"300 M"', 3 * 10**8), ("12_000", 12_000)],
)  # fmt: skip
def test_a_budget_as_people_write_it(written, budget):
    write({"glu.toml": f"budget = {written}"})
    assert settings_for(".").budget == budget


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("ignroe = []", "unknown setting 'ignroe'; did you mean ignore?"),
        ("per_file_ignores = {}", "did you mean per-file-ignores?"),
        ("keys.dff = 'w'", "unknown setting 'keys.dff'; did you mean d_ff?"),
        ("ignore = ['width-unalined']", "did you mean width-unaligned?"),
        ("per-file-ignores.a = ['nope']", "unknown rule 'nope'"),
        ("ignore = 'width-unaligned'", "ignore: should be a valid list"),
        ("tp = 0", "tp: should be greater than or equal to 1"),
        ("tp = true", "tp: should be a valid integer"),
        ("quant = 'gptx'", "did you mean gptq?"),
        ("budget = '2,5B'", "write a number of parameters"),
        ("budget = nan", "write a number of parameters"),
        ("families.ours = 'lama'", "did you mean llama?"),
        ("exclude = ['[z-a]']", "invalid path pattern"),
        ("extend = 'glu.toml'", "extend itself"),
        ('extend = "a\\u0000"', "no path holds a NUL"),
        ("tp = ", "invalid TOML"),
    ],
)
def test_bad_settings_are_one_line_and_status_2(glu, text, complaint):
    write({"sub/glu.toml": text, "sub/a.yaml": SOUND})
    outcome = glu("lint", "--exit-zero")
    assert outcome.status == 2
    assert re.fullmatch(rf"error: sub/glu\.toml:.*{re.escape(complaint)}.*\n", outcome.err)


def test_in_house_keys_and_families():
    ours = transformers_config("ours", intermediate_size=16384)
    write({"a.yaml": "net:\n  wide: 4096\n  wider: 16384\n  fn: swiglu\n", "config.json": ours})
    assert not lint().failed
    keys = "[keys]\nd_model = 'wide'\nd_ff = 'net.wider'\nactivation = 'fn'\n"
    write({"glu.toml": keys + "[families]\nours = 'llama'"})
    assert found(lint()) == [("a.yaml", GATED_RULE), ("config.json", GATED_RULE)]


def test_every_fact_that_keys_can_name_is_one_that_is_read():
    assert set(KeyNames.model_fields) <= set(NAMES)


def test_shown_settings_are_a_settings_file_with_the_same_outcome(glu):
    text = "budget = '1B'\nper-file-ignores.'a b/*.json' = ['quant-*']\nkeys.d_ff = 'w'\n"
    write({"glu.toml": IGNORING + text})
    shown = glu("lint", "--show-settings", "--tp", 8).out
    write({"glu.toml": shown})
    assert glu("lint", "--show-settings").out == shown
    as_json = glu("lint", "--show-settings", "--format", "json").json
    assert (as_json["tp"], as_json["budget"], as_json["ignore"]) == (8, 10**9, [GATED_RULE])


@pytest.mark.parametrize(
    ("pattern", "path", "matches"),
    [
        ("*.json", "a/b/c.json", True),
        ("old", "a/old/c.json", True),
        ("old/", "a/older/c.json", False),
        ("/c.json", "a/c.json", False),
        ("./a/c.json", "a/c.json", True),
        ("a/*.json", "a/b/c.json", False),
        ("a/*", "a/b/c.json", True),
        ("a/**/c.json", "a/c.json", True),
        ("**/b/c.json", "a/b/c.json", True),
        ("c[0-3].json", "c2.json", True),
        ("c[!0-3].json", "c2.json", False),
        ("a/**.json", "a/b/c.json", True),
        ("a/**", "a", False),
        ("*", "a/b", True),
        ("!a", "!a", True),
        ("#a", "#a", True),
        ("a\\b", "a/b/c.json", True),
        ("*a*[bc]*.json", "xaab.json.json", True),
        ("*a" * 30 + "*b", "a" * 200, False),
        ("a+b.json", "aab.json", False),
        ("../[x]/a/*.json", "a/c.json", False),
        ("../*/a/*.json", "a/c.json", True),
    ],
)
def test_patterns_read_as_in_gitignore(pattern, path, matches):
    assert Glob.under("/top/[x]", pattern).matches(f"/top/[x]/{path}") is matches


def test_the_ignore_that_the_help_shows_for_json_works_when_pasted(glu):
    write({"configs/big/config.json": transformers_config(intermediate_size=16384)})
    [finding] = lint().findings
    Path("pyproject.toml").write_text(
        "[tool.glu]\n" + re.search(r"per-file.*?\"\]", finding.help)[0]
    )
    result = lint()
    assert (result.findings, result.ignored) == ([], 1)
    assert glu("audit", "configs/big/config.json").status == 0


@pytest.mark.filterwarnings("error")
@given(
    st.sampled_from(
        ["extend = {}", "exclude = [{}]", "builders.{} = 'a:b'", "quant = {}", "tp = {}"]
    ),
    st.text("*/[]!.-^\\,~&1a \0", max_size=6),
)
def test_any_text_in_a_setting_is_taken_or_refused(line, text):
    write({"glu.toml": line.format(json.dumps(text))})
    with suppress(InputError):
        assert settings_for(".").files[-1] == "glu.toml"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_pyproject_is_read_however_it_was_saved(encoding):
    Path("pyproject.toml").write_text("[tool.glu]\ntp = 7\n", encoding=encoding)
    assert settings_for(".").targets.tp == (7,)
