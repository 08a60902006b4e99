"""OLMo's YAML, and the config.json that its own conversion writes."""

from glucli.configs.asides import dtype_setting, heads_of, quiet
from glucli.configs.frameworks.common import doubt_make, is_foreign, remark_narrowed
from glucli.configs.frameworks.writing import Design, Framework, Pasted, as_yaml, unlike_default
from glucli.configs.inheritance import OpenRelative
from glucli.configs.layering import StatedFfn, reading_of, text_stack
from glucli.configs.options import Found, Options, derived
from glucli.ffn.variants import SWIGLU, Kind
from glucli.formats.text.document import Document
from glucli.limits import MAX_LAYERS
from glucli.reading.reading import Reading

_DEFAULTS = {
    "d_model": 768,
    "n_layers": 12,
    "n_heads": 12,
    "mlp_ratio": 4,
    "activation_type": "swiglu",
    "include_bias": True,
}
_FFN_KEYS = ("mlp_hidden_size", "activation_type", "mlp_ratio")
_MARKS = ("block_type", "include_bias", "layer_norm_type", "alibi_bias_max", "attention_layer_norm")
_RUN_MARKS = ("save_folder", "global_train_batch_size", "device_train_microbatch_size")
_KINDS: dict[str, Kind] = {
    "swiglu": SWIGLU,
    "gelu": (False, "gelu"),
    "relu": (False, "relu"),
}


def read(document: Document, _: OpenRelative) -> Reading | None:
    top = Options(document)
    keys = top.at(("model",) if "model" in top else (), _DEFAULTS)
    if "d_model" not in keys or not _is_olmo(top, keys):
        return None
    keys.understand(*_FFN_KEYS, "alibi_bias_max")
    known_block = keys.peek("block_type") in (None, "sequential", "llama", "parallel")
    if not known_block:  # OLMoE's, for one, gives these sizes to each of its experts.
        keys.suspect_fork(f"glu does not know {keys.evidence('block_type').text}")
    d_model = keys.sized("d_model")
    kind = keys.named("activation-unknown", _KINDS, "activation_type")
    width: Found[int] = Found(None, kind.evidence if known_block else keys.evidence("block_type"))
    if known_block and kind.value and d_model.value:
        width = _width(keys, d_model.value, bool(kind.value[0]))
    ffn = StatedFfn(d_model, width, kind, keys.flagged("include_bias"))
    multi_query = bool(quiet(keys).flag("multi_query_attention"))
    heads = heads_of(keys, "n_heads", "n_kv_heads", multi_query=multi_query)
    stack = text_stack(ffn, keys.sized("n_layers", most=MAX_LAYERS), heads=heads)
    return reading_of(keys, "olmo", stack, dtype=dtype_setting(top, "precision"))


def _is_olmo(top: Options, keys: Options) -> bool:
    """In-house files use the same few keys and halve nothing, so ask for more than those."""
    marked = keys.written(*_MARKS) or top.written(*_RUN_MARKS)
    resembles = "n_layers" in keys and keys.written("mlp_hidden_size", "activation_type")
    if not (marked or resembles) or not keys.written(*_FFN_KEYS, "block_type"):
        return False
    if keys.written("num_layers", "n_layer", "depth") or is_foreign(keys, _FFN_KEYS):
        return False
    if not marked:
        doubt_make(keys, "OLMo")
    return True


def _width(keys: Options, d_model: int, gated: bool) -> Found[int]:
    absolute = keys.given("mlp_hidden_size")
    stated = keys.sized("mlp_hidden_size" if absolute else "mlp_ratio")
    if stated.value is None:
        return stated
    written = stated.value if absolute else stated.value * d_model

    def rewrite(d_ff: int) -> dict[str, object]:
        return {"mlp_hidden_size": _written(d_ff, gated)}

    if gated and written % 2:
        keys.refuse(written, ("mlp_hidden_size" if absolute else "mlp_ratio",), "even for swiglu")
        return Found(None, stated.evidence)
    if absolute and not gated:
        return stated
    formula = stated.evidence.text + (", halved" if gated else "")
    width = derived(written // 2 if gated else written, formula, stated.evidence, rewrite)
    if gated:
        how = f"OLMo builds half of {written if absolute else f'mlp_ratio {stated.value}'}"
        remark_narrowed(keys, how, d_model, width, written, rewrite)
    return width


def _written(d_ff: int, gated: bool) -> int:
    """Return the mlp_hidden_size from which OLMo builds `d_ff`: gate and up together."""
    return 2 * d_ff if gated else d_ff


def _write(ffn: Design) -> Pasted:
    ffn.refuse("experts", ffn.experts)
    model = {
        "n_layers": ffn.layers,
        "d_model": ffn.d_model,
        "mlp_hidden_size": _written(ffn.d_ff, ffn.gated),
        "activation_type": ffn.name_in(_KINDS),
        "include_bias": ffn.biased,
    }
    return {"model": model}


_ROUNDING = unlike_default("OLMo", "2d; it builds half of mlp_hidden_size")
FRAMEWORKS = {"olmo": Framework(_ROUNDING, as_yaml(_write))}
