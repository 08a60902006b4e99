"""Megatron-LM and its DeepSpeed forks: flags in a script or under MODEL_ARGS, and its own YAML."""

import re
from collections.abc import Callable

from msgspec import structs

from glucli.configs.asides import (
    MIXTRAL_ROUTING,
    HeadCounts,
    Keyed,
    StatedRouting,
    count_setting,
    heads_at,
    heads_of,
    quiet,
    routing_of,
)
from glucli.configs.frameworks.common import (
    doubt_make,
    has_all,
    is_foreign,
    spaced,
    width_or_4d,
)
from glucli.configs.frameworks.writing import Design, Framework, Pasted, given
from glucli.configs.inheritance import OpenRelative
from glucli.configs.keys import as_number, shown
from glucli.configs.layering import (
    Chooser,
    StatedExperts,
    StatedFfn,
    blocks_of,
    every_layer,
    every_nth,
    reading_of,
    text_stack,
)
from glucli.configs.options import Found, Options, derived
from glucli.ffn.model import Evidence, Stack
from glucli.ffn.sizing import Rounding
from glucli.ffn.variants import SWIGLU, Kind, tanh_form
from glucli.formats.text.arithmetic import calculate
from glucli.formats.text.document import Document, spell
from glucli.formats.text.unresolved import MORE_FLAGS, Unresolved
from glucli.limits import MAX_EXPERTS, MAX_LAYERS
from glucli.reading.reading import Reading
from glucli.wording import listed

# Other programs take --hidden-size too.
_MARKS = ("--tensor-model-parallel-size", "--disable-bias-linear", "--micro-batch-size")
_FORK_FLAGS = ("--mlp-type", "--glu-activation")
_FORK_KINDS: dict[str, Kind] = {
    "swiglu": SWIGLU,
    "geglu": (True, "gelu"),
    "reglu": (True, "relu"),
    "liglu": (True, "identity"),
}
_YAML_KINDS: dict[str, Kind] = {
    "swiglu": SWIGLU,
    "squaredrelu": (False, "relu2"),
    "gelu": (False, "gelu"),
}
# Each of these has the model's shape read from somewhere else.
_OVERRIDES = (
    "--use-checkpoint-args",
    "--language-model-type",
    "--heterogeneous-layers-config-path",
    "--heterogeneous-layers-config-encoded-json",
    "--yaml-cfg",
)
_DTYPES = {"--bf16": "bfloat16", "--fp16": "float16"}
_DEEPSPEED_MOE = ("--expert-interval", "--topk", "--moe-expert-parallel-size", "--moe-loss-coeff")
_KINDS: dict[str, Kind] = {
    "--swiglu": SWIGLU,
    "--quick-geglu": (True, "quick_gelu"),
    "--squared-relu": (False, "relu2"),
}
_OWN_FLAGS = ("--ffn-hidden-size", "--moe-ffn-hidden-size", *_FORK_FLAGS, *_KINDS)
# Without experts, these do nothing.
_EXPERT_KEYS = spaced("""
    moe_ffn_hidden_size moe_latent_size moe_layer_freq moe_shared_expert_intermediate_size
    moe_shared_expert_gate moe_apply_probs_on_input moe_router_topk moe_router_score_function
    moe_router_pre_softmax moe_router_enable_expert_bias moe_router_topk_scaling_factor
    moe_router_num_groups moe_router_topk_limited_devices""")
# These lay weights out, weigh a unit's output, or concern prediction layers, and change no unit.
_NEUTRAL_KEYS = spaced("""
    moe_shared_expert_gate moe_shared_expert_glu_interleave_size moe_mlp_glu_interleave_size
    moe_router_force_biased moe_extended_tp mtp_hsm mtp_enabled mtp_hybrid_override_pattern
    expert_gtp_weight_remat_size""")
# These ways of balancing leave the chosen experts' weights as the router's other keys make them.
_USUAL_BALANCING = {"aux_loss", "seq_aux_loss", "global_aux_loss", "quantile_balancing", "none"}
CORE_KEYS = (*_EXPERT_KEYS, *_NEUTRAL_KEYS)


def read(document: Document, _: OpenRelative) -> Reading | None:
    top = Options(document)
    if has_all(model := top.at(("language_model",)), "hidden_size", "activation_func"):
        return _read_yaml(top, model)
    defaults = {"--moe-router-topk": 2, "--topk": 1, "--expert-interval": 2}
    keys = top.at(() if "--hidden-size" in top else ("MODEL_ARGS",), defaults)
    if "--hidden-size" not in keys:
        return None
    marked, foreign = keys.written(*_MARKS), is_foreign(keys, _OWN_FLAGS)
    if not marked and (foreign or not keys.written("--num-attention-heads", *_OWN_FLAGS)):
        return None
    if foreign:
        doubt_make(keys, "Megatron")
    return _read_flags(keys)


def _as_flag(name: str) -> str:
    return "--" + name.replace("num_moe_experts", "num_experts").replace("_", "-")


def _switch(keys: Options, flag: str) -> bool | None:
    """Say whether a flag without a value is passed. In a script, any word may follow it."""
    if keys.document.syntax != "shell":
        return keys.flagged(flag).value
    value = keys.stated(flag)
    if isinstance(value, Unresolved) and value.maybe_absent:
        return True if keys.raw(flag) else None
    return value is not None


def _read_flags(keys: Options) -> Reading:
    if keys.peek("--hidden-size") in (-1, 1):  # Evaluation and data scripts must pass something.
        keys.doubt("its --hidden-size only stands in for a size", "audit the checkpoint")
        return reading_of(keys, "megatron")
    if name := keys.written(*_OVERRIDES):
        keys.doubt(f"{name} can override the sizes written here", "audit the checkpoint")
    if "--patch-dim" in keys:
        keys.doubt("its vision tower may be sized in the code", "audit the checkpoint", ())
    spec = str(keys.peek("--spec") or "local")
    if not spec.startswith(("megatron.", "local", "[megatron.", "['megatron.")):
        keys.suspect_fork(f"its layers are built by {shown(spec)}")
    keys.understand(*map(_as_flag, _NEUTRAL_KEYS), "--no-bias-gelu-fusion", "--openai-gelu")
    if unread := keys.peek(MORE_FLAGS):
        keys.doubt(f"{shown(unread)} may add flags that glu can't see", "audit the checkpoint")
    d_model, unbiased = keys.sized("--hidden-size"), _switch(keys, "--disable-bias-linear")
    biased = _switched(keys, "--disable-bias-linear", None if unbiased is None else not unbiased)
    width = _width(keys, "--ffn-hidden-size", d_model.value, _switch(keys, "--swiglu"))
    ffn = StatedFfn(d_model, width, reshaped(keys, _kind(keys, biased.value), _as_flag), biased)
    dtypes = (((*keys.path, flag), dtype) for flag, dtype in _DTYPES.items() if keys.peek(flag))
    return reading_of(
        keys,
        "megatron",
        *_stacks(keys, ffn),
        tp=count_setting(keys, "--tensor-model-parallel-size"),
        ep=count_setting(keys, "--expert-model-parallel-size"),
        expert_tp=_expert_ranks(keys),
        dtype=next(dtypes, None),
    )


def _expert_ranks(keys: Options) -> Keyed | None:
    """DeepSpeed keeps each expert whole unless it is told to split them."""
    flag = keys.written(*_DEEPSPEED_MOE)
    if flag and _switch(quiet(keys), "--enable-expert-tensor-parallelism") is False:
        return (*keys.path, flag), 1
    return count_setting(keys, "--expert-tensor-parallel-size")


def _switched(keys: Options, flag: str, value: bool | None) -> Found[bool]:
    if flag in keys:
        return Found(value, Evidence(flag, (*keys.path, flag)))
    return Found(value, Evidence(f"no {flag}", defaulted=True))


def _kind(keys: Options, biased: bool | None) -> Found[Kind]:
    if keys.given("--glu-activation"):
        return keys.named("activation-unknown", _FORK_KINDS, "--glu-activation")
    passed = {flag: on for flag in _KINDS if (on := _switch(keys, flag)) is not False}
    if len(passed) > 1 and all(passed.values()):
        keys.doubt(f"{listed(passed)} exclude each other", "pass one", ("gated", "activation"))
    for flag, on in passed.items():
        return Found(_KINDS[flag] if on else None, _switched(keys, flag, on).evidence)
    unfused = _switch(keys, "--no-bias-gelu-fusion")
    fused = False if unfused or biased is False else None if None in (unfused, biased) else True
    if not fused and _switch(keys, "--openai-gelu") is not False:
        what = "--openai-gelu gave the tanh form in old versions, and does nothing in current ones"
        keys.doubt(what, "remove it if your Megatron ignores it", ("activation",))
    kind = tanh_form((False, "gelu"), fused)
    return Found(kind, Evidence("no activation flag, so GELU", defaulted=True))


def reshaped(keys: Options, kind: Found[Kind], spelt: Callable[[str], str] = str) -> Found[Kind]:
    """Apply the clamp, and the offset on the up half, which only a gate obeys."""
    clamped, name = keys.given(spelt("activation_func_clamp_value")), spelt("glu_linear_offset")
    offset = as_number(keys.peek(name)) if keys.given(name) else 0
    gated, activation = kind.value or (None, None)
    if not (gated and activation) or (not clamped and offset == 0):
        return kind
    if activation == "quick_gelu" and clamped and offset == 1:
        return Found((True, "clamped_swiglu"), kind.evidence)
    if activation == "silu" and offset == 0:
        return Found((True, "clamped_silu"), kind.evidence)
    what = f"its {activation} gate has a clamp or an offset, in a form that glu has no name for"
    keys.doubt(what, "only the activation is unknown: the sizes stand", ())
    return Found((True, None), kind.evidence)


def _width(keys: Options, name: str, d_model: int | None, swiglu: bool | None) -> Found[int]:
    if keys.given(name) or swiglu is False:
        return width_or_4d(keys, name, d_model)
    width = _swiglu_width(d_model) or None if d_model and swiglu else None
    return derived(width, "8d/3, rounded down to 64", None, lambda d_ff: {name: d_ff})


def _stacks(keys: Options, ffn: StatedFfn) -> list[Stack]:
    heads, is_deepspeed = _heads(keys), keys.written(*_DEEPSPEED_MOE)
    experts = _deepspeed_experts(keys, ffn) if is_deepspeed else core_experts(keys, ffn, _as_flag)
    if not experts:
        keys.understand(*map(_as_flag, _EXPERT_KEYS), *_DEEPSPEED_MOE, "--mlp-type")
    if not keys.given("--decoder-num-layers"):
        return _core_stacks(keys, ffn, experts, heads, _as_flag)
    depths = {
        "encoder": keys.sized("--num-layers", "--encoder-num-layers", most=MAX_LAYERS),
        "decoder": keys.sized("--decoder-num-layers", most=MAX_LAYERS),
    }
    return [Stack(name, "text", blocks_of(ffn, n, experts), *heads) for name, n in depths.items()]


def _core_stacks(
    keys: Options,
    ffn: StatedFfn,
    experts: StatedExperts | None,
    heads: HeadCounts,
    spelt: Callable[[str], str] = str,
    patterned: Options | None = None,
) -> list[Stack]:
    """`patterned` holds a hybrid's pattern, where that is not among the other keys."""
    outer = patterned or keys
    extra = keys.sized(spelt("mtp_num_layers"), least=0, most=MAX_LAYERS, nullable=True)
    if _switch(keys, spelt("mtp_use_repeated_layer")) and extra.value:
        extra = Found(1, keys.evidence(spelt("mtp_use_repeated_layer")))
    shares = map(spelt, ("hybrid_mlp_ratio", "hybrid_attention_ratio"))
    ratios = [name for name in shares if outer.given(name)]  # A pattern overrides them.
    for name in filter(
        outer.given, map(spelt, ("hybrid_layer_pattern", "hybrid_override_pattern"))
    ):
        return [hybrid_stack(outer, name, ffn, experts, heads)]
    depth = keys.sized(spelt("num_layers"), spelt("encoder_num_layers"), most=MAX_LAYERS)
    if name := next(iter(ratios), ""):
        keys.doubt(f"{name} leaves the layers to the code", "audit the checkpoint", ())
        depth = Found(None, outer.evidence(name))
    stacks = [text_stack(ffn, depth, experts, heads=heads)]
    if extra.value and depth.value:  # Each repeats the last layer's design.
        sparse = experts and experts.in_layer and experts.in_layer(depth.value - 1)
        last = structs.replace(experts, in_layer=every_layer) if experts and sparse else None
        stacks.append(Stack("mtp", "mtp", blocks_of(ffn, extra, last), *heads))
    return stacks


def _heads(keys: Options) -> HeadCounts:
    """--num-query-groups counts only beside its switch. The DeepSpeed fork has another flag."""
    grouped = _switch(quiet(keys), "--group-query-attention")
    if grouped is False:
        return heads_of(keys, "--num-attention-heads", "--num-key-value-heads")
    kv_heads = heads_at(keys, "--num-query-groups") if grouped else None
    return heads_at(keys, "--num-attention-heads"), kv_heads


def hybrid_stack(
    keys: Options, name: str, ffn: StatedFfn, experts: StatedExperts | None, heads: HeadCounts
) -> Stack:
    """Only - (dense) and E (experts) are FFNs. A | ends a stage, and a / the main model."""
    pattern = (keys.text(name) or "").partition("/")[0].replace("|", "")
    depth = keys.whole(len(pattern), (name,), most=MAX_LAYERS) if pattern else None
    if pattern and bool(experts) != ("E" in pattern):
        what = "asks for experts, but" if experts else "asks for no experts, but"
        what = f"it {what} {name} has {'no' if experts else 'an'} E layer"
        keys.suspect_fork(what)
    if experts:
        experts = structs.replace(experts, in_layer=lambda layer: pattern[layer] == "E")
    kinds = "-E" if experts else "-"
    return text_stack(
        ffn, Found(depth, keys.evidence(name)), experts, lambda i: pattern[i] in kinds, heads
    )


def core_experts(
    keys: Options, dense: StatedFfn, spelt: Callable[[str], str] = str
) -> StatedExperts | None:
    """Read Megatron Core's experts, whose settings NeMo passes on under the same names."""
    count = keys.sized(spelt("num_moe_experts"), least=0, most=MAX_EXPERTS, nullable=True)
    own_width = keys.given(spelt("moe_ffn_hidden_size"))
    if not keys.given(spelt("num_moe_experts")) or count.value in ((0,) if own_width else (0, 1)):
        return None
    ffn, shared = dense, None
    if own_width:
        ffn = structs.replace(ffn, d_ff=keys.sized(spelt("moe_ffn_hidden_size")))
    if keys.given(name := spelt("moe_latent_size")):
        ffn = structs.replace(ffn, d_model=keys.sized(name))
    if keys.given(name := spelt("moe_shared_expert_intermediate_size")):
        shared = structs.replace(dense, d_ff=keys.sized(name))
    in_layer = _sparse_layers(keys, spelt("moe_layer_freq"), spelt("num_layers"))
    top_k = keys.sized(spelt("moe_router_topk"))
    routing = _routing(quiet(keys), lambda name: spelt(f"moe_router_{name}"), top_k.value)
    return StatedExperts(ffn, count, top_k, in_layer, shared, routing)


def _routing(keys: Options, key: Callable[[str], str], top_k: int | None) -> StatedRouting:
    balancing = str(keys.peek(key("load_balancing_type")) or "none")
    if not _USUAL_BALANCING.issuperset(re.findall(r"\w+", balancing.lower())):
        # Sinkhorn chooses otherwise in training than in inference, and forks name routers here.
        keys.understand(*map(key, ("score_function", "pre_softmax", "topk_scaling_factor")))
        return StatedRouting()
    scoring, early, bias = map(key, ("score_function", "pre_softmax", "enable_expert_bias"))
    # A softmax over the chosen logits adds up to 1. Other scores are divided by their sum.
    softmax_first = _switch(keys, early)
    sums_to_one = None if softmax_first is None else not softmax_first
    if keys.stated(scoring) not in (None, "softmax"):
        sums_to_one = top_k > 1 if top_k and isinstance(keys.stated(scoring), str) else None
    by_device = keys.given(key("topk_limited_devices"))
    keys.understand(key("num_groups"))  # Without a number to choose, the groups are ignored.
    grouping = {"groups": key("num_groups"), "groups_chosen": key("group_topk")}
    return routing_of(
        keys,
        structs.replace(MIXTRAL_ROUTING, groups=None if by_device else 1),
        scoring=scoring,
        renormalised=_switched(keys, early, sums_to_one),
        scale=key("topk_scaling_factor"),
        selection_bias=_switched(keys, bias, _switch(keys, bias)),
        **grouping if keys.peek(key("group_topk")) else {},
    )


def _deepspeed_experts(keys: Options, ffn: StatedFfn) -> StatedExperts | None:
    written = keys.peek("--num-experts")
    if written in (None, 1):
        return None
    count: Found[int] = Found(None, keys.evidence("--num-experts"))
    if "," in str(written):
        keys.doubt("--num-experts gives each layer its own count", "audit the checkpoint")
    else:
        count = keys.sized("--num-experts", most=MAX_EXPERTS)
    in_layer = every_nth(keys.size("--expert-interval"), counted_from=1)
    shared = ffn if keys.peek("--mlp-type") == "residual" else None
    return StatedExperts(ffn, count, keys.sized("--topk"), in_layer, shared)


def _sparse_layers(keys: Options, name: str, depth_name: str) -> Chooser | None:
    if not keys.given(name):
        return every_layer
    if (written := keys.raw(name)) is None:
        return None
    frequency, depth = calculate(str(written)), keys.peek(depth_name)
    if (
        isinstance(frequency, int) and frequency
    ):  # It only takes a remainder, so -1 is as good as 1.
        return every_nth(abs(frequency), counted_from=0)
    if isinstance(frequency, list) and (len(frequency) == depth or not isinstance(depth, int)):
        return {layer for layer, sparse in enumerate(frequency) if sparse}.__contains__
    keys.refuse(written, (name,), "a positive number, or a list with a 0 or 1 for each layer")
    return None


def _read_yaml(top: Options, keys: Options) -> Reading:
    keys.defaults = {"add_bias_linear": True, "moe_router_topk": 2}
    keys.understand(*CORE_KEYS, "gated_linear_unit")
    kind = keys.named("activation-unknown", _YAML_KINDS, "activation_func")
    d_model, swiglu = keys.sized("hidden_size"), kind.value and kind.value == SWIGLU
    width = _width(keys, "ffn_hidden_size", d_model.value, swiglu)
    ffn = StatedFfn(d_model, width, kind, keys.flagged("add_bias_linear"))
    if kind.value and kind.value != SWIGLU and (gate := keys.flagged("gated_linear_unit")).value:
        gated: Found[Kind] = Found((True, kind.value[1]), kind.evidence)
        ffn = structs.replace(ffn, kind=gated, gating=gate.evidence)
    ffn = structs.replace(ffn, kind=reshaped(keys, ffn.kind))
    return core_reading(keys, ffn, parallel=top.section("model_parallel"))


def core_reading(
    keys: Options, ffn: StatedFfn, *, parallel: Options, patterned: Options | None = None
) -> Reading:
    """Read the rest of a file that has Megatron Core's own names, and its ranks in `parallel`."""
    heads = heads_of(keys, "num_attention_heads", "num_query_groups")
    return reading_of(
        keys,
        "megatron",
        *_core_stacks(keys, ffn, core_experts(keys, ffn), heads, patterned=patterned),
        tp=count_setting(parallel, "tensor_model_parallel_size"),
        ep=count_setting(parallel, "expert_model_parallel_size"),
        expert_tp=count_setting(parallel, "expert_tensor_parallel_size"),
    )


def _swiglu_width(d_model: int, multiple_of: int = 64) -> int:
    """Return 8d/3 rounded down, where everyone else rounds up."""
    return int((4 * d_model * 2 / 3) / multiple_of) * multiple_of


def _write(ffn: Design) -> list[str]:
    flags: dict[str, Kind] = {**_KINDS, "--no-bias-gelu-fusion": (False, "gelu")}
    if ffn.biased and not ffn.experts:  # The tanh form is the default, fused bias-GELU kernel's.
        flags[""] = (False, "gelu_tanh")
    flag = ffn.name_in(flags)
    keys: Pasted = {
        "--num-layers": ffn.layers,
        "--hidden-size": ffn.d_model,
        "--ffn-hidden-size": ffn.extras.dense_d_ff or ffn.d_ff,
        flag: bool(flag) or None,
    }
    if not ffn.biased:
        keys["--disable-bias-linear"] = True
    elif flag not in ("", "--swiglu"):  # Biases turn that kernel on, and it refuses the others.
        keys["--no-bias-gelu-fusion"] = True
    if ffn.experts:
        keys |= _expert_flags(ffn)
    return " \\\n".join(spell("shell", *pair) for pair in given(keys).items()).splitlines()


def _expert_flags(ffn: Design) -> Pasted:
    ffn.refuse("shared experts with biases", ffn.biased and ffn.shared_d_ff)
    flags: Pasted = {
        "--num-experts": ffn.experts,
        "--moe-router-topk": ffn.top_k,
        "--moe-router-pre-softmax": ffn.top_k == 1 or None,
        "--moe-shared-expert-intermediate-size": ffn.shared_d_ff,
    }
    if (dense := ffn.extras.dense_layers) and ffn.layers:
        flags["--moe-ffn-hidden-size"] = ffn.d_ff
        flags["--moe-layer-freq"] = f"'[0]*{dense}+[1]*{ffn.layers - dense}'"
    if ffn.biased:  # Biased experts can't be split, and two fused kernels refuse them.
        flags["--expert-tensor-parallel-size"] = 1
        flags["--no-bias-dropout-fusion"] = True
        flags["--no-bias-swiglu-fusion"] = ffn.activation == "silu" or None
    return flags


def _host(ffn: Design) -> str | None:
    return "with tensor parallelism, experts need --sequence-parallel" if ffn.experts else None


_ROUNDING = Rounding("Megatron-LM", "8d/3 rounded down to 64", 64, _swiglu_width)
FRAMEWORKS = {"megatron": Framework(_ROUNDING, _write, _host, writes_extras=True)}
