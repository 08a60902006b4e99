"""Say where each unit's matrices, router and norm are stored, for those who read their values."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, structs

from glucli.checkpoints.banks import Bank, routed_by
from glucli.checkpoints.blocks import PlacedBank
from glucli.checkpoints.modules import Module
from glucli.checkpoints.namings import unnested
from glucli.ffn import words
from glucli.ffn.model import Matrix
from glucli.ffn.traits import FFN_NORMS, FusedOrder, traits_of
from glucli.formats.binary.tensors import TensorIndex
from glucli.reading.stored import FusedPart, Norm, Projection, Router, StoredUnit

# Tensors whose presence means that gate, up, down and an activation are not the whole FFN.
COMPLICATIONS = {
    **dict.fromkeys(
        ("ffn_sub_norm", "ffn_layernorm", "mlp.ffn_ln", "grn."),
        "a norm sits between the activation and the down projection",
    ),
    **dict.fromkeys(
        ("post_expert_norm", "expert_output_norm"), "each expert's output goes through a norm"
    ),
    "mlp.norm": "its module holds a norm, which may sit before the down projection",
    "linear_up.batch_norm": "a batch norm follows each projection",
    "mlp.dwconv": "a convolution sits between the up projection and the activation",
    "suv_gate": "gate and up are multiplied by learnt vectors",
    "receptance": "a third matrix gates the FFN's output",
    "adapter_list": "low-rank adapters add to gate and up",
    ".lora_": "low-rank adapters add to its matrices",
    "mlp.global_scale": "the output is multiplied by a learnt scale",
    "_proj.input_max": "each projection's input and output are clipped",
    "act.scales": "the activation's output is divided by stored scales",
}

_GGUF_NORMS = {
    # The second is the FFN's only in architectures that lack the first, such as gpt-oss.
    "post_attention_layernorm": ("ffn_norm", "post_attention_norm"),
    "input_layernorm": ("attn_norm",),
    "ln_1": ("attn_norm",),
}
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
        return _router_of(placed, head), _norm_of(placed, head, self.family, gguf=gguf)

    def _projection(
        self, slot: _Slot, head: str, matrix: Matrix, shape: tuple[int, int]
    ) -> Projection:
        bank, unit = slot.placed.bank, slot.placed.unit
        fused = bool(unit.gated) and "gate" not in bank.modules and matrix != "down"
        holder: Matrix = "up" if fused else matrix
        whole = _projection_of(bank.modules[holder], head, shape, slot.expert)
        return structs.replace(
            whole,
            bias=whole.bias if matrix in unit.biases else None,
            part=_PARTS[self._order(bank) or "gate-first"][matrix] if fused else "whole",
            transposed=holder in bank.transposed,
            last_inputs=matrix == "down" and bank.naming.shares_down,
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


def _projection_of(
    module: Module, head: str, shape: tuple[int, int], expert: int | None = None
) -> Projection:
    """Name a module's tensors in one layer, as a whole matrix that is stored as [out, in]."""
    names = {
        suffix: head + module.group.stored_name(name, expert)
        for suffix, name in module.names.items()
    }
    weight, bias = names.pop(module.weight or ""), names.pop("bias", None)
    return Projection(weight, shape, bias, packing=module.layout.packing, companions=names)


def _router_of(placed: PlacedBank, head: str) -> Router | None:
    contents = placed.run.contents
    module = contents.router
    if placed.role != "routed" or module is None:
        return None
    turned = module.name.lower().endswith(words.INPUT_FIRST_ROUTERS)
    inputs = module.shape[0 if turned else 1] or placed.unit.d_model or 0
    logits = _projection_of(module, head, (routed_by(module) or placed.bank.count, inputs))
    selection = contents.selection_bias and head + contents.selection_bias
    if not selection and placed.routing.selection_bias:  # DeepSeek's own files call it gate.bias.
        selection = logits.bias
    bias = None if logits.bias == selection else logits.bias
    return Router(structs.replace(logits, bias=bias, transposed=turned), selection)


def _norm_of(placed: PlacedBank, head: str, family: str, *, gguf: bool) -> Norm | None:
    place = FFN_NORMS.get(family)
    if place is None or unnested(placed.bank.parent)[0]:
        return None
    tensors = placed.run.contents.kind.tensors
    for name in _GGUF_NORMS.get(place.name, ("ffn_norm",)) if gguf else (place.name,):
        if (weight := tensors.get(f"{name}.weight")) and weight.shape == (placed.unit.d_model,):
            bias = f"{head}{name}.bias" if f"{name}.bias" in tensors else None
            # llama.cpp's converter stores the sum.
            return Norm(f"{head}{name}.weight", bias, place.plus_one and not gguf)
    return None
