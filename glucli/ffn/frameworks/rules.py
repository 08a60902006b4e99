"""What each framework builds from what a config says: widths, and names of activations.

The config readers go from keys to a unit and `glu size --framework` goes back, both through
here. Formulas keep their framework's order of operations, since truncation depends on it.
"""

from collections.abc import Iterator, Mapping

from glucli.ffn.sizing import DEFAULT_MULTIPLE, gated_width, round_up
from glucli.ffn.variants import SWIGLU, Kind

NEOX_KINDS: Mapping[str, Kind] = {
    "gelu": (False, "gelu"),
    "relu": (False, "relu"),
    "silu": (False, "silu"),
    "swish": (False, "silu"),
    "mish": (False, "mish"),
    "softsign": (False, "softsign"),
    "swiglu": SWIGLU,
    "geglu": (True, "gelu"),
    "reglu": (True, "relu"),
    "glu": (True, "sigmoid"),
    "bilinear": (True, "identity"),
}
MEGATRON_KINDS: Mapping[str, Kind] = {
    "--swiglu": SWIGLU,
    "--quick-geglu": (True, "quick_gelu"),
    "--squared-relu": (False, "relu2"),
}
NEMO_KINDS: Mapping[str, Kind] = {
    "gelu": (False, "gelu"),
    "approx-gelu": (False, "gelu_tanh"),
    "squared-relu": (False, "relu2"),
    "geglu": (True, "gelu"),
    "reglu": (True, "relu"),
    "swiglu": SWIGLU,
    "fast-geglu": (True, "gelu"),
    "fast-reglu": (True, "relu"),
    "fast-swiglu": SWIGLU,
}
LITGPT_KINDS: Mapping[str, Kind] = {
    "GptNeoxMLP": (False, "gelu"),
    "LLaMAMLP": SWIGLU,
    "GemmaMLP": (True, "gelu"),
    "LLaMAMoE": SWIGLU,
}
OLMO_KINDS: Mapping[str, Kind] = {
    "swiglu": SWIGLU,
    "gelu": (False, "gelu"),
    "relu": (False, "relu"),
}
MAXTEXT_ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu_tanh",  # Flax's default form.
    "relu": "relu",
    "sigmoid": "sigmoid",
    "linear": "identity",
}


def tanh_form(kind: Kind, chosen: bool | None) -> Kind:
    """Apply a switch that turns exact GELU into its tanh approximation."""
    gated, activation = kind
    if activation != "gelu" or chosen is False:
        return kind
    return gated, "gelu_tanh" if chosen else None


def megatron_swiglu_width(d_model: int, multiple_of: int = 64) -> int:
    """Return 8d/3 rounded down, where everyone else rounds up."""
    return int((4 * d_model * 2 / 3) / multiple_of) * multiple_of


def llama4_expert_width(
    d_model: int, expansion: float, scale: float, capacity_factor: float, multiple_of: int
) -> int:
    """Return Meta's width, cut so that the experts that run cost one dense FFN together."""
    dense = int(scale * int(2 * int(expansion * d_model) / 3))
    return round_up(int(dense / (capacity_factor + 1)), multiple_of)


def maxtext_scales(global_parameter_scale: int) -> tuple[int, int, int]:
    """Return the factors on d_model, d_ff and layers. Each doubling goes to the next in turn."""
    rounds, rest = divmod(global_parameter_scale.bit_length() - 1, 3)
    return 1 << (rounds + (rest > 1)), 1 << (rounds + (rest > 0)), 1 << rounds


def neox_widths(written: int, gated: bool, multiple_of: int) -> tuple[int, int]:
    """Return the widths that leave GPT-NeoX's first projection and enter its second.

    They are rounded apart, and the model can't run unless they agree.
    """
    if not gated:
        return round_up(written, 2 * multiple_of), round_up(written, multiple_of)
    fused = int(written * 2 / 3)
    return round_up(fused, 2 * multiple_of) // 2, round_up(fused // 2, multiple_of)


def neox_written(d_ff: int, gated: bool) -> int:
    """Return the intermediate_size from which GPT-NeoX builds `d_ff`."""
    return 3 * d_ff if gated else d_ff


def olmo_width(written: int, gated: bool) -> int:
    return written // 2 if gated else written


def olmo_written(d_ff: int, gated: bool) -> int:
    """Return the mlp_hidden_size from which OLMo builds `d_ff`: gate and up together."""
    return 2 * d_ff if gated else d_ff


def meta_keys(d_model: int, d_ff: int, multiple_of: int = DEFAULT_MULTIPLE) -> tuple[int, float]:
    """Return a multiple_of and the shortest ffn_dim_multiplier from which Meta builds `d_ff`."""
    power_of_two = d_ff & -d_ff
    multiples = [multiple_of] if d_ff % multiple_of == 0 else [min(power_of_two, DEFAULT_MULTIPLE)]
    multiples += [larger for larger in (512, 1024) if larger <= power_of_two]
    scales = (1.0, *_decimals_near(d_ff / (8 * d_model // 3)))
    return next(
        (multiple, scale)
        for scale in scales
        for multiple in multiples
        if gated_width(d_model, scale=scale, multiple_of=multiple) == d_ff
    )


def ratio_for(d_model: int, d_ff: int) -> float:
    """Return a short ratio that gives `d_ff` as int(d_model * ratio), the exact one if short."""
    exact = d_ff / d_model
    candidates = (round(exact, 6), *_decimals_near(exact))
    ratio = next(ratio for ratio in candidates if int(d_model * ratio) == d_ff)
    return int(ratio) if ratio.is_integer() else ratio


def _decimals_near(value: float) -> Iterator[float]:
    for digits in range(1, 14):
        for nudge in (0, -1, 1):
            yield round(value + nudge * 10**-digits, digits)
