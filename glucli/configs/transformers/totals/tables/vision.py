"""ViT and its descendants."""

from collections.abc import Mapping
from typing import Any

from glucli.configs.transformers.totals.body import Body, Term, TowerConfig
from glucli.configs.transformers.totals.mixers import all_heads, attention, even_split, head_dim
from glucli.configs.transformers.totals.tasks import classifier, labels
from glucli.configs.transformers.totals.terms import (
    above_zero,
    added,
    dense,
    each,
    grid,
    linear,
    nothing,
    patch_embedding,
    patch_positions,
    patches,
    sides,
    vectors,
    when,
)

_ATTENTION = attention("qkv_bias", True, kv=all_heads)
_MASK_TOKEN = when("use_mask_token", vectors(1))


def _vit(prefix: str, tasks: Mapping[str, Term], *terms: Term, **defaults: Any) -> Body:
    """Patches, a class token, and two LayerNorms in each layer and one after the last."""
    body = Body((patch_embedding(bias=True), each(vectors(4)), vectors(3), *terms))
    body = body.given(image_size=224, patch_size=16, num_channels=3, qkv_bias=True)
    return body.built_as(prefix, tasks).given(**defaults)


def _pooler(c: TowerConfig) -> int:
    return linear(c.d, c.get("pooler_output_size") or c.d)


def _pixel_decoder(c: TowerConfig) -> int:
    """With the mask token."""
    return c.d + linear(c.d, c["encoder_stride"] ** 2 * c["num_channels"])


def _beit_attention(c: TowerConfig) -> int:
    return attention(True, True, kv=all_heads)(c) - c.heads * head_dim(c)


def _relative_positions(c: TowerConfig) -> int:
    rows, columns = grid(c)
    tables = c.depth * c.flag("use_relative_position_bias")
    tables += c.flag("use_shared_relative_position_bias")
    return tables * ((2 * rows - 1) * (2 * columns - 1) + 3) * c.heads


def _yolos_positions(c: TowerConfig) -> int:
    tokens, (height, width) = c["num_detection_tokens"], sides(c, "image_size")
    between = 1 + height * width // c["patch_size"] ** 2 + tokens
    later = c.flag("use_mid_position_embeddings") * (c.depth - 1) * between
    return (patches(c) + 1 + 2 * tokens + later) * c.d


def _detector(c: TowerConfig) -> int:
    """Three layers give the labels and "no object", and three more a box."""
    return 4 * dense(c) + linear(c.d, labels(c) + 1 + 4)


_PLAIN = each(_ATTENTION), patch_positions(1)
_TASKS = {"Model": nothing, "ForImageClassification": classifier}
_VIT_TASKS = _TASKS | {"Model": _pooler, "ForMaskedImageModeling": _pixel_decoder}
_DEIT_TASKS = _VIT_TASKS | {"ForImageClassificationWithTeacher": added(classifier, classifier)}
_DINO_TASKS: dict[str, Term] = {
    "Model": nothing,
    "Backbone": nothing,
    "ForImageClassification": lambda c: linear(2 * c.d, labels(c)),
}


BODIES = {
    "beit": _vit("Beit", _TASKS, _MASK_TOKEN, _relative_positions, layer_scale_init_value=0.1)
    .plus(each(_beit_attention, when(above_zero("layer_scale_init_value"), vectors(2))))
    .plus(when("use_absolute_position_embeddings", patch_positions(1))),
    "deit": _vit("DeiT", _DEIT_TASKS, *_PLAIN, vectors(2), encoder_stride=16),
    "dinov2": _vit("Dinov2", _DINO_TASKS, *_PLAIN, each(vectors(2)), _MASK_TOKEN).given(
        patch_size=14, use_mask_token=True
    ),
    "dinov2_with_registers": _vit("Dinov2WithRegisters", _DINO_TASKS, *_PLAIN, each(vectors(2)))
    .plus(vectors(lambda c: c.count("num_register_tokens") + 1))
    .given(num_register_tokens=4),
    "vit": _vit("ViT", _VIT_TASKS, *_PLAIN, encoder_stride=16),
    "vit_msn": _vit("ViTMSN", _TASKS, *_PLAIN),
    "yolos": _vit("Yolos", {"Model": dense, "ForObjectDetection": _detector}, _yolos_positions)
    .plus(each(attention("qkv_bias", True, width=even_split, kv=all_heads)))
    .given(image_size=(512, 864), num_detection_tokens=100, use_mid_position_embeddings=True),
}
