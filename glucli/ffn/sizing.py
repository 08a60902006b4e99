"""How wide an FFN should be, and how far a width is from that."""

from collections.abc import Callable, Iterator

from msgspec import Struct

DEFAULT_MULTIPLE = 256  # Llama's.


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def gated_width(d_model: int, *, scale: float = 1.0, multiple_of: int = DEFAULT_MULTIPLE) -> int:
    """Return the d_ff that gives a gated FFN about the weights of a plain 4d one (Meta's rule).

    plain   up [4D, D], down [D, 4D]               8·D² weights
    gated   gate [F, D], up [F, D], down [D, F]    3·D·F weights
    F = ⌊scale · ⌊8D / 3⌋⌋, rounded up to multiple_of
    """
    return round_up(int(scale * (8 * d_model // 3)), multiple_of)


def usual_width(d_model: int, gated: bool) -> int:
    """Return the d_ff to take when nobody chose one: Llama's if gated, and else 4d."""
    return gated_width(d_model) if gated else 4 * d_model


def parity_width(d_model: int, gated: bool) -> float:
    """Return the width, unrounded, that has the weights of a plain 4d network."""
    return 8 * d_model / 3 if gated else 4 * d_model


def drift(d_model: int, d_ff: int, gated: bool) -> float:
    """Return the weights above (or below) a plain 4d network's, as a fraction of them."""
    return (3 if gated else 2) * d_ff / (8 * d_model) - 1


def neighbours(width: float, step: int) -> Iterator[int]:
    """Yield the positive multiples of `step` on either side of `width`."""
    below = int(width // step) * step
    if below:
        yield below
    if below != width:
        yield below + step


class Rounding(Struct, frozen=True):
    """How a framework arrives at a width."""

    title: str
    rule: str = "no rule of its own, so Llama's: 8d/3 rounded up to 256"
    multiple_of: int = DEFAULT_MULTIPLE
    gated_rule: Callable[[int, int], int] = lambda d, multiple: gated_width(d, multiple_of=multiple)
    """From d_model and multiple_of to d_ff."""

    def width(self, d_model: int, gated: bool, multiple_of: int | None = None) -> int:
        """Return the d_ff to use with this framework. A plain FFN is 4d in all of them."""
        if not gated:
            return round_up(4 * d_model, multiple_of or 1)
        multiple = multiple_of or self.multiple_of
        return self.gated_rule(d_model, multiple) or multiple


LLAMA_ROUNDING = Rounding("Meta Llama", "8d/3 rounded up to multiple_of, 256 by default")


def meta_keys(d_model: int, d_ff: int, multiple_of: int = DEFAULT_MULTIPLE) -> tuple[int, float]:
    """Return a multiple_of and the shortest ffn_dim_multiplier from which Meta builds `d_ff`."""
    power_of_two = d_ff & -d_ff
    multiples = [multiple_of] if d_ff % multiple_of == 0 else [min(power_of_two, DEFAULT_MULTIPLE)]
    multiples += [larger for larger in (512, 1024) if larger <= power_of_two]
    scales = (1.0, *_decimals_near(d_ff / (8 * d_model // 3)))
    return next(
        (multiple, scale)
        for scale in scales
        for multiple in multiples
        if gated_width(d_model, scale=scale, multiple_of=multiple) == d_ff
    )


def ratio_for(d_model: int, d_ff: int) -> float:
    """Return a short ratio that gives `d_ff` as int(d_model * ratio), the exact one if short."""
    exact = d_ff / d_model
    candidates = (round(exact, 6), *_decimals_near(exact))
    ratio = next(ratio for ratio in candidates if int(d_model * ratio) == d_ff)
    return int(ratio) if ratio.is_integer() else ratio


def _decimals_near(value: float) -> Iterator[float]:
    for digits in range(1, 14):
        for nudge in (0, -1, 1):
            yield round(value + nudge * 10**-digits, digits)
