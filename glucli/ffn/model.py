"""The one description that every input becomes: units, in blocks, in stacks.

Any fact may be None, which means that the input can't tell, and so may any figure that
depends on it. Shape letters: D is d_model, F is d_ff, E the number of experts.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal, get_args

from msgspec import Struct, structs

from glucli.ffn.variants import Variant, variant_of

Matrix = Literal["gate", "up", "down"]
Role = Literal["dense", "routed", "shared"]
StackKind = Literal["text", "vision", "audio", "other", "mtp"]
SizeFact = Literal["gated", "activation", "d_model", "d_ff", "biases", "layers", "experts", "top_k"]
RoutingFact = Literal[
    "scoring", "renormalised", "scale", "groups", "groups_chosen", "selection_bias"
]
Fact = SizeFact | RoutingFact
KeyPath = tuple[str | int, ...]

_ROUTING_FACTS = frozenset(get_args(RoutingFact))
NO_BIASES: frozenset[Matrix] = frozenset()
ALL_BIASES: frozenset[Matrix] = frozenset({"gate", "up", "down"})


def known_sum(values: Iterable[int | None]) -> int | None:
    """Add figures up, unless one of them is unknown."""
    figures = list(values)
    return None if None in figures else sum(filter(None, figures))


def known_product(a: int | None, b: int | None) -> int | None:
    return None if a is None or b is None else a * b


class Unit(Struct, frozen=True):
    """One FFN: down(act(up(x))), or down(act(gate(x)) * up(x)) when gated."""

    gated: bool | None
    activation: str | None
    d_model: int | None
    d_ff: int | None
    """The width that enters the down projection: half of a fused gate/up matrix."""
    biases: frozenset[Matrix] = NO_BIASES
    d_out: int | None = None
    """The output width, in the rare unit where it is not d_model."""
    constants: tuple[float, ...] = ()
    """The activation's, where they are not its usual ones."""

    def __post_init__(self) -> None:
        if self.gated is False and "gate" in self.biases:
            structs.force_setattr(self, "biases", self.biases - {"gate"})

    @property
    def activation_label(self) -> str | None:
        """Under other constants it is another function, and is shown with them."""
        return self.activation and self.activation + "".join(f"_{c:g}" for c in self.constants)

    @property
    def variant(self) -> Variant | None:
        return variant_of(self.gated, self.activation)

    @property
    def title(self) -> str:
        """The variant's name, or as much of it as is known."""
        if self.variant:
            return self.variant.title
        structure = {True: "gated", False: "plain", None: "unknown structure"}[self.gated]
        return f"{structure} ({self.activation_label})" if self.activation else structure

    @property
    def shapes(self) -> dict[Matrix, tuple[int, int]] | None:
        """Each matrix as [out, in]."""
        if self.gated is None or self.d_model is None or self.d_ff is None:
            return None
        up, down = (self.d_ff, self.d_model), (self.d_out or self.d_model, self.d_ff)
        return {"gate": up, "up": up, "down": down} if self.gated else {"up": up, "down": down}

    @property
    def weights(self) -> int | None:
        """Parameters without the biases."""
        shapes = self.shapes
        return None if shapes is None else sum(rows * columns for rows, columns in shapes.values())

    @property
    def params(self) -> int | None:
        shapes = self.shapes
        if shapes is None:
            return None
        return sum(rows * (cols + (name in self.biases)) for name, (rows, cols) in shapes.items())


class Evidence(Struct, frozen=True):
    """Where a fact came from, in the input's own words."""

    text: str
    key: KeyPath | None = None
    """The config key that is written in the file and sets the fact, if one is."""
    defaulted: bool = False
    """Nobody wrote this value: it is the framework's default, or follows from one."""
    rewrite: Callable[[int], Mapping[str, object]] | None = None
    """The keys and values that would give another value of the fact, where setting `key` to
    that value would not: a ratio, a tripled width, a key that is absent."""
    spelling: str | None = None
    """The framework's own name for an activation, which can tell how it is worked out."""
    guessed: bool = False
    """The code may well build another value, so no check that reads this one is firm."""


class Routing(Struct, frozen=True):
    """How a router's logits choose the top k experts, and weigh their outputs."""

    scoring: str | None = None
    """What makes scores of the logits: softmax, sigmoid, or the name of a rarer function."""
    renormalised: bool | None = None
    """The chosen experts' weights are made to add up to 1."""
    scale: float | None = None
    """A factor on those weights."""
    groups: int | None = None
    """The experts are split into so many groups; 1 when they are not."""
    groups_chosen: int | None = None
    selection_bias: bool | None = None
    """A stored bias is added to the scores to choose, but not to weigh."""


class Block(Struct, frozen=True):
    """Equal units that play one role in some layers of a stack."""

    unit: Unit
    layers: tuple[int, ...] | None
    """The layers that store these units, counted from 0 within the stack."""
    role: Role = "dense"
    per_layer: int | None = 1
    """Units in each of those layers: the experts, when routed."""
    top_k: int | None = None
    """Routed units that run for each token."""
    uses: int = 1
    """How many times a forward pass runs each stored unit."""
    storage: str | None = None
    """How the weights are stored, such as BF16 or GPTQ 4-bit."""
    layer_bytes: tuple[int, ...] | None = None
    """Bytes stored for each of `layers`, scales and zero points included."""
    evidence: Mapping[Fact, Evidence] = {}
    routing: Routing = Routing()

    @property
    def depth(self) -> int | None:
        return None if self.layers is None else len(self.layers)

    @property
    def count(self) -> int | None:
        return known_product(self.depth, self.per_layer)

    @property
    def layer_params(self) -> int | None:
        return known_product(self.unit.params, self.per_layer)

    @property
    def layer_active_params(self) -> int | None:
        if self.role != "routed":
            return self.layer_params
        if self.top_k is None or self.per_layer is None:
            return None
        return known_product(self.unit.params, min(self.top_k, self.per_layer))

    @property
    def params(self) -> int | None:
        return known_product(self.depth, self.layer_params)

    @property
    def active_params(self) -> int | None:
        return known_product(self.depth, self.layer_active_params)

    @property
    def stored_bytes(self) -> int | None:
        return None if self.layer_bytes is None else sum(self.layer_bytes)

    def value_of(self, fact: Fact) -> object:
        """Return a fact's value: None if it is unknown, and "none" if it is only for experts."""
        if fact == "top_k" or fact in _ROUTING_FACTS:
            holder = self if fact == "top_k" else self.routing
            return getattr(holder, fact) if self.role == "routed" else "none"
        counts = {"layers": self.layers, "experts": self.per_layer}
        return counts[fact] if fact in counts else getattr(self.unit, fact)

    def knows(self, fact: Fact) -> bool:
        return self.value_of(fact) is not None

    def settles(self, fact: Fact) -> bool:
        return self.knows(fact) and not self.guesses(fact)

    def guesses(self, fact: Fact) -> bool:
        return fact in self.evidence and self.evidence[fact].guessed

    def key_of(self, *facts: Fact) -> KeyPath | None:
        """Return the key that sets the first of these facts that the config spells out."""
        for fact in facts:
            if (evidence := self.evidence.get(fact)) and evidence.key:
                return evidence.key
        return None

    def keys_for(self, fact: Fact, value: int) -> Mapping[str, object]:
        """Return the keys and values that would give a fact another value."""
        evidence = self.evidence.get(fact)
        if evidence and evidence.rewrite:
            return evidence.rewrite(value)
        name = evidence.key[-1] if evidence and evidence.key else None
        return {name: value} if isinstance(name, str) else {}


class Heads(Struct, frozen=True):
    """A count of attention heads, which tensor parallelism splits as it does the FFN."""

    count: int
    evidence: Evidence


class Stack(Struct, frozen=True):
    """A tower of layers, such as text, encoder, decoder or vision."""

    name: str
    kind: StackKind
    blocks: tuple[Block, ...]
    heads: Heads | None = None
    kv_heads: Heads | None = None

    @property
    def layers(self) -> set[int]:
        """Those that are known to hold an FFN."""
        return {layer for block in self.blocks for layer in block.layers or ()}


class Model(Struct, frozen=True):
    """Its stacks, the main one first. Totals leave out multi-token-prediction layers."""

    stacks: tuple[Stack, ...]

    def blocks(self) -> Iterator[tuple[Stack, Block]]:
        return ((s, block) for s in self.stacks if s.kind != "mtp" for block in s.blocks)

    @property
    def params(self) -> int | None:
        return known_sum(block.params for _, block in self.blocks())

    @property
    def active_params(self) -> int | None:
        return known_sum(block.active_params for _, block in self.blocks())

    @property
    def stored_bytes(self) -> int | None:
        return known_sum(block.stored_bytes for _, block in self.blocks())


def fold(blocks: Iterable[Block]) -> tuple[Block, ...]:
    """Merge blocks that differ only in their layers, and drop those that hold no unit."""
    groups: dict[object, list[Block]] = {}
    for position, block in enumerate(blocks):
        if block.count != 0:
            kind = structs.replace(block, layers=None, layer_bytes=None, evidence=None)
            groups.setdefault(position if block.layers is None else kind, []).append(block)
    return tuple(map(_merged, groups.values()))


def _merged(group: list[Block]) -> Block:
    if len(group) == 1:
        return group[0]
    layers = [layer for block in group for layer in block.layers or ()]
    sizes = [size for block in group for size in block.layer_bytes or ()]
    order = sorted(range(len(layers)), key=layers.__getitem__)
    return structs.replace(
        group[0],
        layers=tuple(layers[i] for i in order),
        layer_bytes=tuple(sizes[i] for i in order) if len(sizes) == len(layers) else None,
    )
