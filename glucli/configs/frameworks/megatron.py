"""Megatron-LM and its DeepSpeed forks: flags in a script or under MODEL_ARGS, and its own YAML."""

from msgspec import structs

from glucli.configs.asides import HeadCounts, Keyed, count_setting, heads_at, heads_of, quiet
from glucli.configs.frameworks import megatron_core as core
from glucli.configs.frameworks.common import doubt_make, has_all, is_foreign, width_or_4d
from glucli.configs.frameworks.megatron_core import is_passed, switched
from glucli.configs.frameworks.writing import Design, Framework, Pasted, given
from glucli.configs.inheritance import OpenRelative
from glucli.configs.keys import shown
from glucli.configs.layering import StatedExperts, StatedFfn, blocks_of, every_nth, reading_of
from glucli.configs.options import Found, Options, derived
from glucli.ffn.model import Evidence, Stack
from glucli.ffn.sizing import Rounding
from glucli.ffn.variants import SWIGLU, Kind, tanh_form
from glucli.formats.text.document import Document, spell
from glucli.formats.text.unresolved import MORE_FLAGS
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
    keys.understand(*map(_as_flag, core.NEUTRAL_KEYS), "--no-bias-gelu-fusion", "--openai-gelu")
    if unread := keys.peek(MORE_FLAGS):
        keys.doubt(f"{shown(unread)} may add flags that glu can't see", "audit the checkpoint")
    d_model, unbiased = keys.sized("--hidden-size"), is_passed(keys, "--disable-bias-linear")
    biased = switched(keys, "--disable-bias-linear", None if unbiased is None else not unbiased)
    width = _width(keys, "--ffn-hidden-size", d_model.value, is_passed(keys, "--swiglu"))
    ffn = StatedFfn(
        d_model, width, core.reshaped(keys, _kind(keys, biased.value), _as_flag), biased
    )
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
    if flag and is_passed(quiet(keys), "--enable-expert-tensor-parallelism") is False:
        return (*keys.path, flag), 1
    return count_setting(keys, "--expert-tensor-parallel-size")


def _kind(keys: Options, biased: bool | None) -> Found[Kind]:
    if keys.given("--glu-activation"):
        return keys.named("activation-unknown", _FORK_KINDS, "--glu-activation")
    passed = {flag: on for flag in _KINDS if (on := is_passed(keys, flag)) is not False}
    if len(passed) > 1 and all(passed.values()):
        keys.doubt(f"{listed(passed)} exclude each other", "pass one", ("gated", "activation"))
    for flag, on in passed.items():
        return Found(_KINDS[flag] if on else None, switched(keys, flag, on).evidence)
    unfused = is_passed(keys, "--no-bias-gelu-fusion")
    fused = False if unfused or biased is False else None if None in (unfused, biased) else True
    if not fused and is_passed(keys, "--openai-gelu") is not False:
        what = "--openai-gelu gave the tanh form in old versions, and does nothing in current ones"
        keys.doubt(what, "remove it if your Megatron ignores it", ("activation",))
    kind = tanh_form((False, "gelu"), fused)
    return Found(kind, Evidence("no activation flag, so GELU", defaulted=True))


def _width(keys: Options, name: str, d_model: int | None, swiglu: bool | None) -> Found[int]:
    if keys.given(name) or swiglu is False:
        return width_or_4d(keys, name, d_model)
    width = _swiglu_width(d_model) or None if d_model and swiglu else None
    return derived(width, "8d/3, rounded down to 64", None, lambda d_ff: {name: d_ff})


def _stacks(keys: Options, ffn: StatedFfn) -> list[Stack]:
    heads, is_deepspeed = _heads(keys), keys.written(*_DEEPSPEED_MOE)
    experts = (
        _deepspeed_experts(keys, ffn) if is_deepspeed else core.experts_of(keys, ffn, _as_flag)
    )
    if not experts:
        keys.understand(*map(_as_flag, core.EXPERT_KEYS), *_DEEPSPEED_MOE, "--mlp-type")
    if not keys.given("--decoder-num-layers"):
        return core.stacks_of(keys, ffn, experts, heads, _as_flag)
    depths = {
        "encoder": keys.sized("--num-layers", "--encoder-num-layers", most=MAX_LAYERS),
        "decoder": keys.sized("--decoder-num-layers", most=MAX_LAYERS),
    }
    return [Stack(name, "text", blocks_of(ffn, n, experts), *heads) for name, n in depths.items()]


def _heads(keys: Options) -> HeadCounts:
    """--num-query-groups counts only beside its switch. The DeepSpeed fork has another flag."""
    grouped = is_passed(quiet(keys), "--group-query-attention")
    if grouped is False:
        return heads_of(keys, "--num-attention-heads", "--num-key-value-heads")
    kv_heads = heads_at(keys, "--num-query-groups") if grouped else None
    return heads_at(keys, "--num-attention-heads"), kv_heads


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


def _read_yaml(top: Options, keys: Options) -> Reading:
    keys.defaults = {"add_bias_linear": True, "moe_router_topk": 2}
    keys.understand(*core.KEYS, "gated_linear_unit")
    kind = keys.named("activation-unknown", _YAML_KINDS, "activation_func")
    d_model, swiglu = keys.sized("hidden_size"), kind.value and kind.value == SWIGLU
    width = _width(keys, "ffn_hidden_size", d_model.value, swiglu)
    ffn = StatedFfn(d_model, width, kind, keys.flagged("add_bias_linear"))
    if kind.value and kind.value != SWIGLU and (gate := keys.flagged("gated_linear_unit")).value:
        gated: Found[Kind] = Found((True, kind.value[1]), kind.evidence)
        ffn = structs.replace(ffn, kind=gated, gating=gate.evidence)
    ffn = structs.replace(ffn, kind=core.reshaped(keys, ffn.kind))
    return core.read_rest(keys, ffn, parallel=top.section("model_parallel"))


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
