"""From a name on the command line to a Source."""

from pathlib import Path

from glucli.errors import InputError
from glucli.formats.safetensors_header import read_safetensors
from glucli.formats.tensors import TensorIndex
from glucli.progress import Progress, silent
from glucli.sources import names
from glucli.sources.folder import document_in
from glucli.sources.local import LocalFolder, config_source, open_relative
from glucli.sources.shards import set_in, set_of
from glucli.sources.source import Source


def open_source(name: str | Path, *, progress: Progress = silent) -> Source:
    """Read the config and the headers that a file, a folder or a Hub id stands for."""
    path = Path(name)
    if not path.is_dir() and not names.format_of(path.name):
        return config_source(name)
    folder = LocalFolder(path if path.is_dir() else path.parent)
    weights = set_in(folder) if path.is_dir() else set_of(folder, path.name)
    config = names.config_for(weights.name if weights else "model", folder.files)
    if not weights:
        if not config:
            raise InputError(name, "holds no config and no weights")
        return Source(str(name), document_in(folder, config), open_relative=open_relative)
    headers = [read_safetensors(folder.open(file)) for file in weights.files]
    shards = tuple(header.shard for header in headers)
    side = {
        f: document_in(folder, f)
        for f in (*names.QUANTIZER_CONFIGS, names.ADAPTER_CONFIG)
        if folder.has(f)
    }
    adapter = side.pop(names.ADAPTER_CONFIG, None)
    return Source(
        str(name),
        document_in(folder, config) if config else None,
        TensorIndex(folder.path(weights.name), weights.format, shards, headers[0].metadata),
        adapter,
        next(iter(side.values()), None),
        has_weights=True,
        open_relative=open_relative,
    )
