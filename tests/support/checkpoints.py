"""Checkpoints of any size that take no room: real headers over sparse, all-zero data."""

import json
from math import prod
from pathlib import Path

from glucli.formats.binary.safetensors_header import DTYPE_BITS


def write_safetensors(path, tensors, *, dtype="BF16", metadata=None, data=None):
    """Write `tensors`, a mapping from name to shape or to (dtype, shape), and return the path.

    `data` gives the bytes of those tensors that should not be zero.
    """
    header, end = {"__metadata__": metadata} if metadata else {}, 0
    for name, entry in tensors.items():
        kind, shape = entry if entry and isinstance(entry[0], str) else (dtype, entry)
        start, end = end, end + prod(shape) * DTYPE_BITS[kind] // 8
        header[name] = {"dtype": kind, "shape": list(shape), "data_offsets": [start, end]}
    path = write_header(path, header, end)
    data_start = path.stat().st_size - end
    with path.open("r+b") as file:
        for name, values in (data or {}).items():
            file.seek(data_start + header[name]["data_offsets"][0])
            file.write(values)
    return path


def write_header(path, header, data_bytes=0):
    """Write a safetensors header as given, sound or not: a mapping, or the bytes of its JSON."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + data_bytes)
    return path


def write_checkpoint(folder, tensors, config=None, *, shards=1, dtype="BF16"):
    """Write a folder as transformers saves one, with an index if sharded, and return it."""
    folder = Path(folder)
    if shards == 1:
        write_safetensors(folder / "model.safetensors", tensors, dtype=dtype)
    else:
        weight_map = {}
        for number in range(shards):
            file = f"model-{number + 1:05}-of-{shards:05}.safetensors"
            part = dict(list(tensors.items())[number::shards])
            write_safetensors(folder / file, part, dtype=dtype)
            weight_map |= dict.fromkeys(part, file)
        index = {"metadata": {}, "weight_map": weight_map}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config, indent=2))
    return folder
