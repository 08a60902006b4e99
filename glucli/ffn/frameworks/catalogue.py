"""Each framework's own rounding, and the lines that make it build a given FFN."""

import json
from collections.abc import Callable, Iterator, Mapping

from msgspec import Struct

from glucli.errors import UsageError
from glucli.ffn.frameworks import calls, keys, rules
from glucli.ffn.frameworks.keys import Design, Settings
from glucli.ffn.model import Unit
from glucli.ffn.sizing import DEFAULT_MULTIPLE, gated_width, round_up

Writer = Callable[[Design], list[str]]


def _rounded_up(d_model: int, multiple_of: int) -> int:
    return gated_width(d_model, multiple_of=multiple_of)


class Framework(Struct, frozen=True):
    title: str
    rule: str
    """How it arrives at a gated width, as a phrase."""
    write: Writer
    multiple_of: int = DEFAULT_MULTIPLE
    gated_rule: Callable[[int, int], int] = _rounded_up
    """From d_model and multiple_of to d_ff."""

    def width(self, d_model: int, gated: bool, multiple_of: int | None = None) -> int:
        """Return the d_ff to use with this framework. A plain FFN is 4d in all of them."""
        if not gated:
            return round_up(4 * d_model, multiple_of or 1)
        multiple = multiple_of or self.multiple_of
        return self.gated_rule(d_model, multiple) or multiple

    def lines(
        self, unit: Unit, layers: int = 1, experts: int | None = None, top_k: int | None = None
    ) -> list[str]:
        """Return the lines to paste that build exactly `unit`, or refuse with the reason."""
        if unit.gated is None or unit.d_model is None or unit.d_ff is None:
            raise UsageError("only an FFN of known structure and widths can be written down")
        routing = (experts, top_k) if experts and experts > 1 else (None, None)
        shape = unit.gated, unit.activation, unit.d_model, unit.d_ff, bool(unit.biases)
        return self.write(Design(self.title, *shape, layers, *routing))


def _given(settings: Mapping[str, object]) -> Settings:
    return {
        key: _given(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if value is not None
    }


def _json(settings: Callable[[Design], Settings]) -> Writer:
    return lambda ffn: json.dumps(_given(settings(ffn)), indent=2).splitlines()


def _yaml(settings: Callable[[Design], Settings]) -> Writer:
    return lambda ffn: list(_yaml_lines(_given(settings(ffn))))


def _yaml_lines(settings: Settings) -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield f"{key}:"
            yield from (f"  {line}" for line in _yaml_lines(value))
        else:
            yield f"{key}: {value if isinstance(value, str) else json.dumps(value)}"


def _neox_lines(ffn: Design) -> list[str]:
    """Write members of the brace-style YAML that GPT-NeoX's files use."""
    return [f'"{key}": {json.dumps(value)},' for key, value in _given(keys.neox(ffn)).items()]


def _megatron_lines(ffn: Design) -> list[str]:
    flags = _given(keys.megatron(ffn)).items()
    *first, last = (flag if value is True else f"{flag} {value}" for flag, value in flags)
    return [*(f"{line} \\" for line in first), last]


def _python(call: Callable[[Design], calls.Call]) -> Writer:
    def write(ffn: Design) -> list[str]:
        ffn.refuse("experts in this layer", ffn.experts)
        name, arguments = call(ffn)
        return [f"{name}(", *(f"    {k}={v}," for k, v in _given(arguments).items()), ")"]

    return write


_META = "8d/3 rounded up to multiple_of, 256 by default"
_NO_RULE = "no rule of its own, so Llama's: 8d/3 rounded up to 256"


def _must_be_written(otherwise: str) -> str:
    return f"Llama's 8d/3 rounded up to 256, since its own default is {otherwise}"


FRAMEWORKS = {
    "llama": Framework("Meta Llama", _META, _json(keys.llama)),
    "transformers": Framework("transformers", _NO_RULE, _json(keys.transformers)),
    "mistral": Framework("Mistral", _NO_RULE, _json(keys.mistral)),
    "megatron": Framework(
        "Megatron-LM", "8d/3 rounded down to 64", _megatron_lines, 64, rules.megatron_swiglu_width
    ),
    "gpt-neox": Framework(
        "GPT-NeoX",
        _must_be_written("4d/3; it builds a third of intermediate_size"),
        _neox_lines,
    ),
    "nemo": Framework("NeMo", _NO_RULE, _yaml(keys.nemo)),
    "litgpt": Framework("litgpt", _NO_RULE, _yaml(keys.litgpt)),
    "nanotron": Framework("nanotron", _NO_RULE, _yaml(keys.nanotron)),
    "olmo": Framework(
        "OLMo", _must_be_written("2d; it builds half of mlp_hidden_size"), _yaml(keys.olmo)
    ),
    "llm-foundry": Framework("llm-foundry", _must_be_written("4d"), _yaml(keys.llm_foundry)),
    "maxtext": Framework("MaxText", _NO_RULE, _yaml(keys.maxtext)),
    "lingua": Framework("lingua", _META, _yaml(keys.lingua)),
    "torchtitan": Framework("torchtitan", _META, _python(calls.torchtitan)),
    "torchtune": Framework("torchtune", "8d/3 rounded up to 256", _python(calls.torchtune)),
    "timm": Framework("timm", "8d/3, truncated and not aligned", _python(calls.timm), 1),
    "dinov2": Framework(
        "DINOv2", "two thirds of hidden_features, rounded up to 8", _python(calls.dinov2), 8
    ),
    "xformers": Framework("xformers", _NO_RULE, _python(calls.xformers)),
    "x-transformers": Framework(
        "x-transformers", _must_be_written("4d"), _python(calls.x_transformers)
    ),
    "flash-attn": Framework("flash-attn", "8d/3 rounded up to 128", _python(calls.flash_attn), 128),
    "fla": Framework("flash-linear-attention", "8d/3 rounded up to 256", _python(calls.fla)),
    "palm": Framework(
        "PaLM",
        "4d, not reduced for the gate",
        lambda _: [],  # A paper, with no config to write.
        1,
        lambda d_model, multiple_of: round_up(4 * d_model, multiple_of),
    ),
}
