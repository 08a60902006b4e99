"""Run a real model on a text, and report what its FFNs did."""

import re
from importlib.resources import files
from os import PathLike
from pathlib import Path

from glucli.api.subjects import open_subject, required_reading
from glucli.api.unit_choice import choose_place, unit_at
from glucli.errors import InputError, UsageError, needs_extra, require_between
from glucli.ffn.model import Model
from glucli.formats.text.parsing import decode
from glucli.limits import MAX_EXPERTS, MAX_WIDTH
from glucli.progress import Progress, silent
from glucli.results.places import Place
from glucli.results.probe import Layer, Probe
from glucli.rules.subject import Subject
from glucli.sources.hub_id import HubId, parse_hub_id
from glucli.sources.local import LocalFile
from glucli.sources.names import format_of
from glucli.wording import listed, numbered

_BYTES_A_TOKEN = 64  # More than any tokenizer's average, so the rest of a file is never read.
_LOADED_NAMES = ("model.safetensors", "pytorch_model.bin")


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
    words = _read_text(text, max_tokens)
    subject = open_subject(model, progress=progress)
    structure = _runnable(subject)
    channel = None if neuron is None else _channel(structure, neuron, stack, expert)

    with needs_extra("probe"):
        from glucli.runtime import devices
        from glucli.runtime.probe import loading, run

    on = devices.pick_device(device)
    number = devices.pick_dtype(dtype, on)
    params = required_reading(subject).total_params or structure.params or 0
    with loading.room_for(params, number, on):
        progress("Loading the model", 0, 1)
        loaded = loading.load(subject, _location(model), number)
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


def _read_text(path: str | PathLike[str] | None, max_tokens: int) -> str:
    if path is None:
        return decode(files("glucli").joinpath("runtime/probe/sample.txt").read_bytes())
    limit = _BYTES_A_TOKEN * (max_tokens + 1024)
    raw = LocalFile(Path(path)).read(0, limit)
    try:
        text = decode(raw)
    except UnicodeDecodeError as error:
        if len(raw) < limit or error.end < len(error.object):
            cause = "a binary file, or text in neither UTF-8 nor UTF-16; save it as UTF-8"
            raise InputError(path, cause) from None
        text = decode(raw, "replace")[:-1]  # The read cut a character in two.
    if "\0" in text:
        raise InputError(path, "a binary file, not text")
    if not text.strip():
        raise InputError(path, "holds no text")
    return text


def _runnable(subject: Subject) -> Model:
    """Refuse from the headers alone, before torch is imported or anything is downloaded."""
    stored = subject.stored
    if stored is None:
        raise InputError(subject.name, "holds no weights; give the model's folder or Hub id")
    if not (stored.model and stored.weights and any(stored.model.blocks())):
        raise InputError(subject.name, "glu found no FFN in it; glu audit says more")
    if stored.weights.index.format == "gguf":
        raise InputError(subject.name, "probe can't run GGUF; give the model that it was made from")
    if not (subject.document and "model_type" in subject.document.data):
        raise InputError(subject.name, "has no transformers config.json, which probe needs")
    # transformers is given a folder, and would quietly load another file than the one named.
    name = Path(stored.weights.index.name).name
    if format_of(Path(subject.name).name) and name.removesuffix(".index.json") not in _LOADED_NAMES:
        raise InputError(subject.name, f"transformers loads only {listed(_LOADED_NAMES, 'or')}")
    return stored.model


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


def _location(model: str | PathLike[str]) -> HubId:
    """Return what transformers should load: a Hub repository, or a folder in its place."""
    path = Path(model)
    if path.exists() or not (hub_id := parse_hub_id(str(model))):
        return HubId(str((path if path.is_dir() else path.parent).absolute()))
    folder, _, last = hub_id.path.rpartition("/")
    return HubId(hub_id.repository, hub_id.revision, folder if format_of(last) else hub_id.path)


def _unreached(model: Model, layers: list[Layer]) -> list[str]:
    missed = []
    for stack in model.stacks:
        seen = {layer.layer for layer in layers if layer.stack == stack.name}
        if unseen := stack.layers - seen:
            missed.append(f"{stack.name} {numbered('layer', unseen)}")
    return [f"Not shown, since the text never reached them: {listed(missed)}."] if missed else []
