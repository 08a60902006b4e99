"""What a real model's FFNs did on a text."""

from msgspec import Struct

from glucli.results.common import Result


class Experts(Struct, frozen=True):
    load: list[int]
    """The tokens routed to each expert."""
    idle: list[int]
    """The experts that got none. Their channels are not counted, as dead or otherwise."""
    imbalance: float
    """The busiest expert's load over the mean: 1 is even."""


class Dead(Struct, frozen=True):
    """The dead channels of one unit."""

    role: str
    number: int
    channels: list[int]
    tokens: int
    """The tokens that this unit saw."""


class Layer(Struct, frozen=True, kw_only=True):
    stack: str
    layer: int
    gated: bool
    channels: int
    """Of all the layer's units that saw a token."""
    gates_open: float
    """The share of positive values entering the activation: gate(x), or up(x) when plain."""
    sparsity: float
    """The share of values entering down that are within 1% of their token's largest."""
    dead_channels: int
    dead: list[Dead]
    tokens: int
    """The fewest that any of those units saw, which is what `dead_channels` rests on."""
    max_abs_hidden: float | None
    """The largest magnitude entering down. Null, like the next two, after a NaN or infinity."""
    max_abs_output: float | None
    """The largest magnitude leaving down."""
    fp16_headroom: float | None
    """65,504 over the largest magnitude at any step. Below 1, float16 overflows."""
    experts: Experts | None = None


class Context(Struct, frozen=True):
    value: float
    position: int
    """Of the token within the text, from 0."""
    before: str
    token: str
    after: str


class Promotion(Struct, frozen=True):
    token: str
    token_id: int
    logit: float
    """What one unit of the channel's value adds to this token's logit, directly."""


class Neuron(Struct, frozen=True, kw_only=True):
    stack: str
    layer: int
    expert: int | None
    channel: int
    tokens: int
    contexts: list[Context]
    """Where the channel's value is greatest (in magnitude, when gated); none if it is dead."""
    promoted: list[Promotion]
    suppressed: list[Promotion]
    """A negative value promotes these instead."""


class Probe(Result, kw_only=True):
    model: str
    text: str | None
    """The file, or null for the bundled text."""
    tokens: int
    device: str
    dtype: str
    layers: list[Layer]
    neuron: Neuron | None
    notes: list[str]
