"""Run a real model on a text, and report what its FFNs did."""

import re
from os import PathLike

from glucli.api.subjects import open_subject, required_reading
from glucli.api.text_runs import location, read_text, runnable
from glucli.api.unit_choice import choose_place, unit_at
from glucli.errors import InputError, UsageError, needs_extra, require_between
from glucli.ffn.model import Model
from glucli.limits import MAX_EXPERTS, MAX_WIDTH
from glucli.progress import Progress, silent
from glucli.results.places import Place
from glucli.results.probe import Layer, Probe
from glucli.wording import listed, numbered


def probe(
    model: str | PathLike[str],
    *,
    text: str | PathLike[str] | None = None,
    neuron: str | None = None,
    stack: str | None = None,
    expert: int | None = None,
    threshold: float | None = None,
    max_tokens: int = 16_384,
    context: int | None = None,
    device: str = "auto",
    dtype: str = "float32",
    progress: Progress = silent,
) -> Probe:
    """Run a transformers model on the file `text`, or on a short bundled one.

    The arguments are the flags of `glu probe`; `neuron` is "LAYER:CHANNEL".
    """
    require_between(1, MAX_WIDTH, max_tokens=max_tokens, context=context)
    require_between(0, MAX_EXPERTS, expert=expert)
    require_between(0, 65_504, threshold=threshold)
    if neuron is None and (stack or expert is not None):
        raise UsageError("--stack and --expert say where --neuron is; give that too")
    words = read_text(text, max_tokens)
    subject = open_subject(model, progress=progress)
    structure = runnable(subject)
    channel = None if neuron is None else _channel(structure, neuron, stack, expert)

    with needs_extra("probe"):
        from glucli.runtime import devices
        from glucli.runtime.probe import loading, run

    on = devices.pick_device(device)
    number = devices.pick_dtype(dtype, on)
    params = required_reading(subject).total_params or structure.params or 0
    with loading.room_for(params, number, on):
        progress("Loading the model", 0, 1)
        loaded = loading.load(subject, location(model), number)
        windows = run.cut(subject.name, loaded, words, context, max_tokens)
        loaded.model.to(on)
        layers, found = run.observe(subject, loaded, windows, channel, threshold, progress)
    if not layers:
        raise InputError(model, "glu could not see the text pass through any of its FFNs")

    notes = [*subject.notes, *_unreached(structure, layers)]
    if windows.cut_short:
        notes.append(f"Only the first {max_tokens:,} tokens were read; --max-tokens reads more.")
    return Probe(
        model=str(model),
        text=None if text is None else str(text),
        tokens=sum(map(len, windows.ids)),
        device=str(on),
        dtype=devices.dtype_name(number),
        layers=layers,
        neuron=found,
        notes=notes,
    )


def _channel(model: Model, neuron: str, stack: str | None, expert: int | None) -> tuple[Place, int]:
    if not (match := re.fullmatch(r"\s*([0-9]{1,9}):([0-9]{1,9})\s*", neuron)):
        raise UsageError(f"--neuron takes LAYER:CHANNEL, such as 5:120, not {neuron!r}")
    layer, channel = int(match[1]), int(match[2])
    place = choose_place(model, stack, layer, None, expert)
    if place.role == "routed" and expert is None:
        raise UsageError(f"layer {layer} has experts; say whose channel with --expert")
    unit = unit_at(model, place)
    if unit and unit.d_ff and channel >= unit.d_ff:
        raise UsageError(f"--neuron {neuron}: layer {layer} has channels 0-{unit.d_ff - 1}")
    return place, channel


def _unreached(model: Model, layers: list[Layer]) -> list[str]:
    missed = []
    for stack in model.stacks:
        seen = {layer.layer for layer in layers if layer.stack == stack.name}
        if unseen := stack.layers - seen:
            missed.append(f"{stack.name} {numbered('layer', unseen)}")
    return [f"Not shown, since the text never reached them: {listed(missed)}."] if missed else []
