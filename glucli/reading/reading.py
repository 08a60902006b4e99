"""What glu made of one input: a model, the reasons for it, and what it can't be sure of."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from glucli.ffn.model import KeyPath, Model
from glucli.ffn.targets import Target
from glucli.formats.text.document import Document
from glucli.reading.stored import Adapter, StoredWeights

Severity = Literal["error", "warning", "note"]


class Doubt(Struct, frozen=True):
    """Something that the input does not tell."""

    what: str
    how_to_know: str
    assumed: bool = True
    """A reported figure rests on a guess about it. False when the figure is simply null."""


class Remark(Struct, frozen=True):
    """Something odd that only the reader could notice, for the rule of that name to report."""

    rule: str
    message: str
    help: str
    key: KeyPath | None = None
    instead: Mapping[str, object] = {}
    """Keys and values to write in its place."""
    severity: Severity | None = None
    """Where it is not the rule's own."""


class Reading(Struct, frozen=True):
    model: Model | None
    origin: str
    """Whose conventions were followed: transformers, a trainer's name, in-house or tensors."""
    family: str | None = None
    """The transformers model type of the main stack; llama for any trainer's Llama too."""
    document: Document | None = None
    total_params: int | None = None
    dtype: str | None = None
    """The declared number format, as a name in `glucli.ffn.dtypes.BITS`."""
    quantized: bool = False
    target: Target = Target()
    """The deployment that the input itself declares."""
    settings: Mapping[str, tuple[KeyPath, object]] = {}
    """Where other values that rules need are written, and what they are: tp, ep, quant, dtype,
    expert_groups, groups_chosen, and quant_skips (the module patterns left unquantized)."""
    doubts: tuple[Doubt, ...] = ()
    remarks: tuple[Remark, ...] = ()
    weights: StoredWeights | None = None
    adapter: Adapter | None = None
    """In place of a model, when the tensors are a LoRA adapter."""

    @property
    def certain(self) -> bool:
        known = self.model is not None or self.adapter is not None
        return known and not any(doubt.assumed for doubt in self.doubts)
