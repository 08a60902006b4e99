"""Meta's and Mistral's params.json, the torchchat and ExecuTorch dialects, and lingua's YAML."""

from pathlib import PurePath

from msgspec import structs

from glucli.configs.asides import (
    MIXTRAL_ROUTING,
    count_setting,
    dtype_setting,
    heads_at,
    heads_of,
    routing_of,
)
from glucli.configs.frameworks.common import doubt_make, has_all, is_foreign, times
from glucli.configs.frameworks.writing import (
    Design,
    Extras,
    Framework,
    Pasted,
    as_json,
    as_yaml,
    keyword_lines,
    unlike_default,
)
from glucli.configs.inheritance import OpenRelative
from glucli.configs.keys import as_number
from glucli.configs.layering import (
    StatedExperts,
    StatedFfn,
    blocks_of,
    every_nth,
    from_layer,
    reading_of,
    text_stack,
)
from glucli.configs.options import Found, Options, derived, fixed
from glucli.ffn.model import Routing, Stack
from glucli.ffn.sizing import (
    DEFAULT_MULTIPLE,
    LLAMA_ROUNDING,
    Rounding,
    gated_width,
    meta_keys,
    round_up,
)
from glucli.ffn.variants import SWIGLU, Kind
from glucli.formats.text.document import Document
from glucli.limits import MAX_EXPERTS, MAX_LAYERS
from glucli.reading.reading import Reading

_DEFAULTS = {"multiple_of": DEFAULT_MULTIPLE, "act_fn": "silu"}
_OWN_KEYS = ("hidden_dim", "act_fn", "moe", "moe_args")
_MIXTRAL_KEYS = {"num_experts", "num_experts_per_tok"}
_MARKS = ("multiple_of", "ffn_dim_multiplier", "norm_eps", "n_local_heads")
_EXECUTORCH_KINDS: dict[str, Kind] = {
    "silu": SWIGLU,
    "gelu": (True, "gelu"),
    "gelu_approx": (True, "gelu_tanh"),
}
_NO_BIASES = fixed(False, "this framework's FFN has no biases")
_SWIGLU = fixed(SWIGLU, "this framework always builds SwiGLU")


def read(document: Document, _: OpenRelative) -> Reading | None:
    keys = Options(document, (), _DEFAULTS, strict=True)
    if document.syntax == "json" and has_all(keys, "dim", "n_layers", "n_heads"):
        is_transformer = keys.peek("model_type") in (None, "transformer")
        return _params(keys) if is_transformer and not is_foreign(keys, _OWN_KEYS) else None
    return _lingua(Options(document)) if keys.written("distributed", "optim") else None


def _params(keys: Options) -> Reading:
    if PurePath(keys.document.file).name != "params.json" and not keys.written(*_MARKS):
        doubt_make(keys, "Meta")
    keys.understand("ffn_dim_multiplier", "ffn_exp", "moe")  # Unused beside hidden_dim, or experts.
    d_model, depth = keys.sized("dim"), keys.sized("n_layers", most=MAX_LAYERS)
    width = keys.sized("hidden_dim") if keys.given("hidden_dim") else _by_rule(keys, d_model.value)
    kind = _SWIGLU
    if "act_fn" in keys:
        kind = keys.named("activation-unknown", _EXECUTORCH_KINDS, "act_fn")
    biased = keys.flagged("feed_forward_bias") if "feed_forward_bias" in keys else _NO_BIASES
    ffn = StatedFfn(d_model, width, kind, biased)
    experts = _llama4_experts(keys, ffn) if keys.given("moe_args") else _experts(keys, ffn)
    if (as_number(keys.peek("vision_chunk_size")) or 0) > 0 or keys.given("multimodal"):
        keys.doubt(
            "the layers that see images or sound are sized in the code, and are not counted",
            "audit the checkpoint",
            about=(),
        )
    origin = "mistral" if has_all(keys, "hidden_dim", "head_dim") else "llama"
    heads = heads_of(keys, "n_heads", "n_kv_heads", "n_local_heads")
    return reading_of(keys, origin, text_stack(ffn, depth, experts, heads=heads), *_vision(keys))


def _by_rule(keys: Options, d_model: int | None) -> Found[int]:
    scaled = keys.given("ffn_dim_multiplier")
    scale = keys.number("ffn_dim_multiplier") if scaled else 1.0
    multiple = keys.size("multiple_of")
    source = keys.evidence("ffn_dim_multiplier" if scaled else "multiple_of")
    if not (d_model and scale and multiple):
        return Found(None, source)

    def rewrite(d_ff: int) -> dict[str, object]:
        new_multiple, new_scale = meta_keys(d_model, d_ff, multiple)
        old = {"multiple_of": multiple, "ffn_dim_multiplier": scale}
        new = {"multiple_of": new_multiple, "ffn_dim_multiplier": new_scale}
        return {name: value for name, value in new.items() if value != old[name]}

    width = gated_width(d_model, scale=scale, multiple_of=multiple)
    formula = f"8d/3{f' × {scale:g}' if scaled else ''}, rounded up to {multiple}"
    return derived(keys.whole(width, ("ffn_dim_multiplier",)), formula, source, rewrite)


def _llama4_experts(keys: Options, dense: StatedFfn) -> StatedExperts:
    defaults = {"capacity_factor": 1.0, "auto_scale_F": True, "top_k": 1}
    moe = keys.section("moe_args", defaults=defaults | {"interleave_moe_layer_step": 1})
    d_model, multiple = dense.d_model.value, keys.size("multiple_of")
    expansion = keys.number("ffn_exp") if keys.given("ffn_exp") else 4
    scale = keys.number("ffn_dim_multiplier") if keys.given("ffn_dim_multiplier") else 1
    capacity = moe.number("capacity_factor") if moe.flag("auto_scale_F") else 0
    width = None
    if d_model and multiple and expansion and scale and capacity is not None:
        width = _llama4_width(d_model, expansion, scale, capacity, multiple) or None
    source = keys.evidence("ffn_exp", "ffn_dim_multiplier")
    ffn = structs.replace(dense, d_ff=derived(width, "Llama 4's rule", source, lambda _: {}))
    in_layer = every_nth(moe.size("interleave_moe_layer_step"), counted_from=1)
    count = moe.sized("num_experts", most=MAX_EXPERTS)
    routing = routing_of(moe, Routing("sigmoid", False, 1.0, 1, 1, False))
    return StatedExperts(ffn, count, moe.sized("top_k"), in_layer, ffn, routing)


def _experts(keys: Options, dense: StatedFfn) -> StatedExperts | None:
    if not keys.peek("moe"):
        return None
    # ExecuTorch's `moe` is a switch, with the counts beside it.
    moe = keys if keys.peek("moe") is True else keys.section("moe")
    ffn = dense
    if moe.given("expert_hidden_dim"):
        ffn = structs.replace(dense, d_ff=moe.sized("expert_hidden_dim"))
    first, shared = moe.size("first_k_dense_replace", least=0), None
    if (count := moe.sized("num_shared_experts", least=0)).value:
        shared = structs.replace(ffn, d_ff=times(count, ffn.d_ff))
    return StatedExperts(
        ffn,
        moe.sized("num_experts", most=MAX_EXPERTS),
        moe.sized("num_experts_per_tok", "num_activated_experts"),
        from_layer(first),
        shared,
        # Mistral's later keys, such as those of shared experts, come with other routers.
        routing_of(moe, MIXTRAL_ROUTING if moe.values.keys() <= _MIXTRAL_KEYS else Routing()),
    )


def _vision(keys: Options) -> list[Stack]:
    if (tower := keys.section("vision_encoder")).values:  # Pixtral.
        ffn = StatedFfn(
            tower.sized("hidden_size"), tower.sized("intermediate_size"), _SWIGLU, _NO_BIASES
        )
    elif (tower := keys.section("vision_args")).values:  # Llama 4.
        d_model, ratio = tower.sized("dim"), tower.number("mlp_ratio")
        d_ff = int(ratio * d_model.value) or None if ratio and d_model.value else None
        source = tower.evidence("mlp_ratio")
        plain: Found[Kind] = fixed((False, "gelu"), "Llama 4's vision tower is plain GELU")
        width = derived(d_ff, source.text, source, lambda _: {})
        ffn = StatedFfn(d_model, width, plain, fixed(True, "Llama 4's vision tower has biases"))
    else:
        return []
    depth = tower.sized("num_hidden_layers", "n_layers", most=MAX_LAYERS)
    heads = heads_at(tower, "num_attention_heads", "n_heads")
    return [Stack("vision", "vision", blocks_of(ffn, depth), heads, heads)]


def _lingua(top: Options) -> Reading | None:
    keys = top.section("model", defaults=_DEFAULTS | {"dim": 512, "n_layers": 8})
    if not has_all(keys, "dim", "n_heads") or "hidden_dim" in keys or is_foreign(keys, ()):
        return None
    if name := keys.written("state_dim", "conv_size", "lru_dim_multiplier"):
        keys.doubt(
            f"{name} marks lingua's Mamba and recurrent models, whose blocks glu does not size",
            "audit a checkpoint",
        )
        return reading_of(keys, "lingua")
    if not has_all(top, "distributed", "optim"):
        doubt_make(keys, "lingua")
    d_model, distributed = keys.sized("dim"), top.section("distributed")
    ffn = StatedFfn(d_model, _by_rule(keys, d_model.value), _SWIGLU, _NO_BIASES)
    heads = heads_of(keys, "n_heads", "n_kv_heads")
    return reading_of(
        keys,
        "lingua",
        text_stack(ffn, keys.sized("n_layers", most=MAX_LAYERS), heads=heads),
        tp=count_setting(distributed, "tp_size"),
        dtype=dtype_setting(distributed, "model_dtype"),
    )


def _llama4_width(
    d_model: int, expansion: float, scale: float, capacity_factor: float, multiple_of: int
) -> int:
    """Return Meta's width, cut so that the experts that run cost one dense FFN together."""
    dense = int(scale * int(2 * int(expansion * d_model) / 3))
    return round_up(int(dense / (capacity_factor + 1)), multiple_of)


def _llama(ffn: Design) -> Pasted:
    ffn.only_swiglu()
    ffn.refuse("routed experts alone", ffn.experts)
    multiple, scale = meta_keys(ffn.d_model, ffn.d_ff)
    return {
        "dim": ffn.d_model,
        "n_layers": ffn.layers,
        "multiple_of": multiple,
        "ffn_dim_multiplier": None if scale == 1 else scale,
    }


def _mistral(ffn: Design) -> Pasted:
    ffn.only_swiglu()
    ffn.refuse_top_1()
    moe = {"num_experts": ffn.experts, "num_experts_per_tok": ffn.top_k} if ffn.experts else None
    return {"dim": ffn.d_model, "n_layers": ffn.layers, "hidden_dim": ffn.d_ff, "moe": moe}


def _titan_builder(ffn: Design) -> tuple[str, Pasted]:
    """Return the function that makes such layers for torchtitan's flavors, and its arguments."""
    if not ffn.experts:
        return "_build_llama3_layers", {"hidden_dim": ffn.d_ff}
    experts: Pasted = {"moe_hidden_dim": ffn.d_ff, "num_experts": ffn.experts}
    if ffn.extras == Extras() and ffn.top_k != 1:  # Qwen3's router always renormalises.
        return "_build_qwen3_moe_layers", experts | {"top_k": ffn.top_k}
    return "_build_dsv3_layers", experts | {
        "router_top_k": ffn.top_k,
        "router_score_func": '"softmax"',
        "num_shared_experts": ffn.extras.shared_experts,
        "n_dense_layers": ffn.extras.dense_layers,
        "dense_hidden_dim": ffn.extras.dense_d_ff or ffn.d_ff,
    }


def _torchtitan(ffn: Design) -> list[str]:
    ffn.only_swiglu()
    return keyword_lines({"n_layers": ffn.layers, "dim": ffn.d_model} | _titan_builder(ffn)[1])


def _titan_host(ffn: Design) -> str:
    return f"these go beside attention's arguments in a flavor's {_titan_builder(ffn)[0]}()"


FRAMEWORKS = {
    "llama": Framework(LLAMA_ROUNDING, as_json(_llama)),
    "mistral": Framework(Rounding("Mistral"), as_json(_mistral)),
    "lingua": Framework(
        Rounding("lingua", LLAMA_ROUNDING.rule), as_yaml(lambda ffn: {"model": _llama(ffn)})
    ),
    "torchtitan": Framework(
        unlike_default("torchtitan", "a multiple_of of 1"),
        _torchtitan,
        _titan_host,
        writes_extras=True,
    ),
}
