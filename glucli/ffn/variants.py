"""The named kinds of FFN: an activation, in a plain or a gated structure."""

from msgspec import Struct

from glucli.errors import choose


class Variant(Struct, frozen=True):
    name: str
    title: str
    gated: bool
    activation: str
    saved_widths: int
    """How many [F] vectors eager PyTorch keeps per token for the backward pass."""

    @property
    def matrices(self) -> int:
        return 3 if self.gated else 2


# ReLU, sigmoid and identity differentiate from their output; the others also keep their input,
# and a scaled sigmoid (quick GELU, Swish) keeps that sigmoid too.
VARIANTS = {
    variant.name: variant
    for variant in (
        Variant("relu", "ReLU", False, "relu", 1),
        Variant("relu2", "squared ReLU", False, "relu2", 2),
        Variant("gelu", "GELU", False, "gelu", 2),
        Variant("gelu_tanh", "GELU (tanh)", False, "gelu_tanh", 2),
        Variant("quick_gelu", "quick GELU", False, "quick_gelu", 3),
        Variant("silu", "SiLU", False, "silu", 2),
        Variant("swish", "Swish", False, "swish", 3),
        Variant("glu", "GLU", True, "sigmoid", 3),
        Variant("bilinear", "bilinear", True, "identity", 3),
        Variant("reglu", "ReGLU", True, "relu", 3),
        Variant("reglu2", "squared ReGLU", True, "relu2", 4),
        Variant("geglu", "GeGLU", True, "gelu", 4),
        Variant("geglu_tanh", "GeGLU (tanh)", True, "gelu_tanh", 4),
        Variant("quick_geglu", "quick GeGLU", True, "quick_gelu", 5),
        Variant("swiglu", "SwiGLU", True, "silu", 4),
        Variant("swiglu_beta", "SwiGLU (β)", True, "swish", 5),
    )
}
_BY_STRUCTURE = {(variant.gated, variant.activation): variant for variant in VARIANTS.values()}


def variant_named(name: str) -> Variant:
    return choose("variant", name, VARIANTS)


def variant_of(gated: bool | None, activation: str | None) -> Variant | None:
    """Return the variant with this structure and activation, if both are known and it has one."""
    if gated is None or activation is None:
        return None
    return _BY_STRUCTURE.get((gated, activation))
