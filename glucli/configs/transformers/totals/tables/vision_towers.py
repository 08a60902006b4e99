"""The vision towers of language models, with the mergers that they hold, and CLIP and SigLIP."""

from typing import Any

from glucli.configs.transformers.family import SizeRule, size_of
from glucli.configs.transformers.totals.body import Body, Term, TowerConfig, tower
from glucli.configs.transformers.totals.mixers import SQUARE, even_split, square_attention
from glucli.configs.transformers.totals.tasks import labels
from glucli.configs.transformers.totals.terms import (
    each,
    linear,
    nothing,
    patch_embedding,
    patch_positions,
    patches,
    sides,
    vectors,
    when,
)

_LAYERS = each(SQUARE, vectors(4))
_MOVING: dict[str, Any] = {"in_channels": 3, "temporal_patch_size": 2, "spatial_merge_size": 2}


def _still(image: int, patch: int, *terms: Term, **defaults: Any) -> Body:
    return tower(*terms, image_size=image, patch_size=patch, num_channels=3, **defaults)


def _clip(image: int, patch: int, *terms: Term, **defaults: Any) -> Body:
    """A class token, and a LayerNorm at each end."""
    ends = patch_embedding(bias=False), patch_positions(2), vectors(4)
    return _still(image, patch, *ends, *terms, **defaults)


def _siglip(patch: int, *terms: Term, **defaults: Any) -> Body:
    ends = patch_embedding(bias=True), patch_positions(), vectors(2)
    return _still(224, patch, _LAYERS, *ends, *terms, **defaults)


def _pooling_head(c: TowerConfig) -> int:
    width = c["intermediate_size"]
    return SQUARE(c) + 3 * c.d + linear(c.d, width) + linear(width, c.d)


def _text(vocab: int, positions: int, *terms: Term, **defaults: Any) -> Body:
    ends = vectors("vocab_size"), vectors("max_position_embeddings"), vectors(2)
    body = tower(_LAYERS, *ends, *terms, vocab_size=vocab, max_position_embeddings=positions)
    return body.given(**defaults)


def _image_classifier(c: TowerConfig) -> int:
    return linear(c.part("vision").d, labels(c))


def _clip_projections(c: TowerConfig) -> int:
    return (c.part("text").d + c.part("vision").d) * c["projection_dim"] + 1


def _tubelets(*, bias: bool) -> Term:
    """The embedding of patches that span frames."""
    return lambda c: linear(
        c["in_channels"] * c["temporal_patch_size"] * c["patch_size"] ** 2, c.d, bias
    )


def _merged(c: TowerConfig) -> int:
    return c.d * c["spatial_merge_size"] ** 2


def _merger(out: str = "out_hidden_size") -> Term:
    return lambda c: linear(_merged(c), _merged(c)) + linear(_merged(c), c[out])


def _deepstack(c: TowerConfig) -> int:
    return c.length("deepstack_visual_indexes") * (_merger()(c) + 2 * _merged(c))


def _glm_merger(width: SizeRule) -> Term:
    def params(c: TowerConfig) -> int:
        out = c["out_hidden_size"]
        return linear(_merged(c), out) + out * (out + 2 + 3 * size_of(width, c))

    return params


def _llama4_adapter(c: TowerConfig) -> int:
    return c["intermediate_size"] * c["projector_input_dim"] + c["projector_output_dim"] ** 2


def _mllama_layers(c: TowerConfig) -> int:
    layer, gated = 4 * c.heads * even_split(c) * c.d + 4 * c.d, c.layers_in("global")
    return (c.depth + gated) * layer + 2 * gated


def _mllama_tiles(c: TowerConfig) -> int:
    """Three gated tables, with a row for each aspect ratio: two by tile and one by patch."""
    key = "supported_aspect_ratios"
    rows = (c.length(key) if c.has(key) else 8) + 1
    return rows * c["max_num_tiles"] * (patches(c) + 3) * c.d + 3


def _muse_embedder(c: TowerConfig) -> int:
    pixels = 3 * c["patch_temporal"] * c["patch_size"] ** 2
    return (pixels + c["pos_emb_height"] * c["pos_emb_width"]) * c.d


_PROJECTED = {"Model": nothing, "ModelWithProjection": vectors("projection_dim")}
_QWEN3 = tower(
    _LAYERS, _tubelets(bias=True), vectors("num_position_embeddings"), vectors(2), _merger()
).given(patch_size=16, out_hidden_size=3584, num_position_embeddings=2304, **_MOVING)
_QWEN3_VL = _QWEN3.plus(_deepstack).given(deepstack_visual_indexes=(8, 16, 24))
_GLM = (
    tower(each(square_attention(False), when("attention_bias", vectors(3)), vectors(2)))
    .plus(_tubelets(bias=True), patch_positions(2), _glm_merger("intermediate_size"))
    .given(image_size=336, patch_size=14, intermediate_size=13696, **_MOVING)
)


def _window_merger(c: TowerConfig) -> int:
    height, width = sides(c, "window_kernel_size")
    merged, inner = height * width * c.d, height * width * c["intermediate_size"]
    return SQUARE(c) + 2 * (c.d + merged) + linear(merged, inner) + linear(inner, c.d)


def _internvl_layer(c: TowerConfig) -> int:
    """Attention, two norms and two scales."""
    norm = c.choice("norm_type", {"layer_norm": 2, "rms_norm": 1})
    rows = 3 * c.flag("attention_bias") + 1 + 2 * (c.flag("use_qk_norm") + norm + 1)
    return (4 * c.d + rows) * c.d


def _glm_ocr(merger: SizeRule, **defaults: Any) -> Body:
    layers = each(square_attention("attention_bias"), vectors(2), lambda c: 2 * even_split(c))
    body = tower(layers, _tubelets(bias=True), vectors(1), _glm_merger(merger), **defaults)
    return body.given(patch_size=14, out_hidden_size=1536, **_MOVING)


def _kimi_embedder(c: TowerConfig) -> int:
    height, width = sides(c, "patch_size")
    return linear(3 * height * width + c["pos_emb_height"] * c["pos_emb_width"], c.d)


_POOLED = when("vision_use_head", _pooling_head)
_SIGLIP_TEXT = _text(32000, 64, lambda c: linear(c.d, c.get("projection_size") or c.d))
_SIGLIP_TASKS: dict[str, Term] = {"Model": lambda _: 2, "ForImageClassification": _image_classifier}


BODIES = {
    "clip": Body((), defaults={"projection_dim": 512}).built_as(
        "CLIP", {"Model": _clip_projections, "ForImageClassification": _image_classifier}
    ),
    "clip_text_model": _text(49408, 77, projection_dim=512).built_as("CLIPText", _PROJECTED),
    "clip_vision_model": _clip(224, 32, _LAYERS, projection_dim=512).built_as(
        "CLIPVision", _PROJECTED
    ),
    "git_vision_model": _clip(224, 16, _LAYERS),
    "glm4v_moe_vision": _GLM,
    "glm4v_vision": _GLM,
    "glm5_next_vision": _glm_ocr(
        "projection_intermediate_size", projection_intermediate_size=10240
    ),
    "glm_ocr_vision": _glm_ocr(lambda c: c["out_hidden_size"] * c["in_channels"]),
    "idefics3_vision": _siglip(32),
    "internvl_vision": _still(448, 14, each(_internvl_layer), patch_embedding(bias=True))
    .plus(vectors(lambda c: 1 + c.flag("use_mask_token") + 2 * (not c.flag("use_mean_pooling"))))
    .plus(when("use_absolute_position_embeddings", patch_positions(1)))
    .given(norm_type="layer_norm", use_absolute_position_embeddings=True, use_mean_pooling=True),
    "kimi_k25_vision": tower(_LAYERS, _kimi_embedder, vectors(2), patch_size=14).given(
        pos_emb_height=64, pos_emb_width=64, merge_kernel_size=(2, 2)
    ),
    "llama4_vision_model": _clip(448, 14, _LAYERS, _llama4_adapter, vision_output_dim=7680).given(
        projector_input_dim=4096, projector_output_dim=4096
    ),
    "minicpmv4_6_vision": _siglip(16, _window_merger, window_kernel_size=(2, 2)),
    "minimax_m3_vl_vision": _still(2016, 14, _LAYERS, vectors(2), **_MOVING).plus(
        lambda c: c["temporal_patch_size"] * patch_embedding(bias=False)(c)
    ),
    "mllama_vision_model": _clip(448, 14, _mllama_layers, _mllama_tiles).given(
        max_num_tiles=4, vision_output_dim=7680
    ),
    "muse_glimmer_vision": tower(_LAYERS, _muse_embedder, vectors(4), patch_size=14).given(
        patch_temporal=2, pos_emb_height=32, pos_emb_width=32
    ),
    "pixtral": _still(1024, 16, each(square_attention(False), vectors(2)))
    .plus(patch_embedding(bias=False), vectors(1))
    .built_as("PixtralVision", {"Model": nothing}),
    "qwen2_5_vl_vision": tower(
        each(SQUARE, vectors(2)), _tubelets(bias=False), vectors(1), _merger()
    ).given(patch_size=14, out_hidden_size=3584, **_MOVING),
    "qwen2_vl_vision": tower(
        _LAYERS, _tubelets(bias=False), vectors(2), _merger("hidden_size")
    ).given(patch_size=14, hidden_size=3584, **_MOVING),
    "qwen3_5_moe_vision": _QWEN3,
    "qwen3_5_vision": _QWEN3,
    "qwen3_vl_moe_vision": _QWEN3_VL,
    "qwen3_vl_vision": _QWEN3_VL,
    "siglip": Body(()).built_as("Siglip", _SIGLIP_TASKS),
    "siglip2": Body(()).built_as("Siglip2", _SIGLIP_TASKS),
    "siglip2_text_model": _SIGLIP_TEXT.built_as("Siglip2Text", {"Model": nothing}),
    "siglip2_vision_model": _still(224, 16, _LAYERS, _POOLED, patch_embedding(bias=True))
    .plus(vectors("num_patches"), vectors(2))
    .given(num_patches=256, vision_use_head=True)
    .built_as("Siglip2Vision", {"Model": nothing}),
    "siglip_text_model": _SIGLIP_TEXT.built_as("SiglipText", {"Model": nothing}),
    "siglip_vision_model": _siglip(16, _POOLED, vision_use_head=True).built_as(
        "SiglipVision", {"Model": nothing}
    ),
    "smolvlm_vision": _siglip(32),
}
