"""One FFN, run and measured."""

from typing import Literal

from msgspec import Struct

from glucli.results.common import Result
from glucli.results.places import Place


class Figures(Struct, frozen=True):
    params: int | None
    """The weights and biases of gate, up and down."""
    flops: int | None
    """Of the forward pass's matrix products, over all tokens."""
    saved_bytes: int | None = None
    """Activations kept for the backward pass. Null, like the next, unless that pass ran."""
    backward_flops: int | None = None


class Step(Struct, frozen=True):
    name: str
    """x, gate, activation, up, hidden (what enters down) or y."""
    formula: str
    shape: tuple[int, ...]
    variance: float | None
    """Null when the step holds a NaN or an infinity."""
    variance_at_half_scale: float | None = None
    variance_at_double_scale: float | None = None
    """On fresh weights: had gate and up started half or twice as large."""


PortCause = Literal[
    "gate-up-swapped",
    "interleaved",
    "activation",
    "activation-on-product",
    "ungated",
    "bias-dropped",
    "clamp-dropped",
    "transposed",
    "scaled",
    "other-layer",
    "unknown",
]


class Expected(Struct, frozen=True):
    """How another implementation's output compares with the model's."""

    matches: bool
    error: float | None
    """Relative to the model's output; null if either holds NaN or infinity."""
    cause: PortCause | None
    explanation: str | None
    precision: str
    """What the other implementation is taken to have computed in."""
    allowed: float
    """The error that this precision explains."""
    unseen: list[str]
    """Kinds of mistake of which some would not show, with this input and precision."""


class Forward(Result, kw_only=True):
    source: str | None
    place: Place | None
    weights: Literal["fresh", "stored"]
    variant: str | None
    title: str
    gated: bool
    activation: str
    d_model: int
    d_ff: int
    tokens: int
    device: str
    dtype: str
    steps: list[Step]
    predicted: Figures
    measured: Figures
    agrees: bool
    """Every figure that could be predicted was measured to be exactly that."""
    certain: bool
    """False when there are caveats."""
    caveats: list[str]
    """Why this may not be what the model itself computes."""
    notes: list[str]
    output: str | None
    expected: Expected | None = None
    failed: bool = False
    """A figure or the expected output disagrees, or stored weights give NaN or infinity."""
