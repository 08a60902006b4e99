"""Megatron Core's settings, which Megatron-LM, Megatron-Bridge and NeMo each pass on to it."""

import re
from collections.abc import Callable

from msgspec import structs

from glucli.configs.asides import (
    MIXTRAL_ROUTING,
    HeadCounts,
    StatedRouting,
    count_setting,
    heads_of,
    quiet,
    routing_of,
)
from glucli.configs.frameworks.common import spaced
from glucli.configs.keys import as_number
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
from glucli.configs.options import Found, Options
from glucli.ffn.model import Evidence, Stack
from glucli.ffn.variants import Kind
from glucli.formats.text.arithmetic import calculate
from glucli.formats.text.unresolved import Unresolved
from glucli.limits import MAX_EXPERTS, MAX_LAYERS
from glucli.reading.reading import Reading

# Without experts, these do nothing.
EXPERT_KEYS = spaced("""
    moe_ffn_hidden_size moe_latent_size moe_layer_freq moe_shared_expert_intermediate_size
    moe_shared_expert_gate moe_apply_probs_on_input moe_router_topk moe_router_score_function
    moe_router_pre_softmax moe_router_enable_expert_bias moe_router_topk_scaling_factor
    moe_router_num_groups moe_router_topk_limited_devices""")
# These lay weights out, weigh a unit's output, or concern prediction layers, and change no unit.
NEUTRAL_KEYS = spaced("""
    moe_shared_expert_gate moe_shared_expert_glu_interleave_size moe_mlp_glu_interleave_size
    moe_router_force_biased moe_extended_tp mtp_hsm mtp_enabled mtp_hybrid_override_pattern
    expert_gtp_weight_remat_size""")
# These ways of balancing leave the chosen experts' weights as the router's other keys make them.
_USUAL_BALANCING = {"aux_loss", "seq_aux_loss", "global_aux_loss", "quantile_balancing", "none"}
KEYS = (*EXPERT_KEYS, *NEUTRAL_KEYS)


def read_rest(
    keys: Options, ffn: StatedFfn, *, parallel: Options, patterned: Options | None = None
) -> Reading:
    """Read the rest of a file that has Megatron Core's own names, and its ranks in `parallel`."""
    heads = heads_of(keys, "num_attention_heads", "num_query_groups")
    return reading_of(
        keys,
        "megatron",
        *stacks_of(keys, ffn, experts_of(keys, ffn), heads, patterned=patterned),
        tp=count_setting(parallel, "tensor_model_parallel_size"),
        ep=count_setting(parallel, "expert_model_parallel_size"),
        expert_tp=count_setting(parallel, "expert_tensor_parallel_size"),
    )


def stacks_of(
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
    if is_passed(keys, spelt("mtp_use_repeated_layer")) and extra.value:
        extra = Found(1, keys.evidence(spelt("mtp_use_repeated_layer")))
    shares = map(spelt, ("hybrid_mlp_ratio", "hybrid_attention_ratio"))
    ratios = [name for name in shares if outer.given(name)]  # A pattern overrides them.
    patterns = map(spelt, ("hybrid_layer_pattern", "hybrid_override_pattern"))
    for name in filter(outer.given, patterns):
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


def hybrid_stack(
    keys: Options, name: str, ffn: StatedFfn, experts: StatedExperts | None, heads: HeadCounts
) -> Stack:
    """Only - (dense) and E (experts) are FFNs. A | ends a stage, and a / the main model."""
    pattern = (keys.text(name) or "").partition("/")[0].replace("|", "")
    depth = keys.whole(len(pattern), (name,), most=MAX_LAYERS) if pattern else None
    if pattern and bool(experts) != ("E" in pattern):
        asked, has = ("experts", "no") if experts else ("no experts", "an")
        keys.suspect_fork(f"it asks for {asked}, but {name} has {has} E layer")
    if experts:
        experts = structs.replace(experts, in_layer=lambda layer: pattern[layer] == "E")
    kinds = "-E" if experts else "-"
    return text_stack(
        ffn, Found(depth, keys.evidence(name)), experts, lambda i: pattern[i] in kinds, heads
    )


def experts_of(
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
    softmax_first = is_passed(keys, early)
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
        renormalised=switched(keys, early, sums_to_one),
        scale=key("topk_scaling_factor"),
        selection_bias=switched(keys, bias, is_passed(keys, bias)),
        **grouping if keys.peek(key("group_topk")) else {},
    )


def _sparse_layers(keys: Options, name: str, depth_name: str) -> Chooser | None:
    if not keys.given(name):
        return every_layer
    if (written := keys.raw(name)) is None:
        return None
    frequency, depth = calculate(str(written)), keys.peek(depth_name)
    if isinstance(frequency, int) and frequency:  # Only a remainder is taken: -1 is as good as 1.
        return every_nth(abs(frequency), counted_from=0)
    if isinstance(frequency, list) and (len(frequency) == depth or not isinstance(depth, int)):
        return {layer for layer, sparse in enumerate(frequency) if sparse}.__contains__
    keys.refuse(written, (name,), "a positive number, or a list with a 0 or 1 for each layer")
    return None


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


def is_passed(keys: Options, flag: str) -> bool | None:
    """Say whether a flag without a value is passed. In a script, any word may follow it."""
    if keys.document.syntax != "shell":
        return keys.flagged(flag).value
    value = keys.stated(flag)
    if isinstance(value, Unresolved) and value.maybe_absent:
        return True if keys.raw(flag) else None
    return value is not None


def switched(keys: Options, flag: str, value: bool | None) -> Found[bool]:
    if flag in keys:
        return Found(value, Evidence(flag, (*keys.path, flag)))
    return Found(value, Evidence(f"no {flag}", defaulted=True))
