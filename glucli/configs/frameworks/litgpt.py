"""litgpt: a recipe's model_config, or the model_config.yaml beside a checkpoint."""

from msgspec import structs

from glucli.configs.asides import (
    MIXTRAL_ROUTING,
    StatedRouting,
    dtype_setting,
    heads_of,
    routing_of,
)
from glucli.configs.frameworks.common import has_all, is_foreign, spaced, times, width_or_4d
from glucli.configs.frameworks.writing import Design, Framework, Pasted, as_yaml, with_gelu_forms
from glucli.configs.inheritance import OpenRelative
from glucli.configs.layering import StatedExperts, StatedFfn, from_layer, reading_of, text_stack
from glucli.configs.options import Found, Options
from glucli.ffn.model import Routing
from glucli.ffn.sizing import Rounding
from glucli.ffn.variants import SWIGLU, Kind, tanh_form
from glucli.formats.text.document import Document
from glucli.limits import MAX_EXPERTS, MAX_LAYERS
from glucli.reading.reading import Reading

_DEFAULTS = {"n_embd": 4096, "n_layer": 16, "bias": True, "mlp_class_name": "GptNeoxMLP"}
_DEFAULTS |= {"n_head": 32}
_CLASS = ("mlp_class_name", "_mlp_class")  # The second until early 2024.
_MARKS = (*_CLASS, "rotary_percentage", "n_query_groups", "norm_class_name")
_OWN_KEYS = ("intermediate_size", "moe_intermediate_size")
_EXPERT_KEYS = spaced("""
    n_expert n_expert_per_token n_shared_expert moe_intermediate_size first_k_dense_replace
    n_expert_groups routed_scaling_factor""")
_KINDS: dict[str, Kind] = {
    "GptNeoxMLP": (False, "gelu"),
    "LLaMAMLP": SWIGLU,
    "GemmaMLP": (True, "gelu"),
    "LLaMAMoE": SWIGLU,
}


def read(document: Document, _: OpenRelative) -> Reading | None:
    top = Options(document)
    keys = top.at(("model_config",) if "model_config" in top else (), _DEFAULTS)
    marked = keys.written(*_MARKS) or has_all(top, "model_name", "model_config", "out_dir")
    if not (marked and keys.written("n_embd", "n_layer")) or is_foreign(keys, _OWN_KEYS):
        return None
    kind, d_model = keys.named("activation-unknown", _KINDS, *_CLASS), keys.sized("n_embd")
    if kind.value:
        kind = Found(tanh_form(kind.value, keys.text("gelu_approximate") == "tanh"), kind.evidence)
    width = width_or_4d(keys, "intermediate_size", d_model.value)
    if keys.peek(*_CLASS) == "LLaMAMLP" and not keys.given("intermediate_size"):
        message = "litgpt refuses LLaMAMLP without an intermediate_size"
        keys.remark("invalid-value", (keys.written(*_CLASS) or "",), message, "write the width")
        width = Found(None, width.evidence)
    ffn = StatedFfn(d_model, width, kind, keys.flagged("bias"))
    experts = _experts(keys, ffn) if keys.peek(*_CLASS) == "LLaMAMoE" else None
    keys.understand(*_EXPERT_KEYS)
    depth = keys.sized("n_layer", most=MAX_LAYERS)
    return reading_of(
        keys,
        "litgpt",
        text_stack(ffn, depth, experts, heads=heads_of(keys, "n_head", "n_query_groups")),
        dtype=dtype_setting(top, "precision"),
    )


def _experts(keys: Options, dense: StatedFfn) -> StatedExperts:
    ffn, shared = dense, None
    if keys.given("moe_intermediate_size"):
        ffn = structs.replace(dense, d_ff=keys.sized("moe_intermediate_size"))
    if (count := keys.sized("n_shared_expert", least=0, nullable=True)).value:
        shared = structs.replace(ffn, d_ff=times(count, ffn.d_ff))
    first = keys.size("first_k_dense_replace", least=0, nullable=True)
    return StatedExperts(
        ffn,
        keys.sized("n_expert", most=MAX_EXPERTS),
        keys.sized("n_expert_per_token"),
        from_layer(first),
        shared,
        _routing(keys),
    )


def _routing(keys: Options) -> StatedRouting:
    if not keys.peek("n_expert_groups"):
        return routing_of(keys, MIXTRAL_ROUTING, scale="routed_scaling_factor")
    return routing_of(
        keys,
        Routing("sigmoid", False, 1.0, selection_bias=True),
        renormalised="norm_topk_prob",
        scale="routed_scaling_factor",
        groups="n_expert_groups",
        groups_chosen="n_topk_groups",
    )


def _write(ffn: Design) -> Pasted:
    mlp, tanh = ffn.name_in(with_gelu_forms(_KINDS))
    ffn.refuse("experts other than SwiGLU", ffn.experts and mlp != "LLaMAMLP")
    ffn.refuse_top_1()
    config = {
        "n_layer": ffn.layers,
        "n_embd": ffn.d_model,
        "intermediate_size": ffn.extras.dense_d_ff or ffn.d_ff,
        "mlp_class_name": "LLaMAMoE" if ffn.experts else mlp,
        "gelu_approximate": "tanh" if tanh else None,
        "bias": ffn.biased,
        "n_expert": ffn.experts,
        "n_expert_per_token": ffn.top_k,
        "moe_intermediate_size": ffn.d_ff if ffn.experts else None,
        "n_shared_expert": ffn.extras.shared_experts or None,
        "first_k_dense_replace": ffn.extras.dense_layers or None,
    }
    return {"model_config": config}


FRAMEWORKS = {"litgpt": Framework(Rounding("litgpt"), as_yaml(_write), writes_extras=True)}
