"""Waiting on the network in threads that neither a deadline nor Ctrl-C has to wait for."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


def in_background(
    work: Callable[[T], U], items: Iterable[T], *, threads: int = 1, timeout: float | None = None
) -> Iterator[U]:
    """Yield the results in order, or raise TimeoutError for one that takes too long.

    A ThreadPoolExecutor would hold up the exit until every request had ended.
    """
    jobs = [(item, Future[U]()) for item in items]
    waiting = deque(jobs)

    def serve() -> None:
        with suppress(IndexError):
            while True:
                item, future = waiting.popleft()
                try:
                    future.set_result(work(item))
                except BaseException as error:
                    future.set_exception(error)

    for _ in jobs[:threads]:
        Thread(target=serve, daemon=True).start()
    try:
        yield from (future.result(timeout) for _, future in jobs)
    finally:
        waiting.clear()
