"""The result of `glu explain`."""

from glucli.results.common import Result


class Explanation(Result):
    topic: str
    markdown: str
    inputs: list[float] = []
    curves: dict[str, list[float]] = {}
    """Each activation's value at `inputs`."""
    see_also: list[str] = []
