"""Set multi-token-prediction layers apart: they are stored with a model, but are no part of it."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from glucli.ffn.model import Stack
from glucli.identify.tensors import names
from glucli.identify.tensors.contents import Contents
from glucli.identify.tensors.gguf import Metadata
from glucli.identify.tensors.names import mentions
from glucli.identify.tensors.towers import kind_of, layers_of


def announced(stacks: Sequence[Stack], metadata: Metadata) -> range:
    """Return the layers that are declared to follow the language model's own, in its list."""
    blocks, predicting = metadata.count("block_count"), metadata.count("nextn_predict_layers")
    if blocks and predicting:
        return range(max(blocks[0] - predicting[0], 1), blocks[0])
    extra = {layer for stack in stacks if stack.kind == "mtp" for layer in layers_of(stack)}
    if not extra or stacks[0].kind == "mtp":
        return range(0)
    first = max(layers_of(stacks[0]), default=-1) + 1
    return range(first, first + len(extra))


def set_apart(contents: Contents, numbers: range) -> Iterator[Contents]:
    """Mark the layers that their names or their `numbers` show to be for prediction."""
    kind = contents.kind
    text = " ".join((kind.prefix, *(module.name for module in contents.modules)))
    if kind.prefix and mentions(text, names.MTP):
        yield structs.replace(contents, mtp=True)
    elif not numbers or not kind.prefix or kind_of(kind.prefix):
        yield contents
    else:
        for mtp in (False, True):
            if heads := {n: head for n, head in kind.heads.items() if (n in numbers) == mtp}:
                yield structs.replace(contents, kind=structs.replace(kind, heads=heads), mtp=mtp)
