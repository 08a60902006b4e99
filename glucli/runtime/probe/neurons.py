"""One channel as a key-value memory: what fires it, and what it writes."""

import heapq
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from glucli.errors import UsageError
from glucli.reading.stored import StoredUnit
from glucli.results.probe import Context, Neuron, Promotion
from glucli.runtime.probe.loading import Loaded
from glucli.runtime.probe.watching import Product, share_of

_SHOWN = 10
_TOKENS_BEFORE, _TOKENS_AFTER = 8, 3


class Listener:
    """Keeps one channel's value on each token."""

    def __init__(self, unit: StoredUnit, channel: int) -> None:
        self.unit, self.channel = unit, channel
        self.values: dict[int, float] = {}

    def add(self, product: Product, start: int) -> None:
        """Take note of a product, from the window whose first token is at `start`."""
        if product.unit is not self.unit or product.matrix != "down":
            return
        if product.rows is None:
            raise UsageError("this family doesn't show which tokens go to an expert; drop --neuron")
        values = product.inputs[:, self.channel].tolist()
        for row, value in zip(product.rows.tolist(), values, strict=True):
            # A unit that several layers reuse sees each token several times.
            if math.isfinite(value) and abs(value) >= abs(self.values.get(start + row, 0)):
                self.values[start + row] = value

    def describe(
        self, loaded: Loaded, tensors: Mapping[str, Tensor], ids: Sequence[int], dead: bool
    ) -> Neuron:
        """`ids` are the tokens that the unit's stack was given."""
        unit = self.unit
        firing = [] if dead else [item for item in self.values.items() if item[1]]
        # A gated channel fires with up's sign; a plain one's small negative dip is its rest.
        strength = abs if unit.gate else float
        strongest = heapq.nlargest(_SHOWN, firing, key=lambda item: strength(item[1]))
        logits = self._logits(loaded, tensors)
        return Neuron(
            stack=unit.stack,
            layer=unit.layer,
            expert=unit.number if unit.role == "routed" else None,
            channel=self.channel,
            tokens=len(self.values),
            contexts=[_context(loaded.tokenizer, ids, *item) for item in strongest],
            promoted=_ranked(loaded.tokenizer, logits, largest=True),
            suppressed=_ranked(loaded.tokenizer, logits, largest=False),
        )

    def _logits(self, loaded: Loaded, tensors: Mapping[str, Tensor]) -> Tensor:
        down = share_of(tensors[self.unit.down.weight], self.unit.down)
        column = down[self.channel] if self.unit.down.transposed else down[:, self.channel]
        head = loaded.vocabulary
        # An encoder writes for the decoder's attention to read, and not to the vocabulary.
        writes_elsewhere = loaded.model.config.is_encoder_decoder and self.unit.stack != "decoder"
        if head is None or writes_elsewhere or head.shape[1] != len(column):
            return torch.empty(0)
        # Rows past the tokenizer's last token are padding.
        logits = head[: len(loaded.tokenizer)] @ column.to(head)
        return logits.float() if logits.isfinite().all() and logits.any() else torch.empty(0)


def _context(tokenizer: Any, ids: Sequence[int], position: int, value: float) -> Context:
    # Decoding a token alone would lose the space before it.
    first = max(0, position - _TOKENS_BEFORE)
    before, through, whole = (
        tokenizer.decode(ids[first:end], clean_up_tokenization_spaces=False)
        for end in (position, position + 1, position + 1 + _TOKENS_AFTER)
    )
    before = before.rstrip("\ufffd")  # The first bytes of a character that this token ends.
    return Context(value, position, before, through[len(before) :], whole[len(through) :])


def _ranked(tokenizer: Any, logits: Tensor, *, largest: bool) -> list[Promotion]:
    values, ids = logits.topk(min(_SHOWN, len(logits)), largest=largest)
    pairs = zip(ids.tolist(), values.tolist(), strict=True)
    return [Promotion(tokenizer.decode([token]), token, logit) for token, logit in pairs]
