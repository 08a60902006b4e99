"""Mixtures of experts that descend from DeepSeek's."""

from collections.abc import Callable
from functools import lru_cache

from glucli.configs.transformers.config import Config
from glucli.configs.transformers.experts import (
    AFTER_FIRST_K,
    DEEPSEEK,
    deepseek,
    from_layer,
    narrow_experts,
    typed,
    with_mtp,
)
from glucli.configs.transformers.formulas import after, clamped, fixed, product
from glucli.configs.transformers.patterns import GATED
from glucli.configs.transformers.tables.mainstream import DEEPSEEK_V2


def _is_spaced(c: Config) -> bool:
    """Follow `moe_layer_freq`, a period or a list of switches, after the dense layers."""
    key = c.at("moe_layer_freq")
    due = c.layer % c[key] == 0 if key == "moe_layer_freq" else bool(c.raw(key))
    return due and AFTER_FIRST_K(c)


def _capped(limits: str, activation: Callable[[Config], str]) -> Callable[[Config], str]:
    """Clamp after the activation, in the layers where a list of limits is not zero."""

    def name(c: Config) -> str:
        capped = c.has(limits) and c.raw(f"{limits}.{c.layer}")
        return f"capped_{activation(c)}" if capped else activation(c)

    return name


def _hidden_act(c: Config) -> str:
    return c.activation("hidden_act")


@lru_cache(maxsize=1)
def _comma_separated(text: str) -> frozenset[str]:
    return frozenset(text.replace(" ", "").split(","))


def _step_is_sparse(c: Config) -> bool:
    listed = c.raw("moe_layers_enum")
    if isinstance(listed, str):
        return str(c.layer) in _comma_separated(listed)
    if listed is not None:
        return c.lists_layer("moe_layers_enum")
    return bool(c.raw(c.at("moe_layer_freq"))) if c.has("moe_layer_freq") else c.layer >= 3


def _inkling_width(key: str, in_older_files: str) -> Callable[[Config], int]:
    return lambda c: c[in_older_files if c.has("dense_intermediate_size") else key]


def _inkling_uses(c: Config) -> int:
    def setting(key: str, nested: str) -> int:
        return c.get(f"loop_config.{nested}") or c[key]

    start = setting("loop_layer_index_start", "core_start")
    looped = start <= c.layer < setting("loop_layer_index_end", "core_end")
    return setting("loop_num_passes", "num_passes") if looped else 1


_TYPED_SPARSE = typed(AFTER_FIRST_K)
_DEEPSEEK_OCR = DEEPSEEK_V2.but(where=_TYPED_SPARSE).but(
    "dense", where=lambda c: not _TYPED_SPARSE(c)
)
_TYPED = deepseek(_TYPED_SPARSE)
_ONE_DENSE = deepseek(typed(from_layer(1)))
_SPACED = deepseek(typed(_is_spaced)).given(moe_layer_freq=1)
_DSA = with_mtp(_TYPED).given(first_k_dense_replace=3).aliased(num_experts="n_routed_experts")
_GLM = DEEPSEEK.sized(4096, 10944, 46).with_experts(128, 8, 1408)
_KIMI = deepseek(_TYPED_SPARSE, "num_local_experts", "num_experts").aliased(
    num_experts_per_token="num_experts_per_tok",
    num_shared_experts="n_shared_experts",
    num_expert_group="n_group",
    moe_renormalize="norm_topk_prob",
)
_SARVAM = with_mtp(DEEPSEEK).aliased(
    num_experts="n_routed_experts", num_shared_experts="n_shared_experts"
)
_HY4 = _ONE_DENSE.but("routed", activation=fixed("clamped_silu"))
_UNSHARED = narrow_experts(experts="n_routed_experts").aliased(num_local_experts="n_routed_experts")
_ONE_WIDTH = _UNSHARED.aliased(intermediate_size="moe_intermediate_size")
_INKLING2 = _ONE_WIDTH.but(activation=fixed("softcapped_swiglu")).aliased(
    routed_scaling_factor="route_scale"
)
_INKLING_EXPERT = _inkling_width("moe_intermediate_size", "intermediate_size")

FAMILIES = {
    "axk1": _SPACED.sized(7168, 18432, 61).with_experts(192, 8, 2048),
    "axk2": _SPACED.sized(2048, 5120, 48).with_experts(128, 8, 512),
    "bailing_hybrid": with_mtp(_KIMI)
    .sized(2560, 6144, 42)
    .with_experts(512, 8, 768)
    .but("routed", activation=_capped("expert_swiglu_limit_list", _hidden_act))
    .but("shared", activation=_capped("share_expert_swiglu_limit_list", _hidden_act))
    .given(first_k_dense_replace=2)
    .aliased(swiglu_limits="expert_swiglu_limit_list")
    .aliased(swiglu_limits_shared="share_expert_swiglu_limit_list"),
    "deepseek_ocr2_text": _DEEPSEEK_OCR,
    "deepseek_v32": _DSA.sized(7168, 18432, 61).with_experts(256, 8, 2048),
    "deepseek_v4": with_mtp(
        _ONE_WIDTH.shared("moe_intermediate_size", biases="mlp_bias"), appended=False
    )
    .but(activation=clamped)
    .sized(4096, None, 43)
    .with_experts(256, 6, 2048),
    "dots1": DEEPSEEK.sized(4608, 10944, 62).with_experts(
        None, None, 1408, first_k_dense_replace=0, n_shared_experts=None
    ),
    "dots3_note_text": _SPACED.sized(5120, 13824, 46)
    .with_experts(256, 8, 1536)
    .but("shared", d_ff=product("shared_experts_intermediate_size", "n_shared_experts"))
    .given(shared_experts_intermediate_size=1536)
    .aliased(moe_shared_expert_intermediate_size="shared_experts_intermediate_size"),
    "glm4_moe": with_mtp(_GLM),
    "glm4_moe_lite": with_mtp(_ONE_DENSE).sized(2048, 10240, 47).with_experts(64, 4, 1536),
    "glm4v_moe_text": with_mtp(_GLM),
    "glm5_next_text": with_mtp(deepseek(typed(from_layer(3))))
    .but(activation=clamped)
    .but("routed", activation=fixed("clamped_silu"))
    .sized(4096, 12288, 45)
    .with_experts(288, 8, 2048),
    "glm_moe_dsa": _DSA.sized(6144, 12288, 78).with_experts(256, 8, 2048),
    "hy_v4": _HY4.sized(2816, 6912, 34).with_experts(256, 8, 768),
    "hy_v4_vl_text": _HY4.sized(6144, 18432, 78).with_experts(256, 8, 2048),
    "inkling2_loop_text": _INKLING2.sized(2304, None, 24)
    .with_experts(128, 8, 1152)
    .but(uses=_inkling_uses)
    .given(loop_layer_index_start=6, loop_layer_index_end=18, loop_num_passes=3),
    "inkling2_text": _INKLING2.sized(4608, None, 48).with_experts(384, 8, 2304),
    "inkling_text": narrow_experts(typed(after("dense_mlp_idx")), "n_routed_experts")
    .sized(6144, 24576, 66)
    .with_experts(256, 6, 3072)
    .but("dense", d_ff=_inkling_width("intermediate_size", "dense_intermediate_size"))
    .but("routed", d_ff=_INKLING_EXPERT)
    .shared(_INKLING_EXPERT, per_layer=lambda c: c.count("n_shared_experts"))
    .predicting("num_mtp_layers", dense=True, appended=False)
    .given(n_shared_experts=2)
    .aliased(num_local_experts="n_routed_experts"),
    "kimi_linear": _KIMI.sized(2304, 9216, 27).with_experts(256, 8, 1024),
    # Each layer holds two dense FFNs and the experts.
    "longcat_flash": GATED.but(d_ff="ffn_hidden_size", per_layer=2)
    .but(
        layers=lambda c: (
            c["num_hidden_layers"] // 2 if c.has("num_hidden_layers") else c["num_layers"]
        )
    )
    .plus(
        role="routed", per_layer="n_routed_experts", top_k="moe_topk", d_ff="expert_ffn_hidden_size"
    )
    .sized(6144, 12288, None)
    .with_experts(512, 12, 2048, num_layers=28)
    .aliased(num_local_experts="n_routed_experts", num_experts_per_tok="moe_topk")
    .aliased(intermediate_size="ffn_hidden_size", moe_intermediate_size="expert_ffn_hidden_size"),
    "mimo_v2_flash": narrow_experts(typed(from_layer(1)), "n_routed_experts")
    .sized(4096, 16384, 48)
    .with_experts(256, 8, 2048)
    .aliased(num_local_experts="n_routed_experts"),
    "minicpm5_moe": _TYPED.sized(2048, 8192, 28).with_experts(160, 16, 512),
    "mistral4": DEEPSEEK.sized(4096, 12288, 36).with_experts(128, 4, 2048, first_k_dense_replace=0),
    "mistral_large4_text": _TYPED.sized(6144, 24576, 72)
    .with_experts(128, 4, 6144)
    .aliased(num_experts="n_routed_experts"),
    "param2moe": _SARVAM.sized(2048, 9216, 21).with_experts(64, 6, 2048, n_shared_experts=2),
    "sarvam_mla": _SARVAM.sized(4096, 16384, 32).with_experts(128, 8, 2048),
    "sarvam_moe": _SARVAM.sized(4096, 8192, 19).with_experts(128, 6, 1024),
    "solar_open": deepseek(True).sized(4096, None, 48).with_experts(128, 8, 1280),
    "step3p5": with_mtp(narrow_experts(typed(_step_is_sparse), "n_routed_experts"), dense=True)
    .shared("share_expert_dim")
    .but(activation=_capped("swiglu_limits_shared", fixed("silu")), biases="mlp_bias")
    .but("routed", activation=_capped("swiglu_limits", fixed("silu")), biases=False)
    .sized(4096, 11264, 45)
    .with_experts(288, 8, 1280, share_expert_dim=1280, num_local_experts=None)
    .aliased(moe_num_experts="n_routed_experts", moe_top_k="num_experts_per_tok")
    .aliased(share_expert_dims="share_expert_dim"),
    "unlimited_ocr_text": _DEEPSEEK_OCR.sized(1280, 6848, 12).with_experts(
        64, 6, 896, first_k_dense_replace=1
    ),
}
