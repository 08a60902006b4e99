"""A stored unit's projections by name."""

from msgspec import structs

from glucli.ffn.model import Matrix
from glucli.identify.stored import Projection, StoredUnit


def projections_of(unit: StoredUnit) -> dict[Matrix, Projection]:
    named: dict[Matrix, Projection | None] = {"gate": unit.gate, "up": unit.up, "down": unit.down}
    return {name: projection for name, projection in named.items() if projection}


def with_projections(unit: StoredUnit, projections: dict[Matrix, Projection]) -> StoredUnit:
    return structs.replace(unit, **{str(name): each for name, each in projections.items()})
