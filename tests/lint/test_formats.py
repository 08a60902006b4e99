import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from glucli.report import markdown
from glucli.wording import printable
from tests.support.projects import GATED_RULE, NAIVE, git, transformers_config, write

FORMATS = ["text", "concise", "json", "github", "sarif", "markdown"]
HOSTILE = "\n::error::x ##[error]\x1b[31m[red]<b>|`"
RENDERER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.mark.parametrize("output_format", FORMATS)
def test_input_text_stays_text_and_the_format_never_changes_the_status(glu, output_format):
    write({f"::error ::{HOSTILE}.json": transformers_config(hidden_act=HOSTILE)})
    outcome = glu("lint", "--format", output_format)
    assert outcome.status == 1
    assert "\x1b" not in outcome.out + outcome.err
    commands = re.findall(r"(?m)^\s*::\w.*", outcome.out + outcome.err)
    assert len(commands) == (output_format == "github")
    if output_format == "markdown":
        assert "<b>" not in RENDERER.render(outcome.out)


def test_concise_is_sorted_lines_with_the_summary_apart(glu, monkeypatch):
    write({"b.yaml": NAIVE, "a/z.yaml": NAIVE})
    monkeypatch.setenv("GLU_FORMAT", "concise")
    outcome = glu("lint")
    places = [line.split()[:2] for line in outcome.out.splitlines()]
    assert places == [["a/z.yaml:2:7:", GATED_RULE], ["b.yaml:2:7:", GATED_RULE]]
    assert outcome.err == "Checked 2 models: 2 warnings.\nCovered sizes and settings.\n"


def test_an_annotation_encodes_what_github_decodes(glu):
    write({"a,b:c.yaml": NAIVE})
    head, message = glu("lint", "--format", "github").out.removeprefix("::").split("::")
    place = "file=a%2Cb%3Ac.yaml,line=2,col=7,endLine=2,endColumn=12"
    assert head == f"warning title=glu ({GATED_RULE}),{place}"
    assert "+50%25" in message
    assert message.endswith("%0Ad_ff: 11008\n")


def test_sarif_has_what_code_scanning_requires(glu, monkeypatch):
    write({"sub/my model.yaml": NAIVE})
    git("init", "--quiet")
    monkeypatch.chdir("sub")
    [run] = glu("lint", "--format", "sarif").json["runs"]
    [result] = run["results"]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "sub/my%20model.yaml"},
        "region": {"startLine": 2, "startColumn": 7, "endLine": 2, "endColumn": 12},
    }
    rules = {rule["id"]: rule for rule in run["tool"]["driver"]["rules"]}
    assert result["ruleId"] in rules
    assert all(0 < len(rule["fullDescription"]["text"]) <= 1024 for rule in rules.values())
    assert "partialFingerprints" not in result


def test_output_goes_to_a_file_but_never_over_an_input(glu):
    write({"a.yaml": NAIVE, "glu.toml": "", "package.json": "{}"})
    for _ in range(2):
        outcome = glu("lint", "--format", "json", "-o", "report.json")
        assert (outcome.status, outcome.out) == (1, "")
        assert len(json.loads(Path("report.json").read_text())["findings"]) == 1
    for name in ("a.yaml", "glu.toml"):
        assert glu("lint", "-o", name).status == 2
    assert Path("a.yaml").read_text() == NAIVE


def test_colour_follows_the_flag_before_the_environment(glu, monkeypatch):
    write({"a.yaml": NAIVE})
    assert "\x1b" not in glu("lint").out
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b" not in glu("lint", "--color", "never").out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[1;33m" in glu("lint", "--color", "always").out


def test_statistics_count_each_rule(glu):
    write({"a.yaml": NAIVE, "b.yaml": NAIVE})
    assert re.search(rf"{GATED_RULE} +warning +2", glu("lint", "--statistics").out)
    assert glu("lint", "--statistics", "--format", "concise").out == f"2\t{GATED_RULE}\n"


MARKUP = st.text("ab _*`[]()<>|\\&;#~!$@:/\n", min_size=1).filter(lambda text: text == text.strip())


@given(MARKUP)
def test_a_markdown_cell_renders_as_its_text(text):
    cell = [t for t in RENDERER.parse(markdown.table(["h"], [[text]])) if t.type == "inline"][1]
    assert {child.type for child in cell.children} == {"text"}
    assert "".join(child.content for child in cell.children) == printable(text)


@given(MARKUP)
def test_a_code_span_renders_as_its_text(text):
    [span] = RENDERER.parseInline(markdown.code(text))[0].children
    assert (span.type, span.content) == ("code_inline", printable(text))


@pytest.mark.parametrize("output_format", ["json", "sarif"])
def test_json_holds_no_command_for_githubs_runner(glu, output_format):
    write({"a.yaml": f"{NAIVE.replace('16384', '16384  # ##[error]x')}", "##[b.yaml": "d_ff: ["})
    outcome = glu("lint", "a.yaml", "##[b.yaml", "--format", output_format)
    assert "##[" not in outcome.out
    assert "b.yaml" in str(outcome.json)
