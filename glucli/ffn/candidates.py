"""The FFNs that are worth timing against one another."""

from collections.abc import Sequence
from math import gcd

from msgspec import Struct

from glucli.ffn.sizing import DEFAULT_MULTIPLE, parity_width, round_up
from glucli.ffn.variants import VARIANTS, Variant


class Candidate(Struct, frozen=True):
    """An FFN without biases, of which every fact is known."""

    variant: Variant
    d_model: int
    d_ff: int

    @property
    def weights(self) -> int:
        return self.variant.matrices * self.d_model * self.d_ff


def default_widths(d_model: int, variant: Variant) -> list[int]:
    """Return parity rounded up to 256, then unrounded, then rounded to 1024 or else to 64."""
    parity = int(parity_width(d_model, variant.gated))
    widths = [round_up(parity, step) for step in (DEFAULT_MULTIPLE, 1, 1024, 64)]
    near = [width for width in dict.fromkeys(widths) if width <= 1.15 * parity][:3]
    # 4d is usually round already, which would leave nothing to compare.
    step = 64 if parity > 512 else 8
    return near if len(near) > 1 else [*near, round_up(parity + 1, step)]


def line_up(variant: Variant, d_model: int, widths: Sequence[int]) -> list[Candidate]:
    """Return a candidate for each width, then the other structure with the first one's weights."""
    other = VARIANTS["gelu" if variant.gated else "swiglu"]
    step = gcd(widths[0], 64 if widths[0] >= 1024 else 8)  # So that it is as well aligned.
    equal = round(widths[0] * variant.matrices / other.matrices / step) * step
    candidates = [Candidate(variant, d_model, width) for width in widths]
    return [*candidates, Candidate(other, d_model, equal)]
