"""Forked workers. Each test has an interpreter of its own, since pytest's may have threads."""

import json
import os
import signal
import subprocess
import sys
from textwrap import dedent

import psutil
import pytest
import torch

from tests.support import weights

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

PRELUDE = """
import os, sys, time
import glucli
from glucli.progress import silent
from glucli.weights import workers
os.cpu_count = lambda: 2
workers._WORTH_FORKING = 0
pool, main = workers.Workers(), os.getpid()
def forked(*_):
    return all(workers.Workers().map(lambda _: os.getpid() != main, "ab", 1, "", silent))
"""
ENDLESS = """
def job(_):
    os.write(1, b"%d\\n" % os.getpid())
    while True:
        pool.check_running()
        time.sleep(0.01)
pool.map(job, "ab", 1, "", silent)
"""


def start(code, *arguments):
    line = [sys.executable, "-c", PRELUDE + dedent(code), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(line, text=True, start_new_session=True, **pipes)


def printed(code, *arguments):
    out, errors = start(code, *arguments).communicate(timeout=120)
    assert not errors
    return out.splitlines()


def test_processes_find_what_threads_find(tmp_path):
    tensors = weights.sparse()
    reference = weights.save(tmp_path / "reference", tensors)
    ups = [name for name in tensors if "experts" in name and "up_proj" in name]
    tensors[ups[0]] = tensors[ups[0]].flip(0)
    tensors[ups[-1]][3, 4] = float("nan")
    candidate = weights.save(tmp_path / "candidate", weights.cast(tensors, torch.bfloat16))
    code = """
    import msgspec
    for workers._WORTH_FORKING in (0, 2**60):
        found = glucli.diff(*sys.argv[1:]), glucli.audit(sys.argv[2], deep=True)
        print(msgspec.json.encode([forked(), *found]).decode())
    """
    (first, *by_processes), (second, *by_threads) = map(
        json.loads, printed(code, reference, candidate)
    )
    assert (first, second) == (True, False)
    assert by_processes == by_threads
    assert by_threads[0]["verdict"] == "broken"


def test_nothing_is_forked_beside_a_thread_or_within_a_pool():
    code = """
    import multiprocessing, threading
    print(forked())
    def within():
        return workers.Workers().map(lambda _: os.getppid() != main, "ab", 1, "", silent)
    with multiprocessing.get_context("fork").Pool(1) as outer:
        print(any(outer.apply(within)))
    threading.Thread(target=time.sleep, args=[600], daemon=True).start()
    print(forked())
    """
    assert printed(code) == ["True", "False", "False"]


@pytest.mark.parametrize("allowed", [0, 1])
def test_threads_take_over_if_a_fork_is_refused(allowed):
    code = f"""
    import multiprocessing
    forks = [os.fork] * {allowed}
    def rationed():
        if not forks:
            raise BlockingIOError(11, "Resource temporarily unavailable")
        return forks.pop()()
    os.fork = rationed
    print(forked(), forks, multiprocessing.active_children())
    """
    assert printed(code) == ["False [] []"]


def test_blas_has_one_thread_in_a_worker_and_its_own_again_afterwards():
    code = """
    import threadpoolctl
    from glucli.weights.engine import Engine
    def threads(_=None):
        return [each["num_threads"] for each in threadpoolctl.threadpool_info()]
    threadpoolctl.threadpool_limits(3)
    print(Engine().map(threads, "ab", 1, "", silent), threads())
    """
    assert printed(code) == ["[[1], [1]] [3]"]


def test_a_workers_error_or_death_is_one_line():
    code = """
    from glucli.errors import InputError
    def refuse(_):
        raise InputError("a.bin", "cut short")
    for job in (refuse, lambda _: os.kill(os.getpid(), 9)):
        try:
            workers.Workers().map(job, "ab", 1, "", silent)
        except glucli.GluError as error:
            print(error)
    """
    assert printed(code) == [
        "a.bin: cut short",
        "a worker process was killed, perhaps for lack of memory",
    ]


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)], ids=["^C", "kill"]
)
def test_workers_end_with_their_parent(send, number):
    parent = start(ENDLESS)
    children = [psutil.Process(int(parent.stdout.readline())) for _ in range(2)]
    assert {child.ppid() for child in children} == {parent.pid}
    send(parent.pid, number)
    errors = parent.communicate(timeout=60)[1]  # The pipes close only when no worker holds them.
    assert errors.count("Traceback") == (number == signal.SIGINT)
