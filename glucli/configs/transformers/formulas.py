"""Formulas that many families share."""

from collections.abc import Callable

from glucli.configs.transformers.config import Config
from glucli.configs.transformers.family import SizeRule, size_of


def fixed(activation: str) -> Callable[[Config], str]:
    """An activation that the code runs whatever the config says, by glu's name for it."""
    return lambda _: activation


def clamped(c: Config) -> str:
    """The config's activation, on inputs that are first clamped."""
    return f"clamped_{c.activation('hidden_act')}"


def count(key: str) -> Callable[[Config], int]:
    """A number of layers or units, or a width, that may be zero or null."""
    return lambda c: c.count(key)


def either(key: str, otherwise: SizeRule) -> Callable[[Config], int]:
    """A size that falls back on another when it is null."""
    return lambda c: c.get(key) or size_of(otherwise, c)


def times(factor: int | str, key: str = "hidden_size") -> Callable[[Config], int]:
    """A size in proportion to another, truncated: a constant's or a ratio key's worth of it."""
    return lambda c: int((c.number(factor) if isinstance(factor, str) else factor) * c[key])


def after(key: str) -> Callable[[Config], bool]:
    """The layers that follow as many as `key` counts."""
    return lambda c: c.layer >= c.count(key)


def marked(key: str, *marks: str) -> Callable[[Config], bool]:
    """The layers whose item in a list of layer types is one of `marks`."""
    return lambda c: c.text(c.at(key)) in marks


def product(width: str, units: str) -> Callable[[Config], int]:
    """The width of shared experts that are built as one wide FFN."""
    return lambda c: c[width] * c.count(units)


def half(key: str) -> Callable[[Config], int]:
    """The width, where the key counts the outputs of the fused gate and up matrix."""
    return lambda c: c[key] // 2


def nearest_multiple(exact: float, step: int) -> int:
    """MobileNet's rounding of a width: to the nearest step, but never down by over a tenth."""
    nearest = max(step, int(exact + step / 2) // step * step)
    return nearest + step if nearest < 0.9 * exact else nearest


def only_in(*fragments: str) -> Callable[[Config], bool]:
    """What only the classes with one of these in their name build."""
    return lambda c: c.builds(*fragments)


def unless_in(*fragments: str) -> Callable[[Config], bool]:
    """What all classes build, but for those with one of these in their name."""
    return lambda c: not c.builds(*fragments)
