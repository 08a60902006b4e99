"""nanotron: a run's YAML, or the model_config.json beside a checkpoint."""

from msgspec import structs

from glucli.configs.asides import (
    MIXTRAL_ROUTING,
    count_setting,
    dtype_setting,
    heads_of,
    routing_of,
)
from glucli.configs.frameworks.common import has_all, width_or_4d
from glucli.configs.frameworks.writing import ACT2FN, Design, Framework, Pasted, as_yaml, structured
from glucli.configs.inheritance import OpenRelative
from glucli.configs.layering import StatedExperts, StatedFfn, every_layer, reading_of, text_stack
from glucli.configs.options import Found, Options, fixed
from glucli.ffn.activations import IN_TRANSFORMERS
from glucli.ffn.sizing import Rounding
from glucli.ffn.variants import Kind
from glucli.formats.text.document import Document
from glucli.limits import MAX_EXPERTS, MAX_LAYERS
from glucli.reading.reading import Reading

_LLAMA = {
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "hidden_act": "silu",
    "num_attention_heads": 32,
}
_STARCODER = {
    "hidden_size": 2048,
    "num_hidden_layers": 24,
    "activation_function": "gelu_pytorch_tanh",
}
_MOE = {
    "num_experts": 8,
    "top_k": 2,
    "moe_intermediate_size": 1408,
    "shared_expert_intermediate_size": 5632,
}
_MARKS = ("is_llama_config", "is_qwen2_config", "is_starcoder2_config")


def read(document: Document, _: OpenRelative) -> Reading | None:
    top = Options(document, strict=True)
    keys = top.at(("model", "model_config") if "model" in top else ())
    # With no mark at all, nanotron takes the first class that fits, which is Llama's.
    unmarked = has_all(top, "parallelism", "tokens") and has_all(keys, "hidden_act")
    unmarked &= not any(key.startswith("is_") for key in keys.values)
    if not keys.written(*_MARKS) and not unmarked:
        return None
    gated = "is_starcoder2_config" not in keys
    keys.defaults = _LLAMA if gated else _STARCODER
    d_model, parallelism = keys.sized("hidden_size"), top.section("parallelism")
    structure = fixed(not gated, f"nanotron's {'Llama and Qwen2' if gated else 'Starcoder2'} MLP")
    width = width_or_4d(keys, "intermediate_size", d_model.value)
    ffn = StatedFfn(d_model, width, _kind(keys, gated), structure, structure.evidence)
    experts = _experts(keys, ffn) if keys.given("moe_config") else None
    heads = heads_of(keys, "num_attention_heads", "num_key_value_heads")
    heads = heads if gated else (heads[0], None)
    return reading_of(
        keys,
        "nanotron",
        text_stack(ffn, keys.sized("num_hidden_layers", most=MAX_LAYERS), experts, heads=heads),
        tp=count_setting(parallelism, "tp"),
        ep=count_setting(parallelism, "expert_parallel_size"),
        dtype=dtype_setting(top.section("model"), "dtype"),
    )


def _kind(keys: Options, gated: bool) -> Found[Kind]:
    name = "hidden_act" if gated else "activation_function"
    activation = keys.named("activation-unknown", IN_TRANSFORMERS, name)
    return Found((gated, activation.value), activation.evidence)


def _experts(keys: Options, dense: StatedFfn) -> StatedExperts:
    moe, shared = keys.section("moe_config", defaults=_MOE), None
    if moe.flagged("enable_shared_expert").value:
        shared = structs.replace(dense, d_ff=moe.sized("shared_expert_intermediate_size"))
    moe.understand("shared_expert_intermediate_size")
    layers = moe.raw("layers")
    chosen = {n for n in layers if isinstance(n, int)} if isinstance(layers, list) else {-1}
    return StatedExperts(
        structs.replace(dense, d_ff=moe.sized("moe_intermediate_size")),
        moe.sized("num_experts", most=MAX_EXPERTS),
        moe.sized("top_k"),
        every_layer if chosen == {-1} else chosen.__contains__,
        shared,
        routing_of(moe, structs.replace(MIXTRAL_ROUTING, renormalised=False)),
    )


def _write(ffn: Design) -> Pasted:
    ffn.refuse("gated FFNs with biases, or plain ones without", ffn.gated == ffn.biased)
    ffn.refuse("plain experts", ffn.experts and not ffn.gated)
    family = "qwen2" if ffn.experts else "llama" if ffn.gated else "starcoder2"
    activation = ffn.name_in(structured(ACT2FN, ffn.gated))
    dense = ffn.extras.dense_layers
    moe = {
        "num_experts": ffn.experts,
        "top_k": ffn.top_k,
        "moe_intermediate_size": ffn.d_ff,
        "enable_shared_expert": bool(ffn.shared_d_ff) or None,
        "shared_expert_intermediate_size": ffn.shared_d_ff,
        "layers": list(range(dense, ffn.layers)) if dense and ffn.layers else None,
    }
    config = {
        f"is_{family}_config": True,
        "num_hidden_layers": ffn.layers,
        "hidden_size": ffn.d_model,
        "intermediate_size": ffn.extras.dense_d_ff or ffn.d_ff,
        "hidden_act" if ffn.gated else "activation_function": activation,
        "moe_config": moe if ffn.experts else None,
    }
    return {"model": {"model_config": config}}


FRAMEWORKS = {"nanotron": Framework(Rounding("nanotron"), as_yaml(_write), writes_extras=True)}
