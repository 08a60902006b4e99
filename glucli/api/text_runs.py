"""What `probe` and `diff --run` need before they load a model and run it on a text."""

from importlib.resources import files
from os import PathLike
from pathlib import Path

from glucli.errors import InputError
from glucli.ffn.model import Model
from glucli.formats.text.parsing import decode
from glucli.rules.subject import Subject
from glucli.sources.hub_id import HubId, parse_hub_id
from glucli.sources.local import LocalFile
from glucli.sources.names import format_of
from glucli.wording import listed

_BYTES_A_TOKEN = 64  # More than any tokenizer's average, so the rest of a file is never read.
_LOADED_NAMES = ("model.safetensors", "pytorch_model.bin")


def read_text(path: str | PathLike[str] | None, max_tokens: int) -> str:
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


def runnable(subject: Subject) -> Model:
    """Refuse from the headers alone, before torch is imported or anything is downloaded."""
    stored = subject.stored
    if stored is None:
        raise InputError(subject.name, "holds no weights; give the model's folder or Hub id")
    if not (stored.model and stored.weights and any(stored.model.blocks())):
        raise InputError(subject.name, "glu found no FFN in it; glu audit says more")
    if stored.weights.index.format == "gguf":
        raise InputError(subject.name, "glu can't run GGUF; give the model that it was made from")
    if not (subject.document and "model_type" in subject.document.data):
        raise InputError(subject.name, "has no transformers config.json, which running it needs")
    # transformers is given a folder, and would quietly load another file than the one named.
    name = Path(stored.weights.index.name).name
    if format_of(Path(subject.name).name) and name.removesuffix(".index.json") not in _LOADED_NAMES:
        raise InputError(subject.name, f"transformers loads only {listed(_LOADED_NAMES, 'or')}")
    return stored.model


def location(model: str | PathLike[str]) -> HubId:
    """Return what transformers should load: a Hub repository, or a folder in its place."""
    path = Path(model)
    if path.exists() or not (hub_id := parse_hub_id(str(model))):
        return HubId(str((path if path.is_dir() else path.parent).absolute()))
    folder, _, last = hub_id.path.rpartition("/")
    return HubId(hub_id.repository, hub_id.revision, folder if format_of(last) else hub_id.path)
