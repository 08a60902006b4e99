"""What the comparison of one unit, or of what a layer's units share, has found so far."""

from msgspec import Struct

from glucli.formats.binary.tensors import TensorIndex
from glucli.results.diff import Fault, FaultKind, Omission
from glucli.results.places import Place
from glucli.results.scan import Unread
from glucli.weights.compare.damage import MatrixChange

Indexes = tuple[TensorIndex, TensorIndex]
"""The reference's and the candidate's."""


class UnitComparison(Struct):
    place: Place
    outcomes: list[MatrixChange] = []
    faults: list[Fault] = []
    moved: list[str] = []
    """What else has changed by more than storage explains, such as the router."""
    rounded: bool = False
    """Something besides the matrices differs, but by no more than storage explains."""
    notes: list[str] = []
    unread: list[Unread] = []
    omissions: list[Omission] = []

    def fault(self, kind: FaultKind, what: str, mend: str = "", *, certain: bool = True) -> None:
        self.faults.append(Fault(kind, self.place, what, mend, certain))

    def remodelled(self, what: str) -> None:
        """Record a change of structure that people make on purpose."""
        self.faults.append(Fault("structure-changed", self.place, what, deliberate=True))
