"""Tell whether tensor-parallel slices are alike, and whether they are all there.

Any first few slices look like a sound, narrower model, but for the matrices that are cut along D.
"""

from collections.abc import Iterator, Sequence

from glucli.checkpoints.blocks import described
from glucli.checkpoints.modules import Module
from glucli.checkpoints.namings import leaf
from glucli.checkpoints.search import LayerModules
from glucli.checkpoints.verify.faults import fault
from glucli.ffn import words
from glucli.ffn.words import mentions
from glucli.formats.binary.tensors import TensorIndex
from glucli.reading.problems import Problem
from glucli.reading.reading import Doubt
from glucli.wording import plural

_ATTENTION_OUTPUTS = ("wo", "dense", "linear_proj", "o_proj", "out_proj")
_ADD_CONFIG = "put the model's config, such as params.json, beside the weights"
MAY_LACK_SLICES = Doubt(
    "nothing shows that the last tensor-parallel slice is here, so d_ff may be larger",
    _ADD_CONFIG,
    about=("d_ff",),
)


def unequal_slices(index: TensorIndex) -> Iterator[Doubt]:
    """Only the first slice is read, so the others must be like it."""
    shapes = [{name: t.shape for name, t in shard.tensors.items()} for shard in index.shards]
    if any(other != shapes[0] for other in shapes):
        what = "the tensor-parallel slices differ, but each is taken to be like the first"
        yield Doubt(what, "merge them into one file, and audit that")


def are_all_here(layers: Sequence[LayerModules], slices: int) -> bool:
    return any(count == slices for _, count in _witness(layers))


def missing_slices(layers: Sequence[LayerModules], slices: int) -> Iterator[Problem]:
    """Only a warning from attention, which a few models make narrower than themselves."""
    for module, count in _witness(layers):
        if count > slices:
            cut = f"{described(module)} has 1/{count} of the model's width"
            what = f"found {plural(slices, 'tensor-parallel slice')} of {count}: {cut}"
            sure = mentions(module.name, words.TOKEN_EMBEDDING)
            advice = f"copy the other slices; or if there are none, {_ADD_CONFIG}"
            yield fault(
                "missing-tensor", "slices", what, advice, severity=None if sure else "warning"
            )


def _witness(layers: Sequence[LayerModules]) -> list[tuple[Module, int]]:
    """Find one matrix whose columns are a share of D, and the number of such shares.

    Llama 1 and 2 cut their embedding so, and every trainer cuts attention's output.
    """
    main = max(layers, key=lambda contents: len(contents.kind.heads) * bool(contents.banks))
    width = next((bank.unit.d_model for bank in main.banks), None) or 0
    outside = (module for c in layers if not c.kind.prefix for module in c.modules)
    tables = [m for m in outside if mentions(m.name, words.TOKEN_EMBEDDING)]
    attention = (m for m in main.modules if mentions(m.name, words.ATTENTION))
    outputs = [
        m for m in attention if leaf(m.name) in _ATTENTION_OUTPUTS and m.shape[:1] == (width,)
    ]
    for module in (*(table for table in tables if table.shape[1:] != (width,)), *outputs):
        columns = module.shape[1] if len(module.shape) == 2 else None
        if width and columns and width % columns == 0:
            return [(module, width // columns)]
    return []
