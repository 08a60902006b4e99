"""Say where each unit's matrices are stored, for those who read their values."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, structs

from glucli.checkpoints.banks import Bank
from glucli.checkpoints.blocks import PlacedBank
from glucli.checkpoints.surroundings import COMPLICATIONS, norm_of, projection_of, router_of
from glucli.ffn.model import Matrix
from glucli.ffn.traits import FusedOrder, traits_of
from glucli.formats.binary.tensors import TensorIndex
from glucli.reading.stored import FusedPart, Norm, Projection, Router, StoredUnit

_PARTS: dict[FusedOrder, dict[Matrix, FusedPart]] = {
    "gate-first": {"gate": "first-half", "up": "second-half"},
    "up-first": {"gate": "second-half", "up": "first-half"},
    "interleaved": {"gate": "even", "up": "odd"},
}
_GUESSES = {
    "orientation": "nothing tells whether it is stored as [out, in] or [in, out]",
    "gate": "the names don't tell the gate from the up projection",
}
_ROLE_ORDER = ("dense", "routed", "shared")


class _Slot(Struct, frozen=True):
    """One unit of a bank."""

    placed: PlacedBank
    expert: int | None
    """The number in its tensors' names."""
    position: int | None
    """Its place within each tensor."""

    @property
    def order(self) -> tuple[object, ...]:
        role, parent = _ROLE_ORDER.index(self.placed.role), self.placed.bank.parent
        return role, len(parent), parent, self.expert or 0, self.position or 0


class Weights(Struct, frozen=True):
    index: TensorIndex
    stacks: Mapping[str, Sequence[PlacedBank]]
    family: str
    telltales: dict[int, list[tuple[str, str]]] = {}

    def units(self, stack: str | None = None, layer: int | None = None) -> Iterator[StoredUnit]:
        for name, banks in self.stacks.items():
            if stack in (None, name):
                layers: dict[int, list[PlacedBank]] = defaultdict(list)
                for placed in banks:
                    for number in placed.run.heads:
                        layers[number].append(placed)
                for number in sorted(layers):
                    if layer in (None, number):
                        yield from self._layer(name, number, layers[number])

    def _layer(self, stack: str, layer: int, banks: Sequence[PlacedBank]) -> Iterator[StoredUnit]:
        slots = sorted((slot for placed in banks for slot in _slots(placed)), key=lambda s: s.order)
        caveats = {id(placed): self._caveat(placed.bank) for placed in banks}
        around = {id(placed): self._around(placed, placed.run.heads[layer]) for placed in banks}
        seen: Counter[str] = Counter()
        for slot in slots:
            placed, head = slot.placed, slot.placed.run.heads[layer]
            numbered = placed.role == "routed" and slot.position is None
            number = slot.expert if numbered and slot.expert is not None else seen[placed.role]
            seen[placed.role] += 1
            if placed.bank.flaw or not (shapes := placed.unit.shapes):
                continue
            found = {name: self._projection(slot, head, name, shapes[name]) for name in shapes}
            yield StoredUnit(
                stack,
                layer,
                placed.role,
                number,
                placed.unit,
                found.get("gate"),
                found["up"],
                found["down"],
                *around[id(placed)],
                *caveats[id(placed)],
            )

    def _around(self, placed: PlacedBank, head: str) -> tuple[Router | None, Norm | None]:
        gguf = self.index.format == "gguf"
        return router_of(placed, head), norm_of(placed, head, self.family, gguf=gguf)

    def _projection(
        self, slot: _Slot, head: str, matrix: Matrix, shape: tuple[int, int]
    ) -> Projection:
        bank, unit = slot.placed.bank, slot.placed.unit
        fused = bool(unit.gated) and "gate" not in bank.modules and matrix != "down"
        holder: Matrix = "up" if fused else matrix
        whole = projection_of(bank.modules[holder], head, shape, slot.expert)
        return structs.replace(
            whole,
            bias=whole.bias if matrix in unit.biases else None,
            part=_PARTS[self._order(bank) or "gate-first"][matrix] if fused else "whole",
            transposed=holder in bank.transposed,
            expert=(slot.position or 0, bank.stacked) if bank.stacked else None,
        )

    def _order(self, bank: Bank) -> FusedOrder | None:
        for name, order in traits_of(self.family).fused_orders.items():
            if bank.first.name.endswith(name):
                return order
        # With no family to go by: gpt-oss stacks experts under these names, and it has biases.
        like_gpt_oss = bank.naming.up == "gate_up_proj" and bank.stacked and bank.unit.biases
        return None if like_gpt_oss and not self.family else bank.naming.order

    def _caveat(self, bank: Bank) -> tuple[str | None, bool]:
        """Return a bank's caveat, and whether it is that the gate is guessed."""
        if bank.fused and self._order(bank) is None:
            return "the names don't tell in which order gate and up are fused", True
        if "up_bias" in bank.first.names:
            return "gate and up share a matrix, but their biases are stored apart", False
        if bank.guessed:
            return _GUESSES[bank.guessed], bank.guessed == "gate"
        found = (why for name, why in self._complications(bank) if name.startswith(bank.parent))
        return next(found, traits_of(self.family).complication), False

    def _complications(self, bank: Bank) -> list[tuple[str, str]]:
        """Return the telltale tensors near a bank, each with what it means."""
        group = bank.first.group
        if id(group) not in self.telltales:
            table = COMPLICATIONS.items()
            found = [(name, why) for name in group.tensors for word, why in table if word in name]
            self.telltales[id(group)] = found
        return self.telltales[id(group)]


def _slots(placed: PlacedBank) -> Iterator[_Slot]:
    experts: Sequence[int | None] = list(placed.bank.first.group.experts) or [None]
    positions: Sequence[int | None] = range(placed.bank.stacked or 0) or [None]
    return (_Slot(placed, expert, position) for expert in experts for position in positions)
