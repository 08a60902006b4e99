"""Detection and segmentation: the DETR and Segment Anything lines."""

from glucli.configs.transformers.composites import auto, composed, own, sizes
from glucli.configs.transformers.config import Config, UnknownError
from glucli.configs.transformers.family import alike
from glucli.configs.transformers.formulas import fixed, only_in, unless_in
from glucli.configs.transformers.patterns import COMPOSITE, PLAIN
from glucli.configs.transformers.tower_patterns import BART, SAM_VIT, VIT, by_stage, staged

_DETR = (
    BART.but(kind="vision")
    .sized(256, 2048, 6)
    .given(activation_function="relu", decoder_ffn_dim=2048, decoder_layers=6)
)
_RT_DETR_BASE = (
    _DETR.but("encoder", d_model="encoder_hidden_dim", activation="encoder_activation_function")
    .but("encoder", layers=lambda c: c.count("encoder_layers") * c.length("encode_proj_layers"))
    .but("decoder", activation="decoder_activation_function")
    .sized(256, 1024, None)
    .given(encoder_activation_function="gelu", encoder_layers=1, encode_proj_layers=(2,))
    .given(decoder_activation_function="relu", d_model=256, decoder_ffn_dim=1024, decoder_layers=6)
)
_RT_DETR = _RT_DETR_BASE.aliased(hidden_size="d_model")
_LW_DETR = VIT.but(
    stack="decoder",
    activation="decoder_activation_function",
    d_model="d_model",
    d_ff="decoder_ffn_dim",
    layers="decoder_layers",
)
_GROUNDING_DINO = (
    _DETR.plus(stack="text_enhancer", kind="text", d_ff=lambda c: c["encoder_ffn_dim"] // 2)
    .aliased(hidden_size="d_model")
    .nesting("backbone_config", "swin")
    .nesting("text_config", "bert")
)
_TIMM = "its backbone comes from timm, whose sizes are not in the config"
_SAM_DECODER = VIT.but(stack="mask_decoder", d_ff="mlp_dim")
_SAM2_DECODER = _SAM_DECODER.but(activation=fixed("relu")).doubting(
    "the mask decoder's FFNs have as many matrices as it has layers",
    when=lambda c: c["num_hidden_layers"] > 2,
)
_SAM2_MEMORY = VIT.but(
    stack="memory_attention",
    activation="memory_attention_feed_forward_hidden_act",
    d_model="memory_attention_hidden_size",
    d_ff="memory_attention_feed_forward_hidden_size",
    layers="memory_attention_num_layers",
)
_SAM3_PART = VIT.but(layers="num_layers").given(hidden_act="relu")
_SAM3_DETR = _SAM3_PART.sized(256, 2048, 6).aliased(num_hidden_layers="num_layers")


def _timm_has_ffns(c: Config) -> bool:
    convolutional = ("resne", "mobilenet")
    return c.has("backbone") and not any(net in c.text("backbone") for net in convolutional)


_TIMM_DETR = _DETR.doubting(_TIMM, when=_timm_has_ffns).nesting("backbone_config", "resnet")
_FIRST_DETR = _TIMM_DETR.aliased(hidden_size="d_model", num_hidden_layers="encoder_layers")
_MASK2FORMER = (
    VIT.but(stack="decoder", d_model="hidden_dim", d_ff="dim_feedforward")
    .but(activation=fixed("relu"), layers=lambda c: c["decoder_layers"] - 1)
    .plus(stack="encoder", d_ff="encoder_feedforward_dim", layers="encoder_layers")
    .sized(256, 2048, None)
    .given(decoder_layers=10, encoder_feedforward_dim=1024, encoder_layers=6)
    .aliased(hidden_size="hidden_dim", num_hidden_layers="decoder_layers")
)


def _d_fine_layers(c: Config) -> int:
    """The layers after the one that is evaluated are built twice."""
    layers, evaluated = c["decoder_layers"], c.raw("eval_idx")
    if not isinstance(evaluated, int):
        raise UnknownError("eval_idx")
    return 2 * layers - evaluated % layers - 1


FAMILIES = {
    "timm_backbone": COMPOSITE.doubting(_TIMM, when=_timm_has_ffns),
    **alike(_FIRST_DETR, "detr", "conditional_detr", "table-transformer"),
    "deformable_detr": _TIMM_DETR.given(encoder_ffn_dim=1024, decoder_ffn_dim=1024).aliased(
        hidden_size="d_model"
    ),
    "dab-detr": _TIMM_DETR.but(d_model="hidden_size")
    .given(activation_function="prelu", hidden_size=256)
    .aliased(num_hidden_layers="encoder_layers"),
    "rt_detr": _RT_DETR.nesting("backbone_config", "rt_detr_resnet"),
    "rt_detr_v2": _RT_DETR.nesting("backbone_config", "rt_detr_resnet"),
    "pp_doclayout_v3": _RT_DETR.nesting("backbone_config", "hgnet_v2"),
    "pp_doclayout_v2": _RT_DETR.nesting(
        "reading_order_config",
        VIT.sized(512, 2048, 6),
        stack="reading_order",
        where=only_in("ForObjectDetection"),
    ).nesting("backbone_config", "hgnet_v2"),
    "pp_doclayout_v4": _RT_DETR_BASE.but("decoder", d_model="hidden_size")
    .given(hidden_size=256)
    .aliased(d_model="hidden_size")
    .nesting("backbone_config", "hgnet_v2"),
    "d_fine": _RT_DETR.but("decoder", layers=_d_fine_layers)
    .given(eval_idx=-1)
    .nesting("backbone_config", "hgnet_v2"),
    "deimv2": _RT_DETR.but("encoder", where=lambda c: c.text("encoder_type") != "lite")
    .but("decoder", gated=True, activation=fixed("silu"), layers=_d_fine_layers)
    .but("decoder", d_ff=lambda c: c["decoder_ffn_dim"] // 2)
    .given(encoder_type="hybrid", eval_idx=-1)
    .nesting("backbone_config", "hgnet_v2"),
    "lw_detr": _LW_DETR.sized(
        256, 2048, 3, decoder_activation_function="relu", activation_function=None
    ).nesting(
        "backbone_config", "lw_detr_vit", absent={"hidden_size": 192, "num_hidden_layers": 10}
    ),
    "rf_detr": _LW_DETR.nesting("backbone_config", "rf_detr_dinov2", absent={"hidden_size": 384})
    .sized(256, 2048, 3)
    .given(decoder_activation_function="relu", intermediate_size=None, activation_function=None),
    "grounding-dino": _GROUNDING_DINO,
    "mm-grounding-dino": _GROUNDING_DINO,
    "maskformer": composed(
        backbone_config=auto("swin", {"depths": (2, 2, 18, 2), "embed_dim": 128}),
        decoder_config=auto("detr", architecture="Decoder"),
    ),
    "mask2former": _MASK2FORMER.but("decoder", activation="activation_function")
    .but("encoder", d_model="feature_size")
    .given(activation_function="relu", feature_size=256)
    .nesting("backbone_config", "swin", absent={"depths": (2, 2, 18, 2)}),
    "oneformer": _MASK2FORMER.but("encoder", d_model="conv_dim")
    .plus(stack="queries", layers="query_dec_layers")
    .doubting("the text encoder that training uses is not counted", "is_training")
    .given(conv_dim=256, query_dec_layers=2, is_training=False)
    .nesting("backbone_config", "swin"),
    "sam_vision_model": SAM_VIT.sized(768, None, 12),
    "sam_hq_vision_model": SAM_VIT.sized(768, None, 12),
    "sam_mask_decoder": _SAM_DECODER.sized(256, 2048, 2, hidden_act="relu"),
    "sam_hq_mask_decoder": _SAM_DECODER.sized(256, 2048, 2, hidden_act="relu"),
    "sam": composed(vision_config="sam_vision_model", mask_decoder_config="sam_mask_decoder"),
    "sam_hq": composed(
        vision_config="sam_hq_vision_model", mask_decoder_config="sam_hq_mask_decoder"
    ),
    "sam2_hiera_det_model": staged(
        by_stage("embed_dim_per_stage", "blocks_per_stage"), depths="blocks_per_stage"
    ).given(blocks_per_stage=(1, 2, 7, 2), embed_dim_per_stage=(96, 192, 384, 768), mlp_ratio=4),
    "edgetam_mask_decoder": _SAM2_DECODER.sized(256, 2048, 2),
    "edgetam_video_mask_decoder": _SAM2_DECODER.sized(256, 2048, 2),
    "sam2_mask_decoder": _SAM2_DECODER.sized(256, 2048, 2),
    "sam2_video_mask_decoder": _SAM2_DECODER.sized(256, 2048, 2),
    "sam3_tracker_mask_decoder": _SAM2_DECODER.sized(256, 2048, 2),
    "sam3_tracker_video_mask_decoder": _SAM2_DECODER.sized(256, 2048, 2),
    "edgetam_vision_model": composed(backbone_config=auto("timm_wrapper")),
    "sam2_vision_model": composed(backbone_config=auto("sam2_hiera_det_model")),
    "sam3_vision_model": composed(backbone_config=auto("sam3_vit_model")),
    "edgetam_video": _SAM2_MEMORY.but(activation="memory_attention_mlp_hidden_act")
    .but(d_ff="memory_attention_mlp_hidden_size")
    .sized(256, 2048, 2, memory_attention_mlp_hidden_act="relu")
    .nesting("vision_config", "sam2_vision_model")
    .nesting("mask_decoder_config", "edgetam_video_mask_decoder", pinned=True),
    "edgetam": composed(
        vision_config=auto("edgetam_vision_model"), mask_decoder_config="edgetam_mask_decoder"
    ),
    "sam2": composed(
        vision_config=auto("sam2_vision_model"), mask_decoder_config="sam2_mask_decoder"
    ),
    "sam3_tracker": composed(
        vision_config=auto("sam3_vision_model"), mask_decoder_config="sam3_tracker_mask_decoder"
    ),
    "sam2_video": _SAM2_MEMORY.sized(256, 2048, 4, memory_attention_feed_forward_hidden_act="relu")
    .nesting("vision_config", "sam2_vision_model", where=unless_in("Sam3VideoModel"))
    .nesting("mask_decoder_config", "sam2_video_mask_decoder", pinned=True),
    "sam3_tracker_video": _SAM2_MEMORY.sized(
        256, 2048, 4, memory_attention_feed_forward_hidden_act="relu"
    )
    .nesting("vision_config", "sam3_vision_model", where=unless_in("Sam3VideoModel"))
    .nesting("mask_decoder_config", "sam3_tracker_video_mask_decoder", pinned=True),
    "sam3_vit_model": VIT.sized(1024, 4736, 32),
    "sam3_detr_encoder": _SAM3_DETR,
    "sam3_detr_decoder": _SAM3_DETR,
    "sam3_lite_text_detr_encoder": _SAM3_DETR,
    "sam3_lite_text_detr_decoder": _SAM3_DETR,
    "sam3_geometry_encoder": _SAM3_PART.sized(256, 2048, 3),
    "sam3_lite_text_geometry_encoder": _SAM3_PART.sized(256, 2048, 3),
    "sam3_lite_text_text_model": PLAIN.sized(512, 2048, 12),
    "sam3": composed(
        vision_config="sam3_vision_model",
        text_config=auto("clip_text_model", sizes(1024, 4096, 24, hidden_act="gelu")),
        geometry_encoder_config=own("sam3_geometry_encoder", stack="geometry"),
        detr_encoder_config=own("sam3_detr_encoder", stack="encoder"),
        detr_decoder_config=own("sam3_detr_decoder", stack="decoder"),
    ),
    "sam3_lite_text": composed(
        vision_config=auto("sam3_vision_model"),
        text_config="sam3_lite_text_text_model",
        geometry_encoder_config=own("sam3_lite_text_geometry_encoder", stack="geometry"),
        detr_encoder_config=own("sam3_lite_text_detr_encoder", stack="encoder"),
        detr_decoder_config=own("sam3_lite_text_detr_decoder", stack="decoder"),
    ),
    "sam3_video": composed(
        detector_config=auto("sam3"), tracker_config=auto("sam3_tracker_video", stack="tracker")
    ),
}
