"""How wide an FFN should be, and how far a width is from that."""

from collections.abc import Iterator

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
