"""Something that is wrong with an input, whether a reader or a rule noticed it."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from glucli.ffn.model import KeyPath
from glucli.formats.text.document import Span

Severity = Literal["error", "warning", "note"]

ReaderRule = Literal[
    "activation-mismatch",
    "activation-unknown",
    "ffn-miswired",
    "ignored-key",
    "invalid-value",
    "layer-count-mismatch",
    "lora-target-missed",
    "missing-tensor",
    "quant-config-mismatch",
    "shape-mismatch",
    "unexpected-tensor",
    "variant-mismatch",
    "width-defaulted",
    "width-not-as-written",
]
"""The rules whose problems only a reader can notice. Each has its page in `rules.checks`."""


class Problem(Struct, frozen=True):
    """It becomes a Finding once it is placed in its file and spelt in that file's syntax."""

    message: str
    help: str
    at: KeyPath | Span | None = None
    """A key of the config, or a place in any file."""
    label: str = ""
    instead: Mapping[str, object] = {}
    """Keys and values to write in its place."""
    severity: Severity | None = None
    """Where it is not the rule's own."""
    rule: ReaderRule | None = None
    """A reader names the rule. A rule leaves this out."""
    cause: object = None
    """Problems of one rule with equal causes are reported as one."""
    actionable: bool = True
    """False for a note that asks for no change."""
    unknown: tuple[str, str | None] | None = None
    """The key that the framework lacks, or a key and the name in it that the framework lacks."""
