"""Integers of a few bits each, out of the words that hold them."""

from collections.abc import Callable
from math import gcd

import numpy as np

from glucli.weights.arrays import Raw

Unpack = Callable[[Raw, int], Raw]
"""From words and the bits of a field, to a byte for each field along the last axis."""


def turned(words: Raw) -> Raw:
    """Transpose by way of padded rows. Rows a power of two apart evict each other from cache."""
    padded = np.empty((len(words), words.shape[1] + 16), words.dtype)[:, :-16]
    padded[...] = words
    return padded.T.copy()


def low_first(words: Raw, bits: int) -> Raw:
    """Read the words as one little-endian stream. Fields may straddle bytes, and words too."""
    octets = np.ascontiguousarray(words).view(np.uint8)
    if bits == 8:
        return octets
    if bits == 1:
        return np.unpackbits(octets, axis=-1, bitorder="little")
    # Give each run of fields a word with a byte for each, then halve the run until they are apart.
    count = 8 // gcd(bits, 8)
    size = count * bits // 8
    wide = octets.astype(f"u{count}") if size == 1 else _runs_of(octets, size, count)
    while count := count // 2:
        lanes = sum(
            (2 ** (count * bits) - 1) << at for at in range(0, 8 * wide.itemsize, 16 * count)
        )
        upper = wide & lanes << count * bits
        upper *= 2 ** (count * (8 - bits)) - 1  # Added back, that shifts it.
        wide += upper
    return wide.view(np.uint8)


def _runs_of(octets: Raw, size: int, word_bytes: int) -> Raw:
    """Start a word at every `size` bytes, and clear what it holds beyond them."""
    *outer, length = octets.shape
    padded = np.empty((*outer, length + 8), np.uint8)
    padded[..., :length], padded[..., length:] = octets, 0
    shape, strides = (*outer, -(-length // size)), (*padded.strides[:-1], size)
    runs: Raw = np.ndarray(shape, f"<u{word_bytes}", padded, strides=strides).copy()
    runs &= 256**size - 1
    return runs


def in_planes(words: Raw, bits: int) -> Raw:
    """Read runs of 32 fields that keep their low bits first: 3 as 2 + 1, and 7 as 4 + 2 + 1."""
    runs = words.reshape(*words.shape[:-1], -1, bits)
    planes, done = [], 0
    for width in (width for width in (8, 4, 2, 1) if bits & width):
        planes.append(low_first(runs[..., done : done + width].reshape(len(words), -1), width))
        planes[-1] *= 2**done
        done += width
    for plane in planes[1:]:
        planes[0] |= plane
    return planes[0]
