"""Spreading a job over the processor's cores.

Threads queue for the interpreter between NumPy's calls, so that on small experts two are slower
than one. A large job therefore goes to forked processes, which inherit it and need no import.
"""

import gc
import mmap
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import AbstractContextManager, suppress
from typing import Any, TypeVar

from glucli.errors import GluError
from glucli.progress import Progress

T = TypeVar("T")
R = TypeVar("R")

_MOST_WORKERS = 8  # More would only queue for memory and the disk.
_WORTH_FORKING = 2**26  # Weights. Fewer are done before processes would win back their start.
_BATCHES_EACH = 32

_inherited: Callable[[int], Any]
"""A forked worker's job."""


class Workers:
    def __init__(self, most: int = _MOST_WORKERS, *, may_fork: bool = True) -> None:
        self.count, self._may_fork = min(os.cpu_count() or 1, most), may_fork
        self._stopped = mmap.mmap(-1, 1)  # A flag that processes share too.
        self.lock: AbstractContextManager[object] = threading.Lock()
        """Shared by the workers, of either kind."""

    def check_running(self) -> None:
        if self._stopped[0]:
            raise futures.CancelledError

    def map(
        self, job: Callable[[T], R], items: Sequence[T], weights: int, task: str, progress: Progress
    ) -> list[R]:
        """Do a job for each item. After an error or Ctrl-C, workers stop at their next check."""
        results: list[R] = []
        progress(task, 0, len(items))
        pool, do = self._pool(lambda number: job(items[number]), len(items), weights)
        batch = 1 + len(items) // (self.count * _BATCHES_EACH)
        try:
            for result in pool.map(do, range(len(items)), chunksize=batch):
                results.append(result)
                progress(task, len(results), len(items))
        except futures.BrokenExecutor:
            raise GluError("a worker process was killed, perhaps for lack of memory") from None
        except BaseException:
            self._stopped[0] = True
            raise
        finally:
            pool.shutdown(cancel_futures=True)
        return results

    def _pool(
        self, job: Callable[[int], R], items: int, weights: int
    ) -> tuple[futures.Executor, Callable[[int], R]]:
        count = min(self.count, items)
        if self._may_fork and count > 1 and weights >= _WORTH_FORKING and _can_fork():
            # A system may limit processes, or lack the semaphores that a pool needs.
            with suppress(OSError, ImportError):
                return self._forked(job, count), _do_inherited
        return futures.ThreadPoolExecutor(self.count), job

    def _forked(self, job: Callable[[int], R], count: int) -> futures.Executor:
        import multiprocessing

        forking, others = multiprocessing.get_context("fork"), multiprocessing.active_children()
        self.lock = forking.Lock()
        pool = futures.ProcessPoolExecutor(count, forking, _start_worker, (job,))
        try:
            pool.submit(int)  # The first job starts them all.
        except BaseException:  # The pool would leave those that did start waiting for ever.
            for child in set(multiprocessing.active_children()).difference(others):
                child.kill()
                child.join()
            raise
        return pool


def _can_fork() -> bool:
    """Another thread may hold a lock that no child could ever take."""
    import multiprocessing

    alone = threading.active_count() == 1 and not multiprocessing.current_process().daemon
    return sys.platform == "linux" and alone


def _start_worker(job: Callable[[int], Any]) -> None:
    global _inherited
    _inherited = job
    gc.freeze()  # The parent's garbage is not ours to finalize.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets it too, and sets the flag.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    parent = parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _do_inherited(number: int) -> Any:
    return _inherited(number)
