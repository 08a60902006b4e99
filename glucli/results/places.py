"""Which FFN of a checkpoint something was found in, and many such places in few words."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from msgspec import Struct

from glucli.ffn.model import Role
from glucli.reading.stored import StoredUnit
from glucli.wording import listed, numbered

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class Place(Struct, frozen=True):
    stack: str
    layer: int
    role: Role
    number: int | None = None
    """Which of the layer's units of that role: the expert, when routed. None is all of them."""

    @classmethod
    def of(cls, unit: StoredUnit) -> "Place":
        return cls(unit.stack, unit.layer, unit.role, unit.number)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def describe_places(places: Iterable[Place]) -> str:
    """Fold places: layers 0-29; decoder layer 3; experts 2, 5 of layer 7."""
    phrases = []
    for (stack, role), own in grouped(places, lambda place: (place.stack, place.role)).items():
        by_layer = grouped(own, lambda place: place.layer)
        units = {layer: _units(role, in_layer) for layer, in_layer in by_layer.items()}
        noun = "layer" if stack == "text" else f"{stack} layer"
        for unit, layers in grouped(units, units.__getitem__).items():
            phrases.append(unit + numbered(noun, layers))
    return listed(phrases, most=4)


def _units(role: Role, places: list[Place]) -> str:
    numbers = [place.number for place in places if place.number is not None]
    if role == "routed" and numbers:
        return f"{numbered('expert', numbers)} of "
    return "the shared expert of " if role == "shared" else ""
