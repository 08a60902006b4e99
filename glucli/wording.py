"""Numbers and lists as people read them, the same in messages and in tables."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

_RUNNER_COMMAND = re.compile(r":(?=:[A-Za-z])|##(?=\[)")
AMOUNT = r"^\s*(\d[\d_]*(?:,\d{3})*(?:\.\d+)?(?:[eE]\+?\d{1,2})?)\s*([KMBTkmbt]?)\s*$"
_COUNT_SUFFIXES = ("", "K", "M", "B", "T")


def rounded(count: float) -> str:
    """Write a count to three figures: 135M, 6.74B."""
    return _scaled(count, 1000, _COUNT_SUFFIXES)


def amount_written(text: str) -> int | None:
    """Read a count such as 2.5B, 2_500_000_000 or 2.5e9."""
    from decimal import Decimal

    if not (found := re.match(AMOUNT, text)):
        return None
    scale: int = 1000 ** _COUNT_SUFFIXES.index(found[2].upper())
    return int(Decimal(re.sub("[,_]", "", found[1])) * scale)


def byte_size(size: float) -> str:
    """Write bytes in binary units: 258 MiB."""
    return _scaled(size, 1024, (" B", " KiB", " MiB", " GiB", " TiB", " PiB"))


def flops(count: float) -> str:
    return _scaled(count, 1000, (" FLOP", " kFLOP", " MFLOP", " GFLOP", " TFLOP", " PFLOP"))


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, 1000, (" ns", " µs", " ms", " s"))


def _scaled(value: float, base: int, suffixes: Sequence[str]) -> str:
    step = 0
    while abs(value) >= base - 0.5 and step < len(suffixes) - 1:
        value /= base
        step += 1
    digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return digits + suffixes[step]


def change(fraction: float) -> str:
    """Write a relative change with its sign, or a vast one as a factor: +0.78%, -2.3%, 12×."""
    if fraction >= 10:
        return f"{1 + fraction:,.0f}×"
    if fraction == 0:
        return "0%"
    percent = 100 * fraction
    decimals = 0 if abs(percent) >= 9.95 else 1 if abs(percent) >= 0.995 else 2
    return f"{percent:+.{decimals}f}%"


def percent(fraction: float) -> str:
    """Write a share to three figures, and never with an exponent: 8.14%, over 1,000%."""
    if fraction >= 9.995:
        return "over 1,000%"
    return "under 0.0001%" if 0 < fraction < 1e-6 else f"{100 * fraction:.3g}%"


def factor(gain: float) -> str:
    """Write a multiplier to two figures, with no exponent where it is large: 0.5, 490,000."""
    return f"{float(f'{gain:.2g}'):,.12g}"


def ratio(d_ff: float, d_model: int) -> str:
    """Write a width in multiples of d_model: 3.5d."""
    return f"{round(d_ff / d_model, 2):g}d"


def plural(count: int, noun: str, many: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else many or noun + 's'}"


def listed(items: Iterable[object], last: str = "and", most: int = 8) -> str:
    """Join items as prose, cutting a long list short: 1, 2 and 4."""
    words = [str(item) for item in items]
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def ranges(numbers: Iterable[int], most: int = 6) -> str:
    """Fold indices into runs: 0-2, 5. Many evenly spaced ones become 1, 3, …, 47."""
    ordered = sorted(set(numbers))
    grouped = groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in run] for _, run in grouped]
    parts = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    if len(parts) <= most:
        return ", ".join(parts)
    if ordered == list(range(ordered[0], ordered[-1] + 1, ordered[1] - ordered[0])):
        return f"{parts[0]}, {parts[1]}, …, {parts[-1]}"
    return f"{', '.join(parts[:most])} and {sum(map(len, runs[most:]))} more"


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Name some indices: layer 3, layers 0-29."""
    distinct = set(numbers)
    return f"{noun}{'' if len(distinct) == 1 else 's'} {ranges(distinct)}"


def printable(text: str) -> str:
    """Escape what a terminal or a CI runner would obey, so that text from an input stays text."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    # GitHub obeys ::word at the start of a line, where wrapping may put it, and ##[ anywhere.
    return _RUNNER_COMMAND.sub(r"\g<0>\\", text)


def bare(name: object) -> str:
    """Drop the letter case and the separators, in which names for one thing differ."""
    return str(name).lower().replace("_", "").replace("-", "").replace(" ", "").replace(".", "")
