"""Seeing every FFN at work, whatever its module is called.

Families multiply in many ways (Linear, Conv1D, a bare `@`, one slice of stacked experts), and
some leave no module to hook. All of them hand torch the weight, so products are recognised by
their weight's address.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from msgspec import Struct
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from glucli.ffn.model import Matrix
from glucli.reading.stored import Projection, StoredUnit, projections_of
from glucli.weights.values import part_of

# Where each function takes its input and its weight, and its bias if it can.
_PRODUCTS: dict[object, tuple[int, int, int | None]] = {
    functional.linear: (0, 1, 2),
    torch.addmm: (1, 2, 0),
    **dict.fromkeys((torch.matmul, Tensor.matmul, Tensor.__matmul__), (0, 1, None)),
    **dict.fromkeys((torch.mm, Tensor.mm, torch.bmm, Tensor.bmm), (0, 1, None)),
}


class Product(Struct, frozen=True):
    """One projection of one unit, applied to some tokens."""

    unit: StoredUnit
    matrix: Matrix
    inputs: Tensor
    outputs: Tensor
    rows: Tensor | None
    """Which of the window's tokens these are, if the model's way of picking them showed it."""


class _Watched(Struct, frozen=True):
    unit: StoredUnit
    matrix: Matrix
    projection: Projection
    bias: Tensor | None


def share_of(tensor: Tensor, projection: Projection) -> Tensor:
    """Return a view of the projection's own expert, in a tensor that may hold several."""
    if projection.expert is None:
        return tensor
    number, count = projection.expert
    return tensor[number] if tensor.ndim == 3 else tensor.chunk(count)[number]


class Watcher(TorchFunctionMode):
    """While active, calls `see` with every product that one of `units` computes."""

    def __init__(
        self,
        units: Iterable[StoredUnit],
        tensors: Mapping[str, Tensor],
        see: Callable[[Product], None],
    ) -> None:
        super().__init__()
        self.see = see
        self.picked: Tensor | None = None
        self.by_address = defaultdict[int, list[_Watched]](list)
        for unit in units:
            for matrix, projection in projections_of(unit).items():
                address = share_of(tensors[projection.weight], projection).data_ptr()
                watched = _Watched(unit, matrix, projection, _bias(tensors, projection))
                self.by_address[address].append(watched)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is Tensor.__getitem__ and (index := _token_index(*args)) is not None:
            self.picked = index  # A loop over experts starts each turn with x[its tokens].
        elif func in _PRODUCTS and len(args) > _PRODUCTS[func][1]:
            at_input, at_weight, at_bias = _PRODUCTS[func]
            bias = args[at_bias] if at_bias is not None and at_bias < len(args) else None
            biased = bias is not None or (kwargs or {}).get("bias") is not None
            if args[at_weight].data_ptr() in self.by_address:
                for product in self._products(args[at_input], args[at_weight], result, biased):
                    self.see(product)
        return result

    def _products(self, x: Tensor, weight: Tensor, y: Tensor, biased: bool) -> Iterator[Product]:
        if weight.ndim == 3:  # Llama 4 runs all experts at once, on zeros for others' tokens.
            for own_x, own_weight, own_y in zip(x, weight, y, strict=True):
                self.picked = rows = own_x.any(-1).nonzero()[:, 0]
                yield from self._products(own_x[rows], own_weight, own_y[rows], biased)
            return
        x, y = x.reshape(-1, x.shape[-1]), y.reshape(-1, y.shape[-1])
        for watched in self.by_address.get(weight.data_ptr(), ()):
            outputs = y if biased or watched.bias is None else y + watched.bias
            outputs = outputs[:, part_of(y.shape[1], watched.projection.part)]
            if len(x) and (outputs.shape[1], x.shape[1]) == watched.projection.shape:
                yield Product(watched.unit, watched.matrix, x, outputs, self._rows(watched, x))

    def _rows(self, watched: _Watched, x: Tensor) -> Tensor | None:
        if watched.unit.role != "routed":
            return torch.arange(len(x))
        return self.picked if self.picked is not None and len(self.picked) == len(x) else None


def _bias(tensors: Mapping[str, Tensor], projection: Projection) -> Tensor | None:
    bias = tensors[projection.bias] if projection.bias else None
    if bias is None or bias.numel() == projection.shape[0]:
        return bias
    return share_of(bias, projection).flatten()


def _token_index(source: Tensor, index: object) -> Tensor | None:
    picks_rows = isinstance(index, Tensor) and index.ndim == 1 and index.dtype == torch.long
    return index if isinstance(index, Tensor) and picks_rows and source.ndim == 2 else None
