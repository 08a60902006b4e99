"""From a name on the command line to a Source."""

import os
from difflib import get_close_matches
from pathlib import Path

from msgspec.structs import replace

from glucli.errors import InputError
from glucli.formats.checkpoint import format_by_content
from glucli.formats.text import SYNTAXES, syntax_of
from glucli.progress import Progress, silent
from glucli.sources import names
from glucli.sources.assemble import checkpoint_source, folder_source
from glucli.sources.folder import Folder, document_in
from glucli.sources.local import LocalFile, LocalFolder, config_source, open_relative
from glucli.sources.source import Source

_NOT_HERE = "no such file or folder"


def open_source(name: str | Path, *, progress: Progress = silent) -> Source:
    """Read the config and the headers that a file, a folder or a Hub id stands for."""
    if isinstance(name, str) and not os.path.lexists(name):
        return _open_elsewhere(name, progress)
    path = Path(name)
    source: Source | None
    if os.path.isdir(path):
        source = folder_source(str(name), LocalFolder(path), progress)
    else:
        LocalFile(path)  # A missing file or a pipe is refused before its neighbours are read.
        source = _open_file(str(name), LocalFolder(path.parent), path.name, progress)
    return replace(source or config_source(name), open_relative=open_relative)


def _open_file(name: str, folder: Folder, file: str, progress: Progress) -> Source | None:
    """Open the weights that a file stands for. Return None if it is a config."""
    if names.suffix_of(file) in names.UNREAD_FORMATS:
        raise InputError(name, names.unread_because(file))
    if file == names.ADAPTER_CONFIG:  # It gives no shapes, so it stands for its weights.
        file = max(filter(names.is_adapter, names.weights_among(folder.files)), default=file)
    # Ollama and the Hub's cache keep weights under names with no suffix.
    if names.format_of(file) or (not syntax_of(file) and format_by_content(folder.open(file))):
        return checkpoint_source(name, folder, file, progress)
    if not syntax_of(file):
        kinds = f"a config ({', '.join(SYNTAXES)}) nor a safetensors, GGUF or PyTorch file"
        raise InputError(name, f"neither {kinds}")
    return None


def _open_elsewhere(name: str, progress: Progress) -> Source:
    """Ask the Hub for a name that is not on this machine, unless it is plainly a mistyped path."""
    from glucli.sources.hub_id import parse_hub_id

    hub_id = parse_hub_id(name)
    explicit = "://" in name
    if hub_id is None or (not explicit and _looks_local(name, hub_id.repository)):
        cause = "not a Hub model; write org/name[@revision][/file]" if explicit else _NOT_HERE
        raise InputError(name, cause)

    from glucli.sources.hub import open_repository

    try:
        top, notes = open_repository(hub_id)
    except InputError as error:
        cause = error.cause if explicit else f"{_NOT_HERE} here; as a Hub id: {error.cause}"
        raise InputError(name, cause) from None
    source = _open_in_repository(name, top, hub_id.path, progress)
    shards = source.tensors.shards if source.tensors else ()
    remote = not shards or not all(isinstance(shard.source, LocalFile) for shard in shards)
    return replace(source, has_weights=True, remote=remote, notes=notes + source.notes)


def _looks_local(name: str, repository: str) -> bool:
    owner, model = repository.split("/")
    is_file = names.format_of(model) or syntax_of(model)
    return os.path.lexists(owner) or name.endswith("/") or bool(is_file)


def _open_in_repository(name: str, top: Folder, path: str, progress: Progress) -> Source:
    parent, _, last = path.rpartition("/")
    folder = top.child(parent)
    if not path or last in folder.folders:
        return folder_source(name, top.child(path), progress)
    if last not in folder.files:
        close = get_close_matches(last, [*folder.files, *folder.folders], n=1)
        hint = f"; did you mean {close[0]}?" if close else ""
        raise InputError(name, f"the repository has no such file or folder{hint}")
    return _open_file(name, folder, last, progress) or Source(name, document_in(folder, last))
