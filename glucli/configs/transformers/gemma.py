"""The pattern of the Gemma families, which are trained with a tanh GELU."""

from glucli.configs.keys import shown
from glucli.configs.transformers.config import Config
from glucli.configs.transformers.family import Family, Recipe
from glucli.configs.transformers.patterns import GATED

_TANH = "gelu_pytorch_tanh"


def _runs_tanh_gelu(c: Config, key: str = "hidden_activation") -> None:
    if c.activation(key) != "gelu_tanh":
        message = f"{key} is {shown(c.raw(key))}, but Gemma models are trained with a tanh GELU"
        c.keys.remark("activation-mismatch", (key,), message, f"write {_TANH}", {key: _TANH})


def _first_activation(c: Config) -> str:
    return "gelu_tanh" if c.text("hidden_act") == "gelu" else c.activation("hidden_act")


def _first_runs_tanh_gelu(c: Config) -> None:
    if c.text("hidden_act") != "gelu":
        _runs_tanh_gelu(c, "hidden_act")
        return
    message = 'hidden_act is "gelu", which transformers corrects to the tanh GELU'
    advice = f"other runtimes may take it literally: write {_TANH}"
    c.keys.remark(
        "activation-mismatch", ("hidden_act",), message, advice, {"hidden_act": _TANH}, "note"
    )


FIRST_GEMMA = (
    GATED.but(activation=_first_activation).given(hidden_act=_TANH).checked(_first_runs_tanh_gelu)
)
GEMMA = (
    Family((Recipe(gated=True, activation="hidden_activation"),))
    .given(hidden_activation=_TANH)
    .checked(_runs_tanh_gelu)
)
