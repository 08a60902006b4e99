"""A torch.distributed.checkpoint folder: a pickled table, and each rank's chunks of each tensor.

The table is read as inert data, as every pickle is. Each chunk is a whole torch.save archive.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from io import BytesIO
from itertools import product
from math import prod
from operator import ne

from glucli.errors import InputError
from glucli.formats.binary.inert_pickle import Call, Name, Pickle, read_pickle
from glucli.formats.binary.safetensors_header import DTYPE_BITS
from glucli.formats.binary.tensors import (
    ByteSource,
    Chunk,
    Header,
    Shard,
    Tensor,
    is_shape,
    require_bytes,
)
from glucli.formats.binary.torch_header import TORCH_DTYPES, read_torch
from glucli.formats.binary.torch_weights import is_training_state, model_part
from glucli.limits import MAX_DISTRIBUTED_BYTES, MAX_DISTRIBUTED_STEPS, MAX_NESTING
from glucli.wording import byte_size

_Sizes = tuple[int, ...]
_Places = Mapping[tuple[str, _Sizes], tuple[str, int, int]]
"""From a tensor's name and a chunk's corner, to a file, an offset and a length."""
_Open = Callable[[str], ByteSource]
_CONSOLIDATE = "python -m torch.distributed.checkpoint.format_utils dcp_to_torch FOLDER model.pt"


def read_distributed(table: ByteSource, open_file: _Open) -> Header:
    """Describe the whole folder as one shard, whose tensors lie in chunks."""
    tensors, chunks, open_once = {}, {}, cache(open_file)
    try:
        if table.size > MAX_DISTRIBUTED_BYTES:
            raise ValueError(f"it is larger than the limit of {byte_size(MAX_DISTRIBUTED_BYTES)}")
        pickle = read_pickle(BytesIO(table.read(0, table.size)), MAX_DISTRIBUTED_STEPS)
        entries, notes = model_part(list(_entries(pickle.value)))
        places = dict(_places(pickle))
        if sum(len(_chunk_list(entry)) for _, entry in entries.values()) > table.size:
            raise ValueError("it lists the same chunks over and over")
        for name, (key, entry) in entries.items():
            tensors[name] = _tensor(key, entry)
            chunks[name] = tuple(_chunks(key, entry, places, open_once))
            _require_covered(key, tensors[name].shape, chunks[name])
    except ValueError as error:
        raise InputError(table.name, f"not a checkpoint that glu can read: {error}") from None
    if not tensors:
        raise InputError(table.name, "a distributed checkpoint with no model weights in it")
    return Header("pytorch", Shard(table, 0, tensors, chunks=chunks), notes=notes)


def locate(chunk: Chunk, dtype: str) -> tuple[int, _Sizes | None]:
    """Return where a chunk's values start in its file, and their strides unless contiguous."""
    inner = read_torch(_Range(chunk)).shard
    tensor = inner.tensors.get("")
    if tensor is None or (tensor.dtype, tensor.shape) != (dtype, chunk.shape):
        cause = f"the chunk at byte {chunk.start:,} is not the one that .metadata lists"
        raise InputError(chunk.source.name, f"{cause}; are they from different saves?")
    return chunk.start + tensor.data_offsets[0], inner.strides.get("")


def _entries(table: object) -> Iterator[tuple[tuple[str, ...], tuple[str, Call]]]:
    """Yield each tensor but the optimizer's, by its path through the saved dictionaries."""
    match table:
        case Call(
            Name(_, "Metadata"), state={"state_dict_metadata": dict(listed), "planner_data": paths}
        ):
            pass
        case _:
            raise ValueError("it is no table of tensors")
    for key, entry in listed.items():
        path = paths.get(key) if isinstance(paths, dict) else None
        if not (isinstance(path, tuple) and all(isinstance(part, str | int) for part in path)):
            path = tuple(key.split("."))
        if not 0 < len(path) <= MAX_NESTING:
            raise ValueError(f"a tensor's name has {len(path):,} levels")
        match entry:
            case Call(Name(_, "TensorStorageMetadata")) if not is_training_state(key.split(".")):
                yield tuple(map(str, path)), (key, entry)


def _places(pickle: Pickle) -> Iterator[tuple[tuple[str, _Sizes], tuple[str, int, int]]]:
    for index, place in pickle.keyed_by_objects:
        match index.state, place:
            case _, Call(state={"transform_descriptors": [_, *_]}):
                raise ValueError(f"its chunks are compressed; convert it with `{_CONSOLIDATE}`")
            case (
                {"fqn": str(key), "offset": Call() as corner},
                Call(state={"relative_path": str(file), "offset": int(at), "length": int(length)}),
            ) if is_shape((at, length)):
                yield (key, _sizes(corner)), (file, at, length)


def _sizes(size: object) -> _Sizes:
    match size:
        case Call(Name("torch", "Size"), (sizes,)) if is_shape(sizes):
            return sizes
    raise ValueError("a tensor has an impossible shape")


def _tensor(key: str, entry: Call) -> Tensor:
    match entry.state:
        case {
            "size": size,
            "properties": Call(state=(Name("torch", kind), *_) | {"dtype": Name("torch", kind)}),
        } if kind in TORCH_DTYPES:
            dtype, shape = TORCH_DTYPES[kind], _sizes(size)
            return Tensor(dtype, shape, (0, prod(shape) * DTYPE_BITS[dtype] // 8))
    raise ValueError(f"{key} is not a plain tensor")


def _chunk_list(entry: Call) -> list[object]:
    listed = entry.state.get("chunks") if isinstance(entry.state, dict) else None
    return listed if isinstance(listed, list) else []


def _chunks(key: str, entry: Call, places: _Places, open_file: _Open) -> Iterator[Chunk]:
    for chunk in _chunk_list(entry):
        match chunk:
            case Call(state={"offsets": offsets, "sizes": sizes}):
                corner, shape = _sizes(offsets), _sizes(sizes)
                if prod(shape) and (key, corner) in places:
                    file, start, length = places[key, corner]
                    source = open_file(file)
                    require_bytes(source, start + length)
                    yield Chunk(source, start, length, corner, shape)


def _require_covered(key: str, shape: _Sizes, chunks: tuple[Chunk, ...]) -> None:
    for chunk in chunks:
        axes = zip(chunk.corner, chunk.shape, shape, strict=True)
        if prod(chunk.shape) > chunk.length or any(at + size > end for at, size, end in axes):
            raise ValueError(f"a chunk of {key} has an impossible size")
    boxes = {chunk.corner: chunk.shape for chunk in chunks}
    held = sum(map(prod, boxes.values()))
    if held != prod(shape):
        raise ValueError(f"the chunks of {key} hold {held:,} of its {prod(shape):,} values")
    if held and not _tile(boxes, shape):
        raise ValueError(f"the chunks of {key} overlap, and so leave a gap")


def _tile(boxes: Mapping[_Sizes, _Sizes], whole: _Sizes) -> bool:
    """Boxes fill the whole once over just if their signed corners cancel, but for the first."""
    signs: Counter[_Sizes] = Counter()
    for corner, shape in boxes.items():
        axes = zip(corner, shape, whole, strict=True)
        edges = [(at, at + size) if at + size < end else (at,) for at, size, end in axes]
        if prod(map(len, edges)) > len(boxes):  # Each such corner lies in a different box.
            return False
        for point in product(*edges):
            signs[point] += (-1) ** sum(map(ne, point, corner))
    return signs == Counter([(0,) * len(whole)])


class _Range:
    """A chunk's bytes as a file of their own."""

    def __init__(self, chunk: Chunk) -> None:
        self.name, self.size, self._chunk = chunk.source.name, chunk.length, chunk

    def read(self, offset: int, length: int) -> bytes:
        length = max(0, min(length, self.size - offset))
        return self._chunk.source.read(self._chunk.start + offset, length)
