"""Lend a module weights that have a shape and no values, and give it back as it was."""

import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.jit import ScriptModule

from glucli.observe.tree import Node, Tree

CPU = torch.device("cpu")
HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_MOST_COPIED = 1 << 22


class StandIn(Tensor):
    """A matrix, or a part of one. It claims to be on the CPU, so that activations stay there."""

    twin: Tensor
    """The same shape and strides on the meta device."""
    slots: frozenset[int]
    """The parameters that it was made from."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: type["StandIn"], twin: Tensor, slots: frozenset[int]) -> "StandIn":
        self: StandIn = Tensor._make_wrapper_subclass(
            cls, twin.shape, twin.stride(), twin.storage_offset(), dtype=twin.dtype, device=CPU
        )
        self.twin, self.slots = twin, slots
        return self

    def __init__(self, twin: Tensor, slots: frozenset[int]) -> None:
        pass

    @classmethod
    def __torch_dispatch__(cls, func: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        raise RuntimeError(f"{func} needs a weight's values")


def on_cpu(tensor: Tensor) -> Tensor:
    """Return a tensor's values in full precision, or made-up ones where it has none."""
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    small = tensor.numel() <= _MOST_COPIED
    if small and not tensor.is_meta and type(tensor) in (Tensor, nn.Parameter):
        return tensor.detach().to("cpu", dtype, copy=True)
    is_index = not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)
    filled = torch.full((), int(not is_index), dtype=dtype, device="cpu").expand(tensor.shape)
    return filled.contiguous() if small else filled


@contextmanager
def borrowed(tree: Tree, node: Node, *, hooks: bool) -> Iterator[dict[int, int]]:
    """Put a node's modules in evaluation mode, on stand-ins. Yield the slot of each vector's id.

    Each module works on a copy of its attributes, so what its forward pass stores is dropped.
    """
    modules = {id(n.module): n.module for n in tree.nodes[node.index : node.end]}.values()
    # A scripted module keeps its state in C++, where it could not be put back.
    saved = [(vars(m), dict(vars(m))) for m in modules if not isinstance(m, ScriptModule)]
    vectors: dict[int, int] = {}
    lent: dict[int, Tensor] = {}
    try:
        for attributes, _ in saved:
            attributes.update({name: _scratch(value) for name, value in attributes.items()})
            kept = {name: _torchs_own(attributes[name]) for name in HOOKS if not hooks}
            attributes.update(kept, training=False)
            attributes.pop("_compiled_call_impl", None)
            buffers = attributes["_buffers"]
            buffers.update({name: on_cpu(b) for name, b in buffers.items() if b is not None})
        for number in node.slots:
            slot = tree.slots[number]
            if isinstance(slot.node.module, ScriptModule):
                continue
            if id(slot.tensor) not in lent:
                if slot.is_matrix:
                    twin = torch.empty(slot.shape, dtype=torch.float32, device="meta")
                    lent[id(slot.tensor)] = StandIn(twin, frozenset({number}))
                else:
                    lent[id(slot.tensor)] = vector = _vector(slot.tensor)
                    vectors[id(vector)] = number
            vars(slot.node.module)["_parameters"][slot.name] = lent[id(slot.tensor)]
        yield vectors
    finally:
        for attributes, before in saved:
            attributes.clear()
            attributes.update(before)


def _torchs_own(hooks: dict[int, object]) -> dict[int, object]:
    """Pruning and the older weight norm make a module's weight in a hook."""
    return {n: h for n, h in hooks.items() if type(h).__module__.startswith("torch.nn.utils.")}


def _scratch(value: object) -> object:
    if isinstance(value, Tensor):
        return on_cpu(value)
    return copy(value) if isinstance(value, dict | list | set) else value


def _vector(tensor: Tensor) -> Tensor:
    """A scale that starts at zero would hide all that comes before it."""
    values = on_cpu(tensor).float()
    return values if values.abs().gt(1e-3).all() and values.isfinite().all() else values.fill_(1)


@contextmanager
def undisturbed() -> Iterator[None]:
    """Run eagerly and repeatably, and leave the random generators where they were."""
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        torch.default_generator.manual_seed(0)
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy.random"):
            stack.callback(numpy.set_state, numpy.get_state())
        # The fast path runs a whole encoder layer as one operator.
        attention = torch.backends.mha
        stack.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
        attention.set_fastpath_enabled(False)
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.autocast("cpu", enabled=False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        yield
