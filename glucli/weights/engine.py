"""Where the arithmetic on blocks of weights runs.

BLAS gets one thread in each worker. Its own wait for each other at every operation, which takes
a hundred times as long once the cores are busy.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from glucli.progress import Progress
from glucli.weights.arrays import Floats, Raw
from glucli.weights.grids import Grid
from glucli.weights.workers import Workers

T = TypeVar("T")
R = TypeVar("R")
DeviceArray = Any
"""An array on the engine's device. Only what NumPy and torch spell alike is asked of it."""

_KEPT_BYTES = 31 * 2**20  # glibc takes no notice of an array of 32 MiB.
_LARGEST_SQUARED = 1e15  # Beyond it, a row's sum of squares can overflow float32.


class Engine:
    """Computes on the CPU, with NumPy."""

    name = "cpu"

    def __init__(self, workers: Workers | None = None) -> None:
        self.workers = workers or Workers()
        # glibc keeps twice as much memory as the largest array yet freed. Without this one it
        # hands each block back to the kernel, and faulting it in again doubles the time.
        np.empty(_KEPT_BYTES, np.uint8)

    def put(self, values: Floats) -> DeviceArray:
        return values

    def get(self, block: DeviceArray) -> Raw:
        return np.asarray(block)

    def difference(self, spent: DeviceArray, other: DeviceArray) -> DeviceArray:
        """Subtract, over the first block if that is not kept for others: it is still in cache."""
        return np.subtract(spent, other, out=spent if spent.flags.writeable else None)

    def row_squares(self, block: DeviceArray) -> Raw:
        """Sum each row's squares in one pass. BLAS is three times as fast on contiguous rows."""
        if block.flags.c_contiguous:
            return self.get(np.vecdot(block, block))
        return self.get(np.einsum("ij,ij->i", block, block))

    def windows(self, grid: Grid) -> Iterator[tuple[range, range]]:
        for window in grid.windows():
            self.workers.check_running()
            yield window

    def map(
        self, job: Callable[[T], R], items: Sequence[T], weights: int, task: str, progress: Progress
    ) -> list[R]:
        quiet_job = np.errstate(all="ignore")(job)  # NaN and infinity are data here.
        with threadpool_limits(1, "blas"):
            return self.workers.map(quiet_job, items, weights, task, progress)

    @contextmanager
    def in_turn(self) -> Iterator[None]:
        """Give all cores to a step that takes too much memory for all workers to take at once."""
        with self.workers.lock, threadpool_limits(self.workers.count, "blas"):
            yield


def peak_of(values: Floats) -> float:
    """Return the largest magnitude, or NaN if there is one."""
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))


def squarable(values: Floats) -> Floats:
    """Return values that are safe to square: zero for NaN and infinity, and the huge clipped."""
    if peak_of(values) < _LARGEST_SQUARED:
        return values
    return np.nan_to_num(values, posinf=0, neginf=0).clip(-_LARGEST_SQUARED, _LARGEST_SQUARED)


def count_non_finite(values: Floats) -> int:
    return int(values.size - np.count_nonzero(np.isfinite(values)))
