"""A Hub repository as a folder: files come from the local cache, or else a range at a time."""

import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import TypeVar

from huggingface_hub import errors, hf_hub_url, snapshot_download, try_to_load_from_cache
from msgspec.structs import replace

from glucli.errors import InputError
from glucli.formats.binary.tensors import ByteSource
from glucli.progress import Progress
from glucli.sources import names
from glucli.sources.assemble import file_source, folder_source
from glucli.sources.background import in_background
from glucli.sources.folder import Folder
from glucli.sources.hub_client import NoVerdictError, fetch_range, fetch_text, list_repository
from glucli.sources.hub_id import HubId
from glucli.sources.local import LocalFile, LocalFolder
from glucli.sources.source import Source

T = TypeVar("T")

_REQUESTS_AT_ONCE = 16
_FIRST_READ = 2**17  # Holds most safetensors headers, so that a shard costs one request.


class HubFile:
    def __init__(self, name: str, url: str) -> None:
        self.name = name
        self._url = url
        self._head, self.size = fetch_range(name, url, 0, _FIRST_READ)

    def read(self, offset: int, length: int) -> bytes:
        end = min(offset + length, self.size)
        start = max(offset, len(self._head))
        rest = fetch_range(self.name, self._url, start, end - start)[0] if start < end else b""
        return self._head[offset:end] + rest


class HubFolder:
    def __init__(self, hub_id: HubId, commit: str, paths: frozenset[str], prefix: str = "") -> None:
        self._id = hub_id
        self._commit = commit
        self._paths = paths
        self._prefix = prefix
        self.name = posixpath.basename(prefix)
        start = f"{prefix}/".lstrip("/")
        below = [path.removeprefix(start) for path in paths if path.startswith(start)]
        self.files: Collection[str] = {path for path in below if "/" not in path}
        self.folders: Collection[str] = {path.partition("/")[0] for path in below if "/" in path}

    def path(self, file: str = "") -> str:
        return f"{self._id}/{self._within(file)}".rstrip("/")

    def child(self, folder: str) -> "HubFolder":
        return HubFolder(self._id, self._commit, self._paths, self._within(folder))

    def has(self, file: str) -> bool:
        return self._within(file) in self._paths

    def open(self, file: str) -> ByteSource:
        return self._cached(file) or HubFile(self.path(file), self._url(file))

    def read(self, file: str, limit: int) -> bytes:
        if cached := self._cached(file):
            return cached.read(0, limit + 1)
        return fetch_text(self.path(file), self._url(file), limit)

    def map(self, work: Callable[[str], T], files: Iterable[str]) -> Iterator[T]:
        return in_background(work, files, threads=_REQUESTS_AT_ONCE)

    def _within(self, file: str) -> str:
        return posixpath.normpath(posixpath.join("/", self._prefix, file)).lstrip("/")

    def _url(self, file: str) -> str:
        return hf_hub_url(self._id.repository, self._within(file), revision=self._commit)

    def _cached(self, file: str) -> LocalFile | None:
        within = self._within(file)
        try:
            path = try_to_load_from_cache(self._id.repository, within, revision=self._commit)
        except ValueError:
            raise InputError(self.path(file), "not a name that a file can safely have") from None
        return LocalFile(path) if isinstance(path, str) else None


def hub_source(name: str, top: Folder, path: str, progress: Progress) -> Source:
    """Open a file or folder of a repository, given the repository's top folder."""
    parent, _, last = path.rpartition("/")
    folder = top.child(parent)
    if not path or last in folder.folders:
        source = folder_source(name, top.child(path), progress)
    elif last in folder.files:
        source = file_source(name, folder, last, progress)
    else:
        close = get_close_matches(last, [*folder.files, *folder.folders], n=1)
        hint = f"; did you mean {close[0]}?" if close else ""
        raise InputError(name, f"the repository has no such file or folder{hint}")
    return replace(source, has_weights=True)


def open_repository(hub_id: HubId) -> tuple[Folder, NoVerdictError | None]:
    """Return the top folder of a repository, or its cached copy and why the Hub gave no other."""
    try:
        commit, paths = list_repository(hub_id)
    except NoVerdictError as error:
        if snapshot := _cached_snapshot(hub_id):
            return snapshot, error
        raise
    return HubFolder(hub_id, commit, frozenset(paths)), None


def cached_source(name: str, top: Folder, path: str, why: str, progress: Progress) -> Source:
    """Open the cached copy, if it is whole: the cache holds only what was once downloaded."""
    try:
        source = hub_source(name, top, path, progress)
    except InputError as error:
        raise InputError(name, f"{why}; and in the cache, {error.cause}") from None
    if lacking := None if names.is_config(path) else _lacking(source):
        cause = f"{why}; the cache lacks the {lacking}, so name {top.path(path)} to check the rest"
        raise InputError(name, cause)
    note = "read the copy in the Hub's cache, without asking the Hub"
    return replace(source, notes=(note, *source.notes))


def _lacking(source: Source) -> str | None:
    if source.tensors is None:
        return "weights"
    described = source.config or source.adapter_config or source.tensors.format == "gguf"
    return None if described else "config"


def _cached_snapshot(hub_id: HubId) -> LocalFolder | None:
    try:
        path = snapshot_download(
            hub_id.repository, revision=hub_id.revision, local_files_only=True, ignore_patterns="*"
        )
    except (errors.LocalEntryNotFoundError, errors.HFValidationError):
        return None
    return LocalFolder(Path(path))
