"""The tensor types of ggml, as GGUF files number them, and how llama.cpp chooses among them."""

from collections.abc import Callable

from msgspec import Struct

GGML_TYPES = {
    # id: name, values in a block, bytes in a block
    0: ("F32", 1, 4),
    1: ("F16", 1, 2),
    2: ("Q4_0", 32, 18),
    3: ("Q4_1", 32, 20),
    6: ("Q5_0", 32, 22),
    7: ("Q5_1", 32, 24),
    8: ("Q8_0", 32, 34),
    9: ("Q8_1", 32, 36),
    10: ("Q2_K", 256, 84),
    11: ("Q3_K", 256, 110),
    12: ("Q4_K", 256, 144),
    13: ("Q5_K", 256, 176),
    14: ("Q6_K", 256, 210),
    15: ("Q8_K", 256, 292),
    16: ("IQ2_XXS", 256, 66),
    17: ("IQ2_XS", 256, 74),
    18: ("IQ3_XXS", 256, 98),
    19: ("IQ1_S", 256, 50),
    20: ("IQ4_NL", 32, 18),
    21: ("IQ3_S", 256, 110),
    22: ("IQ2_S", 256, 82),
    23: ("IQ4_XS", 256, 136),
    24: ("I8", 1, 1),
    25: ("I16", 1, 2),
    26: ("I32", 1, 4),
    27: ("I64", 1, 8),
    28: ("F64", 1, 8),
    29: ("IQ1_M", 256, 56),
    30: ("BF16", 1, 2),
    34: ("TQ1_0", 256, 54),
    35: ("TQ2_0", 256, 66),
    39: ("MXFP4", 32, 17),
    40: ("NVFP4", 64, 36),
    41: ("Q1_0", 128, 18),
    42: ("Q2_0", 64, 18),
    43: ("F8_E4M3", 1, 1),
}
BLOCKS = {name: block for name, block, _ in GGML_TYPES.values()}
BITS = {name: 8 * size / block for name, block, size in GGML_TYPES.values()}

_LARGER = {"Q2_K": "Q4_0", "Q3_K": "Q4_0", "Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}
_LARGER |= dict.fromkeys(("Q2_0", "TQ1_0", "TQ2_0"), "Q4_0")


def fallback_type(dtype: str, row: int) -> str | None:
    """Return what llama.cpp stores in place of a type whose blocks don't fill a row, if known."""
    if row % 32:
        return "F16"
    return _LARGER.get(dtype, "IQ4_NL" if dtype.startswith("IQ") else None)


class Preset(Struct, frozen=True):
    """A mix of types that llama-quantize names, made without an importance matrix."""

    base: str
    """The type of gate and up."""
    down: Callable[[int, int], str]
    """From a layer and the number of layers, to the type of its down matrix."""


def _favoured(layer: int, depth: int) -> bool:
    return layer < depth // 8 or layer >= 7 * depth // 8 or (layer - depth // 8) % 3 == 2


PRESETS = {
    "Q2_K": Preset("Q2_K", lambda i, n: "Q3_K"),
    "Q2_K_S": Preset("Q2_K", lambda i, n: "Q4_K" if i < n // 8 else "Q2_K"),
    "Q3_K_S": Preset("Q3_K", lambda i, n: "Q3_K"),
    "Q3_K_M": Preset("Q3_K", lambda i, n: "Q5_K" if i < n // 16 else "Q4_K"),
    "Q3_K_L": Preset("Q3_K", lambda i, n: "Q5_K"),
    "Q4_K_S": Preset("Q4_K", lambda i, n: "Q5_K" if i < n // 8 else "Q4_K"),
    "Q4_K_M": Preset("Q4_K", lambda i, n: "Q6_K" if _favoured(i, n) else "Q4_K"),
    "Q5_K_S": Preset("Q5_K", lambda i, n: "Q5_K"),
    "Q5_K_M": Preset("Q5_K", lambda i, n: "Q6_K" if _favoured(i, n) else "Q5_K"),
    "IQ4_XS": Preset("IQ4_XS", lambda i, n: "Q5_K" if i < n // 8 else "IQ4_XS"),
}
