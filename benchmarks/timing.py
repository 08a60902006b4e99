"""Side-by-side timing: the contenders take turns, and each is given its best run."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

Job = Callable[[], object]


def command(program: str, *arguments: object) -> Job:
    """Return a job that runs a program of this environment."""
    line = [str(Path(sys.executable).with_name(program)), *map(str, arguments)]

    def run() -> None:
        done = subprocess.run(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        if done.returncode > (program == "glu"):  # For glu, 1 only means findings.
            raise SystemExit(f"{' '.join(line)} failed: {done.stderr}")

    return run


def race(*jobs: Job, seconds: float = 4, least: int = 3) -> list[float]:
    """Return each job's best time, after a round that warms the caches."""
    for job in jobs:
        job()
    best, rounds, end = [float("inf")] * len(jobs), 0, time.perf_counter() + seconds
    while rounds < least or time.perf_counter() < end:
        for position, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            best[position] = min(best[position], time.perf_counter() - start)
        rounds += 1
    return best
