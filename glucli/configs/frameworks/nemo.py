"""NeMo's Megatron models (1.x style): a recipe, or the model_config.yaml of a .nemo archive."""

from msgspec import structs

from glucli.configs.asides import StatedRouting, count_setting, dtype_setting, heads_of
from glucli.configs.frameworks import megatron_core as core
from glucli.configs.frameworks.common import has_all, width_or_4d
from glucli.configs.frameworks.writing import Design, Framework, Pasted, as_yaml, with_gelu_forms
from glucli.configs.inheritance import OpenRelative
from glucli.configs.layering import StatedExperts, StatedFfn, blocks_of, every_nth, reading_of
from glucli.configs.options import Found, Options, fixed
from glucli.ffn.model import KeyPath, Stack
from glucli.ffn.sizing import Rounding
from glucli.ffn.variants import SWIGLU, Kind, tanh_form
from glucli.formats.text.document import Document
from glucli.limits import MAX_LAYERS
from glucli.reading.reading import Reading

_DEFAULTS = {
    "activation": "gelu",
    "bias": True,
    "bias_activation_fusion": True,
    "moe_frequency": 1,
    "moe_router_topk": 2,
}
_PLACES: tuple[KeyPath, ...] = (("model",), ("training", "model"), ("cfg",), ())
_TOWERS = ("encoder", "decoder", "text", "vision")
_MARKS = ("mcore_gpt", "nemo_version", "bias_activation_fusion", "encoder_seq_length")
_KINDS: dict[str, Kind] = {
    "gelu": (False, "gelu"),
    "approx-gelu": (False, "gelu_tanh"),
    "squared-relu": (False, "relu2"),
    "geglu": (True, "gelu"),
    "reglu": (True, "relu"),
    "swiglu": SWIGLU,
    "fast-geglu": (True, "gelu"),
    "fast-reglu": (True, "relu"),
    "fast-swiglu": SWIGLU,
}


def read(document: Document, _: OpenRelative) -> Reading | None:
    top = Options(document, strict=True)
    for path in _PLACES:
        model, recipe = top.at(path, _DEFAULTS), top.at(path[:-1])
        if not (model.written(*_MARKS) or has_all(recipe, "trainer", "exp_manager")):
            continue
        towers = {name: top.at((*path, name), _DEFAULTS) for name in _TOWERS}
        towers = {name: keys for name, keys in towers.items() if _is_sized(keys, model)}
        if towers or _is_sized(model, model):
            return _read(
                recipe, model, towers or {"vision" if "patch_dim" in model else "text": model}
            )
    return None


def _is_sized(keys: Options, model: Options) -> bool:
    is_megatron = "ffn_hidden_size" in keys or "tensor_model_parallel_size" in model
    return is_megatron and has_all(keys, "hidden_size", "num_layers")


def _read(recipe: Options, model: Options, towers: dict[str, Options]) -> Reading:
    if name := model.written("mm_cfg", "retro"):
        model.doubt(f"the towers that {name} adds are not counted", "audit the checkpoint", ())
    return reading_of(
        model,
        "nemo",
        *(_stack(name, keys, model) for name, keys in towers.items()),
        tp=count_setting(model, "tensor_model_parallel_size"),
        ep=count_setting(model, "expert_model_parallel_size"),
        expert_tp=count_setting(model, "expert_tensor_parallel_size"),
        dtype=dtype_setting(recipe.section("trainer"), "precision"),
    )


def _stack(name: str, keys: Options, model: Options) -> Stack:
    keys.understand(*core.KEYS, "moe_frequency", "openai_gelu")
    d_model, depth = keys.sized("hidden_size"), keys.sized("num_layers", most=MAX_LAYERS)
    width = width_or_4d(keys, "ffn_hidden_size", d_model.value)
    ffn = StatedFfn(d_model, width, _kind(keys), keys.flagged("bias"))
    if keys.peek("arch") in ("perceiver", "retro"):
        keys.doubt(f"a {keys.peek('arch')} arranges its layers in code", "audit the checkpoint")
        depth = Found(None, depth.evidence)
    experts = core.experts_of(keys, ffn)
    if experts and not any(model.peek(key) for key in ("mcore_gpt", "mcore_t5", "mcore_bert")):
        experts = _switch_experts(keys, experts)
    heads = heads_of(keys, "num_attention_heads", "num_query_groups")
    if keys.given("hybrid_override_pattern"):
        return core.hybrid_stack(keys, "hybrid_override_pattern", ffn, experts, heads)
    blocks = blocks_of(ffn, depth, experts)
    return Stack(name, "vision" if name == "vision" else "text", blocks, *heads)


def _kind(keys: Options) -> Found[Kind]:
    kind = keys.named("activation-unknown", _KINDS, "activation")
    if kind.value is None:
        return kind
    if keys.flagged("openai_gelu").value:
        return Found((kind.value[0], "gelu_tanh"), kind.evidence)
    fused = keys.flagged("bias_activation_fusion", "bias_gelu_fusion")
    return Found(tanh_form(kind.value, fused.value), kind.evidence)


def _switch_experts(keys: Options, experts: StatedExperts) -> StatedExperts:
    return structs.replace(
        experts,
        top_k=fixed(1, "NeMo routes to one expert without mcore"),
        in_layer=every_nth(keys.size("moe_frequency"), counted_from=1),
        routing=StatedRouting(),
    )


def _write(ffn: Design) -> Pasted:
    activation, tanh = ffn.name_in(with_gelu_forms(_KINDS))
    model = {
        "num_layers": ffn.layers,
        "hidden_size": ffn.d_model,
        "ffn_hidden_size": ffn.d_ff,
        "activation": activation,
        "openai_gelu": tanh or None,
        "bias": ffn.biased,
        "bias_activation_fusion": False,  # Its default forces the tanh form, or refuses a gate.
        "bias_dropout_add_fusion": None if ffn.biased and not ffn.experts else False,
        "mcore_gpt": True if ffn.experts else None,
        "num_moe_experts": ffn.experts,
        "moe_router_topk": ffn.top_k,
        "moe_router_pre_softmax": ffn.top_k == 1 or None,
    }
    return {"model": model}


FRAMEWORKS = {"nemo": Framework(Rounding("NeMo"), as_yaml(_write))}
