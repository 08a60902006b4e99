"""Where a checkpoint keeps each gate, up and down matrix.

`weights` and `runtime` read values through these records and derive no layout itself.
"""

from collections.abc import Iterator, Mapping
from typing import Literal, Protocol

from msgspec import Struct, structs

from glucli.ffn.model import Matrix, Role, Unit
from glucli.ffn.quantization import Packing
from glucli.formats.binary.tensors import TensorIndex

FusedPart = Literal["whole", "first-half", "second-half", "even", "odd"]


class Projection(Struct, frozen=True):
    """One matrix of one unit. To get it: unpack, pick the expert, transpose, take the part."""

    weight: str
    """The name of the tensor that holds the values, packed or not."""
    shape: tuple[int, int]
    """Logical [out, in] of this matrix alone, over all tensor-parallel slices."""
    bias: str | None = None
    """Cut by `expert` and `part` as the weight is."""
    part: FusedPart = "whole"
    """Its outputs within a fused gate/up tensor; within each slice, when the index is sliced."""
    transposed: bool = False
    """Stored as [in, out]."""
    expert: tuple[int, int] | None = None
    """Its position and the count, when the tensor holds several units: on a leading axis of
    its own, or end to end along the first of two axes."""
    packing: Packing | None = None
    companions: Mapping[str, str] = {}
    """The quantizer's other tensors, from their suffix (scales, qzeros) to their full name."""
    last_inputs: bool = False
    """It is only the tensor's last columns. Those before them are the attention's."""


class Router(Struct, frozen=True):
    """What scores a layer's routed experts."""

    logits: Projection
    """[E, D], with the bias that is added to the logits."""
    selection_bias: str | None = None
    """The tensor that is added to the scores to choose experts, but not to weigh them."""


class Norm(Struct, frozen=True):
    """The norm whose output is the FFN's input."""

    weight: str
    bias: str | None = None
    plus_one: bool = False
    """It multiplies by 1 + weight."""


class StoredUnit(Struct, frozen=True):
    stack: str
    layer: int
    role: Role
    number: int
    """Its place among the layer's units of that role: the expert, when routed."""
    unit: Unit
    gate: Projection | None
    up: Projection
    down: Projection
    router: Router | None = None
    norm: Norm | None = None
    """None if no norm comes before the FFN, or if it is not known which does."""
    caveat: str | None = None
    """Why these matrices alone may not compute the layer: a norm inside it, a scaled gate, or
    a gate that is guessed."""
    gate_guessed: bool = False
    """Gate and up may be the other way round, or fused in another order. `caveat` says so."""

    def with_projections(self, projections: Mapping[Matrix, Projection]) -> "StoredUnit":
        return structs.replace(self, **{str(name): each for name, each in projections.items()})


class StoredWeights(Protocol):
    """Builds StoredUnits on demand, since one checkpoint can hold tens of thousands."""

    @property
    def index(self) -> TensorIndex: ...

    def units(self, stack: str | None = None, layer: int | None = None) -> Iterator[StoredUnit]:
        """Yield the complete units in order of stack, layer, role and number."""


class Reach(Struct, frozen=True):
    """One FFN module that an adapter changes."""

    stack: str
    matrices: tuple[Matrix, ...]
    """Gate and up together when they are fused; none when the names don't tell."""
    module: str
    """Its name within a layer."""
    role: Role
    layers: tuple[int, ...]
    rank: int
    params: int


class Adapter(Struct, frozen=True):
    """A low-rank adapter: no FFN of its own, but changes to those of a base model."""

    method: Literal["LoRA", "DoRA"]
    base_model: str | None
    ffn_params: int
    reached: tuple[Reach, ...]


def projections_of(unit: StoredUnit) -> dict[Matrix, Projection]:
    named: dict[Matrix, Projection | None] = {"gate": unit.gate, "up": unit.up, "down": unit.down}
    return {name: projection for name, projection in named.items() if projection}
