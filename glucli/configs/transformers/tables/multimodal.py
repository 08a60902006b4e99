"""Language models that see, through towers in nested configs."""

from glucli.configs.transformers.composites import auto, composed, formerly, own, sizes
from glucli.configs.transformers.config import Config
from glucli.configs.transformers.formulas import unless_in
from glucli.configs.transformers.patterns import GATED, LLAMA
from glucli.configs.transformers.tower_patterns import FAIRSEQ


def _untied_halves(c: Config) -> bool:
    """DiffusionGemma's encoder and decoder share their layers through tie_word_embeddings."""
    return not (c.flag("tie_word_embeddings") or c.builds("EncoderModel", "DecoderModel"))


_CLIP_LARGE = auto("clip_vision_model", sizes(1024, 4096, 24))
_SIGLIP_400M = auto("siglip_vision_model", sizes(1152, 4304, 27))
_PI0 = composed(
    vlm_config=auto("paligemma", {"vision_config": _SIGLIP_400M.absent}),
    dit_config=auto("gemma", sizes(1024, 4096, 18), stack="action", kind="other"),
)
_KOSMOS = FAIRSEQ.but(d_model="embed_dim", d_ff="ffn_dim", layers="layers")

FAMILIES = {
    "apertus1p5": composed(text_config="apertus1p5_text"),
    "aria": composed(text_config="aria_text", vision_config=auto("idefics3_vision")),
    "aya_vision": composed(
        text_config=auto("cohere2"),
        vision_config=auto("siglip_vision_model", sizes(1152, 4304, 26)),
    ),
    "blip-2": composed(
        text_config=auto("opt", where=unless_in("WithProjection", "Retrieval")),
        vision_config=own("blip_2_vision_model", where=unless_in("TextModel")),
    ),
    "chameleon": LLAMA.sized(4096, 11008, 32),
    "cohere2_vision": composed(
        text_config=auto("cohere2"),
        vision_config=auto("siglip_vision_model", sizes(1152, 3072, 27)),
    ),
    "cohere_compass": composed(
        text_config="cohere_compass_text", vision_config="cohere_compass_vision"
    ),
    "colmodernvbert": composed(vlm_config=auto("modernvbert")),
    "colpali": composed(vlm_config=auto("paligemma")),
    "colqwen2": composed(vlm_config=auto("qwen2_vl")),
    "cosmos3_edge": composed(text_config="cosmos3_edge_text", vision_config="cosmos3_edge_vision"),
    "cosmos3_omni": composed(text_config=auto("qwen3_vl_text"), vision_config="qwen3_vl_vision"),
    "deepseek_ocr2": composed(
        text_config="deepseek_ocr2_text", vision_config="deepseek_ocr2_vision"
    ),
    "deepseek_vl": composed(text_config=auto("llama"), vision_config=auto("siglip_vision_model")),
    "deepseek_vl_hybrid": composed(
        text_config=auto("llama"),
        vision_config=auto("siglip_vision_model"),
        high_res_vision_config=auto("sam_vision_model", stack="high_res_vision"),
    ),
    "diffusion_gemma": composed(
        text_config="diffusion_gemma_text",
        vision_config=auto("gemma4_vision", where=unless_in("DecoderModel")),
    )
    .nesting(
        "text_config", "diffusion_gemma_text", pinned=True, stack="decoder", where=_untied_halves
    )
    .given(tie_word_embeddings=True),
    "emu3": composed(text_config="emu3_text_model"),
    "ernie4_5_vl_moe": composed(
        text_config="ernie4_5_vl_moe_text", vision_config="ernie4_5_vl_moe_vision"
    ),
    "exaone4_5": composed(
        text_config=auto("exaone4", renames={"exaone4_5_text": "exaone4"}),
        vision_config="exaone4_5_vision",
    ),
    "fast_vlm": composed(
        text_config=auto("qwen2", sizes(3584, 18944, 28)), vision_config=auto("timm_wrapper")
    ),
    "florence2": composed(
        text_config=auto("bart", architecture="Model", renames={"florence2_language": "bart"}),
        vision_config="florence_vision",
    ),
    "gemma3": composed(text_config="gemma3_text", vision_config=auto("siglip_vision_model")),
    "gemma4_unified": composed(text_config="gemma4_unified_text"),
    "glm46v": composed(text_config=auto("glm4v_text"), vision_config=auto("glm4v_vision")),
    "glm4v": composed(text_config="glm4v_text", vision_config="glm4v_vision"),
    "glm4v_moe": composed(text_config="glm4v_moe_text", vision_config="glm4v_moe_vision"),
    "glm5_next": composed(
        text_config=own("glm5_next_text", flat=True), vision_config="glm5_next_vision"
    ),
    "glm_image": composed(text_config="glm_image_text", vision_config="glm_image_vision"),
    "glm_ocr": composed(text_config="glm_ocr_text", vision_config="glm_ocr_vision"),
    "glmga": composed(text_config=auto("glm4v_text"), vision_config=auto("glm4v_vision")),
    "got_ocr2": composed(
        text_config=auto("qwen2", sizes(1024, 2816, 24)), vision_config="got_ocr2_vision"
    ),
    "granite4_vision": composed(
        text_config="granite4_vision_text", vision_config=auto("clip_vision_model")
    ),
    "granite_docling": composed(
        text_config="granite_docling_text", vision_config="granite_docling_vision"
    ),
    "hunyuan_vl": composed(
        text_config=own("hunyuan_vl_text", flat=True), vision_config="hunyuan_vl_vision"
    ),
    "hy_v4_vl": composed(text_config="hy_v4_vl_text", vision_config="hy_v4_vl_vision"),
    "hyperclovax_vision_v2": composed(
        text_config=auto("hyperclovax"),
        vision_config=auto("qwen2_5_vl_vision", renames={"qwen2_5_vl": "qwen2_5_vl_vision"}),
    ),
    "idefics": GATED.plus(
        stack="cross_attention",
        layers=lambda c: c["num_hidden_layers"] // c["cross_layer_interval"],
    )
    .sized(4096, 11008, 32)
    .given(cross_layer_interval=1)
    .nesting("vision_config", "idefics_vision", pinned=True),
    "idefics2": composed(text_config=auto("mistral"), vision_config="idefics2_vision"),
    "idefics3": composed(text_config=auto("llama"), vision_config="idefics3_vision"),
    "inkling2": composed(text_config="inkling2_text", vision_config="inkling2_vision"),
    "inkling2_loop": composed(
        text_config="inkling2_loop_text", vision_config=auto("inkling2_vision")
    ),
    "inkling_mm_model": composed(text_config="inkling_text"),
    "instructblip": composed(text_config=auto("opt"), vision_config="instructblip_vision_model"),
    "instructblipvideo": composed(
        text_config=auto("opt"), vision_config="instructblipvideo_vision_model"
    ),
    "internvl": composed(text_config=auto("qwen2"), vision_config="internvl_vision"),
    "janus": composed(text_config=auto("llama"), vision_config="janus_vision_model"),
    "jev": composed(text_config=auto("qwen3_5_text")),
    "kimi_k25": composed(
        text_config=auto("deepseek_v3", renames={"kimi_k2": "deepseek_v3"}),
        vision_config="kimi_k25_vision",
    ),
    "kosmos-2": composed(text_config="kosmos_2_text_model", vision_config="kosmos_2_vision_model"),
    "kosmos-2.5": composed(
        text_config="kosmos_2_5_text_model", vision_config="kosmos_2_5_vision_model"
    ),
    "kosmos_2_5_text_model": _KOSMOS.sized(1536, 6144, 24).aliased(
        hidden_size="embed_dim", num_hidden_layers="layers"
    ),
    "kosmos_2_text_model": _KOSMOS.sized(2048, 8192, 24).aliased(
        hidden_size="embed_dim", num_hidden_layers="layers"
    ),
    "lfm2_vl": composed(text_config=auto("lfm2"), vision_config=auto("siglip2_vision_model")),
    "lfm3_vl": composed(text_config=auto("lfm3"), vision_config="lfm3_vl_vision"),
    "lighton_ocr": composed(
        text_config=auto("qwen3", sizes(1024, 3072, 28)),
        vision_config=auto("pixtral", {"hidden_act": "silu"}),
    ),
    "llama4": composed(text_config="llama4_text", vision_config="llama4_vision_model"),
    "llava": composed(text_config=auto("llama"), vision_config=_CLIP_LARGE),
    "llava_next": composed(text_config=auto("llama"), vision_config=_CLIP_LARGE),
    "llava_next_video": composed(text_config=auto("llama"), vision_config=_CLIP_LARGE),
    "llava_onevision": composed(
        text_config=auto("qwen2"), vision_config=auto("siglip_vision_model", sizes(1152, 4304, 26))
    ),
    "llava_onevision1_5": composed(
        text_config=auto("qwen3"), vision_config="llava_onevision1_5_vision"
    ),
    "minicpm_ocr": composed(text_config=auto("qwen3_5_text"), vision_config="minicpm_ocr_vision"),
    "minicpmv4_6": composed(text_config=auto("qwen3_5_text"), vision_config="minicpmv4_6_vision"),
    "minicpmv4_7": composed(text_config=auto("qwen3_5_text"), vision_config="minicpmv4_7_vision"),
    "minimax_m3_vl": composed(
        text_config="minimax_m3_vl_text", vision_config="minimax_m3_vl_vision"
    ),
    "mistral3": composed(
        text_config=auto("mistral", sizes(5120, 32768, 40)), vision_config=auto("pixtral")
    ),
    "mistral_large4": composed(
        text_config="mistral_large4_text",
        vision_config=auto("pixtral", sizes(2048, 6144, 30, hidden_act="silu")),
    ),
    "mllama": composed(text_config="mllama_text_model", vision_config="mllama_vision_model"),
    "modernvbert": composed(
        text_config=auto("modernbert"), vision_config=auto("siglip_vision_model")
    ),
    "molmo2": formerly(
        composed(text_config="molmo2_text", vision_config="molmo2_vision"),
        {"vision_config": "vit_config"},
    ),
    "molmo3": composed(text_config="molmo3_text", vision_config="molmo3_vision"),
    "muse_glimmer": composed(text_config="muse_glimmer_text", vision_config="muse_glimmer_vision"),
    "ovis2": composed(text_config=auto("qwen2"), vision_config="ovis2_vision"),
    "ovis2_5": composed(text_config=auto("qwen3"), vision_config="ovis2_5_vision"),
    "paddleocr_vl": composed(
        text_config=own("paddleocr_vl_text", flat=True), vision_config="paddleocr_vl_vision"
    ),
    "paligemma": composed(
        text_config=auto("gemma", sizes(2048, 16384, 18)),
        vision_config=auto("siglip_vision_model", sizes(1152, 4096, 27)),
    ),
    "perception_lm": composed(text_config=auto("llama"), vision_config=auto("timm_wrapper")),
    "pi0": _PI0,
    "pi05": _PI0,
    "pp_chart2table": composed(
        text_config=auto("qwen2", sizes(1024, 2816, 24)), vision_config="pp_chart2table_vision"
    ),
    "pp_formulanet": composed(
        text_config="pp_formulanet_text", vision_config="pp_formulanet_vision"
    ),
    "pp_formulanet_text": FAIRSEQ.but(
        d_model="d_model", d_ff="decoder_ffn_dim", layers="decoder_layers"
    )
    .sized(512, 2048, 8)
    .aliased(hidden_size="d_model"),
    "qianfan_ocr": composed(text_config=auto("qwen3"), vision_config="qianfan_ocr_vision"),
    "qwen2_5_vl": composed(
        text_config=own("qwen2_5_vl_text", flat=True), vision_config="qwen2_5_vl_vision"
    ),
    "qwen2_vl": composed(
        text_config=own("qwen2_vl_text", flat=True), vision_config="qwen2_vl_vision"
    ),
    "qwen3_5": composed(text_config="qwen3_5_text", vision_config="qwen3_5_vision"),
    "qwen3_5_moe": composed(text_config="qwen3_5_moe_text", vision_config="qwen3_5_moe_vision"),
    "qwen3_vl": composed(text_config="qwen3_vl_text", vision_config="qwen3_vl_vision"),
    "qwen3_vl_moe": composed(text_config="qwen3_vl_moe_text", vision_config="qwen3_vl_moe_vision"),
    "qwen4": composed(text_config="qwen4_text", vision_config="qwen4_vision"),
    "qwen4_exp": composed(text_config="qwen4_exp_text", vision_config="qwen4_exp_vision"),
    "qwen4_moe": composed(text_config="qwen4_moe_text", vision_config="qwen4_moe_vision"),
    "shieldgemma2": composed(
        text_config=auto("gemma3_text"), vision_config=auto("siglip_vision_model")
    ),
    "smolvlm": composed(text_config=auto("llama"), vision_config="smolvlm_vision"),
    "step3p7": composed(text_config="step3p5", vision_config="step3p5_vision"),
    "ultravbert": composed(
        text_config=auto("ultrabert"), vision_config=auto("siglip_vision_model")
    ),
    "unlimited_ocr": formerly(
        composed(text_config="unlimited_ocr_text", vision_config="unlimited_ocr_vision"),
        {"text_config": "language_config"},
    ),
    "video_llama_3": composed(text_config=auto("qwen2"), vision_config="video_llama_3_vision"),
    "video_llava": composed(text_config=auto("llama"), vision_config=_CLIP_LARGE).nesting(
        "vision_config", "clip_vision_model", absent=_CLIP_LARGE.absent, stack="video"
    ),
    "vipllava": composed(text_config=auto("llama"), vision_config=_CLIP_LARGE),
}
