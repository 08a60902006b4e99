"""What became of one model's FFN in another. No figure here is NaN or infinite."""

from typing import Literal

from msgspec import Struct

from glucli.ffn.change import Change
from glucli.results.common import Finding, Result
from glucli.results.places import Place
from glucli.results.scan import Unread

Likeness = Literal["identical", "equal", "fine-tuned", "unrelated", "broken", "unknown"]
"""It is unknown when nothing is found broken, but some weights could not be read."""
Verdict = Likeness | Literal["same-structure", "different-structure"]
"""The last two are for configs, which have no weights to compare."""

FaultKind = Literal[
    "gate-up-swapped",
    "matrix-transposed",
    "experts-reordered",
    "channels-misaligned",
    "weights-damaged",
    "structure-changed",
]


class Fault(Struct, frozen=True):
    kind: FaultKind
    """The rule that reports it."""
    place: Place
    what: str
    mend: str = ""
    """The rearrangement of the candidate that would undo it."""
    certain: bool = True
    """False when something outside the FFN could make up for it."""


class LayerComparison(Struct, frozen=True):
    stack: str
    layer: int
    likeness: Likeness
    error: float | None
    """The largest among its matrices; null if none could be compared."""


class Comparison(Struct, frozen=True):
    """Errors are ‖candidate − reference‖ / ‖reference‖, once each rearrangement is undone."""

    likeness: Likeness
    device: str
    weights_compared: int
    reference_storage: tuple[str, ...]
    candidate_storage: tuple[str, ...]
    quantized: bool
    error: float | None
    """Over all the weights together."""
    layers: tuple[LayerComparison, ...]
    faults: tuple[Fault, ...]
    unread: tuple[Unread, ...]
    """On both sides together. A unit that holds any such matrix is not compared."""
    notes: tuple[str, ...]
    """Harmless differences, and what was left out."""


class Diff(Result):
    reference: str
    candidate: str
    verdict: Verdict
    structure: Change | None
    """Null when a side's FFN could not be identified."""
    weights: Comparison | None
    """Null unless both sides have weights."""
    notes: list[str]
    findings: list[Finding]
    failed: bool
    """Whether a finding reaches the level that exits with 1."""
