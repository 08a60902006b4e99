"""From code, or from a live module, to all that the rules see. Only `--build` leads here."""

import os
from collections import Counter
from typing import Any

from msgspec.structs import replace

from glucli.api.subjects import identified
from glucli.errors import InputError, needs_extra
from glucli.ffn.model import Model
from glucli.formats.text.document import Document
from glucli.reading.reading import Doubt, Reading
from glucli.rules.subject import Subject
from glucli.settings.resolved import Settings
from glucli.sources.names import split_code
from glucli.sources.source import Source


def library_of(config: Document | None) -> str | None:
    """Name the library that would build a config."""
    keys = {"_class_name": "diffusers", "model_type": "transformers"}
    return next((keys[k] for k in keys if config and isinstance(config.data.get(k), str)), None)


def code_subject(
    code: str,
    settings: Settings,
    *,
    config: Document | None = None,
    root: str = ".",
    verbose: bool = False,
) -> Subject:
    """Build `file.py:expression` in the folder `root`. A builder is called with `config.file`."""
    if (parts := split_code(code)) is None:
        raise InputError(code, "not a model in Python; write model.py:Model(Config())")
    place, expression = parts
    if place.endswith(".py") and not os.path.isfile(os.path.join(root, place)):
        raise InputError(place, "no such file")
    with needs_extra("torch"):
        from glucli.observe.sources import from_code
    watched = from_code(place, expression, config, root=root, verbose=verbose)
    return _subject(config.file if config else code, *watched, settings)


def module_subject(module: Any, settings: Settings) -> Subject:
    from glucli.observe.sources import from_module

    name = type(module).__name__
    return _subject(name, *from_module(module, name), settings)


def _subject(name: str, reading: Reading, notes: list[str], settings: Settings) -> Subject:
    files = (*([reading.document.file] if reading.document else ()), *settings.files)
    return Subject(
        name, reading, asked=settings.targets, budget=settings.budget, notes=(*notes,), files=files
    )


def library_subject(source: Source, settings: Settings, *, verbose: bool = False) -> Subject:
    """Identify a source, with its config built by transformers or diffusers if it is theirs."""
    read = identified(replace(source, tensors=None), settings).declared
    library = library_of(source.config)
    is_trainers = read and read.origin not in ("transformers", "in-house", library)
    if not (source.config and library) or is_trainers:
        subject = identified(source, settings)
        note = "Nothing was built: this has no transformers or diffusers config."
        return replace(subject, notes=(*subject.notes, note))
    with needs_extra("torch"):
        from glucli.observe.sources import from_config
    tabled = read if read and read.origin == "transformers" and read.certain else None

    def is_known(seen: Reading) -> bool:
        return tabled is not None and (not seen.certain or _units(seen) == _units(tabled))

    seen, notes = from_config(source.config, is_known, verbose=verbose)
    if tabled and is_known(seen):  # The tables also know the keys, the heads and the routing.
        declared, notes = replace(tabled, total_params=seen.total_params), []
    else:
        declared = _with_config_facts(seen, read, source.config)
        if tabled:
            notes.append(f"The installed {library} builds other FFNs than glu's tables expect.")
    subject = identified(source, settings, declared)
    return replace(subject, notes=(*subject.notes, *notes))


def _units(reading: Reading) -> tuple[object, ...]:
    model, counts = reading.model or Model(()), Counter[object]()
    for _, block in model.blocks():
        unit = block.unit
        counts[unit.gated, unit.activation, repr(unit.shapes)] += block.count or 0
    return counts, model.params, model.active_params


def _with_config_facts(seen: Reading, read: Reading | None, config: Document) -> Reading:
    """The library built it in float32 and unquantized, whatever the config says."""
    family = config.data.get("model_type") or config.data.get("_class_name")
    doubts = seen.doubts
    if "auto_map" in config.data:
        what = "the config names code of its own, and the library's class was built in its place"
        doubts += (Doubt(what, "build that code, as in model.py:Model(config)"),)
    seen = replace(seen, family=family, dtype=None, doubts=doubts)
    if read is None:
        return seen
    kept = ("dtype", "dtype_key", "quantized", "quantizer", "target")
    problems = read.problems if read.origin == "transformers" else ()
    return replace(seen, problems=seen.problems + problems, **{k: getattr(read, k) for k in kept})
