"""Families whose code is in the model's repository. A size that a file omits is unknown."""

from msgspec.structs import replace

from glucli.configs.transformers.composites import composed
from glucli.configs.transformers.config import Config
from glucli.configs.transformers.experts import AFTER_FIRST_K, clamped_swiglu
from glucli.configs.transformers.family import alike
from glucli.configs.transformers.formulas import (
    either,
    fixed,
    half,
    nearest_multiple,
    product,
    times,
)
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


def _kimi_activation(c: Config) -> str:
    """SiTU soft-caps both halves with a tanh."""
    return "situ" if c.text("hidden_act") == "situ" else c.activation("hidden_act")


def _kimi_is_sparse(c: Config) -> bool:
    return AFTER_FIRST_K(c) and c.layer % c["moe_layer_freq"] == 0


def _minimax_is_sparse(c: Config) -> bool:
    return bool(c.count(c.at("moe_layer_freq"))) if c.has("moe_layer_freq") else AFTER_FIRST_K(c)


_KIMI_K3 = (
    GATED.but(activation=_kimi_activation)
    .routed("num_experts", "num_experts_per_token", _kimi_is_sparse, d_ff="moe_intermediate_size")
    .shared(product("moe_intermediate_size", "num_shared_experts"))
    .but("routed", d_model=either("routed_expert_hidden_size", "hidden_size"))
    .given(moe_layer_freq=1, activation_situ_beta=None, activation_situ_linear_beta=None)
    .given(moe_renormalize=None, num_expert_group=None)
)
_KIMI_K3_VISION = (
    PLAIN.but(d_model="vt_hidden_size", d_ff="vt_intermediate_size", layers="vt_num_hidden_layers")
    .but(activation="activation_func", biases="linear_bias", kind="vision")
    .given(activation_func="gelu_pytorch_tanh", linear_bias=True, mlp_type=None)
)
_MINIMAX_M3 = (
    GATED.but(activation=clamped_swiglu)
    .routed("num_local_experts", "num_experts_per_tok", _minimax_is_sparse)
    .shared(product("shared_intermediate_size", "n_shared_experts"))
    .but("dense", d_ff="dense_intermediate_size")
    .given(n_shared_experts=1, swiglu_alpha=1.702, swiglu_limit=7.0)
)
# Its code fixes this tower, which no key describes.
_MOLMO_VISION: dict[str, object] = {"kind": "vision", "gated": False, "biases": True, "layers": 23}
_MOLMO_VISION |= {"activation": fixed("quick_gelu"), "d_model": 1024, "d_ff": 4096}

_FAMILIES = {
    **alike(replace(_REFINED_WEB, class_stem="RW"), "RefinedWeb", "RefinedWebModel"),
    "baichuan": GATED,
    "chatglm": _SILU.but(d_ff="ffn_hidden_size", layers="num_layers", biases="add_bias_linear"),
    **alike(GATED.given(bias=None), "internlm", "internlm2"),  # Their bias is attention's.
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
    "kimi_k2": replace(DEEPSEEK_V3, class_stem="DeepseekV3"),
    "kimi_k3": composed(text_config=_KIMI_K3, vision_config=_KIMI_K3_VISION),
    "minicpm": GATED.routed(
        "num_experts", "num_experts_per_tok", lambda c: c.count("num_experts") > 0
    ),
    "minimax_m3": _MINIMAX_M3,
    "molmo": _SILU.but(d_ff=half("intermediate_size")).plus(**_MOLMO_VISION),
    "nemotron-nas": replace(LLAMA.but(where=_deci_has_ffn, d_ff=_deci_width), class_stem="DeciLM"),
    "openelm": GATED.but(gated="ffn_with_glu", activation="activation_fn_name", d_ff=_openelm_width)
    .but(d_model="model_dim", layers="num_transformer_layers")
    .given(ffn_with_glu=True, activation_fn_name="swish", ffn_dim_divisor=256),
    "phi3small": GATED.but(activation=fixed("gegelu"), d_ff=_phi3_small_width, biases=True).given(
        gegelu_pad_to_256=True, gegelu_limit=None, ff_dim_multiplier=None, hidden_act=None
    ),
    "qwen": _SILU.but(d_ff=_qwen_width, biases=lambda c: not c.flag("no_bias"))
    .given(no_bias=True)
    .aliased(n_embd="hidden_size", n_layer="num_hidden_layers"),
}
FAMILIES = {name: replace(family, remote=True) for name, family in _FAMILIES.items()}
