"""Hold a port's output against the model's, allowing for the precision that it was computed in."""

import math
from collections.abc import Iterable, Iterator
from itertools import product

import torch
from msgspec import Struct
from torch import Tensor

from glucli.nn import FeedForward
from glucli.results.forward import Expected, PortCause
from glucli.runtime.devices import dtype_name
from glucli.runtime.ports.mistakes import TURNS, Mistake, mistakes_in
from glucli.runtime.ports.wiring import Wiring
from glucli.wording import listed

_COARSEST_FIRST = (torch.bfloat16, torch.float16, torch.float32)
_SLACK = 4  # Other kernels round at other steps than ours, and add up in another order.
_SUMMING = 2e-6  # What that order alone moves a float32 result by.
_CLEARLY_BETTER = 0.7  # A wrong guess can't explain away this much of a sound port's noise.
_PLAINLY_BETTER = 0.1
_BEYOND_ROUNDING = 0.5  # In any precision, so that there is no need to measure it.


class _Gap(Struct, frozen=True):
    overall: float
    """The relative error."""
    peak: float
    """The worst value's error, over the size of its token's values."""
    even: float
    """The error when each value counts alike. One massive activation can be all of `overall`."""

    def within(self, noise: "_Gap") -> bool:
        near = self.overall <= _SLACK * noise.overall and self.even <= _SLACK * noise.even
        return near and self.peak <= 2 * _SLACK * noise.peak


def _gap(found: Tensor, right: Tensor) -> _Gap:
    change, sizes = (found - right).double(), right.double().square().mean(1, keepdim=True).sqrt()
    peak = (change.abs() / sizes.clamp(min=0.1 * float(sizes.median()) or 1e-30)).max()
    overall = change.norm() / right.double().norm()
    usual = right.abs().median(1, keepdim=True).values
    scales = right.abs() + usual.clamp(min=0.1 * float(usual.median()) or 1e-30)
    even = (change / scales).square().mean().sqrt()
    return _Gap(*(float(each.nan_to_num(math.inf, math.inf)) for each in (overall, peak, even)))


def _noise(wiring: Wiring, x: Tensor, precision: torch.dtype) -> _Gap:
    """Measure what rounding to a precision does to these very weights and inputs."""
    if precision == torch.float32:  # It rounds as bfloat16 does, 16 bits further down.
        coarse = _noise(wiring, x, torch.bfloat16)
        overall, even = (_SUMMING + each / 2**16 for each in (coarse.overall, coarse.even))
        return _Gap(overall, 4 * _SUMMING + coarse.peak / 2**12, even)
    gap = _gap(wiring(x, lambda values: values.to(precision).float()), wiring(x))
    if not math.isfinite(gap.overall):  # It overflows float16, so the port kept more range.
        return _noise(wiring, x, torch.bfloat16) if precision == torch.float16 else _Gap(0, 0, 0)
    return gap


def _precision(y: Tensor, stated: torch.dtype) -> torch.dtype:
    """Go by the digits in use: a float32 file often holds values that were bfloat16."""
    finite = y.nan_to_num(0, 0, 0)
    fits = (t for t in _COARSEST_FIRST if t == stated or finite.to(t).float().equal(finite))
    return next(fits)


@torch.no_grad()
def judge_port(
    network: FeedForward,
    activation: str | None,
    x: Tensor,
    y: Tensor,
    stated: torch.dtype,
    others: Iterable[tuple[str, FeedForward]],
) -> Expected:
    """`others` are the model's other FFNs by name, which are loaded only if nothing else fits."""
    wiring, x, y = Wiring.of(network), x.float(), y.float()
    right, precision = wiring(x), _precision(y, stated)
    noise, gap = _noise(wiring, x, precision), _gap(y, right)

    def result(cause: PortCause | None, what: str | None, unseen: Iterable[str] = ()) -> Expected:
        error = gap.overall if math.isfinite(gap.overall) else None
        allowed = _SLACK * noise.overall
        return Expected(
            cause is None, error, cause, what, dtype_name(precision), allowed, [*unseen]
        )

    if not y.isfinite().all():
        return result("unknown", "y holds NaN or infinity")
    if right.any() and not y.any():
        return result("unknown", "y is all zero")
    mistake, unseen = _likeliest(mistakes_in(network, activation), x, y, right, noise, precision)
    if mistake and gap.even > _SUMMING / 2:
        return result(mistake.cause, mistake.what)
    if gap.within(noise):
        return result(None, None, unseen)
    return result(*_diagnosis(wiring, mistakes_in(network, activation), x, y, precision, others))


def _diagnosis(
    wiring: Wiring,
    mistakes: Iterable[Mistake],
    x: Tensor,
    y: Tensor,
    precision: torch.dtype,
    others: Iterable[tuple[str, FeedForward]],
) -> tuple[PortCause, str]:
    """Search further for why y is wrong. It may hold more digits than it was computed with."""
    right, coarsest = wiring(x), _COARSEST_FIRST[0]
    for each in _scaled(wiring, x, y):
        better = _gap(y, each.wiring(x)).even < _CLEARLY_BETTER * _gap(y, right).even
        if better and _explains(each.wiring, x, y, precision):
            return each.cause, each.what
    loose = precision if _explains(wiring, x, y, coarsest) else coarsest
    if loose != precision:
        mistake, _ = _likeliest(mistakes, x, y, right, _noise(wiring, x, loose), loose)
        if mistake and _gap(y, mistake.wiring(x)).even < _PLAINLY_BETTER * _gap(y, right).even:
            return mistake.cause, mistake.what
    if which := _misread(wiring, x, y, loose):
        return "transposed", f"the values of {which} are in the other memory order"
    for name, other in others:
        if _explains(Wiring.of(other), x, y, loose):
            return "other-layer", f"it is the output of {name}"
    return "unknown", _hint(wiring, x, y, precision)


def _likeliest(
    mistakes: Iterable[Mistake],
    x: Tensor,
    y: Tensor,
    right: Tensor,
    noise: _Gap,
    precision: torch.dtype,
) -> tuple[Mistake | None, list[PortCause]]:
    """Return one that explains y clearly better than none does, and the kinds that noise hides."""
    best, least, unseen = None, _gap(y, right).even, []
    for each in mistakes:
        gives = each.wiring(x)
        if _gap(gives, right).even < noise.even:
            unseen.append(each.cause)
        error = _gap(y, gives).even
        if error < _CLEARLY_BETTER * least and _explains(each.wiring, x, y, precision):
            best, least = each, error
    return best, list(dict.fromkeys(unseen))


def _explains(wiring: Wiring, x: Tensor, y: Tensor, precision: torch.dtype) -> bool:
    gap = _gap(y, wiring(x))
    return gap.overall < _BEYOND_ROUNDING and gap.within(_noise(wiring, x, precision))


def _misread(wiring: Wiring, x: Tensor, y: Tensor, precision: torch.dtype) -> str | None:
    """Name the arrays that the port took or gave by columns, as Fortran and Eigen do."""
    for turn_x, turn_y in product((None, *TURNS), repeat=2):
        if _explains(wiring, turn_x(x) if turn_x else x, turn_y(y) if turn_y else y, precision):
            return listed(name for name, turn in (("x", turn_x), ("y", turn_y)) if turn)
    return None


def _scaled(right: Wiring, x: Tensor, y: Tensor) -> Iterator[Mistake]:
    """Fit one factor to the output, to each matrix that enters the activation, and to all."""
    entering = [name for name in right.weights if name != "down"]
    with_bias = {"the output": ["down"]} | {name: [name] for name in entering}
    without = {name: [name] for name in right.biases} | {"x": entering}
    without[listed(right.weights)] = list(right.weights)
    for places, biased in ((with_bias, True), (without, False)):
        for what, names in places.items():
            factor = _fitted(right, names, biased, x, y)
            wiring = _times(right, names, biased, factor)
            yield Mistake("scaled", f"{what} is multiplied by {factor:.4g}", wiring)


def _times(wiring: Wiring, names: list[str], biased: bool, factor: float) -> Wiring:
    weights = {n: w * factor if n in names else w for n, w in wiring.weights.items()}
    biases = {n: b * factor if n in names and biased else b for n, b in wiring.biases.items()}
    return wiring.but(weights=weights, biases=biases)


def _fitted(right: Wiring, names: list[str], biased: bool, x: Tensor, y: Tensor) -> float:
    """Gauss-Newton on the one factor, which stops as soon as it gains nothing."""
    factor = 1.0
    for _ in range(20):
        here, near = (_times(right, names, biased, factor * k)(x).double() for k in (1, 1.01))
        slope = (near - here) / (0.01 * factor)
        step = float(((y - here) * slope).sum() / slope.square().sum())
        if not (math.isfinite(step) and abs(step) > 1e-7 * abs(factor) and factor + step):
            break
        factor += step
    return factor


def _hint(wiring: Wiring, x: Tensor, y: Tensor, precision: torch.dtype) -> str:
    for coarser in reversed(_COARSEST_FIRST[: _COARSEST_FIRST.index(precision)]):
        if _explains(wiring, x, y, coarser):
            name = dtype_name(coarser)
            return (
                f"it is as near as {name} or TF32 would come; if it used either, add --dtype {name}"
            )
    if (
        x.shape == y.shape
        and _gap(y - x, wiring(x)).even < _PLAINLY_BETTER * _gap(y, wiring(x)).even
    ):
        return "it holds the residual too: give what leaves the down projection"
    return "none of the usual mistakes explains it; compare the port's steps one at a time"
