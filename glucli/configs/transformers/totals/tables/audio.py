"""Encoders of raw audio."""

from glucli.configs.transformers.config import UnknownError
from glucli.configs.transformers.totals.body import Body, Term, TowerConfig
from glucli.configs.transformers.totals.mixers import SQUARE
from glucli.configs.transformers.totals.tasks import audio_classifier
from glucli.configs.transformers.totals.terms import (
    above_zero,
    each,
    linear,
    nothing,
    vectors,
    when,
)


def _feature_encoder(c: TowerConfig) -> int:
    widths, kernels = c.sizes("conv_dim"), c.sizes("conv_kernel")
    if not widths or len(widths) != len(kernels):
        raise UnknownError("conv_dim")
    bias = c.flag("conv_bias")
    normed = c.choice("feat_extract_norm", {"group": widths[:1], "layer": widths})
    steps = zip((1, *widths), kernels, widths, strict=False)
    convolutions = sum(linear(inputs * kernel, outputs, bias) for inputs, kernel, outputs in steps)
    return convolutions + 2 * sum(normed) + linear(widths[-1], c.d)


def _feature_norm(c: TowerConfig) -> int:
    return 2 * c.sizes("conv_dim")[-1]


def _positions(c: TowerConfig) -> int:
    """A grouped convolution, whose weight norm has a gain for each tap."""
    taps = c["num_conv_pos_embeddings"]
    return linear(c.d // c["num_conv_pos_embedding_groups"] * taps, c.d) + taps


def _mask_token(c: TowerConfig) -> int:
    return c.d * any(above_zero(key)(c) for key in ("mask_time_prob", "mask_feature_prob"))


def _quantizer(c: TowerConfig) -> int:
    groups, width = c["num_codevector_groups"], c["codevector_dim"]
    codes, features = groups * c["num_codevectors_per_group"], c.sizes("conv_dim")[-1]
    projections = (c.d + width + 2) * c["proj_codevector_dim"]
    return codes * (width // groups) + linear(features, codes) + projections


_TASKS: dict[str, Term] = {
    "Model": nothing,
    "ForCTC": lambda c: linear(c.d, c["vocab_size"]),
    "ForSequenceClassification": audio_classifier,
    "ForPreTraining": _quantizer,
}

_ENCODER = (
    Body((_feature_encoder, _positions, _mask_token, each(SQUARE, vectors(4)), vectors(2)))
    .unless(lambda c: c.flag("add_adapter") or c.has("adapter_attn_dim"))
    .given(conv_dim=(512,) * 7, conv_kernel=(10, 3, 3, 3, 3, 2, 2), feat_extract_norm="group")
    .given(num_conv_pos_embeddings=128, num_conv_pos_embedding_groups=16)
    .given(mask_time_prob=0.05, mask_feature_prob=0, vocab_size=32, classifier_proj_size=256)
)

BODIES = {
    "hubert": _ENCODER.built_as("Hubert", _TASKS)
    .plus(when("feat_proj_layer_norm", _feature_norm))
    # A BatchNorm takes the place of the weight norm.
    .plus(when("conv_pos_batch_norm", lambda c: 2 * c.d - c["num_conv_pos_embeddings"]))
    .given(feat_proj_layer_norm=True),
    "wav2vec2": _ENCODER.built_as("Wav2Vec2", _TASKS)
    .plus(_feature_norm)
    .given(num_codevector_groups=2, num_codevectors_per_group=320)
    .given(codevector_dim=256, proj_codevector_dim=256),
}
