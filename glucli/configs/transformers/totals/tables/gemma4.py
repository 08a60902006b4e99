"""Gemma 4's three towers."""

from msgspec.structs import replace

from glucli.configs.transformers.config import Trace, UnknownError
from glucli.configs.transformers.head_table import KV_HEADS
from glucli.configs.transformers.totals.body import Body, TowerConfig, tower
from glucli.configs.transformers.totals.mixers import UNBIASED, even_split, head_norms
from glucli.configs.transformers.totals.tasks import TIED, decoder
from glucli.configs.transformers.totals.terms import (
    FULL,
    SLIDING,
    each,
    full_every,
    layer_types,
    linear,
    vectors,
)


def _attention(c: TowerConfig, *, full: bool, reuses_cache: bool) -> int:
    width, kv, bias = c["head_dim"], c[KV_HEADS], c.flag("attention_bias")
    keys_are_values = full and c.flag("attention_k_eq_v")
    if full and "per_layer_config" not in c.keys:
        width = c["global_head_dim"]
        kv = (keys_are_values and c.get("num_global_key_value_heads")) or kv
    queries = linear(c.d, c.heads * width, bias) + width + linear(c.heads * width, c.d, bias)
    cached = (2 - keys_are_values) * linear(c.d, kv * width, bias) + width
    return queries if reuses_cache else queries + cached


def _all_attention(c: TowerConfig) -> int:
    kinds = [*layer_types(full_every(6, SLIDING))(c)[:-1], FULL]
    if not set(kinds) <= {FULL, SLIDING}:
        raise UnknownError("layer_types")
    owners, total = c.depth - c.count("num_kv_shared_layers"), 0
    for layer, kind in enumerate(kinds):
        c.trace = Trace(layer)
        total += _attention(c, full=kind == FULL, reuses_cache=layer >= owners)
    return total


def _per_layer_inputs(c: TowerConfig) -> int:
    """Each layer has a narrow embedding of its own, with three projections and a norm."""
    width = c.count("hidden_size_per_layer_input")
    if not width:
        return 0
    return c.depth * (width * (c["vocab_size_per_layer_input"] + 3 * c.d) + c.d) + width


def _around_experts(c: TowerConfig) -> int:
    """Three more norms, and the router's scales for its input and for each expert."""
    return 4 * c.d * c.sparse_layers + c.experts


def _patch_embedder(c: TowerConfig) -> int:
    return (3 * c["patch_size"] ** 2 + 2 * c["position_embedding_size"]) * c.d


def _conformer_layer(c: TowerConfig) -> int:
    """Five matrices attend and three surround the convolution. There are nine norms."""
    return (8 * c.d + c["conv_kernel_size"] + 9) * c.d + even_split(c)


def _audio_ends(c: TowerConfig) -> int:
    first, second = c["subsampling_conv_channels.0"], c["subsampling_conv_channels.1"]
    convolutions = linear(9, first) + linear(9 * first, second)
    return convolutions + first // 4 * second * c.d + linear(c.d, c["output_proj_dims"])


def _text(prefix: str) -> Body:
    body = decoder(prefix, 262144, norms=4, trunk="Text", **TIED).plus(_all_attention)
    body = body.given(head_dim=256, global_head_dim=512)
    return replace(body, overrides=frozenset({"head_dim", KV_HEADS}))


BODIES = {
    "gemma4_audio": tower(each(_conformer_layer), _audio_ends, conv_kernel_size=5).given(
        subsampling_conv_channels=(128, 32), output_proj_dims=1536
    ),
    "gemma4_text": _text("Gemma4")
    .plus(_per_layer_inputs, _around_experts)
    .given(hidden_size_per_layer_input=256, vocab_size_per_layer_input=262144),
    "gemma4_unified_text": _text("Gemma4Unified"),
    "gemma4_vision": tower(each(UNBIASED, head_norms, vectors(4)), _patch_embedder).given(
        head_dim=64, patch_size=16, position_embedding_size=10240
    ),
}
