"""Findings as SARIF 2.1.0, with what GitHub's code scanning requires."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from glucli import __version__
from glucli.results.common import Finding
from glucli.results.lint import Lint, Notice
from glucli.rules.catalogue import all_rules
from glucli.rules.rule import Rule
from glucli.sources.git import repository_root
from glucli.wording import printable

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_MAX_DESCRIPTION = 1024  # GitHub's.

Json = dict[str, Any]


def sarif(result: Lint) -> Json:
    driver = {
        "name": "glu",
        "semanticVersion": __version__,
        "rules": [_rule(rule) for rule in all_rules().values()],
    }
    invocation = {
        "executionSuccessful": not result.errors,
        "toolExecutionNotifications": [
            *(_notification("error", notice) for notice in result.errors),
            *(_notification("note", notice) for notice in result.notices),
        ],
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [invocation],
        "columnKind": "unicodeCodePoints",
        "results": [_result(finding) for finding in result.findings],
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _rule(rule: Rule) -> Json:
    reason = rule.page.partition("## Why it matters")[2].partition("##")[0] or rule.summary
    return {
        "id": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": " ".join(reason.split())[:_MAX_DESCRIPTION]},
        "help": {"text": rule.page, "markdown": rule.page},
        "defaultConfiguration": {"level": rule.severity},
        "properties": {"precision": "high"},
    }


def _result(finding: Finding) -> Json:
    uri = _uri(finding.file)
    line, column = finding.line or 1, finding.column or 1  # GitHub wants a region on all.
    region = {
        "startLine": line,
        "startColumn": column,
        "endLine": line,
        "endColumn": finding.end_column or column + 1,
    }
    # No fingerprint: GitHub works out primaryLocationLineHash, and warns of one that differs.
    return {
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": _message(finding.message, f"help: {finding.help}", *finding.fix),
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
    }


def _notification(level: str, notice: Notice) -> Json:
    return {"level": level, "message": _message(f"{notice.file}: {notice.message}")}


def _message(*lines: str) -> Json:
    """SARIF reads [text](target) as a link even in plain text."""
    text = "\n".join(map(printable, lines))
    return {"text": text.replace("](", r"\](")}


def _uri(file: str) -> str:
    """Relative to the repository's root, or else to the current folder, with links resolved."""
    real = Path(file).resolve()
    root = repository_root(real) or Path.cwd()
    if not real.is_relative_to(root):
        return real.as_uri()
    return quote(os.fsencode(real.relative_to(root).as_posix()))
