"""Every activation that glu knows: its names, its curve, and what its backward pass keeps."""

import math
from collections.abc import Callable

from msgspec import Struct


class Activation(Struct, frozen=True):
    name: str
    saved_widths: int | None
    """The vectors of width F that eager PyTorch keeps for each token of a plain FFN. One that
    differentiates from its output keeps 1. Most keep their input too, a scaled sigmoid keeps
    that sigmoid, and each clamp keeps its input."""
    curve: Callable[..., float]
    """Of one number, and then of the constants. A learnt one is as it starts."""
    in_transformers: str = ""
    """The names that its ACT2FN has for it, the usual one first."""
    elsewhere: str = ""
    """What other code calls it."""
    constants: tuple[float, ...] = ()
    """Their usual values."""
    learnt: bool = False
    """It has parameters of its own."""

    def __call__(self, z: float) -> float:
        return self.curve(z, *self.constants)


def _sigmoid(z: float) -> float:
    return 0.5 + 0.5 * math.tanh(z / 2)


def _softplus(z: float) -> float:
    return max(z, 0) + math.log1p(math.exp(-abs(z)))


def _swish(z: float, beta: float = 1.0) -> float:
    return z * _sigmoid(beta * z)


def _normal_cdf(z: float) -> float:
    return 0.5 * (1 + math.erf(z / math.sqrt(2)))


def _gelu_tanh(z: float) -> float:
    return 0.5 * z * (1 + math.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)))


def _xielu(z: float) -> float:
    return 0.5 * z + (0.8 * z * z if z > 0 else 0.8 * (math.expm1(z) - z))


_TABLE = (
    Activation("relu", 1, lambda z: max(z, 0.0), "relu"),
    Activation(
        "relu2", 2, lambda z: max(z, 0.0) ** 2, "relu2", "relu^2 squared_relu relu_squared sqrelu"
    ),
    Activation("gelu", 2, lambda z: z * _normal_cdf(z), "gelu gelu_python", "gelu_erf gelu_exact"),
    Activation(
        "gelu_tanh",
        2,
        _gelu_tanh,
        "gelu_pytorch_tanh gelu_accurate gelu_fast gelu_new gelu_python_tanh",
        "new_gelu approx_gelu gelu_approx",
    ),
    Activation("quick_gelu", 3, lambda z: _swish(z, 1.702), "quick_gelu"),
    Activation("silu", 2, _swish, "silu swish"),
    Activation("swish_beta", 3, _swish, constants=(1.0,)),
    Activation("sigmoid", 1, _sigmoid, "sigmoid"),
    Activation("identity", 1, lambda z: z, "linear"),
    # gpt-oss's gate, with its α and its limit.
    Activation("clamped_swiglu", 5, lambda z, a, top: _swish(min(z, top), a), constants=(1.702, 7)),
    Activation("gelu_10", 3, lambda z: min(z * _normal_cdf(z), 10), "gelu_10"),
    Activation("hardswish", 2, lambda z: z * min(max(z + 3, 0), 6) / 6, "hardswish"),
    Activation("laplace", 2, lambda z: _normal_cdf((z - 0.707107) / 0.282095), "laplace"),
    Activation("leaky_relu", 2, lambda z: max(z, 0.01 * z), "leaky_relu"),
    Activation("mish", 2, lambda z: z * math.tanh(_softplus(z)), "mish"),
    Activation("prelu", 2, lambda z: max(z, 0.25 * z), "prelu", learnt=True),
    Activation("relu6", 2, lambda z: min(max(z, 0), 6), "relu6"),
    Activation("sqrtsoftplus", 2, lambda z: math.sqrt(_softplus(z)), "sqrtsoftplus"),
    Activation("tanh", 1, math.tanh, "tanh"),
    Activation("xielu", None, _xielu, "xielu", learnt=True),
    Activation("elu", 2, lambda z: z if z > 0 else math.expm1(z)),
    Activation("selu", 2, lambda z: 1.050701 * (z if z > 0 else 1.673263 * math.expm1(z))),
    Activation("softplus", 2, _softplus),
    Activation("softsign", 3, lambda z: z / (1 + abs(z))),
)

ACTIVATIONS = {activation.name: activation for activation in _TABLE}

IN_TRANSFORMERS = {word: each.name for each in _TABLE for word in each.in_transformers.split()}
"""From each name that a transformers config may use, to glu's."""

SPELLINGS = (
    {name: name for name in ACTIVATIONS}
    | IN_TRANSFORMERS
    | {word: each.name for each in _TABLE for word in each.elsewhere.split()}
)
"""From any known name, to glu's."""
