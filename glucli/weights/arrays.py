"""Stored tensors as NumPy arrays over the mapped file, and their number formats as float32.

NumPy and not torch, whose import alone takes longer than scanning a few gigabytes.
"""

import mmap
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, Self

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from glucli.errors import reading
from glucli.formats.binary.tensors import Shard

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


def _float8(exponent_bits: int, bias: int, special: dict[int, float]) -> Callable[[Raw], Floats]:
    code, steps = np.arange(256), 2 ** (7 - exponent_bits)
    exponent, mantissa = np.divmod(code % 128, steps)
    size = (mantissa / steps + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - bias)
    table: Floats = np.where(code < 128, size, -size).astype(np.float32)
    table[list(special)] = list(special.values())
    return table.take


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
_HELD_AS = {name: held for name, (held, _) in FLOAT_TYPES.items()} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)
}


class MappedTensor(Struct, frozen=True):
    """A tensor whose bytes are read only when they are used."""

    dtype: str
    raw: Raw
    """For types that share bytes among values, such as GGML's, the last axis counts bytes."""

    def __getitem__(self, key: Any) -> Self:
        return structs.replace(self, raw=self.raw[key])

    def reshape(self, *shape: int) -> Self:
        return structs.replace(self, raw=self.raw.reshape(shape))

    def floats(self) -> Floats:
        """Return the values, which may be a read-only view of the file."""
        return FLOAT_TYPES[self.dtype][1](self.raw)


def map_tensor(shard: Shard, name: str) -> MappedTensor:
    """Map one tensor of a local file alone, so that its pages are let go with it."""
    tensor = shard.tensors[name]
    held = np.dtype(_HELD_AS.get(tensor.dtype, "u1"))
    if not prod(tensor.shape):
        return MappedTensor(tensor.dtype, np.empty(tensor.shape, held))
    length, steps = tensor.stored_bytes, None
    if strides := shard.strides.get(name):
        steps = [stride * held.itemsize for stride in strides]
        length = held.itemsize + sum((n - 1) * s for n, s in zip(tensor.shape, steps, strict=True))
    data = _mapped(shard.source.name, shard.data_start + tensor.data_offsets[0], length)
    if tensor.dtype not in _HELD_AS:
        return MappedTensor(tensor.dtype, data.reshape(*tensor.shape[:-1], -1))
    return MappedTensor(tensor.dtype, np.ndarray(tensor.shape, held, data, strides=steps))


def _mapped(path: str, start: int, length: int) -> Raw:
    """numpy.memmap does the same, but resolves the path each time, and there can be 100,000."""
    skipped = start % mmap.ALLOCATIONGRANULARITY
    with reading(path), open(path, "rb", buffering=0) as file:
        pages = mmap.mmap(
            file.fileno(), skipped + length, access=mmap.ACCESS_READ, offset=start - skipped
        )
    return np.frombuffer(pages, np.uint8, offset=skipped)
