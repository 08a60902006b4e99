"""Where the arithmetic on blocks of weights runs, and the threads that feed it.

Each thread works alone on a block that fits in cache. A library's own threads wait for each
other at every operation, which takes a hundred times as long once other programs want the cores.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from threading import Event
from typing import Any, TypeVar

import numpy as np

from glucli.progress import Progress
from glucli.weights.arrays import Floats, Raw
from glucli.weights.grids import Grid

T = TypeVar("T")
R = TypeVar("R")
DeviceArray = Any
"""An array on the engine's device. Only what NumPy and torch spell alike is asked of it."""

_MOST_THREADS = 8  # More would only queue for the interpreter and the disk.
_LONGEST_UNTHREADED_DOT = 10_000  # Past it, OpenBLAS may start threads of its own.
_KEPT_BYTES = 2**24
_LARGEST_SQUARED = 1e15  # Beyond it, a row's sum of squares can overflow float32.


class Engine:
    """Computes on the CPU, with NumPy."""

    name = "cpu"

    def __init__(self) -> None:
        self._stopped = Event()
        self._threads = min(os.cpu_count() or 1, _MOST_THREADS)
        # glibc keeps twice as much memory as the largest array yet freed. Without this one it
        # hands each block back to the kernel, and faulting it in again doubles the time.
        np.empty(_KEPT_BYTES, np.uint8)

    def put(self, values: Floats) -> DeviceArray:
        return values

    def get(self, block: DeviceArray) -> Raw:
        return np.asarray(block)

    def row_squares(self, block: DeviceArray) -> Raw:
        """Sum each row's squares in one pass. BLAS is three times as fast on contiguous rows."""
        if block.flags.c_contiguous and block.shape[1] <= _LONGEST_UNTHREADED_DOT:
            return self.get(np.vecdot(block, block))
        return self.get(np.einsum("ij,ij->i", block, block))

    def windows(self, grid: Grid) -> Iterator[tuple[range, range]]:
        for window in grid.windows():
            self.check_running()
            yield window

    def check_running(self) -> None:
        if self._stopped.is_set():
            raise CancelledError

    def map(
        self, job: Callable[[T], R], items: Sequence[T], task: str, progress: Progress
    ) -> list[R]:
        """Do a job for each item. After an error or Ctrl-C, threads stop at their next block."""
        results: list[R] = []
        quiet_job = np.errstate(all="ignore")(job)  # NaN and infinity are data here.
        pool = ThreadPoolExecutor(self._threads)
        try:
            progress(task, 0, len(items))
            for result in pool.map(quiet_job, items):
                results.append(result)
                progress(task, len(results), len(items))
        except BaseException:
            self._stopped.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
        return results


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
