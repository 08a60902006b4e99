"""Count a checkpoint's logical parameters: unpacked, tied ones once, no buffers or scales."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from glucli.identify.tensors import names
from glucli.identify.tensors.contents import Contents
from glucli.identify.tensors.modules import Module
from glucli.identify.tensors.names import leaf, mentions

Standing = Literal["parameter", "unknown", "placeholder", "router bias", "head"]

_BUFFERS = (
    *("inv_freq", "position_ids", "token_type_ids", "masked_bias", "causal_mask", "attn_mask"),
    *("num_batches_tracked", "running_mean", "running_var", "relative_position_index"),
    *("final_logits_bias", "rope.freqs", "freqs_cis", "cos_cached", "sin_cached", "_float_tensor"),
    *("rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight", ".version"),
    *("slope_rate", "query_decay", "key_decay", "diagonal_decay", "relative_coords_table"),
    *("act_fn.beta", "act_fn.eps", "encoder.pos_enc", "pos_encoder.pe", "tokens_per_expert"),
)
# They balance the experts' load: a buffer in most families and a parameter in a few.
_ROUTER_BIASES = ("correction_bias", "expert_bias", "router_bias", "exp_probs_b.bias", "_biases")
_HEADS = ("lm_head", "embed_out", "proj_out", "predictions.decoder", "lm_head.decoder")
_EMBEDDINGS = ("embed_tokens", "wte", "word_embeddings", "embed_in", "shared", "embeddings")


def total_params(
    layers: Sequence[Contents], declared: int | None, *, tied: bool, placeholders: bool
) -> int | None:
    """Return None unless the count is exact.

    Some tensors are parameters in one model and not in another. The config's own total,
    `declared`, settles them where it can.
    """
    sums: Counter[Standing] = Counter()
    for contents in layers:
        repeats = _repeated_tables(contents.modules) if not contents.kind.prefix else {}
        for module in contents.modules:
            copies = len(contents.kind.heads) * (len(module.group.experts) or 1)
            if (standing := repeats.get(module.name, "parameter")) is not None:
                for kind, size in _sizes(module, standing):
                    sums[kind] += size * copies
    if sums["unknown"]:
        return None
    sure, unsure = sums["parameter"], sums["placeholder"]
    if not placeholders:
        sure, unsure = sure + unsure, 0
    choices = (
        sure + head + bias for head in (0, sums["head"]) for bias in (0, sums["router bias"])
    )
    if declared is not None and any(least <= declared <= least + unsure for least in choices):
        return declared
    return None if unsure else sure + (0 if tied else sums["head"])


def sliced_params(layers: Sequence[Contents], slices: int) -> int | None:
    """Matrices are cut and norms repeated; biases, routers and positions could be either."""
    total = 0
    for contents in layers:
        for module in contents.modules:
            either = "bias" in module.names or mentions(module.name, ("pos", "rout", "vision"))
            if contents.router or module.layout.packing or (either and module.is_matrix):
                return None
            size = sum(size for _, size in _sizes(module, "parameter"))
            total += size * len(contents.kind.heads) * (slices if module.is_matrix else 1)
    return total


def _repeated_tables(modules: Sequence[Module]) -> dict[str, Standing | None]:
    """Find the embedding's copies: a head that may be tied, and those that T5 and BART keep."""
    tables = {m.shape: m for m in modules if m.is_matrix and m.name.endswith(_EMBEDDINGS)}
    shared = {m.shape for m in modules if leaf(m.name) == "shared"}
    found: dict[str, Standing | None] = {}
    for module in modules:
        copy = module.shape in shared and module.name.endswith("coder.embed_tokens")
        if copy or mentions(module.name, names.MTP):
            found[module.name] = None
        elif module.shape in tables and module.name.endswith(_HEADS):
            found[module.name] = "head"
    return found


def _sizes(module: Module, standing: Standing) -> Iterator[tuple[Standing, int]]:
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
            gptq = packing is not None and packing.scheme in ("gptq", "marlin")
            yield "placeholder" if gptq else "parameter", size


def _is_buffer(module: Module, suffix: str) -> bool:
    tensor = module.tensor(suffix)
    mask = suffix == "bias" and len(tensor.shape) == 4  # GPT-2's causal mask
    packed = suffix == module.weight and module.layout.packing is not None
    counts = tensor.dtype in ("BOOL", "I64", "I32", "U8") and not packed
    return mask or counts or module.names[suffix].endswith(_BUFFERS)
