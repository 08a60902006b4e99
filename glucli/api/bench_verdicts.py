"""Which widths won a benchmark, by more than noise could explain."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import permutations
from statistics import median

from glucli.ffn.candidates import Candidate
from glucli.ffn.deployment import ESSENTIAL_MULTIPLE
from glucli.ffn.noise import clear_gain
from glucli.results.bench import Verdict, Win, Workload


def judge(
    workload: Workload, tokens: int, units: Sequence[Candidate], races: Sequence[list[float]]
) -> Verdict:
    """Compare the samples of the candidates, and of the counterpart, which comes last."""
    *candidates, counterpart = zip(units, races, strict=True)
    wins = []
    for (a, quick), (b, slow) in permutations(candidates, 2):
        # A narrower FFN is quicker by doing less, so it must be quicker for each weight too.
        if gain := clear_gain(quick, slow, max(1, b.d_ff / a.d_ff)):
            wins.append(Win(a.d_ff, b.d_ff, gain))
    plain, gated = (
        [seconds / unit.weights for seconds in samples]
        for unit, samples in sorted((candidates[0], counterpart), key=lambda c: c[0].variant.gated)
    )
    return Verdict(
        workload,
        tokens,
        len(plain),
        wins,
        median(gated) / median(plain),
        "gated" if clear_gain(gated, plain) else "plain" if clear_gain(plain, gated) else None,
    )


def recommend(verdicts: Iterable[Verdict], widths: Iterable[int] = ()) -> int | None:
    """Return the width with the most wins among those that never lose.

    One that `lint` would warn of must have beaten every aligned one among `widths`.
    """
    wins = [win for verdict in verdicts for win in verdict.wins]
    beaten = {win.slower for win in wins}
    if any(width % ESSENTIAL_MULTIPLE == 0 and width not in beaten for width in widths):
        wins = [win for win in wins if win.faster % ESSENTIAL_MULTIPLE == 0]
    tally = Counter(win.faster for win in wins if win.faster not in beaten)
    return max(tally, key=tally.__getitem__, default=None)
