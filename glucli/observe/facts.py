"""What watching has shown of each parameter, by its slot."""

from typing import Literal

from msgspec import Struct, structs

from glucli.ffn.model import Unit
from glucli.observe.curves import Joint

Fate = Literal["joins", "aside"]
"""A unit's result joins the stream that its input came from, or is seen to go elsewhere."""


class Recognised(Struct, frozen=True):
    """A unit. Other slots are counted from that of its down projection."""

    unit: Unit
    ups: tuple[int, ...]
    copies: int = 1
    """How many such units the same parameters hold."""
    joint: Joint = "product"
    order: str = ""
    guessed: bool = False
    unused: int | None = None
    """A matrix beside it, of which all or half has no effect."""


class Routed(Struct, frozen=True):
    """The unit is one of several experts."""

    experts: int
    top_k: int | None
    height: int
    """How many modules above the down projection's the choosing is done."""
    seen_as: str
    """Empty where no choosing was seen. With a `top_k`, every token then uses them all."""


class Puzzle(Struct, frozen=True):
    """Matrices that are placed as an FFN's are, and compute something else."""

    reason: str
    mixes_tokens: bool = False
    widens: bool = False


class Observations(Struct):
    units: dict[int, Recognised] = {}
    fates: dict[int, Fate] = {}
    choices: dict[int, Routed] = {}
    puzzles: dict[int, Puzzle] = {}
    activated: dict[int, str] = {}
    """The function that a unit's result goes straight into."""
    chained: dict[int, bool] = {}
    """The copies in a stack run one after another, so they are layers."""
    projected: dict[int, bool] = {}
    ran: dict[int, bool] = {}
    """In a projection, or used in some other way, such as a lookup."""
    searched: dict[int, bool] = {}
    """Its rows are looked up by a top-k of scores, as in a memory layer."""
    explained: dict[int, bool] = {}
    """Part of a unit, or of something that mixes tokens."""
    heads: dict[int, tuple[int, int]] = {}
    """The query and the key-value heads of the attention that a matrix feeds."""
    routing: dict[int, frozenset[str]] = {}
    """What was done with the scores by which a unit is chosen and weighed."""
    failures: dict[int, str] = {}

    def add(self, other: "Observations", shift: int = 0) -> None:
        for mine, theirs in zip(structs.astuple(self), structs.astuple(other), strict=True):
            for slot, fact in theirs.items():
                mine.setdefault(slot + shift, fact)
