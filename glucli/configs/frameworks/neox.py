"""GPT-NeoX, in its form before September 2024 (marked by mlp_type) and since."""

from collections.abc import Iterator
from difflib import get_close_matches
from itertools import cycle, islice

from glucli.configs.asides import count_setting, dtype_setting, heads_of
from glucli.configs.frameworks.common import (
    doubt_make,
    has_all,
    is_foreign,
    remark_narrowed,
    width_or,
)
from glucli.configs.frameworks.writing import (
    Design,
    Framework,
    given,
    unlike_default,
    with_gelu_forms,
)
from glucli.configs.inheritance import OpenRelative
from glucli.configs.layering import StatedExperts, StatedFfn, every_nth, reading_of, text_stack
from glucli.configs.options import Found, Options, derived, fixed
from glucli.ffn.model import Evidence, known_product
from glucli.ffn.sizing import gated_width, round_up
from glucli.ffn.variants import SWIGLU, Kind, tanh_form
from glucli.formats.text.document import Document, spell
from glucli.limits import MAX_EXPERTS, MAX_LAYERS
from glucli.reading.reading import Reading

_DEFAULTS = {
    "activation": "gelu",
    "mlp_multiple_of": 1,
    "use_bias_in_mlp": True,
    "moe_num_experts": 1,
    "moe_expert_interval": 1,
    "moe_top_k": 1,
}
_MARKS = ("pipe_parallel_size", "use_bias_in_mlp", "no_weight_tying", "bias_gelu_fusion")
_POSITIONS = ("learned", "rotary", "sinusoidal", "rpe", "alibi", "none")
_OWN_KEYS = ("intermediate_size", "expansion_factor", "activation", "mlp_type")
_CURRENT_MARKS = ("mlp_multiple_of", "use_bias_in_mlp", "expansion_factor")
_SOMETIMES_UNUSED = (*_DEFAULTS, *_OWN_KEYS, "moe_type", "moe_router_type", "ffn_dim")
_OTHER_BLOCKS = ("mamba", "rwkv", "gmlp", "amlp")
_KINDS: dict[str, Kind] = {
    "gelu": (False, "gelu"),
    "relu": (False, "relu"),
    "silu": (False, "silu"),
    "swish": (False, "silu"),
    "mish": (False, "mish"),
    "softsign": (False, "softsign"),
    "swiglu": SWIGLU,
    "geglu": (True, "gelu"),
    "reglu": (True, "relu"),
    "glu": (True, "sigmoid"),
    "bilinear": (True, "identity"),
}


class _Hyphenated(Options):
    """GPT-NeoX takes a hyphen in a key for an underscore."""

    def written(self, *names: str) -> str | None:
        return super().written(*(s for name in names for s in (name, name.replace("_", "-"))))


def read(document: Document, _: OpenRelative) -> Reading | None:
    keys = _Hyphenated(document, (), _DEFAULTS, strict=True)
    if not _is_neox(keys):
        return None
    if keys.peek("hidden_size") == 1:  # A file that only prepares data must pass something.
        keys.doubt("its hidden_size only stands in for a size", "audit the model's own config")
        return reading_of(keys, "gpt-neox")
    d_model, depth = keys.sized("hidden_size"), keys.sized("num_layers", most=MAX_LAYERS)
    types = list(islice(_layer_types(keys.raw("attention_config")), depth.value or 1))
    others = {layer for layer, name in enumerate(types) if name in _OTHER_BLOCKS}
    if types and len(others) == len(types):
        keys.doubt(f"its layers are {types[0]} blocks, with no FFN to size", "audit a checkpoint")
        return reading_of(keys, "gpt-neox")
    kind = keys.named("activation-unknown", _KINDS, "activation")
    if kind.value == (False, "gelu"):
        kind = Found(tanh_form(kind.value, keys.flagged("bias_gelu_fusion").value), kind.evidence)
    experts = _experts(keys, d_model, kind)
    keys.understand(*(keys.written(name) or name for name in _SOMETIMES_UNUSED))
    if experts and keys.peek("moe_expert_interval") == 1:
        ffn = experts.ffn  # No layer is dense, so the dense rule has nothing to remark on.
    else:
        ffn = (_old if keys.written("mlp_type") else _current)(keys, d_model, kind)
    heads = heads_of(keys, "num_attention_heads", "num_kv_heads")
    return reading_of(
        keys,
        "gpt-neox",
        text_stack(ffn, depth, experts, lambda layer: layer not in others, heads),
        tp=count_setting(keys, "model_parallel_size"),
        dtype=dtype_setting(keys, "precision"),
    )


def _is_neox(keys: Options) -> bool:
    if not has_all(keys, "num_layers", "hidden_size", "num_attention_heads"):
        return False
    marked = keys.written(*_MARKS)
    resembles = keys.written("model_parallel_size") or keys.peek("pos_emb") in _POSITIONS
    if not (marked or resembles) or "model_type" in keys or is_foreign(keys, _OWN_KEYS):
        return False
    if not marked:
        doubt_make(keys, "GPT-NeoX")
    return True


def _layer_types(config: object) -> Iterator[object]:
    """Expand attention_config, such as [[["mamba", "flash"], 12]], to a name for each layer."""
    for item in config if isinstance(config, list) else ():
        match item:
            case [list(names), "all"]:
                yield from cycle(names)
            case [list(names), int(repeats)]:
                yield from islice(cycle(names), min(max(repeats, 0) * len(names), MAX_LAYERS))
            case _:
                yield item


def _current(keys: Options, d_model: Found[int], kind: Found[Kind]) -> StatedFfn:
    gated = kind.value[0] if kind.value else None
    width: Found[int] = Found(None, kind.evidence)
    if kind.value == (True, "gelu") and not keys.written(*_CURRENT_MARKS):
        keys.doubt(
            "GPT-NeoX has built geglu at 8d/3, 2d and 4d/3, and no key shows the version",
            "write use_bias_in_mlp (current versions) or mlp_type (older ones)",
        )
    elif gated is not None and d_model.value:
        width = _current_width(keys, d_model.value, gated)
    return StatedFfn(d_model, width, kind, keys.flagged("use_bias_in_mlp"))


def _written_width(keys: Options, d_model: int) -> Found[int]:
    if not keys.given("expansion_factor"):
        default = Evidence("no intermediate_size, so 4d", defaulted=True)
        given = keys.given("intermediate_size")
        return keys.sized("intermediate_size") if given else Found(4 * d_model, default)
    key = (keys.written("expansion_factor") or "",)
    if keys.given("intermediate_size"):
        message = "GPT-NeoX refuses expansion_factor beside intermediate_size"
        keys.remark("invalid-value", key, message, "keep one of the two")
        return Found(None, keys.evidence("expansion_factor"))
    factor = keys.number("expansion_factor")
    return Found(keys.whole(int(factor * d_model), key) if factor else None, keys.evidence(*key))


def _current_width(keys: Options, d_model: int, gated: bool) -> Found[int]:
    written, multiple = _written_width(keys, d_model), keys.size("mlp_multiple_of")
    if written.value is None or multiple is None:
        return Found(None, written.evidence)

    def rewrite(d_ff: int) -> dict[str, object]:
        lines: dict[str, object] = {"intermediate_size": _written(d_ff, gated)}
        if keys.given("expansion_factor"):
            lines["expansion_factor"] = None
        if _projections(_written(d_ff, gated), gated, multiple) != (d_ff, d_ff):
            lines["mlp_multiple_of"] = 1
        return {keys.written(name) or name: value for name, value in lines.items()}

    leaving, d_ff = _projections(written.value, gated, multiple)
    is_rounded = d_ff != _projections(written.value, gated, 1)[1]
    rounding = f", rounded up to {multiple}" if is_rounded else ""
    formula = written.evidence.text + (", over 3" if gated else "") + rounding
    width = derived(d_ff or None, formula, written.evidence, rewrite)
    stated = written.value if written.evidence.key else None
    if gated and d_ff not in (0, stated):
        how = f"GPT-NeoX builds a third of {stated or 'its default 4d'}{rounding}"
        remark_narrowed(keys, how, d_model, width, stated, rewrite)
    elif stated and d_ff not in (0, stated):
        message = f"GPT-NeoX rounds {stated} up to {d_ff}"
        advice = "write the width that is built"
        keys.remark("width-not-as-written", written.evidence.key or (), message, advice)
    if (leaving != d_ff or not d_ff) and all(
        remark.severity != "warning" for remark in keys.problems
    ):
        keys.remark(
            "invalid-value",
            written.evidence.key or keys.evidence("hidden_size").key or (),
            f"GPT-NeoX would build projections of width {leaving} and {d_ff}, which do not fit",
            "write a width that needs no rounding",
            rewrite(round_up(max(d_ff, 1), 2 * multiple)),
        )
    return width


def _is_llama(keys: Options) -> Found[bool]:
    """Forks add layers of their own, so only a name that is nearly a known one is a mistake."""
    types, word = {"regular": False, "llama": True}, keys.text("mlp_type")
    if word is None or get_close_matches(word.lower(), types, cutoff=0.75):
        return keys.named("invalid-value", types, "mlp_type")
    keys.suspect_fork(f"glu does not know the layer in {keys.evidence('mlp_type').text}")
    return Found(None, keys.evidence("mlp_type"))


def _old(keys: Options, d_model: Found[int], kind: Found[Kind]) -> StatedFfn:
    is_llama = _is_llama(keys)
    gated, activation = kind.value or (None, None)
    if is_llama.value is None:
        return StatedFfn(
            d_model, Found(None, is_llama.evidence), Found(None, kind.evidence), is_llama
        )
    biased = Found(not is_llama.value, is_llama.evidence)
    if not is_llama.value:
        factor = None if gated is None else 2 if gated else 4
        d_ff = known_product(factor, d_model.value)
        width = derived(d_ff, f"mlp_type regular builds {factor}d", None, lambda _: {})
        if (name := keys.written("intermediate_size")) and keys.peek(name) not in (None, d_ff):
            message = f"with mlp_type regular, GPT-NeoX ignores {name} and builds {d_ff}"
            keys.remark("ignored-key", (name,), message, "remove the key, or use mlp_type llama")
        return StatedFfn(d_model, width, kind, biased)
    d_ff = gated_width(d_model.value) if d_model.value else None
    width = width_or(keys, "intermediate_size", d_ff, "8d/3, rounded up to 256")
    return StatedFfn(
        d_model, width, Found((True, activation), kind.evidence), biased, is_llama.evidence
    )


def _experts(keys: Options, d_model: Found[int], kind: Found[Kind]) -> StatedExperts | None:
    count = keys.sized("moe_num_experts", most=MAX_EXPERTS)
    if count.value == 1:
        return None
    d_ff = round_up(4 * d_model.value, 256) if d_model.value else None
    width = width_or(keys, "intermediate_size", d_ff, "4d, rounded up to 256")
    two_matrices = fixed(False, "GPT-NeoX's experts are two matrices, without biases")
    plain: Found[Kind] = Found((False, kind.value[1] if kind.value else None), kind.evidence)
    ffn = StatedFfn(d_model, width, plain, two_matrices, two_matrices.evidence)
    in_layer = every_nth(keys.size("moe_expert_interval"), counted_from=0)
    return StatedExperts(ffn, count, keys.sized("moe_top_k"), in_layer)


def _projections(written: int, gated: bool, multiple_of: int) -> tuple[int, int]:
    """Return the widths that leave GPT-NeoX's first projection and enter its second.

    They are rounded apart, and the model can't run unless they agree.
    """
    if not gated:
        return round_up(written, 2 * multiple_of), round_up(written, multiple_of)
    fused = int(written * 2 / 3)
    return round_up(fused, 2 * multiple_of) // 2, round_up(fused // 2, multiple_of)


def _written(d_ff: int, gated: bool) -> int:
    """Return the intermediate_size from which GPT-NeoX builds `d_ff`."""
    return 3 * d_ff if gated else d_ff


def _write(ffn: Design) -> list[str]:
    """Write members of the brace-style YAML that GPT-NeoX's files use."""
    forms = with_gelu_forms(_KINDS)
    del forms["geglu", True]
    activation, fused = ffn.name_in(forms)
    # Its dense layer adds the bias even when that is None, and only a gate looks first.
    ffn.refuse("a plain FFN without biases", not (ffn.gated or ffn.biased or ffn.experts))
    ffn.refuse("tanh GELU in experts", fused and ffn.experts)
    ffn.refuse("gated or biased experts", ffn.experts and (ffn.gated or ffn.biased))
    ffn.refuse("an odd width without a gate", ffn.d_ff % 2 and not (ffn.gated or ffn.experts))
    keys = {
        "num_layers": ffn.layers,
        "hidden_size": ffn.d_model,
        "intermediate_size": _written(ffn.d_ff, ffn.gated),
        "activation": activation,
        "bias_gelu_fusion": None if ffn.gated else fused,
        "use_bias_in_mlp": ffn.biased,
        "moe_num_experts": ffn.experts,
        "moe_top_k": ffn.top_k,
    }
    return [f"{spell('json', key, value)}," for key, value in given(keys).items()]


def _host(ffn: Design) -> str | None:
    if ffn.biased:
        return None
    parallel = "leave gpt_j_residual off: without FFN biases it drops attention's output"
    return f"experts need ZeRO stage 0 or 1; {parallel}" if ffn.experts else parallel


_ROUNDING = unlike_default("GPT-NeoX", "4d/3; it builds a third of intermediate_size")
FRAMEWORKS = {"gpt-neox": Framework(_ROUNDING, _write, _host)}
