"""Hold a checkpoint against its config, and against itself. The rules report these remarks."""

from collections.abc import Iterator, Sequence

from glucli.ffn.model import Stack
from glucli.identify.reading import Reading, Remark
from glucli.identify.tensors import naming
from glucli.identify.tensors.contents import Contents
from glucli.identify.tensors.faults import Fault, Sighting, key_of, remarks_of, said
from glucli.identify.tensors.gguf import Metadata
from glucli.identify.tensors.towers import Tower, census_of, is_tower
from glucli.identify.tensors.unit_faults import differences, flaws
from glucli.wording import numbered, plural

_LAYER_COUNT = "layer-count-mismatch"
_NO_MTP = "nothing to change unless you use them; some converters need the count set to 0"


def mismatches(
    layers: Sequence[Contents],
    towers: Sequence[Tower],
    config: Reading,
    metadata: Metadata,
    slices: int,
) -> tuple[Remark, ...]:
    # A reading that is only a guess can contradict nothing.
    stacks = config.model.stacks if config.model and config.certain else ()
    sightings = [
        *(s for tower in towers for s in _in_tower(tower, towers, stacks, config, slices)),
        *((fault, "", ()) for fault in _absent_stacks(layers, towers, stacks)),
        *((fault, "", ()) for fault in _block_count(layers, metadata)),
    ]
    return tuple(remarks_of(sightings, name_stacks=len(towers) > 1))


def _in_tower(
    tower: Tower, towers: Sequence[Tower], stacks: Sequence[Stack], config: Reading, slices: int
) -> Iterator[Sighting]:
    stack = tower.declared if stacks and _comparable(tower, towers) else None
    declared = _layers_of(stack) if stack else set()
    last = max(declared, default=-1)
    if stack:
        yield from ((fault, tower.name, ()) for fault in _layer_count(tower, stack, stacks))
    for run in tower.runs:
        faults = list(flaws(tower, run, slices, trusted=stack is not None))
        places = list(run.heads)
        if stack and not faults and not any(bank.flaw for bank in run.banks):
            faults = list(differences(run, slices, config.family or ""))
            places = [layer for layer in places if layer <= last]
        yield from ((fault, tower.name, places) for fault in faults if places)


def _layers_of(stack: Stack) -> set[int]:
    return {layer for block in stack.blocks for layer in block.layers or ()}


def _comparable(tower: Tower, towers: Sequence[Tower]) -> bool:
    """Tell whether the tower's layers and its stack's are meant to be the same, one by one."""
    stack = tower.declared
    if stack is None or tower.kind == "mtp" or any(block.params is None for block in stack.blocks):
        return False
    stored, declared = tower.census, census_of(stack.blocks)
    if stored == declared:
        reused = any(block.uses > 1 for block in stack.blocks)
        return not (tower.renumbered or reused) or tower.ffn_layers == _layers_of(stack)
    # One stack can stand for several lists of layers.
    others = [other.census for other in towers if other.declared is None]
    return not (others and declared <= sum(others, stored))


def _layer_count(tower: Tower, stack: Stack, stacks: Sequence[Stack]) -> Iterator[Fault]:
    declared, block = _layers_of(stack), stack.blocks[0]
    last = max(declared, default=-1)
    predicting = set().union(*(_layers_of(other) for other in stacks if other.kind == "mtp"))
    absent = declared - tower.layers
    extra = {layer for layer in tower.ffn_layers if layer > last} - predicting
    if not absent and not extra:
        return
    what = (
        f"the config declares FFNs in {numbered('layer', declared)}{said(block, 'layers')}, "
        f"but {tower.prefix or 'the checkpoint'} has {numbered('layer', tower.layers)}"
    )
    if not absent:
        advice = (
            "loading drops the extra layers: correct the count, unless you mean to cut the model"
        )
    elif extra:
        advice = "number the layers from 0, without gaps"
    else:
        advice = "loading fills the absent layers with random values: if the model was cut down, correct the count; else a shard or pipeline stage is missing"
    key = key_of(block, "layers")
    yield Fault(_LAYER_COUNT, key or stack.name, what, advice, key)


def _absent_stacks(
    layers: Sequence[Contents], towers: Sequence[Tower], stacks: Sequence[Stack]
) -> Iterator[Fault]:
    if not towers:
        lists = (contents for contents in layers if is_tower(contents.kind.prefix))
        names = [module.name for c in lists for module in c.modules if module.is_matrix]
        if stacks and names and all(naming.mentions(n, naming.ATTENTION_WORDS) for n in names):
            what = "the layers hold attention, but no FFN"
            yield Fault("missing-tensor", "all", what, "save or convert the whole model again")
        return
    stored = {tower.name for tower in towers}
    main = towers[0].layers
    for stack in stacks:
        if stack.kind == "mtp" and stack.name not in stored and stack.blocks:
            count, block = _layers_of(stack), stack.blocks[0]
            unmarked = towers[0].declared and count <= main - _layers_of(towers[0].declared)
            if not unmarked and not any(tower.kind == "mtp" for tower in towers):
                what = f"the config declares {plural(len(count), 'multi-token-prediction layer')}, but none is stored"
                yield Fault(
                    _LAYER_COUNT, "mtp", what, _NO_MTP, key_of(block, "layers"), severity="note"
                )


def _block_count(layers: Sequence[Contents], metadata: Metadata) -> Iterator[Fault]:
    """A GGUF file is its own config. Its count includes the multi-token-prediction layers."""
    stored = {layer for c in layers if c.kind.prefix == "blk" for layer in c.kind.heads}
    if not stored or not (declared := metadata.count("block_count")):
        return
    count, evidence = declared
    if len(stored) != count or max(stored) != count - 1:
        what = f"{evidence.text}, but the file has {numbered('layer', stored)}"
        predicting = metadata.count("nextn_predict_layers")
        if predicting and len(stored) + predicting[0] == count == max(stored) + 1 + predicting[0]:
            what += ", without the multi-token-prediction layers"
            yield Fault(_LAYER_COUNT, "mtp", what, _NO_MTP, severity="note")
        else:
            yield Fault(_LAYER_COUNT, "blocks", what, "convert the model again")
