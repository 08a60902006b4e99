"""The named kinds of FFN: an activation, in a plain or a gated structure."""

import re

from msgspec import Struct

from glucli.errors import choose
from glucli.ffn.activations import SPELLINGS
from glucli.wording import bare

Kind = tuple[bool | None, str | None]
"""Whether an FFN is gated, and its activation."""

SWIGLU: Kind = (True, "silu")
UNKNOWN_KIND: Kind = (None, None)


class Variant(Struct, frozen=True):
    name: str
    title: str
    gated: bool
    activation: str

    @property
    def matrices(self) -> int:
        return 3 if self.gated else 2


VARIANTS = {
    variant.name: variant
    for variant in (
        Variant("relu", "ReLU", False, "relu"),
        Variant("relu2", "squared ReLU", False, "relu2"),
        Variant("gelu", "GELU", False, "gelu"),
        Variant("gelu_tanh", "GELU (tanh)", False, "gelu_tanh"),
        Variant("quick_gelu", "quick GELU", False, "quick_gelu"),
        Variant("silu", "SiLU", False, "silu"),
        Variant("swish_beta", "Swish (β)", False, "swish_beta"),
        Variant("glu", "GLU", True, "sigmoid"),
        Variant("bilinear", "bilinear", True, "identity"),
        Variant("reglu", "ReGLU", True, "relu"),
        Variant("reglu2", "squared ReGLU", True, "relu2"),
        Variant("geglu", "GeGLU", True, "gelu"),
        Variant("geglu_tanh", "GeGLU (tanh)", True, "gelu_tanh"),
        Variant("quick_geglu", "quick GeGLU", True, "quick_gelu"),
        Variant("swiglu", "SwiGLU", True, "silu"),
        Variant("swiglu_beta", "SwiGLU (β)", True, "swish_beta"),
    )
}
_BY_KIND: dict[Kind, Variant] = {(each.gated, each.activation): each for each in VARIANTS.values()}


def variant_named(name: str) -> Variant:
    return choose("variant", name, VARIANTS | {"swish": VARIANTS["silu"]})


def variant_of(gated: bool | None, activation: str | None) -> Variant | None:
    """Return the variant with this structure and activation, if both are known and it has one."""
    return _BY_KIND.get((gated, activation))


_KINDS: dict[str, Kind] = {
    **{bare(word): (None, name) for word, name in SPELLINGS.items()},
    **{bare(name): (True, each.activation) for name, each in VARIANTS.items() if each.gated},
    "gated": (True, None),
    **dict.fromkeys(("plain", "standard", "vanilla"), (False, None)),
}


def kind_named(name: str) -> Kind | None:
    """Read swiglu, gated-gelu, nn.SiLU or SwiGLUFFN. An activation alone leaves gating open."""
    word = bare(name.rpartition(".")[2]).removesuffix("()")[:99]
    if word not in _KINDS:
        word = re.sub("^(fast|fused)|(ffn|mlp|feedforward|fused|packed|activation)+$", "", word)
    if word in _KINDS:
        return _KINDS[word]
    gated = _KINDS.get(re.sub("^gated|(glu|gated|andmul)$", "", word, count=1))
    return gated and (True, gated[1])


def tanh_form(kind: Kind, chosen: bool | None) -> Kind:
    """Apply a switch that turns exact GELU into its tanh approximation."""
    gated, activation = kind
    if activation != "gelu" or chosen is False:
        return kind
    return gated, "gelu_tanh" if chosen else None
