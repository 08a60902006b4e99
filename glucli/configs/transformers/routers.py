"""How each family's router chooses and weighs experts, as transformers computes it."""

from collections.abc import Mapping
from typing import Any, cast

from msgspec.structs import replace

from glucli.configs.transformers.blocks import BlockBuilder, Formula
from glucli.configs.transformers.config import Config
from glucli.configs.transformers.custom import Code
from glucli.ffn.model import Block, Fact, Routing

RouterRules = Mapping[str, Any]
"""Facts of a Routing, each a constant, a key with its default, or a formula. None is unknown."""

_GETTERS: Mapping[str, Any] = {
    "scoring": Config.text,
    "renormalised": Config.flag,
    "scale": Config.number,
    "groups": Config.__getitem__,
    "groups_chosen": Config.__getitem__,
    "selection_bias": Config.flag,
}
_FORMULA_DEFAULTS = {
    "expert_selection_fn": "softmax",
    "ffn_config.moe_normalize_expert_weights": 1.0,
    "norm_topk_prob": True,
    "topk_method": "greedy",
}

_SOFTMAX: dict[str, Any] = {"scoring": "softmax", "renormalised": True, "scale": 1.0}
_SOFTMAX |= {"groups": 1, "groups_chosen": 1, "selection_bias": False}
_RAW = _SOFTMAX | {"renormalised": False}
_SIGMOID = _SOFTMAX | {"scoring": "sigmoid", "selection_bias": True}


def _norm(default: bool) -> dict[str, Any]:
    return {"renormalised": ("norm_topk_prob", default)}


def _scale(default: float, key: str = "routed_scaling_factor") -> dict[str, Any]:
    return {"scale": (key, default)}


def _v3(scale: float, groups: int = 1, chosen: int = 1) -> dict[str, Any]:
    grouping = {"groups": ("n_group", groups), "groups_chosen": ("topk_group", chosen)}
    return _SIGMOID | _norm(True) | _scale(scale) | grouping


def _written(**keys: str) -> dict[str, Any]:
    """Remote code's defaults are not known, so these facts are unknown where a file omits them."""

    def read(fact: str, key: str) -> Formula:
        return lambda c: _GETTERS[fact](c, key) if c.has(key) else None

    return {fact: read(fact, key) for fact, key in keys.items()}


def _grouped_if(holds: Formula) -> dict[str, Any]:
    return {
        "groups": lambda c: c["n_group"] if holds(c) else 1,
        "groups_chosen": lambda c: c["topk_group"] if holds(c) else 1,
    }


def _cohere_renormalises(c: Config) -> bool:
    return c.text("expert_selection_fn") == "softmax" or c.flag("norm_topk_prob")


def _dbrx_renormalises(c: Config) -> bool | None:
    key = "ffn_config.moe_normalize_expert_weights"  # The p of a p-norm.
    return c.has(key) and (c.number(key) == 1 or None)


def _laguna_scoring(c: Config) -> str:
    return "softcapped_sigmoid" if c.raw("moe_router_logit_softcapping") else "sigmoid"


_KIMI = _written(scale="routed_scaling_factor", groups_chosen="topk_group") | {
    "selection_bias": True
}
_MISTRAL = _v3(1.0) | {"scoring": "softmax", "selection_bias": False}
_ROUTERS: Mapping[str, RouterRules] = {
    """aria_text gpt_oss granitemoe granitemoe_swa granitemoehybrid granitemoeshared hunyuan_v1_moe
    jetmoe minimax mixtral nllb-moe openai_privacy_filter qwen3_5_moe_text
    qwen3_vl_moe_text""": _SOFTMAX,
    "flex_olmo olmoe qwen2_moe qwen3_moe qwen3_omni_moe_talker_text": _SOFTMAX | _norm(False),
    "lara_mini mellum qwen3_next qwen3_omni_moe_text qwen4_exp_text qwen4_moe_text": _SOFTMAX
    | _norm(True),
    "jamba switch_transformers": _RAW,
    "axk1 bailing_hybrid beam deepseek_v3 deepseek_v32": _v3(2.5, 8, 4),
    "dots3_note_text glm4_moe glm4v_moe_text mimo_v2_flash nemotron_h solar_open": _v3(1.0),
    "exaone_moe glm5_next_text glm_moe_dsa param2moe sarvam_mla sarvam_moe": _v3(2.5),
    "deepseek_v2 deepseek_ocr2_text unlimited_ocr_text": _RAW
    | _scale(1.0)
    | _grouped_if(lambda c: c.text("topk_method") != "greedy"),
    "afmoe": _SIGMOID | _scale(1.0, "route_scale"),
    "axk2": _v3(2.5) | _grouped_if(lambda c: c.has("n_group")),
    "cohere2_moe": _SOFTMAX
    | {"scoring": ("expert_selection_fn", "softmax"), "renormalised": _cohere_renormalises},
    "dbrx": _SOFTMAX | {"renormalised": _dbrx_renormalises},
    # Its first layers choose by a table of tokens.
    "deepseek_v4": _SIGMOID
    | _scale(1.5)
    | {"scoring": ("scoring_func", "sqrtsoftplus"), "selection_bias": None},
    "dots1": _v3(1.0) | _norm(False),
    "dots3_note_vision_encoder": _SIGMOID | _scale(1.0, "router_scaling_factor"),
    "ergo": _SIGMOID | _scale(8**0.5, "moe_routed_scaling_factor"),
    "ernie4_5_moe ernie4_5_vl_moe_text": _SOFTMAX | {"selection_bias": True},
    "flint": _SOFTMAX | _norm(True) | {"scoring": "sigmoid"},
    # Each expert has a learnt scale.
    "diffusion_gemma_text gemma4_assistant gemma4_text": _SOFTMAX | {"scale": None},
    "glm4_moe_lite": _v3(1.8),
    "hy_v3": _SIGMOID | _scale(2.826, "router_scaling_factor"),
    "hy_v4 hy_v4_vl_text": _v3(2.827),
    # Normalised together with the shared experts, under a learnt scale.
    "inkling_text": _SIGMOID | {"renormalised": None, "scale": None},
    "inkling2_loop_text inkling2_text": _SIGMOID
    | _scale(8.0, "route_scale")
    | {"scoring": ("scoring_func", "sigmoid")},
    # As in Moonshot's own code.
    "kimi_k2": _KIMI
    | _written(scoring="scoring_func", renormalised="norm_topk_prob", groups="n_group"),
    "kimi_k3": _written(scoring="moe_router_activation_func", renormalised="moe_renormalize")
    | _written(groups="num_expert_group")
    | _KIMI,
    "kimi_linear": _v3(2.446),
    # Its bias is added to the logits, and not to the scores.
    "kolibri1 kolibri1_1": _SIGMOID | _norm(False) | {"selection_bias": None},
    "laguna": _SIGMOID | _scale(1.0, "moe_routed_scaling_factor") | {"scoring": _laguna_scoring},
    "lfm2_moe": _SIGMOID
    | _norm(True)
    | _scale(1.0)
    | {"selection_bias": ("use_expert_bias", True)},
    "llama4_text": _RAW | {"scoring": "sigmoid"},
    "longcat_flash": _RAW | _scale(6.0) | {"selection_bias": True},
    "minicpm": _SOFTMAX,  # As in vLLM.
    "minicpm5_moe": _v3(3.66),
    "minimax_m2": _SIGMOID,
    # vLLM and transformers agree on these, but not on what an omitted key means.
    "minimax_m3": _SIGMOID
    | _written(scale="routed_scaling_factor", selection_bias="use_routing_bias"),
    "minimax_m3_vl_text": _SIGMOID | _scale(2.0),
    "mistral4": _MISTRAL,
    "mistral_large4_text": _MISTRAL | {"renormalised": True},
    "muse_spark_text": _SIGMOID | _scale(1.0) | {"scoring": "scaled_sigmoid"},
    "phimoe": _RAW | {"scoring": "sparsemixer"},
    "step3p5": _SIGMOID | _scale(1.0, "moe_router_scaling_factor"),
    "zaya": _RAW | {"selection_bias": True},
}
_USUAL_KEYS = {
    "scoring": "scoring_func",
    "renormalised": "norm_topk_prob",
    "scale": "routed_scaling_factor",
}


def with_routing(block: Block, model_type: str, config: Config, code: Code) -> Block:
    """Add how the block's router works. Custom code may obey keys that transformers skips."""
    router = next((r for names, r in _ROUTERS.items() if model_type in names.split()), {})
    keyed: dict[str, Any] = dict(rule for rule in router.values() if isinstance(rule, tuple))
    builder = BlockBuilder(config.quiet(_FORMULA_DEFAULTS | keyed))
    values, evidence = {}, dict(block.evidence)
    for fact, rule in router.items():
        found = builder.single(_formula(fact, rule))
        written = (
            config.keys.raw(_USUAL_KEYS[fact])
            if code != "built-in" and fact in _USUAL_KEYS
            else None
        )
        unopposed = written is None and code != "unseen"
        if found and (found[1].key or unopposed or written == found[0]):
            values[fact], evidence[cast(Fact, fact)] = found
    return replace(block, routing=Routing(**values), evidence=evidence)


def _formula(fact: str, rule: Any) -> Formula:
    if isinstance(rule, tuple):
        return lambda c: _GETTERS[fact](c, rule[0])
    return cast(Formula, rule) if callable(rule) else lambda _: rule
