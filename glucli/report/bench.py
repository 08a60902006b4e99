"""The screen of `glu bench`."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from glucli.ffn.noise import FEWEST_ROUNDS
from glucli.ffn.variants import VARIANTS
from glucli.report.plot import line_plot
from glucli.report.styles import ACCENT, CAUTION, GOOD, QUIET, Styled
from glucli.report.terminal import add_row, heading, line, table
from glucli.results.bench import Bench, Timed, Verdict
from glucli.wording import change, duration, flops, listed, plural, rounded


def bench_screen(result: Bench) -> Iterator[RenderableType]:
    yield _recommendation(result)
    yield from (line((note, CAUTION)) for note in result.notes)
    yield line((f"d_model {result.d_model}, {result.dtype}, {result.hardware}", QUIET))
    for verdict in result.workloads:
        run = f"{plural(verdict.tokens, 'token')}, {plural(verdict.rounds, 'round')}"
        yield heading(verdict.workload.capitalize(), run)
        yield _timings(result, verdict)
        yield _structures(verdict)
    judged = [verdict for verdict in result.workloads if verdict.rounds >= FEWEST_ROUNDS]
    if judged and len(result.results) > 1:
        yield heading("Time per weight against d_ff", "% above the best width")
        yield _plot(result, judged)


def _recommendation(result: Bench) -> Text:
    wins = [(verdict.workload, win) for verdict in result.workloads for win in verdict.wins]
    if (best := result.recommended_d_ff) is None:
        if len(result.results) == 1:
            reason = "only one width was timed."
        elif all(verdict.rounds < FEWEST_ROUNDS for verdict in result.workloads):
            reason = "there was time for too few rounds."
        elif unbeaten := {w.faster for _, w in wins} - {w.slower for _, w in wins}:
            reason = f"{min(unbeaten)} is unaligned, and no faster than an aligned width."
        elif wins:
            reason = "each width that wins one workload loses another."
        else:
            reason = "no width is faster, per call and per weight, by more than the noise."
        return line(("No recommendation", "bold"), f": {reason}")
    own = [(workload, win) for workload, win in wins if win.faster == best]
    workload, widest = max(own, key=lambda pair: pair[1].gain)
    beaten = listed(sorted({win.slower for _, win in own}))
    return line(
        (f"Use d_ff {best}", ACCENT),
        f": it beats {beaten} by more than the noise (up to {widest.gain:.0%}, in {workload}).",
    )


def _timings(result: Bench, verdict: Verdict) -> RenderableType:
    grid = table("FFN", "d_ff", "Params", "Time", "Spread", "Compute", "GB/s", "")
    for timed in [*sorted(result.results, key=lambda each: each.d_ff), result.counterpart]:
        timing = timed.timings[verdict.workload]
        add_row(
            grid,
            VARIANTS[timed.variant].title,
            str(timed.d_ff),
            rounded(timed.params),
            duration(timing.seconds),
            f"±{timing.spread / 2:.1%}",
            f"{flops(timing.flops_per_second)}/s",
            f"{timing.bytes_per_second / 1e9:,.1f}",
            "" if timed is result.counterpart else _standing(timed, verdict),
        )
    return grid


def _standing(timed: Timed, verdict: Verdict) -> Styled:
    if any(win.slower == timed.d_ff for win in verdict.wins):
        return "slower", CAUTION
    return ("faster", GOOD) if any(win.faster == timed.d_ff for win in verdict.wins) else ""


def _structures(verdict: Verdict) -> Text:
    winner = verdict.faster_structure
    unclear = "too few rounds" if verdict.rounds < FEWEST_ROUNDS else "within the noise"
    meaning = f"{winner} is faster" if winner else unclear
    gap = change(round(verdict.gated_over_plain - 1, 3))
    return line((f"Gated against plain at equal parameters: {gap} time, {meaning}.", QUIET))


def _plot(result: Bench, judged: list[Verdict]) -> RenderableType:
    ordered = sorted(result.results, key=lambda each: each.d_ff)
    widths = [timed.d_ff for timed in ordered]
    curves = {}
    for verdict in judged:
        costs = [timed.timings[verdict.workload].seconds / timed.params for timed in ordered]
        curves[str(verdict.workload)] = widths, [100 * (cost / min(costs) - 1) for cost in costs]
    top = 2 * (int(max(max(ys) for _, ys in curves.values()) / 2) + 1)
    return line_plot(curves, height=10, x_ticks=widths, y_ticks=(0, top / 2, top))
