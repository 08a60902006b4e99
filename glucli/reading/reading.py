"""What glu made of one input: a model, the reasons for it, and what it can't be sure of."""

from msgspec import Struct

from glucli.ffn.model import KeyPath, Model, SizeFact
from glucli.ffn.targets import Target
from glucli.formats.text.document import Document
from glucli.reading.problems import Problem
from glucli.reading.quantizer import Quantizer
from glucli.reading.stored import Adapter, StoredWeights


class Doubt(Struct, frozen=True):
    """Something that the input does not tell."""

    what: str
    how_to_know: str
    assumed: bool = True
    """A reported figure rests on a guess about it. False when the figure is simply null."""
    about: tuple[SizeFact, ...] | None = None
    """The facts that the guess may have got wrong, or None if it may be any. Empty when it
    concerns none of those reported, as when a tower is left out."""


class OtherCode(Doubt, frozen=True):
    """A sign that the file is read by a fork, or by code that only borrows a framework's keys."""

    keys: tuple[str, ...] = ()
    """Those that are the sign, if it is keys that the framework lacks."""


class Unusable(Doubt, frozen=True):
    """A value was refused, which a finding reports."""


class MayShrink(Doubt, frozen=True):
    """The code seems to take two thirds of the ratio that the file gives."""


class Reading(Struct, frozen=True):
    model: Model | None
    origin: str
    """Whose conventions were followed: transformers, a trainer's name, in-house or tensors."""
    family: str | None = None
    """The transformers model type of the main stack, where the input names it."""
    document: Document | None = None
    total_params: int | None = None
    dtype: str | None = None
    """The declared number format, as a name in `glucli.ffn.dtypes.BITS`."""
    dtype_key: KeyPath | None = None
    quantized: bool = False
    quantizer: Quantizer = Quantizer()
    """What its config says about the quantization."""
    target: Target = Target()
    """The deployment that the input itself declares."""
    class_defaults: bool = False
    """The main FFN is gated, and has the very sizes that its class has when given none."""
    routing_steps: frozenset[str] = frozenset()
    """What a built model's routers were seen to compute, in terms fit only for comparing."""
    doubts: tuple[Doubt, ...] = ()
    problems: tuple[Problem, ...] = ()
    weights: StoredWeights | None = None
    adapter: Adapter | None = None
    """In place of a model, when the tensors are a LoRA adapter."""

    @property
    def certain(self) -> bool:
        known = self.model is not None or self.adapter is not None
        return known and not any(doubt.assumed for doubt in self.doubts)

    @property
    def other_code(self) -> OtherCode | None:
        """The first such sign. A key that is reported as a mistake is none."""
        ignored = (p.at for p in self.problems if p.rule == "ignored-key")
        mistaken = {at[-1] for at in ignored if isinstance(at, tuple) and at}
        signs = (doubt for doubt in self.doubts if isinstance(doubt, OtherCode))
        return next((s for s in signs if not (s.keys and mistaken.issuperset(s.keys))), None)
