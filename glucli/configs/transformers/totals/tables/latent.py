"""Decoders with DeepSeek's low-rank attention, and its sparse and compressed descendants."""

from collections.abc import Sequence
from typing import Any

from glucli.configs.transformers.totals.body import Body, Term, TowerConfig
from glucli.configs.transformers.totals.mixers import latent_attention
from glucli.configs.transformers.totals.tasks import TIED, decoder, own_head
from glucli.configs.transformers.totals.terms import (
    FULL,
    INDEXED,
    LINEAR,
    SLIDING,
    added,
    full_every,
    layer_types,
    linear,
    listed,
    mixed,
    nothing,
)

_SPARSE, _HEAVY = "compressed_sparse_attention", "heavily_compressed_attention"


def _latent(prefix: str, vocab: int, *layer: Term, **defaults: Any) -> Body:
    body = decoder(prefix, vocab, latent_attention, *layer, q_lora_rank=1536, kv_lora_rank=512)
    return body.given(qk_nope_head_dim=128, qk_rope_head_dim=64, v_head_dim=128).given(**defaults)


def _index_queries(c: TowerConfig) -> int:
    return c["index_n_heads"] * (c["q_lora_rank"] * c["index_head_dim"] + c.d)


def _indexer(c: TowerConfig) -> int:
    """It picks the tokens to attend to, with one key for all its heads under a LayerNorm."""
    return _index_queries(c) + (c.d + 2) * c["index_head_dim"]


def _glm_indexers(c: TowerConfig) -> Sequence[object]:
    for key in ("indexer_types", "index_topk_pattern"):
        if c.has(key):
            return listed(c, key)
    period, offset = max(c.count("index_topk_freq"), 1), c.count("index_skip_topk_offset")
    return ["S" if max(layer - offset + 1, 0) % period else "F" for layer in range(c.depth)]


def _v4_attention(c: TowerConfig) -> int:
    """One head serves as key and value, and the output passes through a low rank in groups."""
    rank, width, groups = c["q_lora_rank"], c["head_dim"], c["o_groups"]
    queries = c.heads * width
    out = groups * c["o_lora_rank"] * (queries // groups + c.d)
    return rank * (c.d + 1 + queries) + (c.d + 1) * width + out + c.heads


def _compressor(c: TowerConfig, width: int, kind: str) -> int:
    older = "compress_rate_csa" if kind == _SPARSE else "compress_rate_hca"
    usual = 4 if kind == _SPARSE else 128
    rate = c.get(older) or (c[f"compress_rates.{kind}"] if c.has("compress_rates") else usual)
    windows = 2 if kind == _SPARSE else 1
    return windows * width * (2 * c.d + rate) + width


def _v4_sparse(c: TowerConfig) -> int:
    indexer = _index_queries(c) + _compressor(c, c["index_head_dim"], _SPARSE)
    return _compressor(c, c["head_dim"], _SPARSE) + indexer


def _v4_layout(c: TowerConfig) -> Sequence[object]:
    if c.has("compress_ratios"):
        return listed(c, "compress_ratios")
    return [_SPARSE if layer > 2 and layer % 2 else _HEAVY for layer in range(c.depth)]


_V4_KINDS: dict[object, Term] = {
    **dict.fromkeys((0, SLIDING), nothing),
    **dict.fromkeys((4, _SPARSE), _v4_sparse),
    **dict.fromkeys((128, _HEAVY), lambda c: _compressor(c, c["head_dim"], _HEAVY)),
}


def _hyper_connections(c: TowerConfig) -> int:
    """They mix the residual streams, before attention and before the FFN."""
    streams = c["hc_mult"]
    return 2 * (linear(streams * c.d, (2 + streams) * streams) + 3)


def _hyper_head(c: TowerConfig) -> int:
    return linear(c["hc_mult"] * c.d, c["hc_mult"]) + 1


_V3 = _latent("DeepseekV3", 129280)
_GLM: dict[str, Any] = {"qk_nope_head_dim": 192, "v_head_dim": 256}


def _delta_attention(c: TowerConfig) -> int:
    """Kimi's, whose forget gate and output gate each pass through one head's width."""
    heads = c.get("linear_attn_config.num_heads") or c["linear_num_heads"]
    width = c.get("linear_attn_config.head_dim") or c["linear_head_dim"]
    taps = c.get("linear_attn_config.short_conv_kernel_size") or c["linear_conv_kernel_dim"]
    inner = heads * width
    return inner * (4 * c.d + 3 * taps + 1) + 2 * width * (c.d + inner) + linear(c.d, heads) + width


def _kimi_layout(c: TowerConfig) -> list[str]:
    full, delta = "linear_attn_config.full_attn_layers", "linear_attn_config.kda_layers"
    if not (c.has(full) and c.has(delta)):
        return [LINEAR if layer % 4 or not layer else FULL for layer in range(c.depth)]
    attending = set(c.sizes(full)) - set(c.sizes(delta))  # Numbered from 1.
    return [FULL if layer + 1 in attending else LINEAR for layer in range(c.depth)]


def _glm_next_layout(c: TowerConfig) -> list[object]:
    """A layer that attends is of the kind of its indexer."""
    pairs = zip(layer_types(full_every(4, LINEAR))(c), _glm_indexers(c), strict=True)
    return [indexer if kind in (FULL, INDEXED) else kind for kind, indexer in pairs]


def _pooling_indexer(c: TowerConfig) -> int:
    return _indexer(c) + (c["index_kpool"] + c.d) * c["index_head_dim"]


_GLM_NEXT_KINDS = {
    LINEAR: _delta_attention,
    **dict.fromkeys(("F", "full"), added(latent_attention, _pooling_indexer)),
    **dict.fromkeys(("S", "shared"), latent_attention),
}
_DELTA: dict[str, Any] = {"linear_head_dim": 128, "linear_conv_kernel_dim": 4, "kv_lora_rank": 512}


BODIES = {
    "deepseek_v2": _latent("DeepseekV2", 102400),
    "deepseek_v3": _V3,
    "deepseek_v32": _latent("DeepseekV32", 129280, _indexer, index_n_heads=64, index_head_dim=128),
    "deepseek_v4": decoder("DeepseekV4", 129280, _v4_attention, _hyper_connections)
    .plus(mixed(layer_types(_v4_layout), _V4_KINDS), _hyper_head)
    .given(head_dim=512, q_lora_rank=1024, o_groups=8, o_lora_rank=1024, hc_mult=4)
    .given(index_n_heads=64, index_head_dim=128),
    "glm4_moe_lite": _latent("Glm4MoeLite", 154880, q_lora_rank=768, **_GLM).aliased(
        head_dim="qk_rope_head_dim"
    ),
    "glm5_next_text": decoder("Glm5Next", 154880, _hyper_connections, trunk="Text", **_DELTA)
    .plus(mixed(_glm_next_layout, _GLM_NEXT_KINDS))
    .given(linear_num_heads=64, hc_mult=4, q_lora_rank=1536, qk_nope_head_dim=256, v_head_dim=256)
    .given(index_n_heads=32, index_head_dim=128, index_kpool=16, index_skip_topk_offset=2),
    "glm_moe_dsa": _latent("GlmMoeDsa", 154880, q_lora_rank=2048, **_GLM)
    .plus(mixed(_glm_indexers, {"F": _indexer, "full": _indexer, "S": nothing, "shared": nothing}))
    .given(index_n_heads=32, index_head_dim=128, index_skip_topk_offset=2),
    "kimi_k2": _V3,
    "kimi_linear": decoder("KimiLinear", 163840, head=own_head, linear_num_heads=32, **_DELTA)
    .plus(mixed(layer_types(_kimi_layout), {LINEAR: _delta_attention, FULL: latent_attention}))
    .given(qk_nope_head_dim=128, qk_rope_head_dim=64, v_head_dim=128),
    "minicpm3": _latent("MiniCPM3", 73448, q_lora_rank=768, kv_lora_rank=256, **TIED).given(
        qk_nope_head_dim=64, qk_rope_head_dim=32, v_head_dim=None
    ),
    "mistral4": _latent(
        "Mistral4", 131072, q_lora_rank=1024, kv_lora_rank=256, qk_nope_head_dim=64
    ),
}
