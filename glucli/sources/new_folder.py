"""Writing a changed copy of a model's folder, which appears whole or not at all."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from glucli.errors import InputError, UsageError, reading
from glucli.formats.binary.checkpoint import read_header
from glucli.sources import names
from glucli.sources.local import LocalFile
from glucli.wording import byte_size

_STALE = re.compile(
    r"original|metal|onnx|openvino|coreml|checkpoint-\d+|optimizer\.(pt|bin)|.*\.(ot|tflite)"
)


def require_new(path: Path, source: Path) -> None:
    if os.path.lexists(path):
        raise UsageError(f"{path} exists already; name a new folder")
    if Path(os.path.realpath(path)).is_relative_to(os.path.realpath(source)):
        raise UsageError(f"{path} is inside the model's own folder; name one elsewhere")


@contextmanager
def drafted(path: Path, size: int) -> Iterator[Path]:
    """Yield a hidden folder, which takes its name only if all goes well."""
    draft = path.absolute().with_name(f".glu-{os.urandom(8).hex()}")
    with reading(path):
        draft.parent.mkdir(parents=True, exist_ok=True)
        if size > (free := shutil.disk_usage(draft.parent).free):
            raise InputError(path, f"needs {byte_size(size)}, but the disk has {byte_size(free)}")
        draft.mkdir()
        try:
            yield draft
            draft.rename(path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def stale_among(source: Path, rewritten: Collection[str], widths: Collection[int]) -> list[str]:
    """Return what holds weights of the old widths: other copies, exports and training state."""
    entries = sorted(set(os.listdir(source)) - set(rewritten))
    weights = names.weights_among(entries)
    stale = {entry for entry in weights if not _is_side_module(source / entry, widths)}
    stale |= {entry for entry in entries if entry in names.CONFIGS or _STALE.fullmatch(entry)}
    return sorted({*stale, *names.unread_among(entries)})


def _is_side_module(path: Path, widths: Collection[int]) -> bool:
    """A projector or a head can have a file of its own, which the model still needs."""
    if "-of-" in path.name:
        return False
    try:
        tensors = read_header(LocalFile(path)).shard.tensors
    except InputError:
        return False
    return not any(size in widths for tensor in tensors.values() for size in tensor.shape)


def copy_others(source: Path, draft: Path, but: Collection[str]) -> None:
    """Links to files are followed. One to a folder stays a link, since it may lead back here."""
    for entry in source.iterdir():
        if entry.name in but or (entry.name.startswith(".") and entry.is_dir()):
            continue
        with reading(entry):
            if not entry.is_dir():
                shutil.copyfile(entry, draft / entry.name)
            elif entry.is_symlink():
                (draft / entry.name).symlink_to(entry.resolve(), target_is_directory=True)
            else:
                (draft / entry.name).mkdir()
                copy_others(entry, draft / entry.name, ())
