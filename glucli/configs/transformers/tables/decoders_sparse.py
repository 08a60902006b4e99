"""Mixtures of experts in the manner of Mixtral and Qwen."""

from glucli.configs.transformers.config import Config
from glucli.configs.transformers.experts import (
    AFTER_FIRST_K,
    MIXTRAL,
    QWEN_MOE,
    QWEN_SHARED,
    biased_when_empty,
    clamped_swiglu,
    from_layer,
    narrow_experts,
    typed,
    with_mtp,
)
from glucli.configs.transformers.family import Family
from glucli.configs.transformers.formulas import after, count, either, fixed, product
from glucli.configs.transformers.patterns import GATED, LLAMA
from glucli.configs.transformers.tables.mainstream import GPT_OSS

_SHARED = "shared_expert_intermediate_size"
_ALL_SHARED = narrow_experts().shared(_SHARED).given(shared_expert_intermediate_size=512)
_QWEN_MTP = _ALL_SHARED.sized(2048, None, 40).predicting("mtp_num_hidden_layers", appended=False)
_MIXTRAL = MIXTRAL.aliased(num_experts="num_local_experts")
_OLMOE = GATED.routed("num_experts", "num_experts_per_tok").aliased(num_local_experts="num_experts")
_GRANITE = MIXTRAL.sized(4096, 11008, 32).with_experts(8, 2)
_GRANITE_SHARED = _GRANITE.shared(count("shared_intermediate_size"))
_WIDE_SHARED = product("moe_intermediate_size", "num_shared_experts")
_ERNIE_KEYS = {"num_experts": "moe_num_experts", "num_experts_per_tok": "moe_k"}


def _ernie_is_sparse(c: Config) -> bool:
    last = c.raw("moe_layer_end_index")
    within = last == -1 or c.layer <= c.count("moe_layer_end_index")
    due = (c.layer + 1) % c["moe_layer_interval"] == 0
    return due and within and c.layer >= c.count("moe_layer_start_index")


def _ernie(family: Family, expert_width: str) -> Family:
    return (
        family.but("dense", biases="use_bias")
        .shared(product(expert_width, "moe_num_shared_experts"), biases="use_bias")
        .sized(2560, 12288, 28, moe_num_experts=64, moe_k=6, moe_num_shared_experts=2)
        .aliased(**_ERNIE_KEYS)
    )


def _ernie_vl() -> Family:
    """Text and image tokens each have a bank of experts."""
    sparse, text, image = typed(from_layer(1)), "moe_intermediate_size.0", "moe_intermediate_size.1"
    family = GATED.routed("moe_num_experts", "moe_k", sparse, d_ff=text)
    family = family.routed("moe_num_experts", "moe_k", sparse, d_ff=image)
    return _ernie(family, text).given(moe_intermediate_size=(1536, 512))


def _llama4_is_sparse(c: Config) -> bool:
    if c.has("moe_layers"):
        return c.lists_layer("moe_layers")
    return (c.layer + 1) % c["interleave_moe_layer_step"] == 0


def _minimax_is_sparse(c: Config) -> bool:
    return not c.has("moe_layer_freq") or bool(c.raw(c.at("moe_layer_freq")))


def _is_unlisted(c: Config) -> bool:
    """Whether `mlp_only_layers` leaves this layer out. Null lists the first two."""
    return not c.lists_layer("mlp_only_layers") if c.has("mlp_only_layers") else c.layer >= 2


def _flint_is_sparse(c: Config) -> bool:
    due = (c.layer + 1) % c["decoder_sparse_step"] == 0
    return due and c.count("num_experts") > 0 and _is_unlisted(c)


def _dbrx_activation(c: Config) -> str:
    key = "ffn_config.ffn_act_fn.name"
    return c.activation(key) if c.has(key) else "silu"


FAMILIES = {
    "afmoe": narrow_experts(after("num_dense_layers"))
    .shared(_WIDE_SHARED)
    .sized(2048, 6144, 32)
    .with_experts(64, 6, 1408, num_dense_layers=1, num_shared_experts=2),
    "aria_text": biased_when_empty(LLAMA, "moe_num_shared_experts")
    .routed("moe_num_experts", "moe_topk")
    .shared(product("intermediate_size", "moe_num_shared_experts"))
    .but("routed", activation=fixed("silu"), biases=False)
    .sized(4096, 4096, 32)
    .with_experts(8, 2, moe_num_shared_experts=2),
    "beam": narrow_experts(typed(from_layer(3))).sized(5120, 20480, 52).with_experts(256, 8, 2560),
    "cohere2_moe": GATED.routed("num_experts", "num_experts_per_tok", typed(AFTER_FIRST_K))
    .shared(product("intermediate_size", "num_shared_experts"))
    .sized(8192, 22528, 40)
    .with_experts(8, 2)
    .but("dense", d_ff=either("prefix_dense_intermediate_size", "intermediate_size")),
    "dbrx": GATED.but(d_model="d_model", d_ff="ffn_config.ffn_hidden_size", layers="n_layers")
    .but(activation=_dbrx_activation)
    .routed("ffn_config.moe_num_experts", "ffn_config.moe_top_k")
    .sized(2048, 3584, 24)
    .with_experts(4, 1)
    .aliased(num_hidden_layers="n_layers"),
    "ergo": narrow_experts(typed(after("num_dense_blocks")))
    .shared("shared_intermediate_size")
    .but(gated=False, activation=fixed("relu2"))
    .but("dense", d_ff="first_dense_intermediate_size")
    .sized(8192, 32768, 64)
    .with_experts(256, 8, 4096, num_dense_blocks=1, shared_intermediate_size=8192),
    "ernie4_5_moe": with_mtp(
        _ernie(
            GATED.routed(
                "moe_num_experts", "moe_k", _ernie_is_sparse, d_ff="moe_intermediate_size"
            ),
            "moe_intermediate_size",
        ),
        dense=True,
        appended=False,
    )
    .given(moe_intermediate_size=1536, moe_layer_interval=1)
    .given(moe_layer_start_index=1, moe_layer_end_index=-1),
    "ernie4_5_vl_moe_text": _ernie_vl(),
    "exaone_moe": narrow_experts(typed(AFTER_FIRST_K))
    .shared(_WIDE_SHARED)
    .sized(4096, 16384, 32)
    .with_experts(64, 8, 1024, first_k_dense_replace=1, num_shared_experts=1),
    "flex_olmo": _OLMOE.sized(4096, 11008, 32).with_experts(7, 5),
    "flint": narrow_experts(_flint_is_sparse)
    .shared(_SHARED)
    .sized(2048, 6144, 49)
    .with_experts(256, 6, 512, decoder_sparse_step=1, shared_expert_intermediate_size=1024),
    "granitemoe": _GRANITE,
    "granitemoe_swa": _GRANITE_SHARED,
    "granitemoeshared": _GRANITE_SHARED,
    "hunyuan_v1_moe": GATED.routed(lambda c: c[c.at("num_experts")], lambda c: c[c.at("moe_topk")])
    .shared("intermediate_size")
    .sized(4096, 11008, 32, num_experts=1, moe_topk=1)
    .aliased(num_local_experts="num_experts", num_experts_per_tok="moe_topk"),
    "hy_v3": narrow_experts(typed(from_layer(1)))
    .shared(lambda c: _WIDE_SHARED(c) or c["intermediate_size"], biases="mlp_bias")
    .but("dense", biases="mlp_bias")
    .sized(4096, 13312, 80)
    .with_experts(192, 8, 1536, num_shared_experts=1)
    .aliased(num_local_experts="num_experts"),
    "jetmoe": MIXTRAL.but(activation="activation_function")
    .sized(2048, 5632, 12, activation_function="silu")
    .with_experts(8, 2),
    "kolibri1": _ALL_SHARED.sized(2560, None, 50)
    .with_experts(384, 6, 512)
    .aliased(num_local_experts="num_experts"),
    "kolibri1_1": narrow_experts(_is_unlisted)
    .shared(_SHARED)
    .but("dense", d_ff="mlp_only_intermediate_size")
    .sized(2560, 3584, 50)
    .with_experts(384, 6, 512, shared_expert_intermediate_size=512)
    .aliased(num_local_experts="num_experts"),
    "laguna": narrow_experts(typed(from_layer(1)))
    .shared(_SHARED)
    .sized(2048, 8192, 40)
    .with_experts(256, 8, 512, shared_expert_intermediate_size=512),
    "lara_mini": _ALL_SHARED.sized(1024, None, 34).with_experts(128, 4, 512),
    "lfm2_moe": narrow_experts(after("num_dense_layers"))
    .but(activation=fixed("silu"))
    .sized(2048, 7168, 32)
    .with_experts(32, 4, 1792, num_dense_layers=2),
    "llama4_text": GATED.routed("num_local_experts", "num_experts_per_tok", _llama4_is_sparse)
    .shared("intermediate_size")
    .but("dense", d_ff="intermediate_size_mlp")
    .sized(5120, 16384, 48)
    .with_experts(16, 1, 8192, interleave_moe_layer_step=1),
    "mellum": with_mtp(narrow_experts(typed(True)))
    .sized(2304, 7168, 28)
    .with_experts(64, 8, 896)
    .aliased(num_local_experts="num_experts"),
    "minimax": _MIXTRAL.sized(4096, 14336, 32).with_experts(8, 2),
    "minimax_m2": _MIXTRAL.sized(3072, 1536, 62).with_experts(256, 8),
    "minimax_m3_vl_text": GATED.but(activation=clamped_swiglu)
    .routed("num_local_experts", "num_experts_per_tok", typed(_minimax_is_sparse))
    .shared("shared_intermediate_size")
    .but("dense", d_ff="dense_intermediate_size")
    .sized(6144, 12288, 60)
    .with_experts(128, 4, 3072)
    .given(shared_intermediate_size=3072, swiglu_alpha=1.702, swiglu_limit=7.0)
    .aliased(num_experts="num_local_experts"),
    "muse_spark_text": narrow_experts(typed(True), "num_local_experts")
    .but("routed", d_model="moe_hidden_size")
    .sized(8192, 16384, 62)
    .with_experts(256, 8, 4096, moe_hidden_size=4096),
    "olmoe": _OLMOE.sized(2048, 2048, 16).with_experts(64, 8),
    "openai_privacy_filter": GPT_OSS.sized(640, 640, 8),
    "phimoe": GATED.routed("num_local_experts", 2).sized(4096, 6400, 32).with_experts(16, None),
    "qwen3_5_moe_text": _QWEN_MTP.with_experts(256, 8, 512),
    "qwen3_next": QWEN_SHARED.sized(2048, 5632, 48).with_experts(
        512, 10, 512, shared_expert_intermediate_size=512
    ),
    "qwen3_omni_moe_talker_text": narrow_experts()
    .shared(_SHARED)
    .sized(1024, 2048, 20)
    .with_experts(128, 8, 384)
    .aliased(num_local_experts="num_experts"),
    "qwen3_omni_moe_text": QWEN_MOE.sized(2048, 18944, 28).with_experts(128, 8, 768),
    "qwen3_vl_moe_text": QWEN_MOE.sized(2048, 5632, 24)
    .with_experts(60, 4, 1408)
    .aliased(num_local_experts="num_experts"),
    "qwen4_exp_text": _QWEN_MTP.with_experts(512, 10, 512),
    "qwen4_moe_text": _QWEN_MTP.with_experts(512, 10, 512).aliased(
        num_mtp_layers="mtp_num_hidden_layers"
    ),
    "zaya": narrow_experts().sized(2048, None, 40).with_experts(16, 1, 2048),
}
