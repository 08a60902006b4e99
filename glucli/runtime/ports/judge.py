"""Hold a port's output against the model's, allowing for the precision that it was computed in."""

import math
from collections.abc import Iterable, Iterator

import torch
from msgspec import Struct
from torch import Tensor

from glucli.nn import FeedForward
from glucli.results.forward import Expected, PortCause
from glucli.runtime.devices import dtype_name
from glucli.runtime.ports.mistakes import Mistake, mistakes_in
from glucli.runtime.ports.wiring import Wiring
from glucli.wording import listed

_COARSEST_FIRST = (torch.bfloat16, torch.float16, torch.float32)
_SLACK = 4  # Other kernels round at other steps than ours, and add up in another order.
_SUMMING = 2e-6  # What that order alone moves a float32 result by.
_CLEARLY_BETTER = 0.7  # A wrong guess can't explain away this much of a sound port's noise.


class _Gap(Struct, frozen=True):
    overall: float
    """The relative error."""
    peak: float
    """The worst value's error, over the size of its token's values."""

    def within(self, noise: "_Gap") -> bool:
        return self.overall <= _SLACK * noise.overall and self.peak <= 2 * _SLACK * noise.peak


def _gap(found: Tensor, right: Tensor) -> _Gap:
    change, sizes = (found - right).double(), right.double().square().mean(1, keepdim=True).sqrt()
    peak = (change.abs() / sizes.clamp(min=0.1 * float(sizes.median()) or 1e-30)).max()
    overall = change.norm() / right.double().norm()
    return _Gap(*(float(each.nan_to_num(math.inf, math.inf)) for each in (overall, peak)))


def _noise(wiring: Wiring, x: Tensor, precision: torch.dtype) -> _Gap:
    """Measure what rounding to a precision does to these very weights and inputs."""
    if precision == torch.float32:  # It rounds as bfloat16 does, 16 bits further down.
        coarse = _noise(wiring, x, torch.bfloat16)
        return _Gap(_SUMMING + coarse.overall / 2**16, 4 * _SUMMING + coarse.peak / 2**12)
    gap = _gap(wiring(x, lambda values: values.to(precision).float()), wiring(x))
    if not math.isfinite(gap.overall):  # It overflows float16, so the port kept more range.
        return _noise(wiring, x, torch.bfloat16) if precision == torch.float16 else _Gap(0, 0)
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
    mistake, unseen = _likeliest(mistakes_in(network, activation), x, y, right, noise, precision)
    if mistake and gap.overall > _SUMMING / 2:
        return result(mistake.cause, mistake.what)
    if gap.within(noise):
        return result(None, None, unseen)
    for each in _scaled(wiring, x, y):
        if _explains(each.wiring, x, y, precision):
            return result(each.cause, each.what)
    for name, other in others:
        if _explains(Wiring.of(other), x, y, precision):
            return result("other-layer", f"it is the output of {name}")
    return result("unknown", _hint(wiring, x, y, precision))


def _likeliest(
    mistakes: Iterable[Mistake],
    x: Tensor,
    y: Tensor,
    right: Tensor,
    noise: _Gap,
    precision: torch.dtype,
) -> tuple[Mistake | None, list[PortCause]]:
    """Return one that explains y clearly better than none does, and the kinds that noise hides."""
    best, least, unseen = None, _gap(y, right).overall, []
    for each in mistakes:
        gives = each.wiring(x)
        if _gap(gives, right).overall < noise.overall:
            unseen.append(each.cause)
        error = _gap(y, gives).overall
        if error < _CLEARLY_BETTER * least and _explains(each.wiring, x, y, precision):
            best, least = each, error
    return best, list(dict.fromkeys(unseen))


def _explains(wiring: Wiring, x: Tensor, y: Tensor, precision: torch.dtype) -> bool:
    return _gap(y, wiring(x)).within(_noise(wiring, x, precision))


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
    if x.shape == y.shape and _gap(y - x, wiring(x)).overall < 0.05:
        return "it holds the residual too: give what leaves the down projection"
    return "none of the usual mistakes explains it; compare the port's steps one at a time"
