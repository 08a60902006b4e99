"""Which set of weights to read when a folder holds several. Copies are never added up."""

import re

from msgspec.structs import replace

from glucli.formats.binary.checkpoint import read_header
from glucli.sources import names
from glucli.sources.folder import Folder
from glucli.sources.shards import NUMBERED, RANK_FOLDER, WeightSet, series_of, set_of
from glucli.wording import listed

_USUAL_NAMES = re.compile(r"(model|pytorch_model|diffusion_pytorch_model)\.\w+(\.index\.json)?")
_FORMAT_ORDER = ("safetensors", "pytorch", "gguf")
_OTHER_COPIES = ("original", "metal")
_FSDP_FOLDER = "pytorch_model_fsdp_0"  # Where accelerate and Trainer put a sharded model.
_DIGITS = re.compile(r"\d+")


def candidates(folder: Folder) -> list[str]:
    """Return a file for each set of weights, the one to read first."""
    files = names.weights_among(folder.files)
    if rank := min(filter(RANK_FOLDER.fullmatch, folder.folders), default=None):
        files += [f"{rank}/{file}" for file in names.weights_among(folder.child(rank).files)]
    if _FSDP_FOLDER in folder.folders:
        files += [
            f"{_FSDP_FOLDER}/{file}"
            for file in names.weights_among(folder.child(_FSDP_FOLDER).files)
        ]
    firsts = {series_of(file): file for file in reversed(files)}
    return sorted(firsts.values(), key=_preference)


def choose_weights(folder: Folder, files: list[str]) -> WeightSet:
    """Return the set that the first of `files` stands for, with a note on the others."""
    weights = set_of(folder, files[0])
    weights = _unnumbered_shards(folder, weights, files) or weights
    indexed = {names.format_of(file) for file in files if names.is_index(file)}
    read = {files[0], weights.name, *weights.files}
    others = [
        file
        for file in files
        if file not in read and not (NUMBERED.fullmatch(file) and names.format_of(file) in indexed)
    ]
    others += [f"{copy}/" for copy in _OTHER_COPIES if copy in folder.folders]
    if not others:
        return weights
    note = f"read {weights.name}, and not {listed(others, 'or', 4)}; name another to read it"
    return replace(weights, notes=(*weights.notes, note))


def _preference(file: str) -> tuple[object, ...]:
    """Order as transformers does: safetensors before PyTorch, and one file before an index."""
    is_part = names.is_adapter(file) or "mmproj" in file.lower()
    return (
        is_part,
        not _USUAL_NAMES.fullmatch(re.sub(r"-\d+-of-\d+", "", file)),
        _FORMAT_ORDER.index(names.format_of(file) or "safetensors"),
        not _USUAL_NAMES.fullmatch(file) or names.is_index(file),
        not names.is_index(file),
        # Among numbered snapshots of a training run, the latest.
        _DIGITS.sub("", file),
        [-int(number[:18]) for number in _DIGITS.findall(file)],
        file,
    )


def _unnumbered_shards(folder: Folder, weights: WeightSet, files: list[str]) -> WeightSet | None:
    """Take part1, part2 and so on together, if they are parts of one model and not copies."""
    series = sorted(f for f in files if _DIGITS.sub("0", f) == _DIGITS.sub("0", weights.name))
    if len(series) < 2 or len(weights.files) > 1 or names.suffix_of(series[0]) != ".safetensors":
        return None
    first, second = (read_header(folder.open(file)).shard.tensors for file in series[:2])
    if not first.keys().isdisjoint(second):
        return None
    note = f"read {listed(series, most=3)} as one model"
    return WeightSet(series[0], tuple(series), notes=(note,), uncounted="shards")
