"""The named kinds of FFN: an activation, in a plain or a gated structure."""

from msgspec import Struct

from glucli.errors import choose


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
        Variant("swish", "Swish", False, "swish"),
        Variant("glu", "GLU", True, "sigmoid"),
        Variant("bilinear", "bilinear", True, "identity"),
        Variant("reglu", "ReGLU", True, "relu"),
        Variant("reglu2", "squared ReGLU", True, "relu2"),
        Variant("geglu", "GeGLU", True, "gelu"),
        Variant("geglu_tanh", "GeGLU (tanh)", True, "gelu_tanh"),
        Variant("quick_geglu", "quick GeGLU", True, "quick_gelu"),
        Variant("swiglu", "SwiGLU", True, "silu"),
        Variant("swiglu_beta", "SwiGLU (β)", True, "swish"),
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
