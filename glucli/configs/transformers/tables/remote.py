"""Families whose code is in the model's repository. A size that a file omits is unknown."""

from msgspec.structs import replace

from glucli.configs.transformers.config import Config
from glucli.configs.transformers.formulas import fixed, nearest_multiple, times
from glucli.configs.transformers.patterns import GATED, LLAMA, PLAIN
from glucli.configs.transformers.tables.mainstream import DEEPSEEK_V3
from glucli.ffn.sizing import round_up

_SILU = GATED.but(activation=fixed("silu"))
_REFINED_WEB = PLAIN.but(activation=fixed("gelu"), d_ff=times(4), layers="n_layer", biases="bias")
_JINA_GATES = {"geglu": "gelu", "reglu": "relu"}


def _qwen_width(c: Config) -> int:
    return c["intermediate_size" if c.has("intermediate_size") else "ffn_hidden_size"] // 2


def _openelm_width(c: Config) -> int:
    return nearest_multiple(_openelm_multiplier(c) * c["model_dim"], c["ffn_dim_divisor"])


def _openelm_multiplier(c: Config) -> float:
    key, depth = "ffn_multipliers", c["num_transformer_layers"]
    if not isinstance(c.raw(key), list) or c.length(key) != 2 or depth == 1:
        return c.number(c.at(key))
    first, last = c.number(f"{key}.0"), c.number(f"{key}.1")
    return round(first + c.layer * ((last - first) / (depth - 1)), 2)


def _deci_ffn(c: Config, key: str) -> str:
    return f"block_configs.{c.layer}.ffn.{key}"


def _deci_has_ffn(c: Config) -> bool:
    return not (c.flag(_deci_ffn(c, "no_op")) or c.flag(_deci_ffn(c, "replace_with_linear")))


def _deci_width(c: Config) -> int:
    if c.has(_deci_ffn(c, "intermediate_size")):
        return c[_deci_ffn(c, "intermediate_size")]
    return round_up(int(2 * c.number(_deci_ffn(c, "ffn_mult")) * c["hidden_size"] / 3), 256)


def _phi3_small_width(c: Config) -> int:
    if c.has("ff_intermediate_size"):
        return c["ff_intermediate_size"]
    width = c["ff_dim_multiplier"] * (c["hidden_size"] // 3) * 2
    return round_up(width, 256) if c.flag("gegelu_pad_to_256") else width


def _jina_is_gated(c: Config) -> bool:
    return c.text("feed_forward_type") in _JINA_GATES


_FAMILIES = {
    "RefinedWeb": _REFINED_WEB,
    "RefinedWebModel": _REFINED_WEB,
    "baichuan": GATED,
    "chatglm": _SILU.but(d_ff="ffn_hidden_size", layers="num_layers", biases="add_bias_linear"),
    "internlm": GATED,
    "internlm2": GATED,
    "jina_bert": PLAIN.but(
        gated=_jina_is_gated,
        activation=lambda c: (
            _JINA_GATES.get(c.text("feed_forward_type")) or c.activation("hidden_act")
        ),
        biases=frozenset({"down"}),
    )
    .given(feed_forward_type="original")
    .doubting(
        "copies of Jina's code differ on a plain FFN's biases", lambda c: not _jina_is_gated(c)
    ),
    "kimi_k2": DEEPSEEK_V3,
    "minicpm": GATED.doubting(
        "the experts of this MiniCPM are not counted", lambda c: c.count("num_experts") > 1
    ),
    "nemotron-nas": LLAMA.but(where=_deci_has_ffn, d_ff=_deci_width),
    "openelm": GATED.but(gated="ffn_with_glu", activation="activation_fn_name", d_ff=_openelm_width)
    .but(d_model="model_dim", layers="num_transformer_layers")
    .given(ffn_with_glu=True, activation_fn_name="swish", ffn_dim_divisor=256),
    "phi3small": GATED.but(activation=fixed("gegelu"), d_ff=_phi3_small_width, biases=True).given(
        gegelu_pad_to_256=True
    ),
    "qwen": _SILU.but(d_ff=_qwen_width, biases=lambda c: not c.flag("no_bias"))
    .given(no_bias=True)
    .aliased(n_embd="hidden_size", n_layer="num_hidden_layers"),
}
FAMILIES = {name: replace(family, remote=True) for name, family in _FAMILIES.items()}
