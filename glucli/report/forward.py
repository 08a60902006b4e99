"""The screen of `glu forward`."""

from collections.abc import Callable, Iterator

from rich.console import RenderableType

from glucli.report.styles import ACCENT, BAD, CAUTION, GOOD, QUIET
from glucli.report.terminal import add_row, facts, line, table
from glucli.results.forward import Expected, Forward
from glucli.results.places import Place
from glucli.wording import byte_size, flops, listed, plural, rounded

_IMPLAUSIBLE_GAIN = 1e5  # T5's layers, the loudest released ones, stay far below it.
_FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "params": ("Parameters", rounded),
    "flops": ("Forward FLOPs", flops),
    "backward_flops": ("Backward FLOPs", flops),
    "saved_bytes": ("Saved bytes", byte_size),
}


def forward_screen(result: Forward) -> Iterator[RenderableType]:
    verdict, style = _verdict(result)
    title = f"{result.title}, d_model {result.d_model}, d_ff {result.d_ff}"
    yield line((title, ACCENT), ": ", (verdict, f"bold {style}"))
    if result.expected:
        yield from map(line, _port(result.expected))
    elif result.weights == "stored":
        yield from map(line, _unverified(result))
    for caveat in result.caveats:
        yield line(("May differ from the model: ", CAUTION), caveat)
    yield from ("", facts(*_circumstances(result)), "", _steps(result), "", _figures(result))
    if notes := [*_sensitivity(result), *result.notes]:
        yield ""
        yield from map(line, notes)


def _verdict(result: Forward) -> tuple[str, str]:
    if result.expected and not result.expected.matches:
        return f"your output differs ({result.expected.cause})", BAD
    if not result.agrees:
        return "measurement and prediction disagree", BAD
    if result.failed:
        return "the output is not finite", BAD
    if result.expected:
        return "your output matches", GOOD
    if result.weights == "fresh":
        return "measured as predicted", GOOD
    return "shapes and costs hold; values not verified", CAUTION


def _port(expected: Expected) -> Iterator[str]:
    if expected.explanation:
        yield f"{expected.explanation[0].upper()}{expected.explanation[1:]}."
    if expected.error is not None:
        allowed = f"{expected.precision} explains up to {expected.allowed:.2g}"
        yield f"The relative error is {expected.error:.2g}, and {allowed}."
    if expected.unseen:
        more = "Larger values of x, or float32, tell more"
        yield f"Some mistakes would not show here ({listed(expected.unseen)}). {more}."


def _unverified(result: Forward) -> Iterator[str]:
    x, y = result.steps[0].variance, result.steps[-1].variance
    if x and y and (gain := (y / x) ** 0.5) > _IMPLAUSIBLE_GAIN:
        yield f"y is {rounded(gain)} times as large as x, so the weights are likely damaged."
    yield "`glu audit --deep` and `glu diff` check the weights, and --expect checks a port."


def _circumstances(result: Forward) -> Iterator[tuple[str, str]]:
    if result.source and result.place:
        yield "Source", f"{result.source}, {_place(result.place)}"
    weights = "the checkpoint's" if result.weights == "stored" else "fresh"
    yield "Ran", f"{plural(result.tokens, 'token')} on {result.device} in {result.dtype}"
    yield "Weights", weights
    if result.output:
        yield "Wrote y to", result.output


def _place(place: Place) -> str:
    layer = f"{place.stack} layer {place.layer}"
    if place.role == "dense":
        return f"{layer}, FFN {place.number}" if place.number else layer
    return f"{layer}, {place.role} expert {place.number}"


def _steps(result: Forward) -> RenderableType:
    fresh = result.weights == "fresh"
    grid = table("Step", "Shape", "Variance", *["Half scale", "Double scale"] * fresh, left=2)
    for step in result.steps:
        others = [step.variance_at_half_scale, step.variance_at_double_scale] * fresh
        quiet = ((_variance(other), QUIET) for other in others)
        add_row(grid, step.formula, str(list(step.shape)), _variance(step.variance), *quiet)
    return grid


def _variance(value: float | None) -> str:
    if value is None:
        return "not finite"
    return f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:#.3g}"


def _figures(result: Forward) -> RenderableType:
    grid = table("", "Predicted", "Measured", "", "")
    for field, (label, short) in _FIGURES.items():
        predicted, measured = getattr(result.predicted, field), getattr(result.measured, field)
        if predicted is not None:
            verdict = ("equal", GOOD) if predicted == measured else ("DIFFERS", f"bold {BAD}")
            add_row(grid, label, f"{predicted:,}", f"{measured:,}", short(measured), verdict)
        elif measured is not None:
            add_row(grid, label, ("unknown", QUIET), f"{measured:,}", short(measured), "")
    return grid


def _sensitivity(result: Forward) -> Iterator[str]:
    hidden = next(step for step in result.steps if step.name == "hidden")
    if hidden.variance and hidden.variance_at_double_scale:
        matrices = "gate and up" if result.gated else "up"
        growth = hidden.variance_at_double_scale / hidden.variance
        yield f"Starting {matrices} twice as large gives h {growth:.3g} times the variance."
