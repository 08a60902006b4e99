"""Side-by-side timing: the contenders take turns, and each is given its best run."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import glucli

Job = Callable[[], object]
Row = tuple[str, ...]
TREE = Path(glucli.__file__).parent.parent


def command(program: str, *arguments: object, worst_status: int = 0, **variables: str) -> Job:
    """Return a job that runs a program of this environment."""
    line = [str(Path(sys.executable).with_name(program)), *map(str, arguments)]

    def run() -> None:
        done = subprocess.run(line, capture_output=True, text=True, env=os.environ | variables)
        if not 0 <= done.returncode <= worst_status:
            raise SystemExit(f"{' '.join(line)} failed: {done.stderr}")

    return run


def glu(*arguments: object, tree: Path = TREE) -> Job:
    """Return a job that runs the glu of a checkout. Status 1 only means findings."""
    return command("python", "-P", "-m", "glucli", *arguments, worst_status=1, PYTHONPATH=str(tree))


def both_ways(name: str, *sources: object, **flags: object) -> tuple[Job, Job]:
    """Return one job as a command, and as a Python call."""
    words = [
        f"--{flag.replace('_', '-')}" + ("" if value is True else f"={value}")
        for flag, value in flags.items()
        if flag != "source"
    ]
    named = [flags["source"]] if "source" in flags else []
    return glu(name, *sources, *named, *words), partial(getattr(glucli, name), *sources, **flags)


def race(
    *jobs: Job, seconds: float = 3, least: int = 2, clean_up: Job | None = None
) -> list[float]:
    """Return each job's best time. The first round warms the caches, and so is seldom the best."""
    best, rounds, end = [float("inf")] * len(jobs), 0, time.perf_counter() + seconds
    while rounds < least or time.perf_counter() < end:
        for position, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            best[position] = min(best[position], time.perf_counter() - start)
            if clean_up:
                clean_up()
        rounds += 1
    return best
