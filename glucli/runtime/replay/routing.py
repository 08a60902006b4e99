"""Choosing and weighing experts from a router's logits."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from glucli.ffn.model import Routing

SCORINGS: Mapping[str, Callable[[Tensor], Tensor]] = {
    "softmax": partial(torch.softmax, dim=-1),
    "sigmoid": torch.sigmoid,
    "sqrtsoftplus": lambda logits: functional.softplus(logits).sqrt(),
}


def expert_weights(
    logits: Tensor, selection_bias: Tensor | None, routing: Routing, top_k: int, group_best: int
) -> Tensor:
    """Return [tokens, E], zero where an expert is not chosen.

    A group of experts is scored by the sum of its `group_best` best.
    """
    scores = SCORINGS[routing.scoring or ""](logits)
    merits = scores if selection_bias is None else scores + selection_bias
    if (routing.groups or 1) > (routing.groups_chosen or 1):
        groups = merits.unflatten(-1, (routing.groups, -1))  # type: ignore[no-untyped-call]
        totals = groups.topk(min(group_best, groups.shape[-1])).values.sum(-1)
        merits = groups.where(_best(totals, routing.groups_chosen or 1)[..., None], -torch.inf)
    weights = scores * _best(merits.flatten(1), top_k)
    if routing.renormalised:
        weights = weights / (weights.sum(-1, keepdim=True) + 1e-20)
    return weights * (routing.scale or 1.0)


def same_experts(before: Tensor, after: Tensor) -> Tensor:
    """Mark the tokens that two sides' weights send alike, in whatever order their experts are."""
    before = before[:, before.any(0)]
    order = (before.T @ functional.normalize(after, dim=0)).argmax(-1)
    return ((before != 0) == (after[:, order] != 0)).all(-1)


def _best(values: Tensor, count: int) -> Tensor:
    return torch.zeros_like(values, dtype=torch.bool).scatter(-1, values.topk(count).indices, True)
