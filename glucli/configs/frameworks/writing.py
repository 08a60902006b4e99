"""The lines that make a framework build a given FFN."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from msgspec import Struct

from glucli.errors import UsageError
from glucli.ffn.activations import ACTIVATIONS
from glucli.ffn.model import Unit
from glucli.ffn.sizing import Rounding
from glucli.ffn.variants import SWIGLU, Kind, tanh_form, variant_of
from glucli.formats.text.document import spell
from glucli.wording import listed

T = TypeVar("T")
Pasted = dict[str, object]
"""Nested keys. A value of None is left out."""
NULL = "null"
"""In YAML, a key that has to be there with no value."""
Construction = tuple[str, Pasted]
"""A function's name and its keyword arguments, whose strings are Python source."""

# The usual name of each in transformers, which nanotron shares.
ACT2FN = {a.in_transformers.split()[0]: a.name for a in ACTIVATIONS.values() if a.in_transformers}


class Extras(Struct, frozen=True):
    """What a mixture may have beside its routed experts."""

    shared_experts: int = 0
    dense_layers: int = 0
    """Leading layers with no experts."""
    dense_d_ff: int | None = None


class Design(Struct, frozen=True):
    """The FFN to write down."""

    framework: str
    gated: bool
    activation: str | None
    d_model: int
    d_ff: int
    biased: bool
    layers: int | None
    """None unless the user gave it."""
    experts: int | None
    top_k: int | None
    extras: Extras = Extras()

    @property
    def shared_d_ff(self) -> int | None:
        """The width of the shared experts as one FFN."""
        return self.extras.shared_experts * self.d_ff or None

    def name_in(self, names: Mapping[T, Kind]) -> T:
        """Return the framework's name for this variant."""
        for name, kind in names.items():
            if kind == (self.gated, self.activation):
                return name
        variants = (variant_of(*kind) for kind in names.values())
        offered = listed(dict.fromkeys(variant.name for variant in variants if variant), most=20)
        raise UsageError(f"{self.framework} can't build this variant, only {offered}")

    def refuse(self, what: str, when: object) -> None:
        if when:
            raise UsageError(f"{self.framework} has no setting for {what}")

    def refuse_top_1(self) -> None:
        """For a router that always renormalises, and so gives a lone expert a weight of 1."""
        self.refuse("a top-1 router that can learn", self.top_k == 1)

    def only_swiglu(self) -> None:
        self.name_in({"": SWIGLU})
        self.refuse("FFN biases", self.biased)


Writer = Callable[[Design], list[str]]


class Framework(Struct, frozen=True):
    rounding: Rounding
    write: Writer
    host: Callable[[Design], str | None] = lambda _: None
    """Says what the lines need around them, such as the model that reads them."""
    writes_extras: bool = False

    def design(
        self, unit: Unit, layers: int | None, experts: int | None, top_k: int | None, extras: Extras
    ) -> Design:
        if unit.gated is None or unit.d_model is None or unit.d_ff is None:
            raise UsageError("only an FFN of known structure and widths can be written down")
        title = self.rounding.title
        if extras != Extras() and not self.writes_extras:
            raise UsageError(f"glu writes no shared experts or dense layers for {title}")
        experts, top_k = (experts, top_k) if experts and experts > 1 else (None, None)
        shape = unit.gated, unit.activation, unit.d_model, unit.d_ff, bool(unit.biases)
        return Design(title, *shape, layers, experts, top_k, extras)


def unlike_default(title: str, default: str) -> Rounding:
    """Return Llama's rounding, for a framework whose own default misses parity."""
    return Rounding(title, f"Llama's 8d/3 rounded up to 256, since its own default is {default}")


def structured(names: Mapping[T, str], gated: bool) -> dict[T, Kind]:
    return {name: (gated, activation) for name, activation in names.items()}


def with_gelu_forms(names: Mapping[str, Kind]) -> dict[tuple[str, bool | None], Kind]:
    """Pair each name with the value of the tanh switch, None where it has no effect."""
    return {
        (name, tanh if kind[1] == "gelu" else None): tanh_form(kind, tanh)
        for name, kind in names.items()
        for tanh in (False, True)
    }


def given(keys: Mapping[str, object]) -> Pasted:
    return {
        key: given(value) if isinstance(value, dict) else value
        for key, value in keys.items()
        if value is not None
    }


def as_json(keys: Callable[[Design], Pasted]) -> Writer:
    return lambda ffn: json.dumps(given(keys(ffn)), indent=2).splitlines()


def as_yaml(keys: Callable[[Design], Pasted]) -> Writer:
    return lambda ffn: list(_yaml_lines(given(keys(ffn))))


def _yaml_lines(keys: Pasted) -> Iterator[str]:
    for key, value in keys.items():
        if isinstance(value, dict):
            yield from (f"{key}:", *(f"  {line}" for line in _yaml_lines(value)))
        else:
            yield spell("yaml", key, value)


def as_python(call: Callable[[Design], Construction]) -> Writer:
    def write(ffn: Design) -> list[str]:
        ffn.refuse("experts in this layer", ffn.experts)
        name, arguments = call(ffn)
        return [f"{name}(", *(f"    {line}" for line in keyword_lines(arguments)), ")"]

    return write


def keyword_lines(arguments: Pasted) -> list[str]:
    return [f"{name}={value}," for name, value in given(arguments).items()]
