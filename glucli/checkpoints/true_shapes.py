"""Give tensors back the shapes of matrices, where a writer stored the same values in another."""

from collections.abc import Iterator, Sequence
from math import prod

from msgspec import structs

from glucli.checkpoints.layers import LayerKind
from glucli.formats.binary.tensors import Shard, TensorIndex, is_shape

Reshaped = Iterator[tuple[str, tuple[int, ...]]]
_COMFY = "comfy.gguf.orig_shape."


def with_true_shapes(index: TensorIndex, kinds: Sequence[LayerKind]) -> TensorIndex:
    """Return the very same index if there is nothing to change."""
    shapes = dict((*_recorded(index), *_halves_joined(kinds)))
    if not shapes:
        return index
    return structs.replace(index, shards=tuple(_reshaped(shard, shapes) for shard in index.shards))


def _recorded(index: TensorIndex) -> Reshaped:
    """ComfyUI-GGUF cuts a matrix into rows of 256, so that K-quants fit whatever its width."""
    for key, value in index.metadata.items():
        if key.startswith(_COMFY) and isinstance(value, list) and is_shape(shape := tuple(value)):
            yield key.removeprefix(_COMFY), shape


def _halves_joined(kinds: Sequence[LayerKind]) -> Reshaped:
    """torchtitan gives gate and up an axis of their own: [2, F, D], or [E, 2, F, D]."""
    for kind in kinds:
        for name in [name for name in kind.tensors if name.endswith("w13.weight")]:
            shape, down = kind.tensors[name].shape, kind.tensors.get(name.replace("w13.", "w2."))
            if down and len(shape) == len(down.shape) + 1 > 2 and shape[-3] == 2:
                joined = (*shape[:-3], 2 * shape[-2], shape[-1])
                yield from ((head + name, joined) for head in kind.heads.values())


def _reshaped(shard: Shard, shapes: dict[str, tuple[int, ...]]) -> Shard:
    tensors = dict(shard.tensors)
    for name, shape in shapes.items():
        if (
            name in tensors
            and name not in shard.strides
            and prod(shape) == prod(tensors[name].shape)
        ):
            tensors[name] = structs.replace(tensors[name], shape=shape)
    return structs.replace(shard, tensors=tensors)
