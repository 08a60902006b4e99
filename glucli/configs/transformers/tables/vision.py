"""Models of images and video, and the backbones of others."""

from glucli.configs.transformers.composites import auto, composed, own, sizes
from glucli.configs.transformers.config import Config
from glucli.configs.transformers.family import alike
from glucli.configs.transformers.formulas import (
    either,
    fixed,
    nearest_multiple,
    only_in,
    times,
    unless_in,
)
from glucli.configs.transformers.patterns import GPT2
from glucli.configs.transformers.tower_patterns import (
    DINOV2,
    RATIO_VIT,
    SWIN,
    VIT,
    all_stages,
    by_stage,
    stage,
    staged,
)


def _first_stages(c: Config) -> int:
    return sum(c.sizes("depths")[: c["num_encoder_blocks"]])


def _swiftformer_activation(c: Config) -> str:
    """Only the last layer of a stage has attention, and obeys the config."""
    is_last = c.layer + 1 == sum(c.sizes("depths")[: stage(c) + 1])
    return c.activation("hidden_act") if is_last else "gelu"


_MAE = VIT.plus(
    stack="decoder",
    d_model="decoder_hidden_size",
    d_ff="decoder_intermediate_size",
    layers="decoder_num_hidden_layers",
    where=only_in("ForPreTraining"),
)
_CONVNEXT = staged(by_stage("hidden_sizes"), 4).given(
    depths=(3, 3, 9, 3), hidden_sizes=(96, 192, 384, 768)
)
_PVT = staged(by_stage("hidden_sizes"), "mlp_ratios").but(layers=_first_stages)
_PVT = _PVT.given(depths=(2, 2, 2, 2), num_encoder_blocks=4)
_SEGFORMER = _PVT.given(hidden_sizes=(32, 64, 160, 256), mlp_ratios=(4, 4, 4, 4))
_PP_OCR = RATIO_VIT.renamed(layers="depth", where=unless_in("RecModel")).sized(
    120, None, 2, hidden_act="silu", mlp_ratio=2
)
_DINOV3 = VIT.but(gated="use_gated_mlp", biases="mlp_bias")


def _hiera_width(c: Config) -> int:
    return int(c["embed_dim"] * c.number("embed_dim_multiplier") ** stage(c))


def _mobilevitv2_width(c: Config) -> int:
    base = by_stage("base_attn_unit_dims", "n_attn_blocks")(c)
    return nearest_multiple(base * c.number("width_multiplier"), 8)


def _levit_next(c: Config) -> int:
    """An FFN follows each subsampling, at the next stage's width."""
    return c[f"hidden_sizes.{c.layer + 1}"]


def _dpt_has_backbone(c: Config) -> bool:
    return c.has("backbone_config") and not c.flag("is_hybrid") and c.builds("ForDepthEstimation")


FAMILIES = {
    **alike(
        VIT.sized(768, 3072, 12),
        *("vit", "beit", "data2vec-vision", "deit", "ijepa", "timesformer", "vit_msn", "yolos"),
    ),
    "vivit": VIT.sized(768, 3072, 12, hidden_act="gelu_fast"),
    "mlcd": VIT.sized(1664, 8192, 48),
    "mlcd_vision_model": VIT.sized(1664, 8192, 48),
    "vit_mae": _MAE.sized(768, 3072, 12).given(
        decoder_hidden_size=512, decoder_intermediate_size=2048, decoder_num_hidden_layers=8
    ),
    "videomae": _MAE.sized(768, 3072, 12).given(
        decoder_hidden_size=384, decoder_intermediate_size=1536, decoder_num_hidden_layers=4
    ),
    "dinov2": DINOV2.sized(768, None, 12),
    "dinov2_with_registers": DINOV2.sized(768, None, 12),
    "eomt": DINOV2.sized(1024, None, 24),
    "radio": DINOV2.sized(1280, None, 32),
    "rf_detr_dinov2": DINOV2.sized(768, None, 12),
    "tipsv2_vision_model": DINOV2.sized(768, None, 12),
    "videomt": DINOV2.sized(1024, None, 24),
    "dinov3_vit": _DINOV3.sized(384, 1536, 12, use_gated_mlp=False, mlp_bias=True),
    "eomt_dinov3": _DINOV3.sized(1024, 4096, 24, use_gated_mlp=False, mlp_bias=True),
    "sapiens2": _DINOV3.sized(1024, 4096, 24, use_gated_mlp=True, hidden_act="silu", mlp_bias=True),
    "pixio": RATIO_VIT.sized(1280, None, 32),
    "vitdet": RATIO_VIT.sized(768, None, 12),
    "lw_detr_vit": RATIO_VIT.sized(768, None, 12),
    "vitpose_backbone": RATIO_VIT.doubting(
        "each expert has a slice of the down projection, of which one set is counted",
        when=lambda c: c["num_experts"] > 1,
    ).sized(768, None, 12, num_experts=1),
    **alike(_PP_OCR, "pp_ocrv5_mobile_rec", "pp_ocrv5_server_rec", "pp_ocrv6_small_rec"),
    "slanext": composed(vision_config=own("slanext_vision", where=unless_in("Head"))),
    "slanext_vision": VIT.but(d_ff="mlp_dim").sized(768, 3072, 12),
    "poolformer": staged(by_stage("hidden_sizes"))
    .but(layers=_first_stages)
    .given(
        depths=(2, 2, 6, 2), hidden_sizes=(64, 128, 320, 512), mlp_ratio=4, num_encoder_blocks=4
    ),
    "swiftformer": staged(by_stage("embed_dims"))
    .but(activation=_swiftformer_activation)
    .given(depths=(3, 3, 6, 4), embed_dims=(48, 56, 112, 220), mlp_ratio=4),
    "mgp-str": RATIO_VIT.but(activation=fixed("gelu")).sized(768, None, 12),
    "seggpt": VIT.but(d_ff=either("mlp_dim", times(4))).sized(1024, None, 24),
    "imagegpt": GPT2.but(kind="vision").sized(512, None, 24, activation_function="quick_gelu"),
    "vjepa2": RATIO_VIT.plus(
        stack="predictor",
        d_model="pred_hidden_size",
        d_ff=times("pred_mlp_ratio", "pred_hidden_size"),
        layers="pred_num_hidden_layers",
    )
    .sized(1024, None, 24)
    .given(pred_hidden_size=384, pred_mlp_ratio=4, pred_num_hidden_layers=12),
    **alike(SWIN, "swin", "swinv2", "donut-swin", "maskformer-swin", "focalnet"),
    "dinat": SWIN.given(depths=(3, 4, 6, 5), embed_dim=64, mlp_ratio=3),
    "swin2sr": staged("embed_dim")
    .given(embed_dim=180, depths=(6, 6, 6, 6, 6, 6), mlp_ratio=2)
    .aliased(hidden_size="embed_dim"),
    **alike(_CONVNEXT, "convnext", "convnextv2", "dinov3_convnext"),
    "pvt": _PVT.given(hidden_sizes=(64, 128, 320, 512), mlp_ratios=(8, 8, 4, 4)),
    "pvt_v2": _PVT.given(hidden_sizes=(32, 64, 160, 256), mlp_ratios=(8, 8, 4, 4)),
    "segformer": _SEGFORMER.aliased(num_hidden_layers="num_encoder_blocks"),
    "glpn": _SEGFORMER,
    "cvt": staged(by_stage("embed_dim", "depth"), depths="depth")
    .but(activation=fixed("gelu"))
    .given(depth=(1, 2, 10), embed_dim=(64, 192, 384), mlp_ratio=(4, 4, 4)),
    "hiera": staged(_hiera_width)
    .plus(
        stack="decoder",
        d_model="decoder_hidden_size",
        d_ff=times("mlp_ratio", "decoder_hidden_size"),
        layers="decoder_depth",
        where=only_in("ForPreTraining"),
    )
    .given(embed_dim=96, embed_dim_multiplier=2, depths=(2, 3, 16, 3), mlp_ratio=4),
    "mobilevit": staged(by_stage("hidden_sizes")).given(
        depths=(2, 4, 3), hidden_act="silu", hidden_sizes=(144, 192, 240), mlp_ratio=2
    ),
    "mobilevitv2": VIT.but(d_model=_mobilevitv2_width, layers=all_stages("n_attn_blocks"))
    .but(d_ff=lambda c: int(c.number("ffn_multiplier") * _mobilevitv2_width(c)) // 16 * 16)
    .given(n_attn_blocks=(2, 4, 3), base_attn_unit_dims=(128, 192, 256))
    .given(hidden_act="swish", width_multiplier=1, ffn_multiplier=2),
    "levit": staged(by_stage("hidden_sizes"))
    .but(activation=fixed("hardswish"), biases=False)
    .plus(stack="subsample", layers=2, d_model=_levit_next, d_ff=lambda c: 2 * _levit_next(c))
    .given(depths=(4, 4, 4), hidden_sizes=(128, 256, 384), mlp_ratio=(2, 2, 2)),
    "dpt": VIT.but(where=lambda c: not _dpt_has_backbone(c))
    .sized(768, 3072, 12, is_hybrid=False)
    .nesting("backbone_config", "bit", absent=None, where=_dpt_has_backbone),
    "chmv2": composed(backbone_config=auto("dinov3_vit", sizes(1024, 4096, 24))),
    "depth_anything": composed(backbone_config=auto("dinov2", {"hidden_size": 384})),
    "prompt_depth_anything": composed(backbone_config=auto("dinov2", {"hidden_size": 384})),
    "tipsv2_dpt": composed(backbone_config=auto("tipsv2_vision_model")),
    "upernet": composed(backbone_config=auto("resnet")),
    "vitmatte": composed(backbone_config=auto("vitdet")),
    "vitpose": composed(backbone_config=auto("vitpose_backbone")),
    "zoedepth": composed(backbone_config=auto("beit", sizes(1024, 4096, 24))),
    "depth_pro": composed(
        patch_model_config=auto("dinov2", stack="patch"),
        image_model_config=auto("dinov2", stack="image"),
        fov_model_config=auto(
            "dinov2",
            stack="fov",
            where=lambda c: c.flag("use_fov_model") and not c.builds("ProModel"),
        ),
    ).given(use_fov_model=False),
}
