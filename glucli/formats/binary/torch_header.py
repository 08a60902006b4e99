"""The tensors of a file that torch.save wrote, read without torch and without running it."""

from math import prod

from glucli.errors import InputError
from glucli.formats.binary.inert_pickle import Call, Name
from glucli.formats.binary.safetensors_header import DTYPE_BITS
from glucli.formats.binary.tensors import ByteSource, Header, Shard, Tensor, is_shape
from glucli.formats.binary.torch_archive import Archive, read_archive, storage_of
from glucli.formats.binary.torch_weights import model_tensors
from glucli.limits import MAX_SHARDS

TORCH_DTYPES = {
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    "bfloat16": "BF16",
    "bool": "BOOL",
    "complex64": "C64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
    "float4_e2m1fn_x2": "U8",  # Two values a byte, as packed FP4 is stored elsewhere.
}
_MOST_WRAPPERS = 4

_View = tuple[Tensor, tuple[int, ...] | None]
"""A tensor, with its strides unless it is contiguous."""


def read_torch(source: ByteSource) -> Header:
    try:
        archive = read_archive(source)
        calls, notes = model_tensors(archive.saved)
        views = {name: _view(name, _unwrapped(call), archive) for name, call in calls.items()}
    except ValueError as error:
        raise InputError(source.name, f"its pickle can't be read: {error}") from None
    if not views:
        raise InputError(source.name, "a PyTorch file with no model weights in it")
    return Header("pytorch", _shard(source, views), notes=notes, slices=_slices(archive.saved))


def _slices(saved: object) -> int | None:
    """Megatron saves its arguments with each slice, and DeepSpeed the size of its group."""
    match saved:
        case {"args": Call(state={"tensor_model_parallel_size": int(count)})}:
            return min(count, MAX_SHARDS)
        case {"mp_world_size": int(count)}:
            return min(count, MAX_SHARDS)
    return None


def _shard(source: ByteSource, views: dict[str, _View]) -> Shard:
    """List each tensor once: names for the very same view of a storage are tied."""
    first_names: dict[_View, str] = {}
    tensors, aliases, strided = {}, {}, {}
    for name, (tensor, strides) in views.items():
        first = first_names.setdefault((tensor, strides), name)
        if first != name and tensor.stored_bytes:
            aliases[name] = first
            continue
        tensors[name] = tensor
        if strides:
            strided[name] = strides
    return Shard(source, 0, tensors, aliases, strided)


def _unwrapped(call: Call) -> Call:
    """Take off what makes a tensor a Parameter, or gives it attributes."""
    for _ in range(_MOST_WRAPPERS):
        match call:
            case Call(
                Name(_, "_rebuild_parameter" | "_rebuild_parameter_with_state"),
                (Call() as inner, *_),
            ):
                call = inner
            case Call(
                Name(_, "_rebuild_from_type" | "_rebuild_from_type_v2"), (function, _, arguments, _)
            ):
                call = Call(function, arguments)
    return call


def _view(name: str, call: Call, archive: Archive) -> _View:
    match call:
        case Call(
            Name(_, "_rebuild_tensor" | "_rebuild_tensor_v2"),
            (reference, offset, shape, strides, *_),
        ):
            dtype = storage_of(reference).dtype
        case Call(
            Name(_, "_rebuild_tensor_v3"),
            (reference, offset, shape, strides, _, _, Name(_, kind), *_),
        ) if kind in TORCH_DTYPES:
            dtype = TORCH_DTYPES[kind]
        case _:
            raise ValueError(f"{name} is not a plain tensor (but sparse, quantized or the like)")
    if not (is_shape(shape) and is_shape(strides) and isinstance(offset, int) and offset >= 0):
        raise ValueError(f"{name} has an impossible shape")
    item_bytes = DTYPE_BITS[dtype] // 8
    last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    start, room = archive.extents.get(storage_of(reference).key, (0, 0))
    if prod(shape) and (last + 1) * item_bytes > room:
        raise ValueError(f"the file does not hold all the values of {name}")
    start += offset * item_bytes
    tensor = Tensor(dtype, shape, (start, start + prod(shape) * item_bytes))
    return tensor, None if _is_contiguous(shape, strides) else strides


def _is_contiguous(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    return 0 in shape or all(
        shape[axis] == 1 or step == prod(shape[axis + 1 :]) for axis, step in enumerate(strides)
    )
