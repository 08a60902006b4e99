"""Give the final account of a checkpoint: its tensors' structure, and what its config adds."""

from collections import Counter
from collections.abc import Mapping, Sequence

from glucli.checkpoints.adapters import is_adapter, read_adapter
from glucli.checkpoints.banks import Clues
from glucli.checkpoints.blocks import PlacedBank, place, stack_of
from glucli.checkpoints.doubts import BROKEN, FROM_CONFIG, MAY_LACK_SHARDS, doubts_about
from glucli.checkpoints.gguf import Metadata
from glucli.checkpoints.layers import layer_kinds
from glucli.checkpoints.modules import ModuleReader
from glucli.checkpoints.packing import Layout
from glucli.checkpoints.search import LayerModules, contents_of, with_ffns
from glucli.checkpoints.slices import MAY_LACK_SLICES, are_all_here, missing_slices, unequal_slices
from glucli.checkpoints.totals import Declared, sliced_params, ties_in, total_params
from glucli.checkpoints.towers import is_tower, towers_of, with_mtp_marked
from glucli.checkpoints.true_shapes import with_true_shapes
from glucli.checkpoints.verify.mismatches import mismatches
from glucli.checkpoints.verify.storage_faults import unfollowed_settings
from glucli.checkpoints.weights import Weights
from glucli.errors import InputError
from glucli.ffn import words
from glucli.ffn.dtypes import dtype_spelt
from glucli.ffn.model import Model
from glucli.formats.binary.tensors import TensorIndex
from glucli.limits import MAX_EXPERTS
from glucli.reading.quantizer import Quantizer, quantizer_in, target_of
from glucli.reading.reading import Reading
from glucli.sources.source import Source

_NO_CONFIG = Reading(None, "tensors")


def read_tensors(source: Source, declared: Reading | None) -> Reading:
    index = source.tensors
    if index is None:
        raise InputError(source.name, "has no weights")
    kinds = layer_kinds(index)
    if is_adapter(kinds, source.adapter_config):
        return read_adapter(kinds, source.adapter_config)
    if (reshaped := with_true_shapes(index, kinds)) is not index:
        index, kinds = reshaped, layer_kinds(reshaped)
    config = declared or _NO_CONFIG
    metadata = Metadata(index.metadata if index.format == "gguf" else {})
    stacks = config.model.stacks if config.model else ()
    sizes = frozenset((b.unit.d_model, b.unit.d_ff) for stack in stacks for b in stack.blocks)
    clues = Clues(config.family or metadata.family, sizes, len(index.shards) if index.sliced else 1)

    quantizer = _quantizer(source)
    reader = ModuleReader(index, quantizer)
    layers = _with_ffns([contents_of(kind, reader) for kind in kinds], clues)
    layers = list(with_mtp_marked(layers, stacks, metadata))
    towers = towers_of(layers, stacks)
    placed = {tower.name: place(tower, stacks, metadata) for tower in towers}
    banks = [bank for tower in placed.values() for bank in tower]
    if any(placed.bank.count > MAX_EXPERTS for placed in banks):
        raise InputError(index.name, f"has more experts than glu's limit of {MAX_EXPERTS:,}")

    model = Model(tuple(stack_of(t, placed[t.name], metadata, clues.slices) for t in towers))
    problems = mismatches(layers, towers, source, config, quantizer, metadata, clues.slices)
    doubts = doubts_about(layers, towers, banks, config if source.config else None)
    total = _total(index, layers, banks, source, config)
    if config.model and stacks and not towers:
        model, doubts = config.model, [FROM_CONFIG]
        total = total if total and total > (model.params or 0) else None
    if any(remark.rule == "missing-tensor" and remark.severity != "note" for remark in problems):
        doubts.append(BROKEN)
    doubts += unequal_slices(index) if index.sliced else ()
    if banks and _may_lack_slices(index, layers, config):
        problems += tuple(missing_slices(layers, clues.slices))
        doubts, total = [*doubts, MAY_LACK_SLICES], None
    elif index.may_lack == "shards":
        doubts += () if config.certain else (MAY_LACK_SHARDS,)
        total = total if total == config.total_params else None
    doubts += unfollowed_settings(quantizer)
    layout = _usual_layout(banks)
    return Reading(
        model,
        "tensors",
        clues.family or None,
        config.document,
        total_params=total,
        dtype=(None if layout.packing else dtype_spelt(layout.dtype)) or config.dtype,
        quantized=config.quantized or bool(layout.packing),
        quantizer=quantizer,
        target=config.target.over(target_of(layout.packing)),
        doubts=tuple(dict.fromkeys(doubts)),
        problems=problems,
        weights=Weights(index, placed, clues.family),
    )


def _may_lack_slices(index: TensorIndex, layers: Sequence[LayerModules], config: Reading) -> bool:
    """A config that gives the widths shows a missing slice as a mismatch."""
    declared = config.certain and config.model and config.model.params
    return index.may_lack == "slices" and not (declared or are_all_here(layers, len(index.shards)))


def _quantizer(source: Source) -> Quantizer:
    config = source.config.data if source.config else {}
    text = config.get("text_config")
    configs = (config, text) if isinstance(text, Mapping) else (config,)
    return quantizer_in(*configs, own_file=source.quantization_config, saved=True) or Quantizer()


def _usual_layout(banks: Sequence[PlacedBank]) -> Layout:
    """Return the storage that most FFN matrices have; a packed one if any is."""
    counts: Counter[Layout] = Counter()
    for placed in banks:
        for module in placed.bank.modules.values():
            kind = Layout((), module.layout.packing, dtype=module.layout.dtype)
            counts[kind] += placed.bank.count * len(placed.run.heads)
    return max(counts, key=lambda kind: (bool(kind.packing), counts[kind]), default=Layout(()))


def _with_ffns(layers: Sequence[LayerModules], clues: Clues) -> list[LayerModules]:
    """Outside numbered layers an FFN-shaped network is a head, unless it is all there is."""
    found = [with_ffns(c, clues) if is_tower(c.kind.prefix) else c for c in layers]
    layered = any(c.banks or (c.kind.prefix and len(c.modules) > 2) for c in found)
    only = words.LONE_FFN if layered else None
    return [c if c.kind.prefix else with_ffns(c, clues, only) for c in found]


def _total(
    index: TensorIndex,
    layers: Sequence[LayerModules],
    banks: Sequence[PlacedBank],
    source: Source,
    config: Reading,
) -> int | None:
    counted = [contents for contents in layers if not contents.mtp]
    if any(placed.bank.flaw == "misshapen" for placed in banks):
        return None
    if index.sliced:
        return sliced_params(counted, len(index.shards))
    data = source.config.data if source.config else {}
    built_in = config.certain and config.origin == "transformers" and "auto_map" not in data
    placeholders = any(placed.unit.biases != placed.bank.unit.biases for placed in banks)
    declared = Declared(
        config.total_params, config.family or "", ties_in(data), placeholders, built_in
    )
    return total_params(index, counted, declared)
