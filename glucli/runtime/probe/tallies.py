"""What is kept of a unit's activations as they pass, and what that says of its layer."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from glucli.reading.stored import StoredUnit
from glucli.results.probe import Dead, Experts, Layer
from glucli.results.scan import FP16_MAX
from glucli.runtime.probe.watching import Product

_SMALL = 0.01  # Of a token's largest value.
_NEGLIGIBLE = 1e-4  # Of a lively channel's peak.
_NEGLIGIBLE_ANYWHERE = 1e-6  # A layer that is all dead has no scale of its own.


class Tally:
    """Holds one number a channel, however long the text is."""

    def __init__(self, unit: StoredUnit) -> None:
        self.unit = unit
        self.tokens = self.open = self.small = 0
        self.peaks = torch.zeros(unit.down.shape[1])
        self.largest_branch = self.largest_output = torch.zeros(())

    def add(self, product: Product) -> None:
        largest = product.outputs.abs().max().cpu().float()
        if product.matrix == "down":
            self.largest_output = self.largest_output.maximum(largest)
            self._add_hidden(product.inputs.float().abs())
            return
        self.largest_branch = self.largest_branch.maximum(largest)
        if product.matrix == "gate" or self.unit.gate is None:
            self.open += int((product.outputs > 0).sum())

    def _add_hidden(self, sizes: Tensor) -> None:
        self.tokens += len(sizes)
        self.peaks = self.peaks.maximum(sizes.amax(0).cpu())
        self.small += int((sizes <= _SMALL * sizes.amax(1, keepdim=True)).sum())

    def dead(self, threshold: float | None) -> list[int]:
        """Return the channels whose value stayed negligible on every token."""
        if threshold is None:
            # Not the largest peak, which can be thousands of times the others; nor the median,
            # which is itself dead when half of the layer is.
            lively = self.peaks.nanquantile(0.9, interpolation="lower").nan_to_num(0, 0).item()
            threshold = max(_NEGLIGIBLE * lively, _NEGLIGIBLE_ANYWHERE)
        return (self.peaks <= threshold).nonzero()[:, 0].tolist()


def summarise(tallies: Sequence[Tally], threshold: float | None) -> Layer | None:
    """Sum up the units of one layer, unless the text never reached it."""
    if not (used := [tally for tally in tallies if tally.tokens]):
        return None
    values = sum(tally.tokens * len(tally.peaks) for tally in used)
    dead = [
        Dead(tally.unit.role, tally.unit.number, channels, tally.tokens)
        for tally in used
        if (channels := tally.dead(threshold))
    ]
    hidden = _largest([tally.peaks.max() for tally in used])
    output = _largest([tally.largest_output for tally in used])
    branch = _largest([tally.largest_branch for tally in used])
    finite = hidden is not None and output is not None and branch is not None
    largest = max(hidden or 0, output or 0, branch or 0, _NEGLIGIBLE_ANYWHERE)
    return Layer(
        stack=used[0].unit.stack,
        layer=used[0].unit.layer,
        gated=used[0].unit.gate is not None,
        channels=sum(len(tally.peaks) for tally in used),
        gates_open=sum(tally.open for tally in used) / values,
        sparsity=sum(tally.small for tally in used) / values,
        dead_channels=sum(len(each.channels) for each in dead),
        dead=dead,
        tokens=min(tally.tokens for tally in used),
        max_abs_hidden=hidden,
        max_abs_output=output,
        fp16_headroom=FP16_MAX / largest if finite else None,
        experts=_experts([tally.tokens for tally in tallies if tally.unit.role == "routed"]),
    )


def _largest(values: list[Tensor]) -> float | None:
    largest = torch.stack(values).max().item()  # Unlike Python's, torch's max keeps a NaN.
    return largest if math.isfinite(largest) else None


def _experts(load: list[int]) -> Experts | None:
    if not any(load):
        return None
    idle = [number for number, tokens in enumerate(load) if not tokens]
    return Experts(load, idle, max(load) * len(load) / sum(load))
