"""Feeding a text through a model, window by window."""

from collections.abc import Mapping
from itertools import groupby, takewhile
from typing import Any

import torch
from msgspec import Struct, structs
from torch import Tensor

from glucli.checkpoints.read import read_tensors
from glucli.errors import InputError, UsageError
from glucli.formats.binary import tensors as headers
from glucli.progress import Progress
from glucli.reading.stored import StoredUnit
from glucli.results.places import Place, describe_places
from glucli.results.probe import Layer, Neuron
from glucli.rules.subject import Subject
from glucli.runtime.probe.loading import Loaded, explained
from glucli.runtime.probe.neurons import Listener
from glucli.runtime.probe.tallies import Tally, summarise
from glucli.runtime.probe.watching import Product, Watcher
from glucli.sources.source import Source

DEFAULT_CONTEXT = 2048


class Windows(Struct, frozen=True):
    ids: list[list[int]]
    """Each with the special tokens that the tokenizer puts around a text."""
    cut_short: bool


def cut(name: str, loaded: Loaded, text: str, context: int | None, max_tokens: int) -> Windows:
    tokenizer, config = loaded.tokenizer, loaded.model.config.get_text_config()
    positions = getattr(config, "max_position_embeddings", None) or 0
    longest = min(tokenizer.model_max_length, positions if positions > 0 else 2**31)
    if context and context > longest:
        raise UsageError(f"--context must be at most {longest:,} for this model, not {context}")
    with explained(name, "its tokenizer failed"):
        encoded = tokenizer(text, return_special_tokens_mask=True)
    ids, added = encoded["input_ids"], encoded["special_tokens_mask"]
    lead, trail = (len(list(takewhile(bool, mask))) for mask in (added, reversed(added)))
    if not (body := ids[lead : len(ids) - trail]):
        raise InputError(name, "its tokenizer finds no tokens in the text")
    room = max(1, (context or min(longest, DEFAULT_CONTEXT)) - lead - trail)
    kept, before, after = body[:max_tokens], ids[:lead], ids[len(ids) - trail :]
    windows = [[*before, *kept[at : at + room], *after] for at in range(0, len(kept), room)]
    return Windows(windows, len(kept) < len(body))


def observe(
    subject: Subject,
    loaded: Loaded,
    windows: Windows,
    channel: tuple[Place, int] | None,
    threshold: float | None,
    progress: Progress,
) -> tuple[list[Layer], Neuron | None]:
    model = loaded.model
    tensors = dict(model.named_parameters())
    tallies = {Place.of(unit): Tally(unit) for unit in live_units(subject, tensors)}
    if channel and channel[0] not in tallies:
        where = describe_places([channel[0]])
        raise UsageError(f"--neuron: transformers does not load {where}, so it never runs")
    listener = Listener(tallies[channel[0]].unit, channel[1]) if channel else None
    fed: dict[str, list[int]] = {"input_ids": [], "decoder_input_ids": []}

    def see(product: Product) -> None:
        tallies[Place.of(product.unit)].add(product)
        if listener:
            listener.add(product, len(fed["input_ids"]))
        if product.matrix == "down":
            progress("Running the model", done + order[Place.of(product.unit)], total)

    order = {place: position for position, place in enumerate(tallies)}
    total = len(order) * len(windows.ids)
    watcher = Watcher((tally.unit for tally in tallies.values()), tensors, see)
    for number, ids in enumerate(windows.ids):
        done = number * len(order)
        for key, value in feed(subject.name, model, ids, watcher).items():
            fed[key] += value

    by_layer = groupby(tallies.values(), lambda tally: (tally.unit.stack, tally.unit.layer))
    layers = [layer for _, group in by_layer if (layer := summarise(list(group), threshold))]
    if listener is None:
        return layers, None
    tally = tallies[Place.of(listener.unit)]
    dead = not tally.tokens or listener.channel in tally.dead(threshold)
    ids = (tally.unit.stack == "decoder" and fed["decoder_input_ids"]) or fed["input_ids"]
    return layers, listener.describe(loaded, tensors, ids, dead)


def feed(name: str, model: Any, ids: list[int], watcher: Watcher) -> dict[str, list[int]]:
    """Run one window, and return the tokens that each of the model's inputs was given."""
    inputs = _inputs(model.config, ids)
    batch = {key: torch.tensor([value], device=model.device) for key, value in inputs.items()}
    with explained(name, "it can't run on this text"), torch.no_grad(), watcher:
        model.base_model(**batch, use_cache=False)
    return inputs


def _inputs(config: Any, ids: list[int]) -> dict[str, list[int]]:
    """A decoder is given the same text, one token behind, as if it were copying it out."""
    if not config.is_encoder_decoder:
        return {"input_ids": ids}
    start = getattr(config, "decoder_start_token_id", None)
    return {"input_ids": ids, "decoder_input_ids": [ids[0] if start is None else start, *ids[:-1]]}


def live_units(subject: Subject, tensors: Mapping[str, Tensor]) -> list[StoredUnit]:
    """Find the FFNs among the loaded model's own tensors: loading renames and stacks them."""
    assert subject.stored
    assert subject.stored.weights
    index = subject.stored.weights.index
    entries = {
        name: headers.Tensor("F32", tuple(tensors[name].shape), (0, 4 * tensors[name].numel()))
        for name in sorted(tensors)
    }
    live = structs.replace(index, shards=(headers.Shard(index.shards[0].source, 0, entries),))
    weights = read_tensors(Source(subject.name, subject.document, live), subject.declared).weights
    return list(weights.units()) if weights else []
