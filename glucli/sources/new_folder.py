"""Writing a changed copy of a model's folder, which appears whole or not at all."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from glucli.errors import InputError, UsageError, reading
from glucli.sources import names
from glucli.wording import byte_size

_EXPORTS = ("original", "metal", "onnx", "openvino", "coreml")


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


def copy_others(source: Path, draft: Path, rewritten: Collection[str]) -> list[str]:
    """Copy all but other forms of the weights, whose names are returned. Links are followed."""
    entries = sorted(set(os.listdir(source)) - set(rewritten))
    stale = {*names.weights_among(entries), *names.unread_among(entries)}
    stale |= {entry for entry in entries if entry in (*names.CONFIGS, *_EXPORTS)}
    for entry in entries:
        if entry in stale or (entry.startswith(".") and (source / entry).is_dir()):
            continue
        with reading(source / entry):
            copy = shutil.copytree if (source / entry).is_dir() else shutil.copyfile
            copy(source / entry, draft / entry)
    return sorted(stale)
