"""What reading every FFN value of a checkpoint found. No figure here is NaN or infinite."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from glucli.ffn.model import Matrix
from glucli.ffn.quantization import FORMATS, storage_title
from glucli.results.places import Place, grouped
from glucli.wording import plural, rounded

FP16_MAX = 65504.0
CONVERT = "dequantize it with the tool that packed it, and give glu that copy"

DefectKind = Literal[
    "non-finite", "zero", "dead", "faint", "fp16-overflow", "fp16-underflow", "copied"
]


class Defect(Struct, frozen=True):
    kind: DefectKind
    place: Place
    matrices: tuple[Matrix, ...]
    """Empty for a router."""
    tensor: str
    count: int
    """Of channels, when dead or faint; of experts, when copied; otherwise of values."""
    first: tuple[int, ...] = ()
    """The first few channels, the expert that was copied, or a value's [out, in] in its matrix."""


class LayerScan(Struct, frozen=True):
    """All the units of one layer together, over the values that are finite and were read."""

    stack: str
    layer: int
    units: int
    channels: int
    rms: dict[Matrix, float]
    max_abs: float
    dead_channels: int
    padding_channels: int
    """Zero in every matrix and every layer alike: added to reach a width, and not dead."""
    outlying: tuple[Matrix, ...] = ()
    """The matrices whose RMS is over twice, or under half, that of the layers around."""


class Unread(Struct, frozen=True):
    """Weights in a format that glu doesn't decode."""

    storage: str
    matrices: int
    weights: int
    scales_checked: int

    @classmethod
    def totals(cls, parts: Iterable["Unread"]) -> tuple["Unread", ...]:
        """Add up the parts of each format."""
        return tuple(
            cls(
                storage,
                sum(each.matrices for each in own),
                sum(each.weights for each in own),
                sum(each.scales_checked for each in own),
            )
            for storage, own in grouped(parts, lambda each: each.storage).items()
        )

    def __str__(self) -> str:
        matrices = plural(self.matrices, "matrix", "matrices")
        return f"{rounded(self.weights)} weights in {matrices} are {undecoded(self.storage)}"


def undecoded(storage: str) -> str:
    """Say why values were not read, given the name of their format."""
    if storage == "unknown":
        return "packed in a way that glu doesn't know"
    if (known := FORMATS.get(storage)) and known.decoder:
        return f"stored in a variant of {storage_title(storage)} that glu doesn't decode"
    return f"stored as {storage_title(storage)}, which glu doesn't decode"


class Scan(Struct, frozen=True):
    device: str
    values_read: int
    """Weights and biases."""
    layers: tuple[LayerScan, ...]
    defects: tuple[Defect, ...]
    unread: tuple[Unread, ...]
    partial: bool = False
    """Some FFNs were passed over, since the headers do not give their sizes."""
