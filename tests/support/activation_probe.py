"""Tell which activation an FFN module runs, by giving its own code probe values.

Its matrices are on the meta device, so stand-ins take their place. Gate and up give the same
values, which makes their order and any interleaving irrelevant.
"""

import re
from contextlib import ExitStack, suppress
from unittest import mock

import torch
from torch import nn

PROBE = torch.tensor([-900, -30, -8, -2.7, -1, -0.3, 0.4, 1.3, 2.7, 8, 30, 900], dtype=torch.double)
CURVES = {
    "relu": torch.relu,
    "relu2": lambda x: torch.relu(x) ** 2,
    "gelu": nn.functional.gelu,
    "gelu_tanh": lambda x: nn.functional.gelu(x, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "silu": nn.functional.silu,
    "sigmoid": torch.sigmoid,
    "identity": lambda x: x,
}
_ATTRIBUTES = "act_fn activation_fn activation act activation_function gelu_impl gelu"


class _HiddenLayerReachedError(Exception):
    """Carries what the down projection was about to receive."""


def activation_of(owner, projections, gated, d_model):
    """Return a name in CURVES, "other", or None where the code can't be run on its own."""
    learnt = any(re.match(r"(\w+\.)?\w*act\w*\.", name) for name, _ in owner.named_parameters())
    if learnt or getattr(owner, "activation_sparsity", 0):
        return "other"
    for attempt in (
        lambda: _run_forward(owner, projections, d_model),
        lambda: _run_experts_gate(owner, gated),
        lambda: _run_attribute(owner) * (_probe(1) if gated else 1),
    ):
        with suppress(Exception), torch.no_grad():
            values = attempt().double().reshape(len(PROBE), -1)[:, 0] / (PROBE if gated else 1)
            fits = (n for n, f in CURVES.items() if torch.allclose(values, f(PROBE), 1e-5, 1e-5))
            return next(fits, "other")
    return None


def _probe(width):
    """One token for each probe value."""
    return PROBE[None, :, None].expand(1, -1, width).clone()


def _stop(hidden, *_):
    raise _HiddenLayerReachedError(hidden)


def _run_forward(owner, projections, d_model):
    *ups, down = projections
    stand_ins = {up: lambda *_: _probe(4) for up in ups} | {down: _stop}
    for name, child in owner.named_modules():
        if re.search(r"Norm(\dd)?$", type(child).__name__):
            stand_ins[child] = lambda hidden, *_: hidden
        elif re.fullmatch(r"\w*(attn|attention)", name):
            stand_ins[child] = None  # A whole layer can't be run, so fail at once.
    # In BERT's layout the activation sits with the up projection, in a module of their own.
    inner = next((child for child in owner.children() if ups[0] in child.children()), owner)
    with ExitStack() as patches:
        for module, forward in stand_ins.items():
            patches.enter_context(mock.patch.object(module, "forward", forward))
        try:
            return inner.eval()(_probe(d_model))
        except _HiddenLayerReachedError as reached:
            return reached.args[0]


def _run_experts_gate(owner, gated):
    assert gated
    return owner._apply_gate(_probe(4)[0])


def _run_attribute(owner):
    found = (getattr(owner, name, None) for name in _ATTRIBUTES.split())
    return next(filter(callable, found))(_probe(1))
