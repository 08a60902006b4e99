"""The result of `glu pad`."""

from msgspec import Struct

from glucli.ffn.model import Role
from glucli.results.common import Finding, Result


class Widening(Struct, frozen=True):
    stack: str
    role: Role
    layers: list[int]
    before: int
    after: int


class QuantizedSize(Struct, frozen=True):
    """The FFNs' bytes under a scheme that stores ragged rows in a larger type."""

    quant: str
    before: int
    after: int


class Pad(Result, kw_only=True):
    source: str
    output: str | None
    """Null when no FFN needed padding, and nothing was written."""
    widened: list[Widening]
    params_before: int
    params_after: int
    """Of the FFNs."""
    mended: list[str]
    """What `audit` finds in the source under these targets, and no longer in the copy."""
    sizes: list[QuantizedSize]
    left_out: list[str]
    """Other copies of the weights, which the new config would not describe."""
    findings: list[Finding]
    """What `audit` still finds."""
    failed: bool
