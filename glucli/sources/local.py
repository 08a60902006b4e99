"""Files and folders on this machine."""

# Paths are strings here: pathlib would take a third of the time spent on each small file.

import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from io import BufferedReader, FileIO
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from glucli.errors import InputError, reading
from glucli.formats.text.document import Document
from glucli.formats.text.parsing import parse_document
from glucli.limits import MAX_CONFIG_BYTES
from glucli.sources import names
from glucli.sources.source import Source

T = TypeVar("T")


class LocalFile:
    """Holds no descriptor, since a checkpoint can have more shards than a process may open."""

    def __init__(self, path: str | Path) -> None:
        self.name = str(path)
        with reading(path):
            try:
                status = os.stat(path)
            except FileNotFoundError:
                if os.path.islink(path):
                    raise InputError(path, "a symbolic link to a file that is not there") from None
                raise
        # Opening a named pipe would wait for ever, and a device has no end.
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a named pipe or a device"
            raise InputError(path, f"{kind}, not a regular file")
        self.size = status.st_size
        self._version = _version(status)

    @contextmanager
    def opened(self) -> Iterator["BufferedReader[FileIO]"]:
        """Open it, and refuse what was read if it is no longer the file that was first seen."""
        # open() would also ask whether the file is a terminal.
        with reading(self.name), BufferedReader(FileIO(self.name)) as file:
            yield file
            if _version(os.fstat(file.fileno())) != self._version:
                cause = "changed while it was being read; try again once it is written"
                raise InputError(self.name, cause)

    def read(self, offset: int, length: int) -> bytes:
        with self.opened() as file:
            file.seek(min(offset, self.size))
            return file.read(max(0, min(length, self.size - offset)))


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


class LocalFolder:
    def __init__(self, root: Path) -> None:
        folders, files = _listing(root)
        with reading(root):
            self.name = os.path.basename(os.path.abspath(root))
        self.root = root
        self.files: Collection[str] = files
        self.folders: Collection[str] = folders
        self._prefix = os.path.join(root, "") if root.parts else ""

    def path(self, file: str = "") -> str:
        return self._prefix + file if file else str(self.root)

    def child(self, folder: str) -> "LocalFolder":
        return LocalFolder(Path(os.path.normpath(self.root / folder)))

    def has(self, file: str) -> bool:
        # The file itself may be a link, as every file in the Hub's cache is.
        path = self.path(file)
        inside = "/" not in file or _real(os.path.dirname(path)).is_relative_to(_real(self.root))
        return inside and os.path.lexists(path)

    def open(self, file: str) -> LocalFile:
        return LocalFile(self.path(file))

    def read(self, file: str, limit: int) -> bytes:
        return self.open(file).read(0, limit + 1)

    def map(self, work: Callable[[str], T], files: Iterable[str]) -> Iterator[T]:
        return map(work, files)


def _listing(folder: str | Path) -> tuple[list[str], list[str]]:
    """Return the folders and the files in a folder."""

    def refuse(error: OSError) -> None:
        raise error

    with reading(folder):
        return next(os.walk(folder, onerror=refuse))[1:]


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links.


def read_document(path: str | Path) -> Document:
    return parse_document(str(path), LocalFile(path).read(0, MAX_CONFIG_BYTES + 1), json5=True)


def open_relative(document: Document, relative: str) -> Document | None:
    """Open the config that `document` names, or return None if there is none."""
    path = os.path.normpath(os.path.join(os.path.dirname(document.file), relative))
    return read_document(path) if os.path.lexists(path) else None


def config_source(config: Document) -> Source:
    """Return a config that was named by itself, with what lies beside it."""
    source = Source.of_config(config, open_relative)
    return replace(source, has_weights=has_weights_beside(config.file))


def has_weights_beside(path: str | Path) -> bool:
    """Say whether a config is the kind that is saved with trained weights, and they are there."""
    if os.path.basename(path) not in names.CONFIGS:
        stem = os.path.splitext(path)[0]
        return any(os.access(stem + suffix, os.F_OK) for suffix in names.FORMATS)
    _, files = _listing(os.path.dirname(path) or ".")
    return bool(names.weights_among(files) or names.unread_among(files))
