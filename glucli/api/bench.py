"""Time candidate widths on this machine, and say which won by more than noise could explain."""

from collections.abc import Iterable, Sequence
from math import ceil
from statistics import median
from time import perf_counter
from typing import TYPE_CHECKING

from glucli.api.bench_verdicts import judge, recommend
from glucli.errors import UsageError, choose, needs_extra, refuse_beside, require_between
from glucli.ffn.candidates import Candidate, default_widths, line_up
from glucli.ffn.noise import FEWEST_ROUNDS, spread
from glucli.ffn.variants import variant_named
from glucli.limits import MAX_WIDTH
from glucli.progress import Progress, silent
from glucli.results.bench import Bench, Timed, Timing, Workload
from glucli.wording import listed

if TYPE_CHECKING:
    from glucli.runtime.timing import Plan

MAX_WIDTHS = 32
_TIME_SHARES: dict[Workload, int] = {"decode": 1, "prefill": 4, "training": 9}
_OVERRUN = 1.2
_DTYPES = {"cpu": "float32", "cuda": "bfloat16", "mps": "float16"}  # Each device's quick one.


def bench(
    d: int,
    *,
    widths: Sequence[int] = (),
    variant: str = "swiglu",
    workloads: Sequence[str] = (),
    tokens: int | None = None,
    seconds: float = 17,
    device: str = "auto",
    dtype: str | None = None,
    progress: Progress = silent,
) -> Bench:
    """Time `widths`, and the other structure at equal parameters, for about `seconds` in all.

    The arguments are the flags of `glu bench`.
    """
    require_between(1, MAX_WIDTH, d=d, tokens=tokens)
    require_between(0.1, 86_400, seconds=seconds)
    kind = variant_named(variant)
    distinct = list(dict.fromkeys(widths))
    if len(distinct) > MAX_WIDTHS:
        raise UsageError(f"--widths takes at most {MAX_WIDTHS} widths, not {len(distinct)}")
    for width in distinct:
        require_between(1, MAX_WIDTH, widths=width)
    units = line_up(kind, d, distinct or default_widths(d, kind))
    names: dict[str, Workload] = {name: name for name in _TIME_SHARES}
    chosen = list(dict.fromkeys(choose("workload", name, names) for name in workloads or names))

    if chosen == ["decode"]:
        refuse_beside("decode alone, which takes one token", tokens=tokens)
    with needs_extra("torch"):
        from glucli.runtime import devices, timing

    on = devices.pick_device(device)
    number = devices.pick_dtype(dtype or _DTYPES[on.type], on)
    timings: list[dict[Workload, Timing]] = [{} for _ in units]
    verdicts, start = [], perf_counter()

    def left() -> float:
        return seconds - (perf_counter() - start)

    needed = timing.bytes_needed(units, tokens or 1, number, "training" in chosen)
    with devices.memory_for(
        "the widest FFN", needed, on, "try a smaller --d, --widths or --tokens"
    ):
        pool = timing.Pool(units, on, number)
        progress("Planning", 0, 100)
        plans = {
            name: timing.plan(units, name, pool, seconds * _share(name, chosen), tokens)
            for name in chosen
        }
        notes = _drop_too_slow(plans, max(_OVERRUN * left(), 1))
        for workload, plan in list(plans.items()):

            def report(task: str = f"Timing {workload}") -> None:
                progress(task, min(99, int(100 - 100 * left() / seconds)), 100)

            runners = [timing.Runner(unit, workload, plan.tokens, pool) for unit in units]
            budget = left() * _share(workload, plans)
            del plans[workload]
            # Going on for enough rounds must not cost a later workload its place.
            reserved = sum(later.least_seconds for later in plans.values())
            most = min(3 * budget, _OVERRUN * left() - reserved)
            races = timing.race(runners, plan, min(budget, most), most, report)
            for unit, samples, table in zip(units, races, timings, strict=True):
                table[workload] = _timing(unit, workload, plan.tokens, number.itemsize, samples)
            verdicts.append(judge(workload, plan.tokens, units, races))
    if not verdicts:
        raise UsageError(f"nothing could be timed in {seconds:g} seconds. {notes[0]}")
    if few := [verdict.workload for verdict in verdicts if verdict.rounds < FEWEST_ROUNDS]:
        notes.append(f"Too few rounds to judge {listed(few)}; allow more --seconds.")

    *results, counterpart = map(_timed, units, timings)
    return Bench(
        device=str(on),
        hardware=devices.describe(on),
        dtype=devices.dtype_name(number),
        d_model=d,
        results=results,
        counterpart=counterpart,
        workloads=verdicts,
        recommended_d_ff=recommend(verdicts, [result.d_ff for result in results]),
        notes=notes,
    )


def _drop_too_slow(plans: dict[Workload, "Plan"], spare_seconds: float) -> list[str]:
    """Take out the workloads that there is no time for, and return a note on each."""
    notes = []
    for name, plan in list(plans.items()):
        if plan.least_seconds <= spare_seconds:
            spare_seconds -= plan.least_seconds
        else:
            del plans[name]
            more = f"--seconds {ceil(2 * plan.least_seconds)} --workloads {name}"
            notes.append(f"{name.capitalize()} is too slow here to time; try {more}.")
    return notes


def _share(workload: Workload, among: Iterable[Workload]) -> float:
    return _TIME_SHARES[workload] / sum(_TIME_SHARES[name] for name in among)


def _timing(
    unit: Candidate, workload: Workload, tokens: int, size: int, samples: list[float]
) -> Timing:
    # Backwards, each matrix is multiplied twice more: read once again, and its gradient written.
    passes, seconds = 3 if workload == "training" else 1, median(samples)
    flops, moved = passes * 2 * unit.weights * tokens, passes * unit.weights * size
    return Timing(seconds, spread(samples), flops / seconds, moved / seconds, samples)


def _timed(unit: Candidate, timings: dict[Workload, Timing]) -> Timed:
    first = next(iter(timings.values()))
    return Timed(unit.variant.name, unit.d_ff, unit.weights, first.seconds, timings)
