"""Rewrite the pages that come from the code: python docs/generate.py"""

import io
import os
import re
from pathlib import Path

from rich.console import Console, Group
from rich.terminal_theme import DIMMED_MONOKAI

import glucli
from glucli.api.explain import rule_list, rule_page
from glucli.report.diagnostics import diagnostic
from glucli.report.size import size_screen
from glucli.report.terminal import line
from glucli.rules.catalogue import all_rules

DOCS = Path(__file__).parent


def rules_page() -> str:
    preface = (
        "<!-- Generated from the rules' docstrings by docs/generate.py. -->\n"
        "An **error** will not load or gives wrong results, a **warning** is very likely a "
        "mistake, and a **note**\nis advice. `glu explain RULE` shows a page on the terminal.\n"
    )
    title, _, table = rule_list().partition("\n\n")
    pages = (f"\n{rule_page(rule)}".replace("\n#", "\n##") for rule in all_rules().values())
    return f"{title}\n\n{preface}\n{table}{''.join(pages)}"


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
    (DOCS / "rules.md").write_text(rules_page(), encoding="utf-8")
    (DOCS / "screen.svg").write_text(picture(), encoding="utf-8")
