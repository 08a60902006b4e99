"""One unit on both sides, as the search for what differs narrows it down."""

from collections.abc import Mapping

from msgspec import Struct

from glucli.ffn.model import Matrix
from glucli.weights.arrays import Floats
from glucli.weights.compare.measure import Measure, measure
from glucli.weights.engine import Engine
from glucli.weights.grids import Grid


class Side(Struct):
    matrices: dict[Matrix, Grid]
    """Each is [F, D]: a row for each channel."""
    biases: dict[Matrix, Floats]
    """Zeros where there is none."""

    @property
    def width(self) -> int:
        return self.matrices["up"].shape[0]


class Pair(Struct):
    engine: Engine
    reference: Side
    candidate: Side
    tolerances: dict[Matrix, float]
    measures: dict[Matrix, Measure] = {}

    def measured(self, matrices: Mapping[Matrix, Grid]) -> dict[Matrix, Measure]:
        """Measure views of the candidate against the reference."""
        before = self.reference.matrices
        return {name: measure(self.engine, before[name], grid) for name, grid in matrices.items()}

    def adopt_if_better(self, matrices: Mapping[Matrix, Grid]) -> bool:
        """Take other views of the candidate if they win back most of the lost channels.

        A sample can mislead, since trained matrices hold channels that are near copies of others.
        """
        measures = self.measured(matrices)
        old, new = (
            sum(int(each[name].lost(self.tolerances[name]).sum()) for name in matrices)
            for each in (self.measures, measures)
        )
        if better := 2 * new < old:
            self.measures |= measures
            self.candidate.matrices |= matrices
        return better

    def astray(self) -> list[Matrix]:
        """Return the matrices in which some channel is not the reference's."""
        return [
            name
            for name, found in self.measures.items()
            if found.after.any() and found.lost(self.tolerances[name]).any()
        ]
