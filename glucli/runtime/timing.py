"""Timing FFNs against one another, fairly and within a budget."""

import random
from collections.abc import Callable, Sequence
from math import ceil
from time import perf_counter

import torch
from msgspec import Struct, structs
from torch import Tensor, nn

from glucli.ffn.candidates import Candidate
from glucli.ffn.noise import FEWEST_ROUNDS
from glucli.nn import FeedForward
from glucli.results.bench import Workload
from glucli.runtime.devices import free_bytes, synchronize

_POOL_BYTES = 2**29  # Larger than the caches of today's processors.
_ALIGNMENT = 256  # Values. A matrix that starts off such a boundary takes a slower kernel.
_SAMPLE_SECONDS = 0.01  # Shorter calls are repeated, or the clock and the wait would be timed.
_LONGEST_PILOT_SECONDS = 0.25
_SLOW_ROUND_SECONDS = 1
_WANTED_ROUNDS, _MOST_ROUNDS = 9, 40
_TOKENS: dict[Workload, tuple[int, int]] = {
    "decode": (1, 1),
    "prefill": (16, 4096),
    "training": (16, 4096),
}


class Pool:
    """Random values that every candidate's weights are cut from, each call from further on.

    In a model, the other layers push a layer's weights out of the cache between its calls.
    A single small layer in a loop would stay there, and seem faster than it is.
    """

    def __init__(
        self, units: Sequence[Candidate], device: torch.device, dtype: torch.dtype
    ) -> None:
        roomy = min(_POOL_BYTES, free_bytes(device) // 4) // dtype.itemsize
        size = max(roomy, *(_footprint(unit) for unit in units))
        tile = torch.randn(2**16 + 1, generator=torch.Generator().manual_seed(0))
        tile = (tile / units[0].d_model ** 0.5).to(device, dtype)
        self.values: Tensor = tile.repeat(ceil(size / len(tile)))
        self.position = 0

    def take(self, like: Tensor) -> Tensor:
        if self.position + like.numel() > len(self.values):
            self.position = 0
        start = self.position
        self.position += ceil(like.numel() / _ALIGNMENT) * _ALIGNMENT
        return self.values[start : start + like.numel()].view(like.shape)


class Runner:
    """One FFN under one workload."""

    def __init__(self, unit: Candidate, workload: Workload, tokens: int, pool: Pool) -> None:
        self.pool, self.training = pool, workload == "training"
        self.network = FeedForward(unit.d_model, unit.d_ff, unit.variant.name, device="meta")
        for linear in self.network.children():
            if isinstance(linear, nn.Linear):
                linear.weight = nn.Parameter(pool.take(linear.weight))
        self.weights = list(self.network.parameters())
        x = torch.randn(tokens, unit.d_model, generator=torch.Generator().manual_seed(1))
        self.x = x.to(pool.values).requires_grad_(self.training)

    def time(self, calls: int = 1) -> float:
        """Return the seconds that one call takes, over `calls` calls."""
        weights = [[self.pool.take(weight) for weight in self.weights] for _ in range(calls)]
        with torch.set_grad_enabled(self.training):
            synchronize(self.x.device)
            start = perf_counter()
            for values in weights:
                self._call(values)
            synchronize(self.x.device)
            return (perf_counter() - start) / calls

    def _call(self, values: list[Tensor]) -> None:
        for weight, value in zip(self.weights, values, strict=True):
            weight.data = value
        y = self.network(self.x)
        if self.training:
            torch.autograd.grad(y, [self.x, *self.weights], self.x.detach())


class Plan(Struct, frozen=True):
    tokens: int
    round_seconds: float
    """An estimate of the time to call every candidate once."""

    @property
    def brief_warm_up(self) -> bool:
        """Calls this long gain nothing from one of their own, once any of them has been made."""
        return self.round_seconds > _SLOW_ROUND_SECONDS

    @property
    def least_seconds(self) -> float:
        """A warm-up and two rounds are the least that says anything."""
        return (2.3 if self.brief_warm_up else 3) * self.round_seconds


def bytes_needed(
    units: Sequence[Candidate], tokens: int, dtype: torch.dtype, training: bool
) -> int:
    """Estimate the peak: one candidate's weights and steps, and their gradients."""
    steps = max(4 * unit.d_ff for unit in units) + len(units) * units[0].d_model
    return (max(map(_footprint, units)) + tokens * steps) * dtype.itemsize * (1 + training)


def plan(
    units: Sequence[Candidate], workload: Workload, pool: Pool, budget: float, fixed: int | None
) -> Plan:
    """Find the most tokens that leave time for enough rounds, by timing a narrow pilot.

    Speeds differ by orders of magnitude between devices, and even between dtypes on one CPU.
    """
    tokens, most = (fixed, fixed) if fixed and workload != "decode" else _TOKENS[workload]
    width = units[0].d_ff
    pilot = structs.replace(units[0], d_ff=min(16, width))

    def seconds(rows: int) -> float:
        runner = Runner(pilot, workload, rows, pool)
        return min(runner.time(), runner.time())

    def fits(rows: int) -> bool:
        return bytes_needed(units, rows, pool.values.dtype, True) <= free_bytes(pool.values.device)

    while True:
        once = seconds(tokens)
        scale = sum(unit.weights for unit in units) / pilot.weights
        # On a busy machine each call also waits for its threads, however little it computes.
        # So bad news from a narrow pilot is checked on a wider one.
        doubtful = once * scale > budget / 3 and once < _LONGEST_PILOT_SECONDS
        if pilot.d_ff == width or not (once < _SAMPLE_SECONDS or doubtful):
            break
        pilot = structs.replace(pilot, d_ff=min(4 * pilot.d_ff, width))
    allowed = budget / (scale * _WANTED_ROUNDS)
    while tokens < most and once < allowed and fits(2 * tokens):
        if (doubled := seconds(2 * tokens)) > allowed:
            break
        tokens, once = 2 * tokens, doubled
    return Plan(tokens, once * scale)


def race(
    runners: Sequence[Runner], plan: Plan, budget: float, most: float, report: Callable[[], None]
) -> list[list[float]]:
    """Time every runner once a round, in a new order each round, until the budget is spent.

    Whatever else the machine is doing then falls on all of them alike. To reach enough rounds
    for a verdict, the race may go on for `most` seconds.
    """
    began = perf_counter()
    if plan.brief_warm_up:
        warm_ups = [runners[0].time()] * len(runners)
    else:
        warm_ups = [runner.time() for runner in runners]
    if min(warm_ups) < _SAMPLE_SECONDS:  # A first call says little about a quick one.
        warm_ups = [runner.time() for runner in runners]
    calls = [ceil(_SAMPLE_SECONDS / seconds) for seconds in warm_ups]

    samples: list[list[float]] = [[] for _ in runners]
    shuffler, start = random.Random(0), perf_counter()
    for rounds in range(1, _MOST_ROUNDS + 1):
        for which in shuffler.sample(range(len(runners)), len(runners)):
            samples[which].append(runners[which].time(calls[which]))
            report()
        now = perf_counter()
        one = (now - start) / rounds
        within_reach = (
            rounds < FEWEST_ROUNDS and now + (FEWEST_ROUNDS - rounds) * one < began + most
        )
        if rounds > 1 and now + one > began + budget and not within_reach:
            break
    return samples


def _footprint(unit: Candidate) -> int:
    return unit.weights + 3 * _ALIGNMENT
