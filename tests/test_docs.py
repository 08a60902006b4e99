"""The manual against the product."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from docs import generate
from docs.tables import TABLES
from glucli.rules.catalogue import all_rules

ROOT = Path(__file__).parents[1]
PAGES = {
    page: page.read_text(encoding="utf-8")
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
}
FENCED = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)


def pages_with(text):
    for page, written in PAGES.items():
        if text in written:
            marks = [pytest.mark.slow] if "$ hf download" in written else []
            yield pytest.param(page, id=page.relative_to(ROOT).as_posix(), marks=marks)


def shell(command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(command, shell=True, check=True, env=os.environ | {"PATH": path})


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A repository with the samples, which a walk-through may edit."""
    for folder in ("sample_configs", "docs/examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    shell("git init -q && git add . && git -c user.name=t -c user.email=t@t commit -qm samples")


def run_console(glu, block):
    for example in re.split(r"^\$ ", block, flags=re.M)[1:]:
        command, *shown = example.strip().splitlines()
        if not command.startswith("glu "):
            shell(command)
            continue
        real = glu(*shlex.split(command)[1:]).out
        lines = (r"(?:.*\n)*?" if s.strip() == "..." else f"{re.escape(s)}\n" for s in shown)
        assert re.fullmatch("".join(lines), real), f"$ {command}\n{real}"


def apply_edit(block):
    header, *lines = block.splitlines()
    path = Path(header.removeprefix("--- "))
    old, new = ("\n".join(line[1:] for line in lines if line[0] == sign) for sign in "-+")
    text = path.read_text(encoding="utf-8")
    assert text.count(old) == 1
    path.write_text(text.replace(old, new), encoding="utf-8")


@pytest.mark.parametrize("page", list(pages_with("```console")))
def test_following_a_page_gives_the_output_that_it_shows(glu, clone, page):
    """A diff edits its file, and a block that starts with a path in a comment is that file."""
    for language, block in FENCED.findall(PAGES[page]):
        if language == "console":
            run_console(glu, block)
        elif language == "diff":
            apply_edit(block)
        elif named := re.match(r"# (\S+\.toml)\n", block):
            Path(named[1]).write_text(block, encoding="utf-8")


@pytest.mark.parametrize("page", list(pages_with("```python\nimport")))
def test_python_examples_run_and_their_assertions_hold(monkeypatch, page):
    monkeypatch.chdir(ROOT)
    for language, code in FENCED.findall(PAGES[page]):
        if language == "python" and code.startswith("import"):
            exec(compile(code, page.name, "exec"), {})


def anchors(page):
    headings = re.findall(r"^#+ (.+)", FENCED.sub("", page.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", list(pages_with("](")))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link for link in re.findall(r"\]\(([^)#]+)", PAGES[ROOT / "README.md"])}
    assert PAGES.keys() - linked == {ROOT / "README.md"}


def test_each_flag_that_follows_a_command_is_one_of_its_own():
    helps = dict(re.findall(r"^## (\w+)\n(.*?)^```$", generate.commands_page(), re.M | re.S))
    for page, text in PAGES.items():
        for command, rest in re.findall(rf"\bglu ({'|'.join(helps)}) ([^`|#$\n]*)", text):
            flags = set(re.findall(r"--[\w-]+", rest))
            assert flags <= set(re.findall(r"--[\w-]+", helps[command])), f"{page}: {rest}"


def test_each_rule_that_an_example_names_exists():
    named = re.findall(r"(?:error|warning|note)\[([a-z-]+)\]", "".join(PAGES.values()))
    assert set(named) <= set(all_rules())


def test_what_comes_from_the_code_is_current():
    stale = [page.name for page, text in generate.pages().items() if text != PAGES[page]]
    assert stale == [], "run python -m docs.generate"


def test_each_generated_table_is_on_one_page():
    asked = re.findall(r"<!-- generated: ([a-z_]+) -->", "".join(PAGES.values()))
    assert sorted(asked) == sorted(TABLES)
