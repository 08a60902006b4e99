"""Which unit `forward` runs, and all that its source says about it."""

from msgspec import Struct, structs

from glucli.api.unit_choice import block_at, choose_place, count_at, unit_at
from glucli.errors import InputError, UsageError
from glucli.ffn.model import ALL_BIASES, NO_BIASES, Unit
from glucli.ffn.sizing import usual_width
from glucli.ffn.variants import variant_named
from glucli.formats.binary.tensors import TensorIndex
from glucli.reading.reading import Reading
from glucli.reading.stored import StoredUnit, StoredWeights
from glucli.results.places import Place
from glucli.rules.subject import Subject

_AS_SEEN = (
    "This ran glu's own module, with the shape and activation that the code was seen to build."
)


class ChosenUnit(Struct, frozen=True):
    """The unit to run, and all that its source says about it."""

    unit: Unit
    place: Place | None = None
    declared: Unit | None = None
    """What a checkpoint's config says that unit is."""
    stored: tuple[TensorIndex, StoredUnit] | None = None
    weights: StoredWeights | None = None
    gelu_new: bool = False
    files: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def from_numbers(d: int, d_ff: int | None, variant: str, bias: bool) -> Unit:
    kind = variant_named(variant)
    d_ff = d_ff or usual_width(d, kind.gated)
    return Unit(kind.gated, kind.activation, d, d_ff, ALL_BIASES if bias else NO_BIASES)


def from_source(
    subject: Subject,
    stack: str | None,
    layer: int | None,
    role: str | None,
    expert: int | None,
) -> ChosenUnit:
    from glucli.api.subjects import required_reading

    source, reading = subject.name, required_reading(subject)
    if not (reading.model and any(each.blocks for each in reading.model.stacks)):
        reasons = "".join(f"; {doubt.what}" for doubt in reading.doubts[:1])
        raise InputError(source, f"glu found no FFN to run{reasons}")
    place = choose_place(reading.model, stack, layer, role, expert)
    block, count = block_at(reading.model, place), count_at(reading.model, place)
    assert block
    alone = f"This is one of the layer's {count:,} {place.role} FFNs; --expert picks another."
    evidence = block.evidence.get("activation")
    chosen = ChosenUnit(
        block.unit,
        place,
        gelu_new=evidence is not None and evidence.spelling == "gelu_new",
        files=(source, *subject.files),
        caveats=tuple(doubt.what for doubt in reading.doubts if doubt.assumed),
        notes=subject.notes
        + ((_AS_SEEN,) if reading.origin == "built" else ())
        + ((alone,) if count > 1 and expert is None else ()),
    )
    return _with_weights(chosen, place, subject, reading) if subject.stored else chosen


def _with_weights(
    chosen: ChosenUnit, place: Place, subject: Subject, reading: Reading
) -> ChosenUnit:
    units = reading.weights.units(place.stack, place.layer) if reading.weights else ()
    stored = next((u for u in units if (u.role, u.number) == (place.role, place.number)), None)
    if not (stored and reading.weights):
        raise InputError(
            subject.name,
            f"holds no whole FFN for layer {place.layer}; glu audit says what it lacks",
        )
    index, config = reading.weights.index, subject.declared
    declared = unit_at(config.model, place) if config and config.model and config.certain else None
    differs = declared and declared.params not in (None, stored.unit.params)
    mismatch = "The config predicts other tensors than the checkpoint holds; glu audit says why."
    return structs.replace(
        chosen,
        unit=stored.unit,
        declared=declared if differs else None,
        stored=(index, stored),
        weights=reading.weights,
        caveats=chosen.caveats + ((stored.caveat,) if stored.caveat else ()),
        notes=chosen.notes + ((mismatch,) if differs else ()),
    )


def overridden(chosen: ChosenUnit, variant: str | None, activation: str | None) -> ChosenUnit:
    """Put the user's variant or activation in place of the source's own."""
    unit = before = chosen.unit
    if variant:
        kind = variant_named(variant)
        if chosen.stored and kind.gated != bool(chosen.stored[1].gate):
            has, fits = ("no gate", "gelu") if kind.gated else ("a gate", "swiglu or geglu")
            raise UsageError(f"--variant {variant} doesn't fit a layer with {has}; try {fits}")
        unit = structs.replace(unit, gated=kind.gated, activation=kind.activation, constants=())
    if activation:
        unit = structs.replace(unit, activation=activation, constants=())
    replaced = chosen.place and before.activation and before.gated is not None and unit != before
    caveat = (f"the model's own FFN is {before.title}, and this one is {unit.title}",)
    return structs.replace(chosen, unit=unit, caveats=chosen.caveats + (caveat if replaced else ()))
