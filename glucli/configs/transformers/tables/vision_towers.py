"""The vision towers of multimodal language models."""

from glucli.configs.transformers.composites import composed, own
from glucli.configs.transformers.config import Config, UnknownError
from glucli.configs.transformers.family import alike
from glucli.configs.transformers.formulas import clamped, either, fixed, marked, times
from glucli.configs.transformers.tower_patterns import (
    GATED_VIT,
    RATIO_VIT,
    SAM_VIT,
    VIT,
    by_stage,
    staged,
)

_QWEN = VIT.renamed(layers="depth")
_QWEN3 = _QWEN.sized(1152, 4304, 27, hidden_act="gelu_pytorch_tanh")
_QWEN_GATED = _QWEN.but(gated=True).given(hidden_act="silu")
_QWEN2 = _QWEN.but(d_model="embed_dim", d_ff=times("mlp_ratio", "embed_dim"))
_GLM = GATED_VIT.renamed(layers="depth")
_GLM4V = _GLM.but(d_ff="out_hidden_size").sized(1536, 4096, 24, intermediate_size=None)
_GLM_OCR = _GLM.but(biases="attention_bias").sized(1024, 4096, 24, attention_bias=True)
_DOTS3_PYRAMID = (-1,) * 25 + (*range(4, 65, 4), 64)


def _molmo2_layers(c: Config) -> int:
    """Under its older key, the tower ends at the deepest layer that the adapter reads."""
    layers = c["num_hidden_layers"]
    if "vit_config" not in c.keys.path:
        return layers
    read = (c.parent.raw(f"adapter_config.{key}") for key in ("vit_layers", "vision_feature_layer"))
    taps = next(filter(None, read), [24, 18])
    if not isinstance(taps, list) or not all(isinstance(tap, int) for tap in taps):
        raise UnknownError("vit_layers")
    return max(int(tap) % layers for tap in taps) + 1


def _dots3_experts(c: Config) -> int:
    """The experts of this layer, which are none in a dense one."""
    if c.has("mlp_layer_types") and "pyramid_num_routed" not in c.keys:
        return c["num_local_experts"] if marked("mlp_layer_types", "sparse")(c) else 0
    key = c.at("pyramid_num_routed")
    return 0 if c.raw(key) == -1 else c.count(key)


FAMILIES = {
    "blip_2_vision_model": VIT.sized(1408, 6144, 39),
    "cosmos3_edge_vision": VIT.sized(1152, 4304, 27, hidden_act="gelu_pytorch_tanh"),
    "git_vision_model": VIT.sized(768, 3072, 12, hidden_act="quick_gelu"),
    **alike(
        VIT.sized(768, 3072, 12, hidden_act="gelu_pytorch_tanh"),
        *("granite_docling_vision", "idefics2_vision", "minicpm_ocr_vision", "minicpmv4_6_vision"),
        *("minicpmv4_7_vision", "video_llama_3_vision"),
    ),
    "hunyuan_vl_vision": VIT.sized(1152, 4304, 27),
    "hy_v4_vl_vision": VIT.sized(1536, 6144, 40),
    "idefics3_vision": VIT.sized(1152, 3072, 12, hidden_act="gelu_pytorch_tanh"),
    "instructblip_vision_model": VIT.sized(1408, 6144, 39),
    "instructblipvideo_vision_model": VIT.sized(1408, 6144, 39),
    "internvl_vision": VIT.sized(1024, 4096, 24),
    "kimi_k25_vision": VIT.sized(1152, 4304, 27, hidden_act="gelu_pytorch_tanh")
    .aliased(vt_hidden_size="hidden_size", vt_intermediate_size="intermediate_size")
    .aliased(vt_num_hidden_layers="num_hidden_layers"),  # As the released files spell them.
    "kosmos_2_vision_model": VIT.sized(1024, 4096, 24, hidden_act="quick_gelu"),
    "minimax_m3_vl_vision": VIT.sized(1280, 5120, 32),
    "molmo3_vision": VIT.sized(1152, 4304, 25, hidden_act="gelu_pytorch_tanh"),
    "muse_glimmer_vision": VIT.sized(1536, 8960, 50),
    "muse_spark_vision": VIT.sized(1536, 8960, 50),
    "ovis2_5_vision": VIT.sized(1152, 4304, 27, hidden_act="gelu_pytorch_tanh"),
    "paddleocr_vl_vision": VIT.sized(1152, 4304, 27, hidden_act="gelu_pytorch_tanh"),
    "phi4_multimodal_vision": VIT.sized(1152, 4304, 27, hidden_act="gelu_pytorch_tanh"),
    "qianfan_ocr_vision": VIT.sized(1024, 4096, 24),
    "smolvlm_vision": VIT.sized(1152, 3072, 12, hidden_act="gelu_pytorch_tanh"),
    "unlimited_ocr_vision_encoder": VIT.sized(1024, 4096, 24, hidden_act="quick_gelu"),
    "pixtral": GATED_VIT.sized(1024, 4096, 24, hidden_act="gelu"),
    "deepseek_ocr2_encoder": GATED_VIT.sized(4096, 22016, 32),
    "glm_image_vision": _QWEN.sized(1536, 6144, 40),
    "llava_onevision1_5_vision": _QWEN.sized(1024, 4096, 24),
    **alike(
        _QWEN3,
        *("cohere_compass_vision", "qwen3_5_vision", "qwen3_5_moe_vision"),
        *("qwen3_omni_moe_vision_encoder", "qwen3_vl_vision", "qwen3_vl_moe_vision"),
        *("qwen4_vision", "qwen4_exp_vision", "qwen4_moe_vision"),
    ),
    "exaone4_5_vision": _QWEN_GATED.sized(3584, 3420, 32),
    "qwen2_5_vl_vision": _QWEN_GATED.sized(3584, 3420, 32),
    "qwen2_5_omni_vision_encoder": _QWEN_GATED.sized(3584, 3420, 32),
    "qwen2_vl_vision": _QWEN2.sized(1280, None, 32, hidden_act="quick_gelu", mlp_ratio=4),
    "ernie4_5_vl_moe_vision": _QWEN.sized(1280, 5120, 32, hidden_act="quick_gelu"),
    "glm4v_vision": _GLM4V,
    "glm4v_moe_vision": _GLM4V,
    "glm_ocr_vision": _GLM_OCR,
    "glm5_next_vision": _GLM_OCR.but(activation=clamped),
    "deepseek_ocr2_sam_vision_model": SAM_VIT.sized(768, None, 12),
    "unlimited_ocr_sam_vision_model": SAM_VIT.sized(768, None, 12, mlp_dim=3072),
    "got_ocr2_vision": VIT.but(d_ff="mlp_dim").sized(768, 3072, 12),
    "pp_chart2table_vision": VIT.but(d_ff="mlp_dim").sized(768, 3072, 12),
    "pp_formulanet_vision": VIT.but(d_ff="mlp_dim").sized(768, 3072, 12),
    "deepseek_ocr2_vision": composed(
        encoder_config="deepseek_ocr2_encoder",
        sam_config=own("deepseek_ocr2_sam_vision_model", stack="sam"),
    ),
    "unlimited_ocr_vision": composed(
        encoder_config="unlimited_ocr_vision_encoder",
        sam_config=own("unlimited_ocr_sam_vision_model", stack="sam"),
    ),
    "dots3_note_vision_encoder": GATED_VIT.but(
        biases="mlp_bias", d_model=either("embed_dim", "hidden_size")
    )
    .routed(
        _dots3_experts,
        either("num_experts_per_tok", "capacity_factor"),
        lambda c: _dots3_experts(c) > 0,
        d_ff="moe_intermediate_size",
    )
    .given(pyramid_num_routed=_DOTS3_PYRAMID, capacity_factor=2)
    .sized(None, 4224, 42)
    .given(mlp_bias=False, hidden_size=1536, num_local_experts=64, moe_intermediate_size=2112),
    "florence_vision": staged(by_stage("embed_dim"))
    .but(activation="activation_function", per_layer=2)
    .aliased(dim_embed="embed_dim")
    .given(activation_function="gelu")
    .given(depths=(1, 1, 9, 1), embed_dim=(128, 256, 512, 1024), mlp_ratio=4),
    "gemma4_vision": GATED_VIT.but(activation="hidden_activation").sized(
        768, 3072, 16, hidden_activation="gelu_pytorch_tanh"
    ),
    "idefics_vision": VIT.renamed(d_model="embed_dim").sized(768, 5120, 32),
    "inkling2_vision": VIT.but(d_ff=either("intermediate_size", times("mlp_ratio"))).sized(
        1024, None, 23, mlp_ratio=4
    ),
    "janus_vision_model": RATIO_VIT.sized(1024, None, 24),
    "kosmos_2_5_vision_model": GATED_VIT.but(activation="dense_act_fn").sized(
        1536, 3968, 18, dense_act_fn="gelu_new"
    ),
    "lfm3_vl_vision": GATED_VIT.but(activation=fixed("silu")).sized(1024, 2560, 14),
    "llama4_vision_model": VIT.but(activation=fixed("gelu")).sized(768, 5632, 34),
    "mllama_vision_model": VIT.plus(stack="global", layers="num_global_layers").sized(
        1280, 5120, 32, num_global_layers=8
    ),
    "molmo2_vision": VIT.but(layers=_molmo2_layers).sized(
        1152, 4304, None, hidden_act="gelu_pytorch_tanh", num_hidden_layers=25
    ),
    "ovis2_vision": GATED_VIT.but(biases="mlp_bias").sized(1024, 2816, 24, mlp_bias=False),
    "step3p5_vision": VIT.but(
        d_model=either("width", "hidden_size"),
        layers=either("layers", "num_hidden_layers"),
        d_ff=lambda c: int(c.number("mlp_ratio") * (c.get("width") or c["hidden_size"])),
    )
    .given(intermediate_size=None)
    .given(
        hidden_act="quick_gelu", hidden_size=1536, mlp_ratio=5.833333333333333, num_hidden_layers=47
    ),
}
