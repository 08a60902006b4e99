"""Running an FFN under torch's own instruments. Nothing here knows what to expect."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from glucli.nn import FeedForward
from glucli.results.forward import Figures, Step

_PLAIN = {"x": "x", "up": "up(x)", "hidden": "h = act(up)", "y": "y = down(h)"}
_GATED = {
    "x": "x",
    "gate": "gate(x)",
    "activation": "act(gate)",
    "up": "up(x)",
    "hidden": "h = act(gate) ⊙ up",
    "y": "y = down(h)",
}


def _linear_flops(x: torch.Size, weight: torch.Size, *_: object, **__: object) -> int:
    return 2 * math.prod(x) * weight[0]


def _linear_backward_flops(
    x: torch.Size, _: torch.Size, weight: torch.Size, wanted: list[bool], **__: object
) -> int:
    """One product for the gradient of x, and one for that of the weight."""
    return _linear_flops(x, weight) * (wanted[0] + wanted[1])


# Elsewhere these become matrix products. MPS has kernels of its own, which torch doesn't count.
_MPS_FLOPS = {
    torch.ops.aten.linear: _linear_flops,
    torch.ops.aten.linear_backward: _linear_backward_flops,
}


def measure(network: FeedForward, x: Tensor, *, backward: bool) -> tuple[Tensor, Figures]:
    """Return y, and what computing it took."""
    linears = (module for module in network.children() if isinstance(module, nn.Linear))
    params = sum(tensor.numel() for linear in linears for tensor in linear.parameters())
    x = x.detach().requires_grad_(backward)  # Inside a model, x needs its gradient too.
    counter = FlopCounterMode(display=False, custom_mapping=_MPS_FLOPS)
    with torch.set_grad_enabled(backward), counter:
        with _saved_activations(network) as saved:
            y = network(x)
        flops = counter.get_total_flops()
        if not backward:
            return y, Figures(params, flops)
        saved_bytes = sum(saved.values())
        y.backward(torch.ones_like(y))
        return y.detach(), Figures(params, flops, saved_bytes, counter.get_total_flops() - flops)


@contextmanager
def _saved_activations(network: nn.Module) -> Iterator[dict[int, int]]:
    """Collect the bytes that autograd keeps, by address: two steps often keep the same tensor."""
    weights = {tensor.untyped_storage().data_ptr() for tensor in network.parameters()}
    sizes: dict[int, int] = {}

    def pack(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            sizes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        yield sizes


def trace(network: FeedForward, x: Tensor, *, rescaled: bool) -> list[Step]:
    """Return each step's shape and variance; if `rescaled`, at two other initial scales too."""
    formulas = _PLAIN if network.gate is None else _GATED
    seen = _observe(network, x)
    # Scaling x is scaling the gate and up matrices, without drawing them again.
    others = [_observe(network, x * k) | {"x": seen["x"]} for k in (0.5, 2) if rescaled]
    return [
        Step(name, formula, *seen[name], *(other[name][1] for other in others))
        for name, formula in formulas.items()
    ]


def _observe(network: FeedForward, x: Tensor) -> dict[str, tuple[tuple[int, ...], float | None]]:
    seen = {}

    def record(name: str, values: Tensor) -> None:
        variance = values.float().var(correction=0).item()
        seen[name] = tuple(values.shape), variance if math.isfinite(variance) else None

    with torch.no_grad(), ExitStack() as hooks:
        for name, module in network.named_children():
            hook = module.register_forward_hook(lambda _, __, out, name=name: record(name, out))
            hooks.enter_context(hook)
        hook = network.down.register_forward_pre_hook(lambda _, ins: record("hidden", ins[0]))
        hooks.enter_context(hook)
        record("x", x)
        record("y", network(x))
    return seen
