"""Rewrite what the manual takes from the code: python -m docs.generate"""

import io
import os
import re
from pathlib import Path

import typer
from rich.console import Console, Group
from rich.terminal_theme import DIMMED_MONOKAI

import glucli
from docs.tables import TABLES
from glucli.api.explain import rule_page
from glucli.cli.app import COMMANDS, app
from glucli.report.diagnostics import diagnostic
from glucli.report.size import size_screen
from glucli.report.terminal import line
from glucli.rules.catalogue import all_rules

DOCS = Path(__file__).parent
_TABLE = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.S)
_SEVERITIES = {
    "error": "An **error** will not load, or gives wrong results",
    "warning": "A **warning** is very likely a mistake",
    "note": "A **note** is advice",
}


def rules_page() -> str:
    rules = all_rules().values()
    parts = [
        "# Rules",
        "<!-- Generated from the rules' docstrings by docs/generate.py. -->\n"
        "`glu explain RULE` shows a rule on the terminal, and `glu explain rules` lists them.",
    ]
    for severity, meaning in _SEVERITIES.items():
        links = (f"[{r.name}](#{r.name}-{severity})" for r in rules if r.severity == severity)
        parts.append(f"{meaning}: {', '.join(links)}.")
    for rule in rules:
        page = rule_page(rule).replace("## Why it matters\n", "")
        parts.append("#" + page.replace("## How to fix it\n", "**Fix:** ").rstrip())
    return "\n\n".join(parts) + "\n"


def commands_page() -> str:
    preface = (
        "# Commands\n\n<!-- Generated from each command's --help by docs/generate.py. -->\n"
        "[Results](results.md) explains the exit status and the output formats.\n"
    )
    root = typer.main.get_command(app)
    context = root.make_context("glu", [], resilient_parsing=True, terminal_width=96)
    sections = []
    for name in COMMANDS:
        command = root.get_command(context, name)
        usage = command.get_help(command.make_context(name, [], context, resilient_parsing=True))
        sections.append(f"\n## {name}\n\n```text\n{usage}\n```\n")
    return preface + "".join(sections)


def with_tables(page: str) -> str:
    return _TABLE.sub(lambda found: f"{found[1]}{TABLES[found[2]]()}\n{found[3]}", page)


def pages() -> dict[Path, str]:
    """Return each page as it should be."""
    written = {path: path.read_text(encoding="utf-8") for path in DOCS.glob("*.md")}
    whole = {DOCS / "rules.md": rules_page(), DOCS / "commands.md": commands_page()}
    return {path: with_tables(page) for path, page in written.items()} | whole


def picture() -> str:
    console = Console(record=True, width=80, file=io.StringIO(), force_terminal=True)
    size = glucli.size(4096, isolated=True)
    size.config_lines = []
    (finding,) = glucli.lint("sample_configs/naive-4d.yaml").findings
    console.print(Group(line(("$ glu size --d 4096", "bold")), *size_screen(size), line()))
    console.print(Group(line(("$ glu lint", "bold")), diagnostic(finding)))
    svg = console.export_svg(title="glu", theme=DIMMED_MONOKAI)
    return re.sub(r"@font-face \{.*?\}", "", svg, flags=re.S)  # Fetch no font from elsewhere.


if __name__ == "__main__":
    os.chdir(DOCS.parent)
    for path, page in pages().items():
        path.write_text(page, encoding="utf-8")
    (DOCS / "screen.svg").write_text(picture(), encoding="utf-8")
