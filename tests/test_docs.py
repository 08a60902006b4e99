"""The manual against the product."""

import re
import shlex
from pathlib import Path

import pytest

from docs.generate import rules_page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def fenced(language):
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for block in re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S):
            yield page.name, block


def console_examples():
    for page, block in fenced("console"):
        for example in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, *shown = example.strip().splitlines()
            yield pytest.param(command, shown, id=f"{page}: {command}")


@pytest.mark.parametrize(("command", "shown"), list(console_examples()))
def test_examples_show_real_output(glu, monkeypatch, command, shown):
    monkeypatch.chdir(ROOT)
    outcome = glu(*shlex.split(command)[1:])
    real = "".join(f"{line.rstrip()}\n" for line in (outcome.out + outcome.err).splitlines())
    lines = (r"(?:.*\n)*?" if s.strip() == "..." else f"{re.escape(s.rstrip())}\n" for s in shown)
    assert re.fullmatch("".join(lines), real), real


PROGRAMS = [(page, code) for page, code in fenced("python") if re.match("import|from", code)]


@pytest.mark.parametrize(("page", "code"), PROGRAMS, ids=[page for page, _ in PROGRAMS])
def test_python_examples_run_and_their_assertions_hold(monkeypatch, page, code):
    monkeypatch.chdir(ROOT)
    exec(compile(code, page, "exec"), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_rule_reference_is_current():
    written = (ROOT / "docs/rules.md").read_text(encoding="utf-8")
    assert written == rules_page(), "run python docs/generate.py"
