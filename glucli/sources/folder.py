"""What a local folder and a folder of a Hub repository have in common."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import lru_cache
from typing import Protocol, TypeVar

from glucli.formats.binary.tensors import ByteSource
from glucli.formats.text.document import Document
from glucli.formats.text.parsing import parse_document
from glucli.limits import MAX_CONFIG_BYTES

T = TypeVar("T")


class Folder(Hashable, Protocol):
    """Files are named relative to the folder, with forward slashes."""

    name: str
    """The last part of its path."""
    files: Collection[str]
    """The files directly inside, as `folders` are the folders."""
    folders: Collection[str]

    def path(self, file: str = "") -> str:
        """Return what to call a file in a message; with none, the folder itself."""

    def child(self, folder: str) -> "Folder":
        """Return a folder inside this one, or with `..` the one above."""

    def has(self, file: str) -> bool:
        """Say whether a file is in this folder or below it, and not by a link to another folder."""

    def open(self, file: str) -> ByteSource: ...

    def read(self, file: str, limit: int) -> bytes:
        """Return a text file, or more than `limit` bytes of one that is longer."""

    def map(self, work: Callable[[str], T], files: Iterable[str]) -> Iterator[T]:
        """Work on each file, several at once where that saves time, and yield in order."""


@lru_cache(maxsize=1)  # config.json is asked which weights to read, and then what they are.
def document_in(folder: Folder, file: str) -> Document:
    return parse_document(folder.path(file), folder.read(file, MAX_CONFIG_BYTES))
