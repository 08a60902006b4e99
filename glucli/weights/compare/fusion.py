"""The ways to lay gate and up in one matrix, and what comes of writing one and reading another."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from msgspec import Struct

from glucli.weights.arrays import Raw

_RANKS = (2, 4, 8, 16)
_BLOCKS = (16, 64, 128)


class Fusion(Struct, frozen=True):
    """Gate and up rows take turns, `run` rows at a time."""

    run: int
    up_first: bool
    name: str

    def position(self, rows: Raw, width: int) -> Raw:
        """Return where rows of [gate; up] lie in this layout."""
        half, channel = np.divmod(rows, width)
        turn, within = np.divmod(channel, self.run)
        positions: Raw = (2 * turn + (half ^ self.up_first)) * self.run + within
        return positions

    def row(self, positions: Raw, width: int) -> Raw:
        """Return the rows of [gate; up] that lie at these positions."""
        turn, within = np.divmod(positions, self.run)
        rows: Raw = (turn % 2 ^ self.up_first) * width + turn // 2 * self.run + within
        return rows

    def __str__(self) -> str:
        return self.name + (", up first" if self.up_first else "")


class MixUp(Struct, frozen=True):
    written: Fusion
    read: Fusion
    width: int

    def sources(self, rows: Raw) -> Raw:
        """Return where the candidate's [gate; up] has these rows of the reference's."""
        return self.read.row(self.written.position(rows, self.width), self.width)

    @property
    def exchanged(self) -> bool:
        return self.written.run == self.read.run

    @property
    def what(self) -> str:
        if self.exchanged:
            return "exchanged"
        return f"fused as {self.written} but read as {self.read}"

    @property
    def mend(self) -> str:
        if self.exchanged:
            return "exchange gate and up"
        return f"fuse gate and up as {self.read}, then split that as {self.written}"


def mix_ups(width: int) -> Iterator[MixUp]:
    """Yield the mix-ups of a gate and up so wide, the simplest first, so that it wins a tie."""
    names = [(width, "halves"), (1, "alternating rows"), (32, "alternating blocks of 32")]
    names += [(width // n, f"halves on each of {n} ranks") for n in _RANKS if width % n == 0]
    names += [(run, f"alternating blocks of {run}") for run in _BLOCKS]
    layouts: dict[int, str] = {}
    for run, name in names:
        if width % run == 0:
            layouts.setdefault(run, name)
    # Every framework holds halves or alternating rows, so one side of a mix-up is one of those.
    for held, up_first, (run, name) in product(list(layouts)[:2], (False, True), layouts.items()):
        usual, other = Fusion(held, False, layouts[held]), Fusion(run, up_first, name)
        if usual != other:
            yield MixUp(other, usual, width)
            yield MixUp(usual, other, width)
