"""Hold a checkpoint against its config, and against itself."""

from collections.abc import Iterator, Sequence
from typing import Final

from msgspec.structs import replace

from glucli.checkpoints.gguf import Metadata
from glucli.checkpoints.search import LayerModules
from glucli.checkpoints.towers import Tower, census_of, is_tower, total_census
from glucli.checkpoints.verify.faults import Sighting, fault, merged, no_mtp, quote
from glucli.checkpoints.verify.gguf_faults import against_metadata, block_count
from glucli.checkpoints.verify.names import is_for_transformers, unloadable
from glucli.checkpoints.verify.storage_faults import storage_faults
from glucli.checkpoints.verify.unit_faults import differences, flaws
from glucli.ffn import words
from glucli.ffn.model import Stack
from glucli.ffn.words import mentions
from glucli.reading.problems import Problem, Severity
from glucli.reading.quantizer import Quantizer
from glucli.reading.reading import Reading
from glucli.sources.source import Source
from glucli.wording import listed, numbered

_LAYER_COUNT: Final = "layer-count-mismatch"


def mismatches(
    layers: Sequence[LayerModules],
    towers: Sequence[Tower],
    source: Source,
    config: Reading,
    quantizer: Quantizer,
    metadata: Metadata,
    slices: int,
) -> tuple[Problem, ...]:
    # A reading that is only a guess can contradict nothing.
    stacks = config.model.stacks if config.model and config.certain else ()
    sightings: list[Sighting] = []
    for tower in towers:
        stack = tower.declared if stacks and _comparable(tower, towers, stacks, config) else None
        sightings += _in_layers(tower, stack, config.family or "", slices)
        if stack:
            sightings += ((each, "", ()) for each in _layer_count(tower, stack))
    other_variant = any(each.rule == "variant-mismatch" for each, _, _ in sightings)
    sightings[:0] = unloadable(layers, towers, source, config, other_variant=other_variant)
    if towers:
        overall = [*_absent_towers(layers, towers, stacks), *_absent_mtp(towers, stacks)]
    else:
        overall = [*_absent_ffns(layers, stacks)]
        if stacks and config.origin == "transformers" and is_for_transformers(source):
            overall += _absent_layers(layers)
    if not stacks and slices == 1:
        overall += _despite_doubts(towers, config)
    sightings += ((each, "", ()) for each in (*overall, *block_count(layers, metadata)))
    sightings += against_metadata(towers, metadata)
    if not metadata.architecture:  # GGML's blocks hold their own scales.
        sightings += storage_faults(towers, quantizer, config)
    return tuple(merged(sightings, name_stacks=sum(t.kind != "mtp" for t in towers) > 1))


def _comparable(
    tower: Tower, towers: Sequence[Tower], stacks: Sequence[Stack], config: Reading
) -> bool:
    """Tell whether the tower's layers and its stack's are meant to be the same, one by one."""
    stack = tower.declared
    if stack is None or tower.kind == "mtp" or any(block.params is None for block in stack.blocks):
        return False
    if not tower.prefix:  # Its layers may lie along an axis, or be numbered in some other way.
        return False
    stored, declared = tower.census, census_of(stack.blocks)
    if stored == declared:
        # Some trainers count from the embedding, and reused weights sit anywhere.
        fixed = config.origin == "transformers" and all(block.uses == 1 for block in stack.blocks)
        return (fixed and not tower.renumbered) or tower.ffn_layers == stack.layers
    # One stack can stand for several lists of layers, and one list can hold several stacks.
    paired = {other.name for other in towers if other.declared}
    more_stored = total_census(other for other in towers if other.declared is None)
    unpaired = (other for other in stacks if other.name not in paired and other.kind != "mtp")
    more_declared = census_of(block for other in unpaired for block in other.blocks)
    return not ((declared - stored) & more_stored or (stored - declared) & more_declared)


def _in_layers(tower: Tower, stack: Stack | None, family: str, slices: int) -> Iterator[Sighting]:
    last = max(stack.layers, default=-1) if stack else -1
    for run in tower.runs:
        yield from ((each, tower.name, run.heads) for each in flaws(tower, run, slices, stack))
        places = [layer for layer in run.heads if layer <= last]  # The rest are one too many.
        if places:
            yield from (
                (each, tower.name, places) for each in differences(tower, run, slices, family)
            )


def _layer_count(tower: Tower, stack: Stack) -> Iterator[Problem]:
    declared, block = stack.layers, stack.blocks[0]
    absent = declared - tower.layers
    extra = max(tower.ffn_layers) > max(declared, default=-1)
    # Where layers are counted through stages, an FFN that glu missed shifts all the numbers.
    if not (absent or extra) or (tower.renumbered and any(r.contents.strays for r in tower.runs)):
        return
    if not absent:
        advice = "loading drops the extra layers: correct the count, unless you mean to cut them"
    elif extra:
        advice = "number the layers from 0, without gaps"
    else:
        advice = "correct the count if the model was cut down; else find the missing layers' shard"
    what = (
        f"the config declares FFNs in {numbered('layer', declared)}{quote(block, 'layers')}, "
        f"but {tower.prefix} has {numbered('layer', tower.layers)}"
    )
    key = block.key_of("layers")
    yield fault(_LAYER_COUNT, key or stack.name, what, advice, key)


def _despite_doubts(towers: Sequence[Tower], config: Reading) -> Iterator[Problem]:
    """Hold a lone tower against the depth and the width that a doubted config spells out."""
    stacks = [s for s in config.model.stacks if s.kind != "mtp"] if config.model else []
    stored = [tower for tower in towers if tower.kind != "mtp"]
    if not (len(stacks) == len(stored) == 1 and stored[0].prefix and config.document):
        return
    (stack,), (tower,) = stacks, stored
    # Other code than transformers' own may give the keys another meaning, and still load.
    built_in = config.origin == "transformers" and "auto_map" not in config.document.data
    severity: Severity = "warning" if built_in else "note"
    for problem in (*_other_depth(tower, stack), *_other_width(tower, stack)):
        advice = f"{problem.help}; but {config.doubts[0].what}" if config.doubts else problem.help
        yield replace(problem, help=advice, severity=severity)


def _other_depth(tower: Tower, stack: Stack) -> Iterator[Problem]:
    if all(block.layers and block.key_of("layers") for block in stack.blocks) and (
        len(stack.layers) not in (0, len(tower.layers), len(tower.ffn_layers))
    ):
        yield from _layer_count(tower, stack)


def _other_width(tower: Tower, stack: Stack) -> Iterator[Problem]:
    stored = {d_ff for _, _, d_ff in tower.census}
    if len(stack.blocks) != 1 or len(stored) != 1:
        return
    (block,), (have,) = stack.blocks, stored
    if have and block.unit.d_ff not in (None, have) and (key := block.key_of("d_ff")):
        what = f"the config gives d_ff {block.unit.d_ff}{quote(block, 'd_ff')}, "
        advice = f"correct the config to give {have}"
        yield fault("shape-mismatch", key, f"{what}but the weights have {have}", advice, key)


def _absent_layers(layers: Sequence[LayerModules]) -> Iterator[Problem]:
    """Layers that are stacked along an axis are in no numbered list, but their names tell."""
    names = [f".{name}" for contents in layers for name in contents.kind.tensors]
    listed_layers = any(contents.kind.prefix for contents in layers)
    if not listed_layers and not any(mentions(n, (*words.FFN, *words.ATTENTION)) for n in names):
        what = "the weights hold none of the layers that the config declares"
        yield fault("missing-tensor", "all", what, "save or convert the whole model again")


def _absent_ffns(layers: Sequence[LayerModules], stacks: Sequence[Stack]) -> Iterator[Problem]:
    lists = (contents for contents in layers if is_tower(contents.kind.prefix))
    matrices = [name for c in lists for name, t in c.kind.tensors.items() if len(t.shape) > 1]
    known = (mentions(f".{name}", (*words.ATTENTION, *words.ROUTING)) for name in matrices)
    if stacks and matrices and all(known):
        what = "the layers hold attention, but no FFN"
        yield fault("missing-tensor", "all", what, "save or convert the whole model again")


def _absent_towers(
    layers: Sequence[LayerModules], towers: Sequence[Tower], stacks: Sequence[Stack]
) -> Iterator[Problem]:
    """Only a note, as one tower is often saved alone. For T5's encoder that is the custom."""
    if any(is_tower(c.kind.prefix) and (c.strays or c.hides_ffn) for c in layers):
        return
    paired = [tower.declared for tower in towers if tower.declared]
    spare = total_census(towers) - census_of(b for stack in paired for b in stack.blocks)
    unpaired = (s for s in stacks if s.kind != "mtp" and s.blocks and s not in paired)
    absent = [stack.name for stack in unpaired if not census_of(stack.blocks) & spare]
    if absent and absent != ["decoder"]:
        what = f"the config declares {listed(absent)} layers, but none is stored or counted"
        advice = "save the whole model, unless they were left out on purpose"
        yield fault("missing-tensor", "tower", what, advice, severity="note")


def _absent_mtp(towers: Sequence[Tower], stacks: Sequence[Stack]) -> Iterator[Problem]:
    declared = [block for stack in stacks if stack.kind == "mtp" for block in stack.blocks]
    if declared and all(tower.kind != "mtp" for tower in towers):
        yield no_mtp(f"the config{quote(declared[0], 'layers')}", declared[0].key_of("layers"))
