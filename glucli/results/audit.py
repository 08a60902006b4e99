"""The result of `glu audit`. None means that the input can't tell."""

from typing import Literal

from msgspec import Struct

from glucli.ffn.model import Role
from glucli.reading.reading import Doubt
from glucli.reading.stored import Adapter
from glucli.results.common import Finding, Result
from glucli.results.scan import Scan


class FfnFigures(Struct):
    params: int | None = None
    active_params: int | None = None
    bytes: int | None = None
    """As stored; for a config, at its declared dtype."""
    bits_per_weight: float | None = None
    share: float | None = None
    """Of all the model's parameters."""


class TotalFigures(Struct):
    params: int | None = None
    active_params: int | None = None


class BlockReport(Struct):
    """Equal units. `count` is how many there are, and the figures are for them all."""

    stack: str
    role: Role
    variant: str | None
    title: str
    gated: bool | None
    activation: str | None
    d_model: int | None
    d_ff: int | None
    biases: list[str]
    count: int | None
    layers: list[int] | None
    per_layer: int | None
    top_k: int | None
    uses: int
    unit_params: int | None
    params: int | None
    active_params: int | None
    bytes: int | None
    storage: str | None
    parity: float | None
    """One unit's weights above those of a plain 4d network, as a fraction."""
    evidence: dict[str, str]


class LayerReport(Struct):
    stack: str
    layer: int
    role: Role
    units: int | None
    d_ff: int | None
    params: int | None
    active_params: int | None
    bytes: int | None
    storage: str | None


class Deployment(Struct):
    """How the model fares under one target."""

    quant: str | None
    tp: int
    status: Literal["ok", "padded", "fallback", "doubtful", "refused", "unknown"]
    pad_to: dict[str, int]
    """From each d_ff that stands in the way to the width that would not; empty if more is wrong."""
    causes: list[str] = []
    """What is to blame, or is unknown: d_ff, d_model, heads, experts, vocabulary, groups or
    quantization."""
    engine: str | None = None
    """Whose rules were applied. None for a format that has a runtime of its own, such as GGUF."""


class ModelReport(Struct, kw_only=True):
    source: str
    error: str | None = None
    certain: bool = False
    family: str | None = None
    origin: str | None = None
    format: str | None = None
    """Of the checkpoint, if one was read."""
    ffn: FfnFigures
    total: TotalFigures
    blocks: list[BlockReport] = []
    prediction_blocks: list[BlockReport] = []
    """Multi-token-prediction layers, which are in none of the totals."""
    layers: list[LayerReport] | None = None
    adapter: Adapter | None = None
    deployment: list[Deployment] = []
    scan: Scan | None = None
    unknowns: list[Doubt] = []
    notes: list[str] = []
    findings: list[Finding] = []


class Audit(Result):
    models: list[ModelReport]
    failed: bool
    """Some finding is grave enough to exit with 1."""
