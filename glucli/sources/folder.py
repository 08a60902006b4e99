"""What a local folder and a folder of a Hub repository have in common."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Protocol, TypeVar

from glucli.formats.binary.tensors import ByteSource
from glucli.formats.text.document import Document
from glucli.formats.text.parsing import parse_document
from glucli.limits import MAX_CONFIG_BYTES

T = TypeVar("T")


class Folder(Protocol):
    """Files are named relative to the folder, with forward slashes."""

    @property
    def files(self) -> Collection[str]:
        """The files directly inside."""

    @property
    def folders(self) -> Collection[str]:
        """The folders directly inside."""

    def path(self, file: str = "") -> str:
        """Return what to call a file in a message; with none, the folder itself."""

    @property
    def name(self) -> str:
        """The last part of its path."""

    def child(self, folder: str) -> "Folder":
        """Return a folder inside this one, or with `..` the one above."""

    def has(self, file: str) -> bool:
        """Say whether a file is in this folder or below it, and not by a link to another folder."""

    def open(self, file: str) -> ByteSource: ...

    def read(self, file: str, limit: int) -> bytes:
        """Return a text file, or more than `limit` bytes of one that is longer."""

    def map(self, work: Callable[[str], T], files: Iterable[str]) -> Iterator[T]:
        """Work on each file, several at once where that saves time, and yield in order."""


def document_in(folder: Folder, file: str) -> Document:
    return parse_document(folder.path(file), folder.read(file, MAX_CONFIG_BYTES))
