"""Whether a layer's output moved further than its storage explains."""

from collections.abc import Iterator, Mapping
from math import isfinite

from msgspec import structs

from glucli.results.diff import Comparison, LayerComparison, Omission
from glucli.results.places import Place, describe_places, grouped
from glucli.runtime.replay.compare import Replayed
from glucli.wording import percent

# docs/output-error.md has the measurements behind these.
_TIMES_THE_WEIGHTS = 4
_TOKEN_SLACK = 1.5
_HARMLESS = 0.02
_ALWAYS_DAMAGE = 1.0  # An FFN of zeros does as well.
_BY_HAND = "compare those layers' outputs in the code that will run them, or ignore not-checked"

Outcomes = Mapping[tuple[str, int], Replayed | str]


def judged(weights: Comparison, outcomes: Outcomes) -> Comparison:
    layers = tuple(_judged(layer, outcomes[layer.stack, layer.layer]) for layer in weights.layers)
    broken = weights.likeness != "unrelated" and any(layer.output_damaged for layer in layers)
    return structs.replace(
        weights,
        likeness="broken" if broken else weights.likeness,
        layers=layers,
        notes=(*weights.notes, *_idle(outcomes), *_rerouted(layers)),
        omissions=(*weights.omissions, *_not_run(outcomes)),
    )


def _judged(layer: LayerComparison, found: Replayed | str) -> LayerComparison:
    if isinstance(found, str):
        return layer
    # Where storage explains the weights, a token that changes experts was a near tie.
    sound = layer.likeness in ("identical", "equal")
    explained = (layer.error or 0) if sound else min(layer.error or 0, found.storage)
    limit = min(_ALWAYS_DAMAGE, max(_HARMLESS, _TIMES_THE_WEIGHTS * explained))
    worst = max(found.steady_error if sound else found.error, found.token_error / _TOKEN_SLACK)
    finite = isfinite(found.error)
    damaged = not finite or worst > limit
    return structs.replace(
        layer,
        likeness="broken" if damaged and layer.likeness != "unrelated" else layer.likeness,
        output_error=found.error if finite else None,
        token_error=found.token_error if finite else None,
        output_limit=limit,
        output_damaged=damaged,
    )


def _not_run(outcomes: Outcomes) -> Iterator[Omission]:
    reasons = {layer: why for layer, why in outcomes.items() if isinstance(why, str)}
    for why, layers in grouped(reasons, reasons.__getitem__).items():
        where = describe_places(Place(*layer, "dense") for layer in layers)
        yield Omission(f"the output of {where}", why, _BY_HAND)


def _rerouted(layers: tuple[LayerComparison, ...]) -> Iterator[str]:
    spared = (each for each in layers if not each.output_damaged)
    if over := [each for each in spared if (each.output_error or 0) > (each.output_limit or 0)]:
        where = describe_places(Place(each.stack, each.layer, "dense") for each in over)
        yield f"{where}: the output error comes of tokens that rounding sends to other experts"


def _idle(outcomes: Outcomes) -> Iterator[str]:
    ran = (each for each in outcomes.values() if isinstance(each, Replayed))
    if idle := max((each.idle_experts for each in ran), default=0):
        yield (
            f"the text missed up to {percent(idle)} of a layer's experts, so only their "
            "weights were compared; a longer --text reaches more"
        )
