"""Candidate widths, timed on one device."""

from typing import Literal

from msgspec import Struct

from glucli.results.common import Result

Workload = Literal["decode", "prefill", "training"]


class Timing(Struct, frozen=True):
    seconds: float
    """The median time of one call."""
    spread: float
    """The interquartile range of the rounds, as a fraction of the median."""
    flops_per_second: float
    bytes_per_second: float
    """Of weights read and weight gradients written."""
    samples: list[float]
    """Seconds a call, in each round."""


class Timed(Struct, frozen=True):
    variant: str
    d_ff: int
    params: int
    seconds: float
    """Of the first workload: decoding, unless others were asked for."""
    timings: dict[Workload, Timing]


class Win(Struct, frozen=True):
    """A difference that exceeds the noise."""

    faster: int
    slower: int
    """Both are widths."""
    gain: float
    """The time saved, as a fraction of the slower one's: per call or per weight, the lesser."""


class Verdict(Struct, frozen=True):
    workload: Workload
    tokens: int
    rounds: int
    wins: list[Win]
    gated_over_plain: float
    """The gated network's time per weight, divided by the plain one's."""
    faster_structure: Literal["gated", "plain"] | None
    """Null when the difference is within the noise."""


class Bench(Result, kw_only=True):
    device: str
    hardware: str
    dtype: str
    d_model: int
    results: list[Timed]
    """One for each candidate width."""
    counterpart: Timed
    """The other structure (plain, if the candidates are gated), with the first one's parameters."""
    workloads: list[Verdict]
    recommended_d_ff: int | None
    """A width that beats another somewhere and is beaten nowhere. Null when noise hides it."""
    notes: list[str]
