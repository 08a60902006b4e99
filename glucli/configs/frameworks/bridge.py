"""Megatron Core's own settings, as Megatron-Bridge and NeMo 2 save them beside a checkpoint."""

from collections.abc import Mapping

from glucli.configs.frameworks import megatron_core as core
from glucli.configs.frameworks.common import has_all, width_or_4d
from glucli.configs.inheritance import OpenRelative
from glucli.configs.keys import shown
from glucli.configs.layering import StatedFfn
from glucli.configs.options import Found, Options
from glucli.configs.unread import ASK_THE_CODE, unknown_class
from glucli.ffn.model import KeyPath
from glucli.ffn.variants import Kind, tanh_form
from glucli.formats.text.document import Document
from glucli.reading.reading import Reading

_PLACES: tuple[KeyPath, ...] = (("model",), ("model", "transformer"), ("config",))
_DEFAULTS = {"activation_func": "gelu", "add_bias_linear": True, "moe_router_topk": 2}
# These build Megatron Core's layers as they are. The others bring defaults, layers or towers.
_PLAIN_CLASSES = {"GPTModelProvider", "MLAModelProvider", "GPTModelConfig", "GPTConfig"}
_PLAIN_CLASSES |= {"MambaModelProvider", "HybridModelProvider", "BridgeGPTModelConfig"}
_PLAIN_CLASSES |= {"MambaModelConfig", "HybridModelConfig"}
_FUNCTIONS = {name: name for name in ("gelu", "relu", "silu", "sigmoid", "tanh", "quick_gelu")}
_FUNCTIONS |= {"squared_relu": "relu2", "relu2": "relu2"}
_FUNCTIONS |= dict.fromkeys(("fast_gelu", "gelu_pytorch_tanh", "openai_gelu"), "gelu_tanh")


def read(document: Document, _: OpenRelative) -> Reading | None:
    top = Options(document)
    for path in _PLACES:
        keys, model = top.at(path, _DEFAULTS), top.at(path[:1])
        target = str(model.peek("_target_"))
        is_core = target.startswith(("megatron.", "nemo.collections.llm."))
        if is_core and has_all(keys, "hidden_size", "num_layers"):
            return _read(keys, model, target.rpartition(".")[2])
    return None


def _read(keys: Options, model: Options, provider: str) -> Reading:
    if provider not in _PLAIN_CLASSES:
        keys.doubts.append(unknown_class(provider, "Megatron Core"))
    spec = model.peek("transformer_layer_spec")
    spec = str(spec.get("_target_") if isinstance(spec, Mapping) else spec or "megatron.")
    if not spec.startswith(("megatron.", "nemo.")):
        keys.suspect_fork(f"its layers are built by {shown(spec)}")
    keys.understand("_target_", *core.KEYS)
    d_model, gate = keys.sized("hidden_size"), keys.flagged("gated_linear_unit")
    width = width_or_4d(keys, "ffn_hidden_size", d_model.value)
    kind = core.reshaped(keys, _kind(keys, gate.value))
    ffn = StatedFfn(d_model, width, kind, keys.flagged("add_bias_linear"), gate.evidence)
    return core.read_rest(keys, ffn, parallel=keys, patterned=model)


def _kind(keys: Options, gated: bool | None) -> Found[Kind]:
    """A function is saved as {_target_: torch.nn.functional.silu}, or as its name."""
    saved = keys.section("activation_func")
    holder, name = (saved, "_target_") if "_target_" in saved else (keys, "activation_func")
    function = holder.text(name)
    activation = _FUNCTIONS.get(str(function).rpartition(".")[2])
    if activation is None:
        keys.doubt(f"glu does not know the function {shown(function)}", ASK_THE_CODE, ())
    fused = keys.flagged("bias_activation_fusion").value
    return Found(tanh_form((gated, activation), fused), holder.evidence(name))
