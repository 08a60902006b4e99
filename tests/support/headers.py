"""Made-up headers of the common checkpoints, as mappings from name to shape, and their readings."""

from glucli.api.subjects import open_subject
from tests.support.checkpoints import write_checkpoint

D, F = 64, 160


def gated(d_ff=F, d_model=D, names=("gate_proj", "up_proj", "down_proj"), under="mlp"):
    shapes = (d_ff, d_model), (d_ff, d_model), (d_model, d_ff)
    return {f"{under}.{name}.weight": shape for name, shape in zip(names, shapes, strict=True)}


def routed(experts, d_ff=F, *, router=None):
    """Mixtral's layer, with these experts by number."""
    tensors = {"block_sparse_moe.gate.weight": (router or len(experts), D)}
    for expert in experts:
        tensors |= gated(d_ff, names=("w1", "w3", "w2"), under=f"block_sparse_moe.experts.{expert}")
    return tensors


def in_layers(ffn, layers=range(2), prefix="model.layers"):
    """Put an FFN's tensors in each layer, with attention and a norm."""
    layer = {"self_attn.o_proj.weight": (D, D), "input_layernorm.weight": (D,)} | ffn
    return {f"{prefix}.{n}.{name}": shape for n in layers for name, shape in layer.items()}


def without(tensors, *parts):
    return {name: shape for name, shape in tensors.items() if not any(p in name for p in parts)}


def config(model_type="llama", **keys):
    sizes = {"hidden_size": D, "intermediate_size": F, "num_hidden_layers": 2}
    return {"model_type": model_type, "num_attention_heads": 4, **sizes, **keys}


def read(folder, tensors, settings=None):
    return open_subject(write_checkpoint(folder, tensors, settings)).stored


def units(reading):
    """Return each block as (gated, d_model, d_ff, count)."""
    blocks = (block for _, block in reading.model.blocks())
    return [(b.unit.gated, b.unit.d_model, b.unit.d_ff, b.count) for b in blocks]
