"""From a name on the command line to a Source.

Each way is imported on use: a config pays for no checkpoint reader, and a path for no Hub client.
"""

import os
from os.path import isdir, lexists
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from glucli.errors import InputError
from glucli.progress import Progress, silent
from glucli.sources import local, names
from glucli.sources.local import LocalFile, LocalFolder
from glucli.sources.source import Source

if TYPE_CHECKING:
    from glucli.sources.hub_id import HubId

_NOT_HERE = "no such file or folder"
_PUBLISHED_CONFIGS = ("config.json", "params.json")
_USUAL_FOLDERS = ("checkpoints", "conf", "config", "configs", "models", "output", "outputs", "runs")


def open_source(name: str | os.PathLike[str], *, progress: Progress = silent) -> Source:
    """Read the config and the headers that a file, a folder or a Hub id stands for."""
    if isinstance(name, str) and not lexists(name):
        return _open_on_hub(name, progress)
    name, path = os.fspath(name), Path(name)
    is_folder = isdir(name)
    if not is_folder and names.is_config(path.name):
        return local.config_source(local.read_document(name))

    from glucli.sources.assemble import file_source, folder_source

    if is_folder:
        source = folder_source(name, LocalFolder(path), progress)
    else:
        LocalFile(name)  # A missing file or a pipe is refused before its neighbours are read.
        source = file_source(name, LocalFolder(path.parent), path.name, progress)
    return replace(source, open_relative=local.open_relative)


def _open_on_hub(name: str, progress: Progress) -> Source:
    """Ask the Hub for a name that is not on this machine, unless it is plainly a mistyped path."""
    from glucli.sources.hub_id import parse_hub_id

    hub_id = parse_hub_id(name)
    explicit = "://" in name
    if hub_id is None or (not explicit and _looks_local(name, hub_id)):
        cause = "not a Hub model; write org/name[@revision][/file]" if explicit else _NOT_HERE
        raise InputError(name, cause)

    progress("Asking the Hub", 0, 1)
    from glucli.sources.hub import cached_source, hub_source, open_repository

    try:
        top, failure = open_repository(hub_id)
    except InputError as error:
        cause = error.cause if explicit else f"{_NOT_HERE} here; as a Hub id: {error.cause}"
        raise InputError(name, cause) from None
    if failure:
        return cached_source(name, top, hub_id.path, failure.cause, progress)
    return hub_source(name, top, hub_id.path, progress)


def _looks_local(name: str, hub_id: "HubId") -> bool:
    owner, model = hub_id.repository.split("/")
    if names.is_config(model) or names.format_of(model) or name.endswith("/") or lexists(owner):
        return True
    file = os.path.basename(hub_id.path)
    own_config = names.is_config(file) and file not in _PUBLISHED_CONFIGS
    return hub_id.revision is None and (own_config or owner.lower() in _USUAL_FOLDERS)
