"""Which files make up one set of weights: those of an index, a numbered series, or slices."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from operator import itemgetter
from pathlib import PureWindowsPath

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from glucli.errors import InputError
from glucli.formats.binary.tensors import Series
from glucli.formats.failed_downloads import failed_download
from glucli.limits import MAX_HEADER_BYTES, MAX_SHARDS
from glucli.sources import names
from glucli.sources.folder import Folder
from glucli.wording import listed

NUMBERED = re.compile(r"(.*\D|)(\d{1,9})(-of-(\d{1,9})\D.*)")
RANK_FOLDER = re.compile(r"mp_rank_\d+(_\d+)*")
_SLICES = (
    re.compile(r"(consolidated\.)(\d{2,3})(\.\w+)"),  # Meta.
    re.compile(r"(mp_rank_)(\d{2,3})(/.+|_model_states\.pt)"),  # Megatron-LM, DeepSpeed.
    re.compile(r"(model)(\d{1,3})(-mp\d+\.safetensors)"),  # DeepSeek's own inference code.
)
# Each stage of a pipeline, and each group of experts, numbers its part from 0.
_STAGES = re.compile(r"mp_rank_\d+(_\d+)+/.+|layer_\d+-model_(\d+-model_)?states\.pt")
# An index names each shard hundreds of times running. Without the repeats it decodes far faster.
_SAME_FILE_AGAIN = re.compile(r'(:\s*+"[^"]*+")(?:,\s*+"[^"]*+"\1)++')
_CHECKLIST = "checklist.chk"
_LONGEST_NAME = 512


class WeightSet(Struct, frozen=True):
    name: str
    """The index, or else the first file."""
    files: tuple[str, ...]
    sliced: bool = False
    notes: tuple[str, ...] = ()
    uncounted: Series | None = None
    """They are numbered, and neither their names nor a list says which is the last."""


class _Index(Struct):
    weight_map: dict[str, str]


def set_of(folder: Folder, file: str) -> WeightSet:
    """Return the whole set that a file stands for, having checked that none of it is missing."""
    weights = _indexed(folder, file) or _numbered(folder, file) or _sliced(folder, file)
    if weights is None:
        return WeightSet(file, (file,))
    if missing := [shard for shard in weights.files if not folder.has(shard)]:
        count = f"{len(missing):,} of {len(weights.files):,}"
        what = f"{count} {'slices' if weights.sliced else 'shards'}"
        verb = "is" if len(missing) == 1 else "are"
        raise InputError(folder.path(file), f"{what} {verb} missing: {listed(missing, most=3)}")
    return weights


def series_of(file: str) -> str:
    """Return one name for all the shards or slices of a set."""
    parts = next(filter(None, (pattern.fullmatch(file) for pattern in (NUMBERED, *_SLICES))), None)
    return f"{parts[1]}*{parts[3]}" if parts else file


def require_inside(owner: str, file: str) -> None:
    """Refuse a file name, taken from `owner`, that leads out of its folder on any system."""
    if not 0 < len(file) < _LONGEST_NAME or not file.isprintable():
        raise InputError(owner, f"names a file that can't exist: {file[:60]!r}")
    path = PureWindowsPath(file)
    if path.anchor or ".." in path.parts:
        raise InputError(owner, f"names a file outside its own folder: {file}")


def _indexed(folder: Folder, file: str) -> WeightSet | None:
    if names.is_index(file):
        files = _files_listed(folder, file)
        return _instead_of_stale(folder, file, files) or WeightSet(file, files)
    for index in filter(names.is_index, sorted(folder.files)):
        # A faulty index is no reason to refuse a file that was named without it.
        with suppress(InputError):
            kindred = names.format_of(index) == names.format_of(file)
            if kindred and file in (files := _files_listed(folder, index)):
                return WeightSet(index, files)
    return None


def _instead_of_stale(folder: Folder, index: str, files: tuple[str, ...]) -> WeightSet | None:
    """Find the shards that a converter wrote, when it copied the old index in beside them."""
    if any(map(folder.has, files)):
        return None
    stem = NUMBERED.sub(r"\1", files[0])
    shard = min((f for f in folder.files if NUMBERED.sub(r"\1", f) == stem), default="")
    if names.format_of(shard) != names.format_of(index) or not (new := _numbered(folder, shard)):
        return None
    return replace(new, notes=(f"{index} is out of date: none of its shards is there",))


def _files_listed(folder: Folder, index: str) -> tuple[str, ...]:
    """Take the file names from an index, and trust nothing else in it."""
    path, raw = folder.path(index), folder.read(index, MAX_HEADER_BYTES)
    if len(raw) > MAX_HEADER_BYTES:
        raise InputError(path, f"larger than any index (limit {MAX_HEADER_BYTES:,} bytes)")
    try:
        text = _SAME_FILE_AGAIN.sub(itemgetter(1), raw.decode(json.detect_encoding(raw)))
        files = set(msgspec.json.decode(text, type=_Index).weight_map.values())
    except (ValueError, RecursionError) as error:
        fault = re.sub(r" \(byte \d+\)", "", str(error))  # It is a place in the shortened text.
        invalid = InputError(path, f"not a valid index: {fault}")
        raise failed_download(path, raw) or invalid from None
    if not 0 < len(files) <= MAX_SHARDS:
        raise InputError(path, f"lists {len(files):,} shards, not 1 to {MAX_SHARDS:,}")
    for file in files:
        require_inside(path, file)
    return tuple(sorted({file.removeprefix("./") for file in files}))


def _numbered(folder: Folder, file: str) -> WeightSet | None:
    if not (parts := NUMBERED.fullmatch(file)):
        return None
    last = int(parts[4])
    if last > MAX_SHARDS or int(parts[2]) > last:
        raise InputError(folder.path(file), f"can't be shard {int(parts[2]):,} of {last:,}")
    by_number = _siblings(parts, folder.files)
    # Most count from 1. Of those that count from 0, gpt-oss names its last number and others
    # their count, so there only an index can show that the last shard is missing.
    numbers = range(1, last + 1) if 0 not in by_number else range(last + (last in by_number))
    files = tuple(by_number.get(number, _renumbered(parts, number)) for number in numbers)
    return WeightSet(files[0], files, uncounted=None if last in numbers else "shards")


def _sliced(folder: Folder, file: str) -> WeightSet | None:
    if _STAGES.fullmatch(file):
        cause = "split by pipeline stage or by expert, so its parts can't be put in order"
        raise InputError(folder.path(file), f"{cause}; merge it with its trainer's converter")
    parts = next(filter(None, (pattern.fullmatch(file) for pattern in _SLICES)), None)
    if not parts:
        return None
    here = [*folder.files, *(f"{rank}{parts[3]}" for rank in folder.folders), file]
    last = _last_slice(folder, parts)
    ranks = range(max(*_siblings(parts, here), last or 0) + 1)
    files = tuple(_renumbered(parts, rank) for rank in ranks)
    return WeightSet(
        files[0], files, sliced=len(files) > 1, uncounted="slices" if last is None else None
    )


def _last_slice(folder: Folder, parts: re.Match[str]) -> int | None:
    """DeepSeek puts the count in each name, and Meta ships a list of its files."""
    if count := re.match(r"-mp(\d{1,3})\.", parts[3]):
        return int(count[1]) - 1
    listing = folder.read(_CHECKLIST, 2**16) if _CHECKLIST in folder.files else b""
    return max(_siblings(parts, listing.decode(errors="replace").split()), default=None)


def _siblings(parts: re.Match[str], files: Iterable[str]) -> dict[int, str]:
    """Return, by number, the files whose names differ from the matched one in that alone."""
    matches = filter(None, map(parts.re.fullmatch, files))
    return {int(other[2]): other[0] for other in matches if other.group(1, 3) == parts.group(1, 3)}


def _renumbered(parts: re.Match[str], number: int) -> str:
    width = len(parts[2]) if parts[2].startswith("0") or parts.re in _SLICES[:2] else 1
    return f"{parts[1]}{number:0{width}}{parts[3]}"
