"""The activations as functions of one number, for plotting."""

import math
from collections.abc import Callable


def sigmoid(z: float) -> float:
    return 0.5 + 0.5 * math.tanh(z / 2)


def swish(z: float, beta: float = 1.0) -> float:
    return z * sigmoid(beta * z)


def gelu_tanh(z: float) -> float:
    return 0.5 * z * (1 + math.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)))


CURVES: dict[str, Callable[[float], float]] = {
    "relu": lambda z: max(0.0, z),
    "relu2": lambda z: max(0.0, z) ** 2,
    "gelu": lambda z: 0.5 * z * (1 + math.erf(z / math.sqrt(2))),
    "gelu_tanh": gelu_tanh,
    "quick_gelu": lambda z: swish(z, 1.702),
    "silu": swish,
    "swish β=0.5": lambda z: swish(z, 0.5),
    "swish β=4": lambda z: swish(z, 4),
    "sigmoid": sigmoid,
    "identity": lambda z: z,
}
