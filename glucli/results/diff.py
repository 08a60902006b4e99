"""What became of one model's FFN in another. No figure here is NaN or infinite."""

from typing import Literal

from msgspec import Struct

from glucli.ffn.change import Change
from glucli.results.common import Finding, Result
from glucli.results.places import Place
from glucli.results.scan import Unread

Likeness = Literal["identical", "equal", "changed", "unrelated", "broken", "unknown", "fine-tuned"]
"""It is unknown when no difference is found, but something could not be compared. `fine-tuned`
is found only in stored reports, where it means `changed`."""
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
    deliberate: bool = False
    """People do this on purpose, as in pruning, so the model is changed and not broken."""
    whole_stack: bool = False
    """It befell the stack of `place`, and no one layer."""


class Movement(Struct, frozen=True):
    """Related weights that moved further than storage explains."""

    place: Place
    part: str
    """A matrix, a norm, the router or one of their biases."""


class Omission(Struct, frozen=True):
    """Something that decides the FFN's output, and could not be compared."""

    what: str
    why: str
    help: str


class LayerComparison(Struct, frozen=True):
    stack: str
    layer: int
    likeness: Likeness
    error: float | None
    """The largest among its matrices; null if none could be compared."""
    output_error: float | None = None
    """With `run`, over all tokens. Null if the layer could not be run, or gave NaN or infinity."""
    token_error: float | None = None
    """The median token's. In some layers one token's output outweighs all the others'."""
    output_limit: float | None = None
    """The most output error that its storage explains. Null if the layer could not be run."""
    output_damaged: bool = False


class TextRun(Struct, frozen=True):
    """What the reference was run on, to get each FFN's inputs."""

    text: str | None
    """Null for the bundled one."""
    tokens: int
    device: str
    dtype: str


class Comparison(Struct, frozen=True):
    """Errors are ‖candidate − reference‖ / ‖reference‖, once each rearrangement is undone."""

    likeness: Likeness
    """Of what was compared. The verdict also weighs the omissions and the candidate's audit."""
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
    """Harmless differences."""
    movements: tuple[Movement, ...] = ()
    omissions: tuple[Omission, ...] = ()
    run: TextRun | None = None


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
