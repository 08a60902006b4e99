"""llm-foundry's MPT models, in a training, evaluation or MosaicML job file."""

from collections.abc import Iterator

from msgspec import structs

from glucli.configs.asides import (
    MIXTRAL_ROUTING,
    HeadCounts,
    count_setting,
    dtype_setting,
    heads_at,
    heads_of,
    quiet,
    routing_of,
)
from glucli.configs.frameworks.writing import (
    NULL,
    Design,
    Framework,
    Pasted,
    as_yaml,
    structured,
    unlike_default,
)
from glucli.configs.inheritance import OpenRelative
from glucli.configs.inhouse.towers import MOST_TOWERS
from glucli.configs.layering import StatedExperts, StatedFfn, blocks_of, reading_of
from glucli.configs.options import Found, Options, derived, fixed
from glucli.configs.unread import ASK_THE_CODE
from glucli.errors import InputError
from glucli.ffn.model import KeyPath, Stack
from glucli.ffn.variants import Kind, tanh_form
from glucli.formats.text.document import Document
from glucli.limits import MAX_EXPERTS, MAX_LAYERS
from glucli.reading.reading import Doubt, OtherCode, Reading

_DEFAULTS = {"d_model": 2048, "n_layers": 24, "expansion_ratio": 4, "no_bias": False}
_DEFAULTS |= {"n_heads": 16}
_FFN_DEFAULTS = {"ffn_type": "mptmlp", "mlp_type": "mlp", "moe_num_experts": 1, "moe_top_k": 1}
_DENSE_TYPES = {"mptmlp": False, "mptglu": True, "te_ln_mlp": False}
_MOE_TYPES = ("torch_dmoe", "mb_dmoe", "mb_moe")
_FUNCTIONS = (
    *("gelu", "quick_gelu", "silu", "relu", "sigmoid", "tanh", "mish", "leaky_relu", "relu6"),
    *("elu", "selu", "celu", "hardswish", "hardtanh", "hardsigmoid", "softplus", "softsign"),
    *("logsigmoid", "rrelu", "hardshrink", "softshrink", "tanhshrink"),
)


def read(document: Document, _: OpenRelative) -> Reading | None:
    top = Options(document, strict=True)
    run = top.at(("parameters",) if "parameters" in top else ())
    models = [top.at(path, _DEFAULTS) for path in _places(run)]
    models = [keys for keys in models if keys.peek("name") in ("mpt_causal_lm", "mosaic_gpt")]
    if not models:
        return None
    if len(models) > MOST_TOWERS:
        raise InputError(document.file, f"lists more models than glu's limit of {MOST_TOWERS:,}")
    if several := len(models) > 1:
        top.doubt(
            f"it lists {len(models)} models, which are added up", "read each one's figures", ()
        )
    return reading_of(
        models[0],
        "llm-foundry",
        *(_stack(f"models.{keys.path[-2]}" if several else "text", keys) for keys in models),
        tp=count_setting(run.section("tp_config"), "tensor_parallel_degree"),
        dtype=dtype_setting(run, "precision"),
    )


def _places(run: Options) -> Iterator[KeyPath]:
    if isinstance(listed := run.values.get("models"), list):
        yield from ((*run.path, "models", index, "model") for index in range(len(listed)))
    else:
        yield (*run.path, "model")


def _stack(name: str, keys: Options) -> Stack:
    config = keys.section("ffn_config", defaults=_FFN_DEFAULTS)
    is_moe = config.peek("ffn_type") in _MOE_TYPES
    if is_moe:
        gated = config.named("invalid-value", {"mlp": False, "glu": True}, "mlp_type")
    else:  # Its registry takes layers of the user's own.
        gated = Found(_DENSE_TYPES.get(config.text("ffn_type") or ""), config.evidence("ffn_type"))
    if gated.value is None:
        # A refused mlp_type is a mistake, and no sign of a fork.
        kind = Doubt if is_moe else OtherCode
        keys.doubts.append(
            kind(f"glu does not know the layer in {gated.evidence.text}", ASK_THE_CODE)
        )
    keys.understand("expansion_ratio")
    config.understand(*_FFN_DEFAULTS, "uniform_expert_assignment")
    d_model = keys.sized("d_model")
    width, biased = _width(keys, config, d_model.value), keys.flagged("no_bias", negated=True)
    ffn = StatedFfn(d_model, width, _kind(config, gated.value), biased, gated.evidence)
    experts = _experts(config, ffn) if is_moe else None
    depth = keys.sized("n_layers", most=MAX_LAYERS)
    return Stack(name, "text", blocks_of(ffn, depth, experts), *_heads(keys))


def _heads(keys: Options) -> HeadCounts:
    attention = quiet(keys).section("attn_config", defaults={"attn_type": "multihead_attention"})
    kind = attention.peek("attn_type")
    if kind in ("multihead_attention", "multiquery_attention"):
        return heads_of(keys, "n_heads", multi_query=kind == "multiquery_attention")
    return heads_at(keys, "n_heads"), heads_at(attention, "kv_n_heads")


def _width(keys: Options, config: Options, d_model: int | None) -> Found[int]:
    if config.given("ffn_hidden_size"):
        return config.sized("ffn_hidden_size")
    ratio, source = keys.number("expansion_ratio"), keys.evidence("expansion_ratio")
    if not (ratio and d_model):
        return Found(None, source)

    def rewrite(d_ff: int) -> dict[str, object]:
        if d_model * (exact := d_ff / d_model) == d_ff and round(exact, 8) == exact:
            return {"expansion_ratio": int(exact) if exact.is_integer() else exact}
        width = {"ffn_hidden_size": d_ff}
        return {"ffn_config": {**config.values, **width}}

    if d_model * ratio != int(d_model * ratio):
        keys.refuse(ratio, ("expansion_ratio",), f"a ratio that makes {d_model} times it whole")
        return Found(None, source)
    return derived(int(d_model * ratio), source.text, source, rewrite)


def _kind(config: Options, gated: bool | None) -> Found[Kind]:
    if config.peek("ffn_type") == "te_ln_mlp":
        if "activation" in config:
            config.doubt("Transformer Engine reads activation itself", "audit a checkpoint")
            return Found(None, config.evidence("activation"))
        return fixed((False, "gelu_tanh"), "Transformer Engine's GELU is the tanh form")
    function = config.section("ffn_act_fn", defaults={"name": "gelu"})
    name = function.named("activation-unknown", {name: name for name in _FUNCTIONS}, "name")
    kind = tanh_form((gated, name.value), function.text("approximate") == "tanh")
    if name.evidence.defaulted:
        return fixed(kind, "ffn_act_fn defaults to gelu")
    return Found(kind, name.evidence)


def _experts(config: Options, ffn: StatedFfn) -> StatedExperts:
    if ffn.biased.value and config.peek("ffn_type") != "torch_dmoe":
        config.doubt(
            "MegaBlocks' one output bias a layer is not counted", "audit a checkpoint", ("biases",)
        )
    norm = "moe_normalize_expert_weights"  # The p of a p-norm.
    sums_to_one = Found(config.peek(norm) == 1 or None, config.evidence(norm))
    return StatedExperts(
        structs.replace(ffn, biased=fixed(False, "these experts have no biases")),
        config.sized("moe_num_experts", most=MAX_EXPERTS),
        config.sized("moe_top_k"),
        routing=routing_of(config, MIXTRAL_ROUTING, renormalised=sums_to_one),
    )


def _write(ffn: Design) -> Pasted:
    functions: dict[tuple[str, str | None], str] = {("gelu", "tanh"): "gelu_tanh"}
    functions |= {(name, None): name for name in ("gelu", "quick_gelu", "silu", "relu", "sigmoid")}
    name, approximate = ffn.name_in(structured(functions, ffn.gated))
    config: Pasted = {"ffn_type": "mptglu" if ffn.gated else "mptmlp"}
    if ffn.experts:
        ffn.refuse("biased experts", ffn.biased)
        config = {
            "ffn_type": "torch_dmoe",
            "mlp_type": "glu" if ffn.gated else "mlp",
            "moe_num_experts": ffn.experts,
            "moe_top_k": ffn.top_k,
            # These have no defaults. A lone expert's weight must not be normalised to 1.
            "moe_jitter_eps": NULL,
            "moe_normalize_expert_weights": NULL if ffn.top_k == 1 else 1,
            "uniform_expert_assignment": False,
        }
    config["ffn_hidden_size"] = ffn.d_ff
    config["ffn_act_fn"] = {"name": name, "approximate": approximate}
    model = {"name": "mpt_causal_lm", "n_layers": ffn.layers, "d_model": ffn.d_model}
    return {"model": model | {"no_bias": not ffn.biased, "ffn_config": config}}


FRAMEWORKS = {"llm-foundry": Framework(unlike_default("llm-foundry", "4d"), as_yaml(_write))}
