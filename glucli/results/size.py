"""The result of `glu size`."""

from typing import Any

from msgspec import Struct

from glucli.ffn.designing import Budget
from glucli.ffn.memory import Parallelism
from glucli.ffn.targets import Target
from glucli.results.common import Result


class Training(Struct):
    """Bytes held during one step."""

    weights: int
    gradients: int
    optimizer: int
    activations: int | None
    """Null for a config whose activation function glu can't count."""
    total: int


class Quantized(Struct):
    """The FFNs in one `--quant` scheme."""

    quant: str
    bytes: int
    decode_seconds: float | None


class Option(Struct):
    """One network and its costs, over all layers and experts."""

    variant: str
    title: str
    matrices: int
    d_ff: int
    params: int
    active_params: int
    bytes: int
    """In the first quantization scheme, or else in the dtype."""
    flops: int
    """For one token's forward pass."""
    change: float
    """Active parameters above the plain 4d network's, as a fraction."""
    training: Training
    """Of the FFNs, if one device held them all."""
    decode_seconds: float | None
    """The floor that memory bandwidth puts on each token."""
    per_device: Training | None = None
    """Of the FFNs on the fullest device."""
    quantized: list[Quantized] = []


class Alternative(Struct):
    d_ff: int
    parity: float
    """Weights above those of a plain 4d network, as a fraction."""
    multiple_of: int
    """The largest power of two that divides it."""


class ModelDesign(Struct):
    """The user's config, as it is or with some changes. Its counts are exact."""

    changes: dict[str, Any]
    """The config's own keys. A nested one is a path: text_config.intermediate_size."""
    config_lines: list[str]
    d_ff: int
    experts: int | None
    top_k: int | None
    active_width: int
    """The summed width of what runs for one token in one layer."""
    ffn_params: int
    total_params: int | None
    """Of the whole model, as is the next."""
    active_params: int | None
    per_device: Training
    config_sections: list[str] = []
    """For each of `config_lines`, the path of its section; empty at the top level."""


class Match(Struct):
    """One arm of an ablation."""

    variant: str
    title: str
    d_ff: int
    params: int
    change: float
    """FFN parameters above the user's own, as a fraction."""
    changes: dict[str, Any] | None
    """The config's own keys. Null where none can build this arm, and without a config."""
    config_lines: list[str]
    cautions: list[str]
    config_sections: list[str] = []
    """As in ModelDesign. Empty unless the lines are in the config's own keys."""


class Ported(Struct):
    """A config's FFN sizes in the keys of another framework."""

    framework: str
    config_lines: list[str]
    note: str | None
    """What the lines leave open, or why there are none."""


class Memory(Struct):
    """What `per_device` rests on, and how it stands against a device."""

    kernel: str
    recompute: bool
    defaults: str | None
    """The framework whose defaults were taken."""
    rest: Training | None
    """A device's share of all that is no FFN, without activations. Null with no known total."""
    device: str | None
    capacity: int | None
    room: int | None
    """Bytes left for what is not counted, such as attention's activations. Below 0 it can't fit."""
    assumed: bool = False
    """The sizes rest on a guess, which `cautions` names."""
    condition: str | None = None
    """What must hold for a `room` below 0 to mean that it does not fit."""


class Size(Result):
    """With a config, the figures are those of the first design, or else of the config itself."""

    variant: str
    d_model: int
    d_ff: int
    params: int
    given: bool
    """The width was asked about, and not worked out."""
    parity: float
    """Weights above a plain 4d network's, as a fraction; in a mixture, of the experts that run."""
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
    """The first of `targets`."""
    framework: str
    config_lines: list[str]
    config_note: str | None = None
    """What the lines leave for the user to choose."""
    targets: list[Target] = []
    engine: str | None = None
    shared_width: int = 0
    """Of the shared experts together."""
    dense_layers: int = 0
    """Those of a mixture's layers that have no experts."""
    equal_compute: Option | None = None
    """For a mixture, the dense network as wide as the experts that run."""
    per_device: Training | None = None
    """Of the FFNs on the fullest device, under `parallelism`."""
    parallelism: Parallelism = Parallelism()
    """Of all the targets, the one that fills a device most."""
    memory: Memory | None = None
    """Present when a flag asks about memory."""
    source: str | None = None
    current: ModelDesign | None = None
    """The config as it is."""
    budget: Budget | None = None
    designs: list[ModelDesign] = []
    """Best first."""
    obstacles: list[str] = []
    """Why the first design misses the budget, and what `glu lint` holds against it."""
    matches: list[Match] = []
    ported: Ported | None = None
    """Present with a config and another `--framework`."""
