"""Language models that see, through towers in nested configs."""

from glucli.configs.transformers.composites import auto, composed, formerly, own, seeing, sizes
from glucli.configs.transformers.config import Config
from glucli.configs.transformers.family import alike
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
_KOSMOS = FAIRSEQ.renamed(d_model="embed_dim", d_ff="ffn_dim", layers="layers")

FAMILIES = {
    "apertus1p5": composed(text_config="apertus1p5_text"),
    "aria": seeing("aria_text", auto("idefics3_vision")),
    "aya_vision": seeing(auto("cohere2"), auto("siglip_vision_model", sizes(1152, 4304, 26))),
    "blip-2": seeing(
        auto("opt", where=unless_in("WithProjection", "Retrieval")),
        own("blip_2_vision_model", where=unless_in("TextModel")),
    ),
    "chameleon": LLAMA.sized(4096, 11008, 32),
    "cohere2_vision": seeing(auto("cohere2"), auto("siglip_vision_model", sizes(1152, 3072, 27))),
    "cohere_compass": seeing("cohere_compass_text", "cohere_compass_vision"),
    "colmodernvbert": composed(vlm_config=auto("modernvbert")),
    "colpali": composed(vlm_config=auto("paligemma")),
    "colqwen2": composed(vlm_config=auto("qwen2_vl")),
    "cosmos3_edge": seeing("cosmos3_edge_text", "cosmos3_edge_vision"),
    "cosmos3_omni": seeing(auto("qwen3_vl_text"), "qwen3_vl_vision"),
    "deepseek_ocr2": seeing("deepseek_ocr2_text", "deepseek_ocr2_vision"),
    "deepseek_vl": seeing(auto("llama"), auto("siglip_vision_model")),
    "deepseek_vl_hybrid": composed(
        text_config=auto("llama"),
        vision_config=auto("siglip_vision_model"),
        high_res_vision_config=auto("sam_vision_model", stack="high_res_vision"),
    ),
    "diffusion_gemma": seeing(
        "diffusion_gemma_text", auto("gemma4_vision", where=unless_in("DecoderModel"))
    )
    .nesting(
        "text_config", "diffusion_gemma_text", pinned=True, stack="decoder", where=_untied_halves
    )
    .given(tie_word_embeddings=True),
    "emu3": composed(text_config="emu3_text_model"),
    "ernie4_5_vl_moe": seeing("ernie4_5_vl_moe_text", "ernie4_5_vl_moe_vision"),
    "exaone4_5": seeing(auto("exaone4", renames={"exaone4_5_text": "exaone4"}), "exaone4_5_vision"),
    "fast_vlm": seeing(auto("qwen2", sizes(3584, 18944, 28)), auto("timm_wrapper")),
    "florence2": seeing(
        auto("bart", architecture="Model", renames={"florence2_language": "bart"}),
        "florence_vision",
    ),
    "gemma3": seeing("gemma3_text", auto("siglip_vision_model")),
    "gemma4_unified": composed(text_config="gemma4_unified_text"),
    "glm46v": seeing(auto("glm4v_text"), auto("glm4v_vision")),
    "glm4v": seeing("glm4v_text", "glm4v_vision"),
    "glm4v_moe": seeing("glm4v_moe_text", "glm4v_moe_vision"),
    "glm5_next": seeing(own("glm5_next_text", flat=True), "glm5_next_vision"),
    "glm_image": seeing("glm_image_text", "glm_image_vision"),
    "glm_ocr": seeing("glm_ocr_text", "glm_ocr_vision"),
    "glmga": seeing(auto("glm4v_text"), auto("glm4v_vision")),
    "got_ocr2": seeing(auto("qwen2", sizes(1024, 2816, 24)), "got_ocr2_vision"),
    "granite4_vision": seeing("granite4_vision_text", auto("clip_vision_model")),
    "granite_docling": seeing("granite_docling_text", "granite_docling_vision"),
    "hunyuan_vl": seeing(own("hunyuan_vl_text", flat=True), "hunyuan_vl_vision"),
    "hy_v4_vl": seeing("hy_v4_vl_text", "hy_v4_vl_vision"),
    "hyperclovax_vision_v2": seeing(
        auto("hyperclovax"), auto("qwen2_5_vl_vision", renames={"qwen2_5_vl": "qwen2_5_vl_vision"})
    ),
    "idefics": GATED.plus(
        stack="cross_attention",
        layers=lambda c: c["num_hidden_layers"] // c["cross_layer_interval"],
    )
    .sized(4096, 11008, 32, cross_layer_interval=1)
    .nesting("vision_config", "idefics_vision", pinned=True),
    "idefics2": seeing(auto("mistral"), "idefics2_vision"),
    "idefics3": seeing(auto("llama"), "idefics3_vision"),
    "inkling2": seeing("inkling2_text", "inkling2_vision"),
    "inkling2_loop": seeing("inkling2_loop_text", auto("inkling2_vision")),
    "inkling_mm_model": composed(text_config="inkling_text"),
    "instructblip": seeing(auto("opt"), "instructblip_vision_model"),
    "instructblipvideo": seeing(auto("opt"), "instructblipvideo_vision_model"),
    "internvl": seeing(auto("qwen2"), "internvl_vision"),
    "janus": seeing(auto("llama"), "janus_vision_model"),
    "jev": composed(text_config=auto("qwen3_5_text")),
    "kimi_k25": seeing(auto("deepseek_v3", renames={"kimi_k2": "deepseek_v3"}), "kimi_k25_vision"),
    "kosmos-2": seeing("kosmos_2_text_model", "kosmos_2_vision_model"),
    "kosmos-2.5": seeing("kosmos_2_5_text_model", "kosmos_2_5_vision_model"),
    "kosmos_2_5_text_model": _KOSMOS.sized(1536, 6144, 24),
    "kosmos_2_text_model": _KOSMOS.sized(2048, 8192, 24),
    "lfm2_vl": seeing(auto("lfm2"), auto("siglip2_vision_model")),
    "lfm3_vl": seeing(auto("lfm3"), "lfm3_vl_vision"),
    "lighton_ocr": seeing(
        auto("qwen3", sizes(1024, 3072, 28)), auto("pixtral", {"hidden_act": "silu"})
    ),
    "llama4": seeing("llama4_text", "llama4_vision_model"),
    **alike(
        seeing(auto("llama"), _CLIP_LARGE), "llava", "llava_next", "llava_next_video", "vipllava"
    ),
    "llava_onevision": seeing(auto("qwen2"), auto("siglip_vision_model", sizes(1152, 4304, 26))),
    "llava_onevision1_5": seeing(auto("qwen3"), "llava_onevision1_5_vision"),
    "minicpm_ocr": seeing(auto("qwen3_5_text"), "minicpm_ocr_vision"),
    "minicpmv4_6": seeing(auto("qwen3_5_text"), "minicpmv4_6_vision"),
    "minicpmv4_7": seeing(auto("qwen3_5_text"), "minicpmv4_7_vision"),
    "minimax_m3_vl": seeing("minimax_m3_vl_text", "minimax_m3_vl_vision"),
    "mistral3": seeing(auto("mistral", sizes(5120, 32768, 40)), auto("pixtral")),
    "mistral_large4": seeing(
        "mistral_large4_text", auto("pixtral", sizes(2048, 6144, 30, hidden_act="silu"))
    ),
    "mllama": seeing("mllama_text_model", "mllama_vision_model"),
    "modernvbert": seeing(auto("modernbert"), auto("siglip_vision_model")),
    "molmo2": formerly(seeing("molmo2_text", "molmo2_vision"), {"vision_config": "vit_config"}),
    "molmo3": seeing("molmo3_text", "molmo3_vision"),
    "muse_glimmer": seeing("muse_glimmer_text", "muse_glimmer_vision"),
    "ovis2": seeing(auto("qwen2"), "ovis2_vision"),
    "ovis2_5": seeing(auto("qwen3"), "ovis2_5_vision"),
    "paddleocr_vl": seeing(own("paddleocr_vl_text", flat=True), "paddleocr_vl_vision"),
    "paligemma": seeing(
        auto("gemma", sizes(2048, 16384, 18)), auto("siglip_vision_model", sizes(1152, 4096, 27))
    ),
    "perception_lm": seeing(auto("llama"), auto("timm_wrapper")),
    "pi0": _PI0,
    "pi05": _PI0,
    "pp_chart2table": seeing(auto("qwen2", sizes(1024, 2816, 24)), "pp_chart2table_vision"),
    "pp_formulanet": seeing("pp_formulanet_text", "pp_formulanet_vision"),
    "pp_formulanet_text": FAIRSEQ.renamed(d_model="d_model")
    .but(d_ff="decoder_ffn_dim", layers="decoder_layers")
    .sized(512, 2048, 8),
    "qianfan_ocr": seeing(auto("qwen3"), "qianfan_ocr_vision"),
    "qwen2_5_vl": seeing(own("qwen2_5_vl_text", flat=True), "qwen2_5_vl_vision"),
    "qwen2_vl": seeing(own("qwen2_vl_text", flat=True), "qwen2_vl_vision"),
    "qwen3_5": seeing("qwen3_5_text", "qwen3_5_vision"),
    "qwen3_5_moe": seeing("qwen3_5_moe_text", "qwen3_5_moe_vision"),
    "qwen3_vl": seeing("qwen3_vl_text", "qwen3_vl_vision"),
    "qwen3_vl_moe": seeing("qwen3_vl_moe_text", "qwen3_vl_moe_vision"),
    "qwen4": seeing("qwen4_text", "qwen4_vision"),
    "qwen4_exp": seeing("qwen4_exp_text", "qwen4_exp_vision"),
    "qwen4_moe": seeing("qwen4_moe_text", "qwen4_moe_vision"),
    "shieldgemma2": seeing(auto("gemma3_text"), auto("siglip_vision_model")),
    "smolvlm": seeing(auto("llama"), "smolvlm_vision"),
    "step3p7": seeing("step3p5", "step3p5_vision"),
    "ultravbert": seeing(auto("ultrabert"), auto("siglip_vision_model")),
    "unlimited_ocr": formerly(
        seeing("unlimited_ocr_text", "unlimited_ocr_vision"),
        {"text_config": "language_config"},
    ),
    "video_llama_3": seeing(auto("qwen2"), "video_llama_3_vision"),
    "video_llava": seeing(auto("llama"), _CLIP_LARGE).nesting(
        "vision_config", "clip_vision_model", absent=_CLIP_LARGE.absent, stack="video"
    ),
}
