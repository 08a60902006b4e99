"""What a layer stores around a unit: its router, the norm before it, and complications."""

from msgspec import structs

from glucli.checkpoints.banks import routed_by
from glucli.checkpoints.blocks import PlacedBank
from glucli.checkpoints.modules import Module
from glucli.checkpoints.namings import unnested
from glucli.ffn import words
from glucli.ffn.traits import FFN_NORMS
from glucli.reading.stored import Norm, Projection, Router

# Tensors whose presence means that gate, up, down and an activation are not the whole FFN.
COMPLICATIONS = {
    **dict.fromkeys(
        ("ffn_sub_norm", "ffn_layernorm", "mlp.ffn_ln", "grn."),
        "a norm sits between the activation and the down projection",
    ),
    **dict.fromkeys(
        ("post_expert_norm", "expert_output_norm"), "each expert's output goes through a norm"
    ),
    "mlp.norm": "its module holds a norm, which may sit before the down projection",
    "linear_up.batch_norm": "a batch norm follows each projection",
    "mlp.dwconv": "a convolution sits between the up projection and the activation",
    "suv_gate": "gate and up are multiplied by learnt vectors",
    "receptance": "a third matrix gates the FFN's output",
    "adapter_list": "low-rank adapters add to gate and up",
    ".lora_": "low-rank adapters add to its matrices",
    "mlp.global_scale": "the output is multiplied by a learnt scale",
    "_proj.input_max": "each projection's input and output are clipped",
    "act.scales": "the activation's output is divided by stored scales",
}

_GGUF_NORMS = {
    # The second is the FFN's only in architectures that lack the first, such as gpt-oss.
    "post_attention_layernorm": ("ffn_norm", "post_attention_norm"),
    "input_layernorm": ("attn_norm",),
    "ln_1": ("attn_norm",),
}


def projection_of(
    module: Module, head: str, shape: tuple[int, int], expert: int | None = None
) -> Projection:
    """Name a module's tensors in one layer, as a whole matrix that is stored as [out, in]."""
    names = {
        suffix: head + module.group.stored_name(name, expert)
        for suffix, name in module.names.items()
    }
    weight, bias = names.pop(module.weight or ""), names.pop("bias", None)
    return Projection(weight, shape, bias, packing=module.layout.packing, companions=names)


def router_of(placed: PlacedBank, head: str) -> Router | None:
    contents = placed.run.contents
    module = contents.router
    if placed.role != "routed" or module is None:
        return None
    turned = module.name.lower().endswith(words.INPUT_FIRST_ROUTERS)
    inputs = module.shape[0 if turned else 1] or placed.unit.d_model or 0
    logits = projection_of(module, head, (routed_by(module) or placed.bank.count, inputs))
    selection = contents.selection_bias and head + contents.selection_bias
    if not selection and placed.routing.selection_bias:  # DeepSeek's own files call it gate.bias.
        selection = logits.bias
    bias = None if logits.bias == selection else logits.bias
    return Router(structs.replace(logits, bias=bias, transposed=turned), selection)


def norm_of(placed: PlacedBank, head: str, family: str, *, gguf: bool) -> Norm | None:
    place = FFN_NORMS.get(family)
    if place is None or unnested(placed.bank.parent)[0]:
        return None
    tensors = placed.run.contents.kind.tensors
    for name in _GGUF_NORMS.get(place.name, ("ffn_norm",)) if gguf else (place.name,):
        if (weight := tensors.get(f"{name}.weight")) and weight.shape == (placed.unit.d_model,):
            bias = f"{head}{name}.bias" if f"{name}.bias" in tensors else None
            # llama.cpp's converter stores the sum.
            return Norm(f"{head}{name}.weight", bias, place.plus_one and not gguf)
    return None
