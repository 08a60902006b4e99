"""The headers of a set of files, checked against each other and joined into one index."""

import posixpath
from collections.abc import Sequence

from msgspec.structs import replace

from glucli.errors import InputError
from glucli.formats.binary.checkpoint import read_header
from glucli.formats.binary.tensors import ByteSource, Header, Series, Shard, TensorIndex
from glucli.limits import MAX_TENSORS
from glucli.progress import Progress, silent
from glucli.sources import names
from glucli.sources.folder import Folder
from glucli.sources.shards import WeightSet, require_inside
from glucli.wording import listed, plural


def read_index(
    folder: Folder, weights: WeightSet, progress: Progress
) -> tuple[TensorIndex, tuple[str, ...]]:
    """Return the index, and notes on what it leaves out."""
    name = folder.path(weights.name)
    headers = _read_all(folder, weights, progress)
    first, shards = headers[0], [header.shard for header in headers]
    if odd := next((header for header in headers if header.format != first.format), None):
        raise InputError(odd.shard.source.name, f"{odd.format}, among {first.format} shards")
    notes = first.notes
    if weights.sliced:
        _require_same_names(shards)
    else:
        shards, repeated = _without_repeats(shards)
        if repeated:
            notes += (f"counted {listed(repeated, most=3)} once, though stored in two shards",)
    if first.format == "gguf":
        _require_whole_split(name, headers)
    index = TensorIndex(name, first.format, tuple(shards), first.metadata, weights.sliced)
    return replace(index, may_lack=_may_lack(name, weights, first.slices)), notes


def _may_lack(name: str, weights: WeightSet, recorded: int | None) -> Series | None:
    """`recorded` is the trainer's count of slices, which a merged file may have kept."""
    found = len(weights.files)
    if weights.uncounted != "slices":
        return "slices" if found == 1 and (recorded or 1) > 1 else weights.uncounted
    if recorded and recorded > found:
        cause = f"saved as {recorded:,} tensor-parallel slices, and only {found:,} found"
        raise InputError(name, f"{cause}; copy every rank's files")
    return None if recorded == found else "slices"


def _read_all(folder: Folder, weights: WeightSet, progress: Progress) -> list[Header]:
    headers: list[Header] = []
    tensors = 0
    if len(weights.files) == 1:  # A bar would take longer to draw than the header to read.
        progress = silent
    progress("Reading headers", 0, len(weights.files))
    for header in folder.map(lambda file: _header(folder, file), weights.files):
        headers.append(header)
        tensors += len(header.shard.tensors)
        if tensors > MAX_TENSORS:
            cause = f"has more than the limit of {MAX_TENSORS:,} tensors"
            raise InputError(folder.path(weights.name), cause)
        progress("Reading headers", len(headers), len(weights.files))
    return headers


def _header(folder: Folder, file: str) -> Header:
    if posixpath.basename(file) != names.DISTRIBUTED_TABLE:
        return read_header(folder.open(file))
    from glucli.formats.binary.distributed import read_distributed

    def beside(other: str) -> ByteSource:
        require_inside(folder.path(file), other)
        path = posixpath.join(posixpath.dirname(file), other)
        if not folder.has(path):
            raise InputError(folder.path(file), f"{other} is missing; copy every rank's files")
        return folder.open(path)

    return read_distributed(folder.open(file), beside)


def _require_same_names(slices: Sequence[Shard]) -> None:
    for other in slices[1:]:
        if odd := other.tensors.keys() ^ slices[0].tensors.keys():
            cause = f"not a tensor-parallel slice of {slices[0].source.name}"
            raise InputError(other.source.name, f"{cause}: only one of them has {min(odd)}")


def _without_repeats(shards: list[Shard]) -> tuple[list[Shard], list[str]]:
    """Keep the first of a tensor that several shards hold, and return its name too."""
    listings = [shard.tensors for shard in shards]
    if len(set().union(*listings)) == sum(map(len, listings)):
        return shards, []
    seen: set[str] = set()
    kept: list[Shard] = []
    repeated: set[str] = set()
    for shard in shards:
        if again := seen.intersection(shard.tensors):
            if len(again) == len(shard.tensors) > 1:
                cause = f"a copy or a slice, not a shard: its {len(again):,} tensors are"
                raise InputError(shard.source.name, f"{cause} all in earlier shards too")
            repeated |= again
            rest = {name: tensor for name, tensor in shard.tensors.items() if name not in again}
            shard = replace(shard, tensors=rest)
        seen.update(shard.tensors)
        kept.append(shard)
    return kept, sorted(repeated)


def _require_whole_split(name: str, headers: Sequence[Header]) -> None:
    """Hold a split GGUF to its own keys, which survive the renaming of its files."""
    keys = headers[0].metadata
    parts, expected = keys.get("split.count"), keys.get("split.tensors.count")
    if not isinstance(parts, int) or parts < 2:
        return
    if parts != len(headers):
        cause = f"one of {parts:,} parts, which must be named NAME-00001-of-{parts:05}.gguf"
        raise InputError(name, f"{cause} and so on")
    found = sum(len(header.shard.tensors) for header in headers)
    if isinstance(expected, int) and found != expected:
        raise InputError(name, f"its parts hold {plural(found, 'tensor')}, not {expected:,}")
