"""Which files make up one set of weights, and which set to read when a folder has several."""

import re

import msgspec
from msgspec import Struct

from glucli.formats.tensors import CheckpointFormat
from glucli.limits import MAX_HEADER_BYTES
from glucli.sources import names
from glucli.sources.folder import Folder

_NUMBERED = re.compile(r"(.*?)(\d{1,9})(-of-(\d{1,9})\D.*)")


class WeightSet(Struct, frozen=True):
    name: str
    format: CheckpointFormat
    files: tuple[str, ...]
    sliced: bool = False
    notes: tuple[str, ...] = ()


class _Index(Struct):
    weight_map: dict[str, str]


def set_in(folder: Folder) -> WeightSet | None:
    files = names.weights_among(folder.files)
    return (
        set_of(folder, min(files, key=lambda f: not f.endswith("safetensors"))) if files else None
    )


def set_of(folder: Folder, file: str) -> WeightSet:
    kind = names.format_of(file)
    assert kind
    files = [file]
    if names.is_index(file):
        index = msgspec.json.decode(folder.read(file, MAX_HEADER_BYTES), type=_Index)
        files = sorted(set(index.weight_map.values()))
    elif match := _NUMBERED.fullmatch(file):
        first = 0 if folder.has(f"{match[1]}{0:0{len(match[2])}}{match[3]}") else 1
        files = [
            f"{match[1]}{n:0{len(match[2])}}{match[3]}" for n in range(first, int(match[4]) + 1)
        ]
    return WeightSet(file, kind, tuple(files))
