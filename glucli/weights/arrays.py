"""Stored number formats as float32.

NumPy and not torch, whose import alone takes longer than scanning a few gigabytes.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Raw = NDArray[Any]


def _bfloat16(bits: Raw) -> Floats:
    """Widen to 32 bits, two bytes along: each lands in a float's top half, with no shift."""
    halves = np.empty(2 * bits.size + 1, np.uint16)
    halves[0] = 0
    halves[1:].view(np.uint32).reshape(bits.shape)[...] = bits
    return halves[:-1].view(np.float32).reshape(bits.shape)


def _float16(values: Raw) -> Floats:
    """Move the fields into place and rebias the exponent: twice as fast as NumPy's own cast."""
    bits = values.view(np.int16)
    wide = bits.astype(np.int32)
    if not bits.size or bits.max() >= 0x7C00 or bits.view(np.uint16).max() >= 0xFC00:
        return values.astype(np.float32)  # NaN and infinity don't survive the shortcut.
    wide <<= 13
    wide &= ~0x70000000  # The copies of the sign.
    floats = wide.view(np.float32)
    floats *= 2.0**112
    return floats


def looked_up(table: Floats, codes: Raw) -> Floats:
    """Replace each code with its row of the table, which moves as one item."""
    items = table.view(f"V{4 * table.shape[-1]}").ravel()
    return items.take(codes, mode="wrap").view(np.float32)  # Wrapping is the fastest.


def _float8(exponent_bits: int, bias: int, special: dict[int, float]) -> Callable[[Raw], Floats]:
    @cache
    def tables() -> tuple[Floats, Floats]:
        code, steps = np.arange(256), 2 ** (7 - exponent_bits)
        exponent, mantissa = np.divmod(code % 128, steps)
        size = (mantissa / steps + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - bias)
        table: Floats = np.where(code < 128, size, -size).astype(np.float32)
        table[list(special)] = list(special.values())
        return table, np.stack(np.meshgrid(table, table), axis=-1)

    def widen(codes: Raw) -> Floats:
        singles, pairs = tables()
        if codes.size % 2:
            return singles.take(codes)
        return looked_up(pairs, codes.ravel().view(np.uint16)).reshape(codes.shape)

    return widen


_E5M2_TOP = dict(enumerate([np.inf, np.nan, np.nan, np.nan], 0x7C))
_POWERS_OF_TWO = np.append(2.0 ** np.arange(-127, 128), np.nan).astype(np.float32)
_cast = partial(np.asarray, dtype=np.float32)

FLOAT_TYPES: dict[str, tuple[str, Callable[[Raw], Floats]]] = {
    "F64": ("<f8", _cast),
    "F32": ("<f4", _cast),
    "F16": ("<f2", _float16),
    "BF16": ("<u2", _bfloat16),
    "F8_E4M3": ("u1", _float8(4, 7, {0x7F: np.nan, 0xFF: np.nan})),
    "F8_E5M2": ("u1", _float8(5, 15, _E5M2_TOP | {c + 128: -v for c, v in _E5M2_TOP.items()})),
    "F8_E4M3FNUZ": ("u1", _float8(4, 8, {0x80: np.nan})),
    "F8_E5M2FNUZ": ("u1", _float8(5, 16, {0x80: np.nan})),
    "F8_E8M0": ("u1", _POWERS_OF_TWO.take),
}
"""How NumPy holds each type, and how that becomes float32."""
HELD_AS = {name: held for name, (held, _) in FLOAT_TYPES.items()} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)
}


def widened(dtype: str, raw: Raw) -> Floats:
    """Return floats or integers as float32."""
    return FLOAT_TYPES[dtype][1](raw) if dtype in FLOAT_TYPES else raw.astype(np.float32)
