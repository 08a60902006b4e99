"""Tell an activation by its values, and a gate by how two inputs combine."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import Literal

from msgspec import Struct

from glucli.ffn.activations import ACTIVATIONS

UNLISTED = "custom"
"""The name of any function that glu's table lacks."""

# The two GELUs are furthest apart near 2.7, and clamps show only at the far points.
_POINTS = (-4.0, -2.7, -1.5, -0.6, -0.1, 0.2, 0.7, 1.3, 2.0, 2.7, 4.0, -9.0, 6.5, 9.0, 14.0)
_TOLERANCE = 2e-5
_FAR = 200.0
"""Past any clamp that shapes a function, and short of those that only guard against overflow."""

Joint = Literal["product", "activated product", "both activated"]


class Nonlinearity(Struct, frozen=True):
    name: str
    constants: tuple[float, ...] = ()


class Gating(Struct, frozen=True):
    curve: Nonlinearity
    joint: Joint
    gate: int = 0
    """Which of the two inputs is the gate."""


def curve_of(function: Callable[[float], float], numbers: Iterable[float]) -> Nonlinearity:
    """Name a function, up to a scale and a shift of its result, which a norm would give it.

    `numbers` are those that the code used, and so may be its constants or a scale on its input.
    """
    values = [function(z) for z in _POINTS]
    for curve, scale in _candidates(sorted({1.0, *(n for n in numbers if 0 < n < 1e3)})):
        known = ACTIVATIONS[curve.name]
        constants = curve.constants or known.constants
        expected = [known.curve(scale * z, *constants) for z in _POINTS]
        if not _is_affine(expected, values, 0.01 if known.learnt else _TOLERANCE):
            continue
        far = [*expected, known.curve(_FAR, *constants)], [*values, function(_FAR / scale)]
        if known.learnt or _is_affine(*far, 0.01):
            return curve
    return Nonlinearity(UNLISTED)


def _candidates(numbers: list[float]) -> Iterator[tuple[Nonlinearity, float]]:
    plain = [Nonlinearity(name) for name in ACTIVATIONS]
    yield from ((curve, 1) for curve in plain)
    yield from ((curve, scale) for scale in numbers for curve in plain if 0.02 < scale < 20)
    for pair in product(numbers, numbers):
        yield Nonlinearity("clamped_swiglu", pair), 1


def _is_affine(xs: Sequence[float], ys: Sequence[float], tolerance: float = _TOLERANCE) -> bool:
    """Whether ys = a·xs + b, for an a that is not zero."""
    x0, y0 = xs[3], ys[3]
    spread = sum((x - x0) ** 2 for x in xs)
    slope = sum((x - x0) * (y - y0) for x, y in zip(xs, ys, strict=True)) / (spread or 1)
    return abs(slope) > 1e-12 and all(
        abs((y - y0) / slope - (x - x0)) <= tolerance * (min(1, spread**0.5) + abs(x))
        for x, y in zip(xs, ys, strict=True)
    )


def gating_of(function: Callable[[float, float], float], numbers: list[float]) -> Gating | None:
    """Return how a function of two projections joins them, or None if not as a product."""
    orders: list[Callable[[float, float], float]] = [function, lambda g, u: function(u, g)]
    gates, ups = (-1.3, 0.6, 1.7), (-1.5, 0.5, 1.0, 2.0)
    grid = list(product(gates, ups))
    for gate, f in enumerate(orders):
        rows = [[f(g, u) for u in ups] for g in gates]
        flat = [max(row) - min(row) < 1e-9 for row in rows]
        if all(still or _is_affine(ups, row) for still, row in zip(flat, rows, strict=True)):
            slopes = [row[3] - row[0] for row in rows]
            if max(slopes) - min(slopes) <= 1e-4 * max(map(abs, slopes)):
                return None  # A sum.
            curve = curve_of(_slope(f), numbers)
            is_cut = not _is_affine([*ups, _FAR], [*rows[-1], f(gates[-1], _FAR)], 0.01)
            if is_cut and not flat[-1] and curve.name != "clamped_swiglu":
                curve = Nonlinearity(UNLISTED)
            return Gating(curve, "product", gate)
    values = [function(g, u) for g, u in grid]
    curve = curve_of(lambda z: function(z, 1), numbers)
    if _is_affine([function(g * u, 1) for g, u in grid], values):
        return Gating(curve, "activated product")
    if _is_affine([function(g, 1) * function(1, u) for g, u in grid], values):
        same = curve == curve_of(lambda z: function(1, z), numbers) != Nonlinearity(UNLISTED)
        return (
            Gating(curve, "both activated") if same else Gating(Nonlinearity(UNLISTED), "product")
        )
    return None


def _slope(function: Callable[[float, float], float]) -> Callable[[float], float]:
    return lambda gate: function(gate, 1) - function(gate, -1)
