"""The result of `glu size`."""

from msgspec import Struct

from glucli.ffn.targets import Target
from glucli.results.common import Result


class Training(Struct):
    """Bytes held during one step, by the FFNs alone."""

    weights: int
    gradients: int
    optimizer: int
    activations: int
    total: int


class Option(Struct):
    """One network and its costs, over all layers and experts."""

    variant: str
    title: str
    matrices: int
    d_ff: int
    params: int
    active_params: int
    bytes: int
    flops: int
    """For one token's forward pass."""
    change: float
    """Parameters above the plain 4d network's, as a fraction."""
    training: Training
    decode_seconds: float | None
    """The floor that memory bandwidth puts on each token."""


class Alternative(Struct):
    d_ff: int
    parity: float
    """Weights above those of a plain 4d network, as a fraction."""
    multiple_of: int
    """The largest power of two that divides it."""


class Size(Result):
    variant: str
    d_model: int
    d_ff: int
    params: int
    given: bool
    """The width was asked about, and not worked out."""
    parity: float
    derivation: list[str]
    """How the width follows; for a given one, the rules that produce it."""
    released: list[str]
    cautions: list[str]
    alternatives: list[Alternative]
    recommended: int
    """The width that `config_lines` builds: d_ff, unless `glu lint` would object to that."""
    chosen: Option
    baseline: Option
    """The plain network at 4d."""
    gated_at_4d: Option | None
    layers: int
    experts: int | None
    top_k: int | None
    bias: bool
    dtype: str
    tokens: int
    optimizer: str
    bandwidth: float | None
    """In GB/s."""
    target: Target
    framework: str
    config_lines: list[str]
