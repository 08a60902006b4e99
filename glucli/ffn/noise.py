"""Telling a difference between timings from their noise."""

from collections.abc import Sequence
from math import comb
from statistics import median, quantiles

FEWEST_ROUNDS = 5
"""With fewer, even winning every round happens by chance more often than `_CHANCE`."""
_CHANCE = 1 / 32
_LEAST_GAIN = 0.03  # Where weights happen to lie in memory moves a time by this much.


def spread(samples: Sequence[float]) -> float:
    """Return the interquartile range as a fraction of the median."""
    low, middle, high = quantiles(samples, method="inclusive")
    return (high - low) / middle


def clear_gain(
    quick: Sequence[float], slow: Sequence[float], handicap: float = 1.0
) -> float | None:
    """Return the share of time that `quick` saves, or None if noise could explain it.

    The samples are paired by round, and those of `quick` are first multiplied by `handicap`.
    The gain must exceed both spreads together, and hold in too many rounds to be luck.
    """
    ratios = [a * handicap / b for a, b in zip(quick, slow, strict=True)]
    gain = 1 - median(ratios)
    rounds, won = len(ratios), sum(ratio < 1 for ratio in ratios)
    chance = sum(comb(rounds, wins) for wins in range(won, rounds + 1)) / 2**rounds
    clear = chance <= _CHANCE and gain > max(_LEAST_GAIN, spread(quick) + spread(slow))
    return gain if clear else None
