"""The families of flash-linear-attention, from fla/models and fla/modules/mlp.py at bc3b101d."""

from msgspec.structs import replace

from glucli.configs.transformers.config import Config
from glucli.configs.transformers.family import Family, alike
from glucli.configs.transformers.patterns import GATED
from glucli.ffn.sizing import round_up

# Other code uses names such as `transformer` and `retnet` too, but not beside these keys.
_MARKS = ("hidden_ratio", "fuse_cross_entropy", "fuse_norm", "fuse_swiglu", "attn_mode")


def _by_ratio(c: Config) -> int:
    ratio = c.number("hidden_ratio") if c.has("hidden_ratio") else 4
    return round_up(int(c["hidden_size"] * ratio * 2 / 3), 256)


def _rwkv7_width(c: Config) -> int:
    ratio = c.number("hidden_ratio") if c.has("hidden_ratio") else 4
    return c.get("intermediate_size") or round_up(int(c["hidden_size"] * ratio), 32)


_FLA = (
    GATED.but(
        activation=lambda c: c.choice("hidden_act", {"swish": "silu", "powlu": "powlu"}),
        d_ff=lambda c: c.get("intermediate_size") or _by_ratio(c),
    )
    .sized(2048, None, 24)
    .given(hidden_act="swish", hidden_ratio=4, powglu_power=None)
)
_RWKV7 = _FLA.but(
    gated=False,
    activation=lambda c: c.choice("hidden_act", {"sqrelu": "relu2", "relu": "relu"}),
    d_ff=_rwkv7_width,
)
_FAMILIES: dict[str, Family] = {
    **alike(_FLA, "abc", "delta_net", "deltaformer", "forgetting_transformer", "gla", "gsa"),
    **alike(_FLA, "hgrn", "hgrn2", "kda", "lightnet", "mesa_net", "mla", "moba", "mom", "nsa"),
    **alike(_FLA, "parallax", "precond_kda", "raven", "transformer", "wall_transformer"),
    **alike(
        _FLA.given(num_hidden_layers=21),
        *("comba", "gated_deltanet", "gated_deltaproduct", "precond_gated_deltanet"),
    ),
    "linear_attn": replace(_FLA, class_stem="LinearAttention"),
    "path_attn": replace(_FLA, class_stem="PaTHAttention"),
    "retnet": _FLA.given(hidden_ratio=2),
    "rwkv7": _RWKV7.given(hidden_act="sqrelu"),
    # Its intermediate_size is the Mamba mixer's.
    "samba": _FLA.but(d_ff=_by_ratio).sized(2304, None, 18, intermediate_size=None),
}
FAMILIES = {name: replace(each, remote=True, marks=_MARKS) for name, each in _FAMILIES.items()}
