"""Decoders whose layers mix tokens in more than one way."""

from collections.abc import Sequence
from typing import Any

from glucli.configs.transformers.totals.body import Body, Term, TowerConfig
from glucli.configs.transformers.totals.mixers import (
    UNBIASED,
    USUAL,
    attention,
    even_split,
    gated_delta_net,
    head_norms,
    kv_heads,
    mamba2,
    output_gate,
)
from glucli.configs.transformers.totals.tasks import TIE, TIED, decoder, own_head
from glucli.configs.transformers.totals.terms import (
    FULL,
    INDEXED,
    LINEAR,
    SLIDING,
    LayerKinds,
    added,
    full_every,
    layer_types,
    linear,
    listed,
    mixed,
    nothing,
    shared_gates,
    vectors,
)

_QWEN_LAYERS = mixed(
    layer_types(full_every("full_attention_interval", LINEAR)),
    {LINEAR: gated_delta_net, FULL: added(USUAL, output_gate("attention_bias"), head_norms)},
)


def _qwen(prefix: str, vocab: int, trunk: str = "") -> Body:
    return (
        decoder(prefix, vocab, trunk=trunk, head_dim=256, full_attention_interval=4)
        .plus(_QWEN_LAYERS, shared_gates)
        .given(linear_num_key_heads=16, linear_key_head_dim=128, linear_conv_kernel_dim=4)
        .given(linear_num_value_heads=32, linear_value_head_dim=128)
    )


def _expanded(c: TowerConfig) -> int:
    return c["mamba_expand"] * c.d


_MAMBA2: dict[str, Any] = {"mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256}
_MAMBA2 |= {"mamba_d_conv": 4, "mamba_expand": 2, "mamba_conv_bias": True}


def _bamba(inner: Term) -> Term:
    return mamba2(
        inner,
        heads="mamba_n_heads",
        groups="mamba_n_groups",
        state="mamba_d_state",
        kernel="mamba_d_conv",
        bias="mamba_proj_bias",
        conv_bias="mamba_conv_bias",
    )


def _with_mamba2(body: Body, layout: LayerKinds) -> Body:
    return body.plus(mixed(layout, {LINEAR: _bamba(_expanded), FULL: USUAL})).given(**_MAMBA2)


def _attending(key: str, others: str) -> LayerKinds:
    """The key lists the layers that have full attention."""

    def layout(c: TowerConfig) -> list[str]:
        chosen = set(c.sizes(key) if c.has(key) else ())
        return [FULL if layer in chosen else others for layer in range(c.depth)]

    return layout


def _nemotron_layout(c: TowerConfig) -> Sequence[object]:
    key = "layers_block_type" if c.has("layers_block_type") else "hybrid_override_pattern"
    return listed(c, key)


def _nemotron_latent(c: TowerConfig) -> int:
    """Into the experts' own width, and back."""
    width, bias = c.get("moe_latent_size"), c.flag("mlp_bias")
    return linear(c.d, width, bias) + linear(width, c.d, bias) if width else 0


_NEMOTRON_MAMBA = mamba2(
    lambda c: c["mamba_num_heads"] * c["mamba_head_dim"],
    heads="mamba_num_heads",
    groups="n_groups",
    state="ssm_state_size",
    kernel="conv_kernel",
    bias="use_bias",
    conv_bias="use_conv_bias",
)
_NEMOTRON_KINDS = {
    **dict.fromkeys(("M", LINEAR), _NEMOTRON_MAMBA),
    **dict.fromkeys(("*", FULL), UNBIASED),
    **dict.fromkeys(("E", "moe"), _nemotron_latent),
    **dict.fromkeys(("-", "mlp"), nothing),
}


def _jamba_layout(c: TowerConfig) -> list[str]:
    period, offset = c["attn_layer_period"], c.count("attn_layer_offset")
    return [FULL if layer % period == offset else LINEAR for layer in range(c.depth)]


def _jamba_mamba(c: TowerConfig) -> int:
    width, state, bias = _expanded(c), c["mamba_d_state"], c.flag("mamba_proj_bias")
    rank = -(-c.d // 16) if c.raw("mamba_dt_rank") == "auto" else c["mamba_dt_rank"]
    projections = linear(c.d, 2 * width, bias) + linear(width, c.d, bias)
    convolution = linear(c["mamba_d_conv"], width, c.flag("mamba_conv_bias"))
    selection = (width + 1) * (rank + 2 * state) + linear(rank, width)
    return projections + convolution + selection + width * (state + 1)


def _lfm2_layout(c: TowerConfig) -> Sequence[object]:
    return _attending("full_attn_idxs", "conv")(c) if c.has("full_attn_idxs") else [FULL] * c.depth


def _short_convolution(c: TowerConfig) -> int:
    bias = c.flag("conv_bias")
    return 4 * linear(c.d, c.d, bias) + linear(c["conv_L_cache"], c.d, bias)


def _lfm2(prefix: str) -> Body:
    kinds = {"conv": _short_convolution, FULL: added(UNBIASED, head_norms)}
    body = decoder(prefix, 65536, conv_L_cache=3, **TIED).aliased(tie_embedding=TIE)
    return body.plus(mixed(layer_types(_lfm2_layout), kinds))


def _mimo_attention(*, sliding: bool) -> Term:
    """A sliding layer has twice the key-value heads, and a sink for each head."""

    def params(c: TowerConfig) -> int:
        kv, key, value = kv_heads(c) * (1 + sliding), c["head_dim"], c["v_head_dim"]
        entering = linear(c.d, c.heads * key + kv * (key + value), c.flag("attention_bias"))
        return entering + c.heads * (value * c.d + sliding)

    return params


_MIMO_LAYERS = mixed(
    layer_types(lambda c: [FULL, *full_every(6, SLIDING)(c)[1:]]),
    {FULL: _mimo_attention(sliding=False), SLIDING: _mimo_attention(sliding=True)},
)


def _mllama_cross_layers(c: TowerConfig) -> int:
    """Each has norms on its queries and keys, and two scalar gates."""
    key = "cross_attention_layers"
    chosen = set(c.sizes(key)) if c.has(key) else set(range(3, 39, 5))
    return sum(layer < c.depth for layer in chosen) * (2 * even_split(c) + 2)


def _minimax_layout(c: TowerConfig) -> Sequence[object]:
    key = "sparse_attention_config.sparse_attention_freq"
    return listed(c, key) if c.has(key) else [FULL] * c.depth


def _minimax_indexer(c: TowerConfig) -> int:
    heads = c.get("sparse_attention_config.sparse_num_index_heads") or c["index_n_heads"]
    width = c.get("sparse_attention_config.sparse_index_dim") or c["index_head_dim"]
    return width * ((heads + 1) * c.d + 2)


_MINIMAX_INDEXERS = mixed(
    layer_types(_minimax_layout),
    {0: nothing, FULL: nothing, 1: _minimax_indexer, INDEXED: _minimax_indexer},
)


def _falcon_width(c: TowerConfig) -> int:
    return c.get("mamba_d_ssm") or _expanded(c)


def _falcon_mamba(c: TowerConfig) -> int:
    """Bamba's, but its norm and its output's bias have switches of their own."""
    out_bias = c.flag("projectors_bias") - c.flag("mamba_proj_bias")
    no_norm = not c.flag("mamba_rms_norm")
    return _bamba(_falcon_width)(c) + out_bias * c.d - no_norm * _falcon_width(c)


BODIES = {
    "bamba": _with_mamba2(decoder("Bamba", 128000), _attending("attn_layer_indices", LINEAR)),
    "falcon_h1": decoder("FalconH1", 128000, USUAL, _falcon_mamba, mamba_d_ssm=1024, **_MAMBA2),
    "granitemoehybrid": _with_mamba2(
        decoder("GraniteMoeHybrid", 32000), layer_types(lambda c: [LINEAR] * c.depth)
    ).aliased(layers_block_type="layer_types"),
    "jamba": decoder("Jamba", 65536, attn_layer_period=8, attn_layer_offset=4)
    .plus(mixed(_jamba_layout, {LINEAR: _jamba_mamba, FULL: UNBIASED}))
    .given(mamba_d_state=16, mamba_d_conv=4, mamba_expand=2)
    .given(mamba_dt_rank="auto", mamba_conv_bias=True),
    "lfm2": _lfm2("Lfm2"),
    "lfm2_moe": _lfm2("Lfm2Moe"),
    "mimo_v2_flash": decoder("MiMoV2Flash", 152576, head_dim=192, v_head_dim=128).plus(
        _MIMO_LAYERS
    ),
    "minimax_m3_vl_text": decoder("MiniMaxM3VL", 200064, UNBIASED, head_norms, trunk="Text")
    .plus(_MINIMAX_INDEXERS)
    .given(head_dim=128, index_n_heads=4, index_head_dim=128),
    # Its embeddings have eight rows more than its head.
    "mllama_text_model": decoder(
        "Mllama", 128256, attention(False, False, width=even_split), head=own_head, trunk="Text"
    ).plus(vectors(8), _mllama_cross_layers),
    "nemotron_h": decoder("NemotronH", 131072, norms=1, head=own_head, head_dim=128)
    .plus(mixed(_nemotron_layout, _NEMOTRON_KINDS))
    .given(mamba_head_dim=64)
    .given(mamba_num_heads=128, n_groups=8, ssm_state_size=128, conv_kernel=4, use_conv_bias=True)
    .aliased(
        mamba_n_groups="n_groups", mamba_d_conv="conv_kernel", mamba_conv_bias="use_conv_bias"
    ),
    "qwen3_5_moe_text": _qwen("Qwen3_5Moe", 248320, "Text"),
    "qwen3_5_text": _qwen("Qwen3_5", 248320, "Text"),
    "qwen3_next": _qwen("Qwen3Next", 151936),
}
