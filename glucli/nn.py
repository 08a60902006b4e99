"""The reference feed-forward network, in PyTorch.

plain   y = down(activation(up(x)))
gated   y = down(activation(gate(x)) ⊙ up(x))
"""

import math
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from glucli.errors import UsageError, choose
from glucli.ffn.activations import SPELLINGS
from glucli.ffn.model import ALL_BIASES
from glucli.ffn.sizing import usual_width
from glucli.ffn.variants import variant_named

__all__ = ["ACTIVATIONS", "XIELU", "ClampedSwish", "FeedForward", "Swish"]

Device = torch.device | str | None


class FeedForward(nn.Module):
    """One transformer FFN of any variant, from [..., d_model] to [..., d_model].

    Args:
        d_ff: The width that enters `down`. By default 4d when plain, and 8d/3 rounded up to
            256 when gated.
        variant: The structure and its activation, such as gelu, geglu or swiglu.
        activation: A name in ACTIVATIONS, or a module, in place of the variant's own.
        bias: True, False, or the projections that have one.
        beta, learn_beta: The β of z·σ(βz), for silu, swish and swiglu.
        layers: The model's depth L. `down` starts smaller by √(2L), as in GPT-2.
        gate_bias: Gives the gate a bias with this initial value; a positive one starts it open.
        init_scale: The standard deviation of gate(x) and up(x) when that of x is 1.
    """

    def __init__(
        self,
        d_model: int,
        d_ff: int | None = None,
        variant: str = "swiglu",
        *,
        activation: str | nn.Module | None = None,
        bias: bool | Collection[str] = False,
        beta: float | None = None,
        learn_beta: bool = False,
        layers: int | None = None,
        gate_bias: float | None = None,
        init_scale: float = 1.0,
        d_out: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        kind = variant_named(variant)
        if d_ff is None:
            d_ff = usual_width(d_model, kind.gated)
        _require_positive(d_model=d_model, d_ff=d_ff, d_out=d_out, layers=layers)
        if gate_bias is not None and not kind.gated:
            raise UsageError(f"a gate bias needs a gate, and {kind.title} has none")
        starts = _initial_biases(bias) | ({} if gate_bias is None else {"gate": gate_bias})

        linear = partial(_Linear, device=device, dtype=dtype)
        self.gate = linear(d_model, d_ff, init_scale, starts.get("gate")) if kind.gated else None
        self.up = linear(d_model, d_ff, init_scale, starts.get("up"))
        self.activation = _activation(activation or kind.activation, beta, learn_beta)
        self.activation.to(device=device, dtype=dtype)
        if hasattr(self.activation, "carried") and not kind.gated:
            raise UsageError(f"a clamped gate needs a gated variant, not {kind.title}")
        # Some activations also bound what the gate lets through.
        self.carried: nn.Module = getattr(self.activation, "carried", nn.Identity)()
        down_scale = 1 / math.sqrt(2 * layers) if layers else 1.0
        self.down = linear(d_ff, d_out or d_model, down_scale, starts.get("down"))

    def forward(self, x: Tensor) -> Any:
        if self.gate is None:
            return self.down(self.activation(self.up(x)))
        return self.down(self.activation(self.gate(x)) * self.carried(self.up(x)))


class Swish(nn.Module):
    """z·σ(βz). SiLU is β = 1, quick GELU is β = 1.702, and a large β tends to ReLU."""

    def __init__(self, beta: float = 1.0, *, learnt: bool = False) -> None:
        super().__init__()
        self.beta = nn.Parameter(torch.tensor(float(beta))) if learnt else beta

    def forward(self, z: Tensor) -> Tensor:
        return z * torch.sigmoid(self.beta * z)


class ClampedSwish(Swish):
    """gpt-oss's gate: Swish of min(gate, limit), times clamp(up, ±limit) + 1."""

    def __init__(self, beta: float = 1.702, limit: float = 7.0) -> None:
        super().__init__(beta)
        self.limit = limit

    def forward(self, z: Tensor) -> Tensor:
        return super().forward(z.clamp(max=self.limit))

    def carried(self) -> nn.Module:
        return _Elementwise(partial(_clamped_plus_one, limit=self.limit))


class XIELU(nn.Module):
    """αₚz² + βz above zero, αₙ(eᶻ − 1 − z) + βz below (Huang and Schlag 2024; Apertus).

    Both α are learnt, and stored before a softplus, as transformers stores them.
    """

    def __init__(self, alpha_p: float = 0.8, alpha_n: float = 0.8, beta: float = 0.5) -> None:
        super().__init__()
        self.alpha_p = nn.Parameter(torch.tensor([alpha_p]).expm1().log())
        self.alpha_n = nn.Parameter(torch.tensor([alpha_n - beta]).expm1().log())
        self.beta = beta
        self.eps = -1e-6  # Just below zero, eᶻ is taken here.

    def forward(self, z: Tensor) -> Tensor:
        above = functional.softplus(self.alpha_p) * z * z
        below = (self.beta + functional.softplus(self.alpha_n)) * (
            z.clamp(max=self.eps).expm1() - z
        )
        return torch.where(z > 0, above, below) + self.beta * z


class _Elementwise(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, z: Tensor) -> Tensor:
        return self.function(z)


# Named functions and not lambdas, so that a model can be pickled.
def _squared_relu(z: Tensor) -> Tensor:
    return z.relu().square()


def _clipped_gelu(z: Tensor) -> Tensor:
    return functional.gelu(z).clamp(-10, 10)


def _laplace(z: Tensor) -> Tensor:
    return 0.5 * (1 + torch.erf((z - 0.707107) / (0.282095 * math.sqrt(2))))


def _root_softplus(z: Tensor) -> Tensor:
    return functional.softplus(z).sqrt()


def _clamped_plus_one(z: Tensor, limit: float) -> Tensor:
    return z.clamp(-limit, limit) + 1


_MODULES: dict[str, Callable[..., nn.Module]] = {
    "relu": nn.ReLU,
    "relu2": partial(_Elementwise, _squared_relu),
    "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, approximate="tanh"),
    "quick_gelu": partial(Swish, 1.702),
    "silu": nn.SiLU,
    "swish_beta": Swish,
    "sigmoid": nn.Sigmoid,
    "identity": nn.Identity,
    "clamped_swiglu": ClampedSwish,
    "gelu_10": partial(_Elementwise, _clipped_gelu),
    "hardswish": nn.Hardswish,
    "laplace": partial(_Elementwise, _laplace),
    "leaky_relu": nn.LeakyReLU,
    "mish": nn.Mish,
    "prelu": nn.PReLU,
    "relu6": nn.ReLU6,
    "sqrtsoftplus": partial(_Elementwise, _root_softplus),
    "tanh": nn.Tanh,
    "xielu": XIELU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "softplus": nn.Softplus,
    "softsign": nn.Softsign,
}
ACTIVATIONS = {word: _MODULES[name] for word, name in SPELLINGS.items()}


class _Linear(nn.Linear):
    """Starts with outputs of standard deviation `scale`, for inputs of standard deviation 1."""

    def __init__(
        self, d_in: int, d_out: int, scale: float, initial_bias: float | None, **factory: Any
    ) -> None:
        self.scale, self.initial_bias = scale, initial_bias
        super().__init__(d_in, d_out, bias=initial_bias is not None, **factory)

    def reset_parameters(self) -> None:
        if self.weight.is_meta:  # Nothing to fill, and trying makes torch import its compiler.
            return
        nn.init.normal_(self.weight, std=self.scale / math.sqrt(self.in_features))
        if self.initial_bias is not None:
            nn.init.constant_(self.bias, self.initial_bias)


def _activation(given: str | nn.Module, beta: float | None, learn_beta: bool) -> nn.Module:
    name = choose("activation", given, SPELLINGS) if isinstance(given, str) else ""
    if beta is None and not learn_beta:
        return ACTIVATIONS[name]() if isinstance(given, str) else given
    if name not in ("silu", "swish_beta"):
        raise UsageError(f"β belongs to Swish (silu, swish and swiglu), not to {given}")
    return Swish(1.0 if beta is None else beta, learnt=learn_beta)


def _initial_biases(bias: bool | Collection[str]) -> dict[str, float]:
    names: Collection[str] = (ALL_BIASES if bias else ()) if isinstance(bias, bool) else bias
    if not set(names) <= ALL_BIASES:
        raise UsageError(f"bias must be True, False or a list of gate, up and down, not {bias!r}")
    return dict.fromkeys(names, 0.0)


def _require_positive(**sizes: int | None) -> None:
    for name, size in sizes.items():
        if size is not None and size < 1:
            raise UsageError(f"{name} must be at least 1, not {size}")
