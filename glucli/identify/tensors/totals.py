"""Count a checkpoint's logical parameters: unpacked, tied ones once, no buffers or scales."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from glucli.identify.tensors import names
from glucli.identify.tensors.contents import Contents
from glucli.identify.tensors.modules import Module
from glucli.identify.tensors.names import leaf, mentions, parent_of
from glucli.identify.tensors.packing import GPTQ

Standing = Literal["parameter", "unknown", "placeholder", "router bias", "head", "no parameter"]

_BUFFER_NAMES = """inv_freq position_ids token_type_ids masked_bias causal_mask attn_mask
    num_batches_tracked running_mean running_var relative_position_index relative_coords_table
    final_logits_bias rope.freqs freqs_cis cos_cached sin_cached _float_tensor rope_freqs.weight
    rope_factors_long.weight rope_factors_short.weight .version slope_rate query_decay key_decay
    diagonal_decay act_fn.beta act_fn.eps encoder.pos_enc pos_encoder.pe tokens_per_expert
    layer_scalar std_scale std_bias global_mean global_invstd norm_mean norm_std latent_mean
    latent_std codebook.embed embed_avg embed_sum cluster_size cluster_usage codebook.inited
    codebook.initialized empty_weight attn_mask_probs inv_timescales pos_idx_to_embed _integer
    _scaling_factor x_min x_max _amax"""
_BUFFERS = tuple(_BUFFER_NAMES.split())
# They balance the experts' load, and are buffers in all but a few families.
_ROUTER_BIASES = ("correction_bias", "expert_bias", "router_bias", "exp_probs_b.bias", "_biases")
_LEARNT_ROUTER_BIASES = ("afmoe", "ernie4_5", "laguna")
_HEADS = ("lm_head", "embed_out", "proj_out", "predictions.decoder", "lm_head.decoder")
_EMBEDDINGS = ("embed_tokens", "wte", "word_embeddings", "embed_in", "shared", "embeddings")


class Declared(Struct, frozen=True):
    """What the config tells about tensors that are parameters in one model and not in another."""

    total: int | None
    family: str
    tied: object
    """The value of tie_word_embeddings."""
    placeholders: bool
    """The FFN's biases are GPTQ's placeholders, so others may be too."""


def total_params(layers: Sequence[Contents], declared: Declared) -> int | None:
    """Return None unless the count is exact."""
    sums: Counter[Standing] = Counter()
    for contents in layers:
        special = _frozen_norms(contents) if contents.kind.prefix else _tables(contents, declared)
        for module in contents.modules:
            copies = len(contents.kind.heads) * (len(module.group.experts) or 1)
            for standing, size in _sizes(module, special.get(module.name, "parameter")):
                sums[standing] += size * copies
    if sums["unknown"]:
        return None
    unsure = sums["placeholder"] if declared.placeholders else 0
    sure = sums["parameter"] + sums["placeholder"] - unsure
    head, biases = sums["head"], sums["router bias"]
    choices = (sure, sure + head, sure + biases, sure + head + biases)
    if declared.total and any(least <= declared.total <= least + unsure for least in choices):
        return declared.total
    # A stored head may be a copy that a converter left, or belong to a class that never ties.
    if unsure or (head and declared.tied is True):
        return None
    return sure + head + (biases if declared.family.startswith(_LEARNT_ROUTER_BIASES) else 0)


def sliced_params(layers: Sequence[Contents], slices: int) -> int | None:
    """Matrices are cut and norms repeated; biases, routers and positions could be either."""
    total = 0
    for contents in layers:
        for module in contents.modules:
            either = module.biased or mentions(module.name, ("pos", "rout", "vision"))
            if contents.router or module.layout.packing or (either and module.is_matrix):
                return None
            size = sum(size for _, size in _sizes(module, "parameter"))
            total += size * len(contents.kind.heads) * (slices if module.is_matrix else 1)
    return total


def _frozen_norms(contents: Contents) -> dict[str, Standing]:
    """A batch norm that counts no batches is frozen, and its weight and bias are buffers."""
    tensors = contents.kind.tensors
    norms = (parent_of(name) for name in tensors if name.endswith(".running_var"))
    return {n[:-1]: "no parameter" for n in norms if f"{n}num_batches_tracked" not in tensors}


def _tables(contents: Contents, declared: Declared) -> dict[str, Standing]:
    """Find the embedding's copies: a head that may be tied, and those that T5 and BART keep."""
    modules = contents.modules
    tables = {m.shape for m in modules if m.is_matrix and m.name.endswith(_EMBEDDINGS)}
    # For T5, untying only ever meant the head.
    tied = declared.tied is not False or "t5" in declared.family
    shared = {m.shape for m in modules if tied and leaf(m.name) == "shared"}
    found = _frozen_norms(contents)
    for module in modules:
        copy = module.shape in shared and module.name.endswith("coder.embed_tokens")
        if copy or mentions(module.name, names.MTP):
            found[module.name] = "no parameter"
        elif module.shape in tables and module.name.endswith(_HEADS):
            found[module.name] = "head"
    return found


def _sizes(module: Module, standing: Standing) -> Iterator[tuple[Standing, int]]:
    if standing == "no parameter":
        return
    packing = module.layout.packing
    if module.weight and not _is_buffer(module, module.weight):
        weights, name = module.layout.weights, module.names[module.weight]
        if weights is None:
            yield "unknown", 1
        else:
            yield "router bias" if name.endswith(_ROUTER_BIASES) else standing, weights
    for suffix, size in module.loose_params():
        if module.names[suffix].endswith(_ROUTER_BIASES):
            yield "router bias", size
        elif not _is_buffer(module, suffix):
            yield "placeholder" if packing and packing.scheme in GPTQ else "parameter", size


def _is_buffer(module: Module, suffix: str) -> bool:
    tensor = module.tensor(suffix)
    mask = suffix == "bias" and len(tensor.shape) == 4 and module.weight is None  # As in GPT-2.
    packed = suffix == module.weight and module.layout.packing is not None
    counts = tensor.dtype in ("BOOL", "I64", "I32", "U8") and not packed
    return mask or counts or module.names[suffix].endswith(_BUFFERS)
