"""Set multi-token-prediction layers apart: they are stored with a model, but are no part of it."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from glucli.checkpoints.gguf import Metadata
from glucli.checkpoints.search import LayerModules
from glucli.checkpoints.towers import kind_of
from glucli.ffn import words
from glucli.ffn.model import Stack
from glucli.ffn.words import mentions


def set_apart(
    layers: Sequence[LayerModules], stacks: Sequence[Stack], metadata: Metadata
) -> Iterator[LayerModules]:
    """Mark the layers that their names, or their place after the model's own, show to predict."""
    numbers = _announced(stacks, metadata)
    widths = {block.unit.d_model for stack in stacks[:1] for block in stack.blocks}
    for contents in layers:
        kind = contents.kind
        text = " ".join((kind.prefix, *(module.name for module in contents.modules)))
        main = any(not widths or bank.unit.d_model in widths for bank in contents.banks)
        if kind.prefix and mentions(text, words.MTP):
            yield structs.replace(contents, mtp=True)
        elif numbers and main and kind.prefix and not kind_of(kind.prefix):
            yield from _split(contents, numbers)
        else:
            yield contents


def _announced(stacks: Sequence[Stack], metadata: Metadata) -> range:
    blocks, predicting = metadata.count("block_count"), metadata.count("nextn_predict_layers")
    if blocks and predicting:
        return range(max(blocks[0] - predicting[0], 1), blocks[0])
    extra = {layer for stack in stacks if stack.kind == "mtp" for layer in stack.layers}
    if not extra or stacks[0].kind == "mtp":
        return range(0)
    first = max(stacks[0].layers, default=-1) + 1
    return range(first, first + len(extra))


def _split(contents: LayerModules, numbers: range) -> Iterator[LayerModules]:
    for mtp in (False, True):
        if heads := {n: head for n, head in contents.kind.heads.items() if (n in numbers) == mtp}:
            kind = structs.replace(contents.kind, heads=heads)
            yield structs.replace(contents, kind=kind, mtp=mtp)
