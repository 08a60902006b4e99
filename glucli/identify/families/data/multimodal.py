"""Language models that see or hear, through towers in nested configs."""

from glucli.identify.families.composites import auto, composed, formerly, own, sizes
from glucli.identify.families.formulas import fixed, unless_in
from glucli.identify.families.patterns import GATED, LLAMA, PLAIN
from glucli.identify.families.tower_patterns import FAIRSEQ

_CLIP_LARGE = auto("clip_vision_model", sizes(1024, 4096, 24))
_SIGLIP_400M = auto("siglip_vision_model", sizes(1152, 4304, 27))
_KOSMOS = FAIRSEQ.but(d_model="embed_dim", d_ff="ffn_dim", layers="layers")

FAMILIES = {
    "llava": composed(text_config=auto("llama"), vision_config=_CLIP_LARGE),
    "llava_next": composed(text_config=auto("llama"), vision_config=_CLIP_LARGE),
    "llava_next_video": composed(text_config=auto("llama"), vision_config=_CLIP_LARGE),
    "llava_onevision": composed(
        text_config=auto("qwen2"), vision_config=auto("siglip_vision_model", sizes(1152, 4304, 26))
    ),
    "vipllava": composed(text_config=auto("llama"), vision_config=_CLIP_LARGE),
    "aria": composed(text_config="aria_text", vision_config=auto("idefics3_vision")),
    "aya_vision": composed(
        text_config=auto("cohere2"),
        vision_config=auto("siglip_vision_model", sizes(1152, 4304, 26)),
    ),
    "cohere2_vision": composed(
        text_config=auto("cohere2"),
        vision_config=auto("siglip_vision_model", sizes(1152, 3072, 27)),
    ),
    "cohere_compass": composed(
        text_config="cohere_compass_text", vision_config="cohere_compass_vision"
    ),
    "cosmos3_edge": composed(text_config="cosmos3_edge_text", vision_config="cosmos3_edge_vision"),
    "deepseek_ocr2": composed(
        text_config="deepseek_ocr2_text", vision_config="deepseek_ocr2_vision"
    ),
    "deepseek_vl": composed(text_config=auto("llama"), vision_config=auto("siglip_vision_model")),
    "diffusion_gemma": composed(
        text_config="diffusion_gemma_text", vision_config=auto("gemma4_vision")
    ),
    "ernie4_5_vl_moe": composed(
        text_config="ernie4_5_vl_moe_text", vision_config="ernie4_5_vl_moe_vision"
    ),
    "fast_vlm": composed(
        text_config=auto("qwen2", sizes(3584, 18944, 28)), vision_config=auto("timm_wrapper")
    ),
    "gemma3": composed(text_config="gemma3_text", vision_config=auto("siglip_vision_model")),
    "shieldgemma2": composed(
        text_config=auto("gemma3_text"), vision_config=auto("siglip_vision_model")
    ),
    "glm46v": composed(text_config=auto("glm4v_text"), vision_config=auto("glm4v_vision")),
    "glm4v": composed(text_config="glm4v_text", vision_config="glm4v_vision"),
    "glm4v_moe": composed(text_config="glm4v_moe_text", vision_config="glm4v_moe_vision"),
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
    "hy_v4_vl": composed(text_config="hy_v4_vl_text", vision_config="hy_v4_vl_vision"),
    "idefics2": composed(text_config=auto("mistral"), vision_config="idefics2_vision"),
    "idefics3": composed(text_config=auto("llama"), vision_config="idefics3_vision"),
    "inkling2": composed(text_config="inkling2_text", vision_config="inkling2_vision"),
    "inkling2_loop": composed(
        text_config="inkling2_loop_text", vision_config=auto("inkling2_vision")
    ),
    "instructblip": composed(text_config=auto("opt"), vision_config="instructblip_vision_model"),
    "instructblipvideo": composed(
        text_config=auto("opt"), vision_config="instructblipvideo_vision_model"
    ),
    "internvl": composed(text_config=auto("qwen2"), vision_config="internvl_vision"),
    "janus": composed(text_config=auto("llama"), vision_config="janus_vision_model"),
    "kosmos-2": composed(text_config="kosmos_2_text_model", vision_config="kosmos_2_vision_model"),
    "kosmos-2.5": composed(
        text_config="kosmos_2_5_text_model", vision_config="kosmos_2_5_vision_model"
    ),
    "lfm2_vl": composed(text_config=auto("lfm2"), vision_config=auto("siglip2_vision_model")),
    "lfm3_vl": composed(text_config=auto("lfm3"), vision_config="lfm3_vl_vision"),
    "lighton_ocr": composed(
        text_config=auto("qwen3", sizes(1024, 3072, 28)),
        vision_config=auto("pixtral", {"hidden_act": "silu"}),
    ),
    "llama4": composed(text_config="llama4_text", vision_config="llama4_vision_model"),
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
    "molmo3": composed(text_config="molmo3_text", vision_config="molmo3_vision"),
    "muse_glimmer": composed(text_config="muse_glimmer_text", vision_config="muse_glimmer_vision"),
    "ovis2": composed(text_config=auto("qwen2"), vision_config="ovis2_vision"),
    "ovis2_5": composed(text_config=auto("qwen3"), vision_config="ovis2_5_vision"),
    "paligemma": composed(
        text_config=auto("gemma", sizes(2048, 16384, 18)),
        vision_config=auto("siglip_vision_model", sizes(1152, 4096, 27)),
    ),
    "perception_lm": composed(text_config=auto("llama"), vision_config=auto("timm_wrapper")),
    "pp_chart2table": composed(
        text_config=auto("qwen2", sizes(1024, 2816, 24)), vision_config="pp_chart2table_vision"
    ),
    "pp_formulanet": composed(
        text_config="pp_formulanet_text", vision_config="pp_formulanet_vision"
    ),
    "qianfan_ocr": composed(text_config=auto("qwen3"), vision_config="qianfan_ocr_vision"),
    "qwen3_5": composed(text_config="qwen3_5_text", vision_config="qwen3_5_vision"),
    "qwen3_5_moe": composed(text_config="qwen3_5_moe_text", vision_config="qwen3_5_moe_vision"),
    "qwen3_vl": composed(text_config="qwen3_vl_text", vision_config="qwen3_vl_vision"),
    "qwen3_vl_moe": composed(text_config="qwen3_vl_moe_text", vision_config="qwen3_vl_moe_vision"),
    "qwen4": composed(text_config="qwen4_text", vision_config="qwen4_vision"),
    "qwen4_exp": composed(text_config="qwen4_exp_text", vision_config="qwen4_exp_vision"),
    "qwen4_moe": composed(text_config="qwen4_moe_text", vision_config="qwen4_moe_vision"),
    "smolvlm": composed(text_config=auto("llama"), vision_config="smolvlm_vision"),
    "step3p7": composed(text_config="step3p5", vision_config="step3p5_vision"),
    "ultravbert": composed(
        text_config=auto("ultrabert"), vision_config=auto("siglip_vision_model")
    ),
    "video_llama_3": composed(text_config=auto("qwen2"), vision_config="video_llama_3_vision"),
    "qwen2_vl": composed(
        text_config=own("qwen2_vl_text", flat=True), vision_config="qwen2_vl_vision"
    ),
    "qwen2_5_vl": composed(
        text_config=own("qwen2_5_vl_text", flat=True), vision_config="qwen2_5_vl_vision"
    ),
    "paddleocr_vl": composed(
        text_config=own("paddleocr_vl_text", flat=True), vision_config="paddleocr_vl_vision"
    ),
    "hunyuan_vl": composed(
        text_config=own("hunyuan_vl_text", flat=True), vision_config="hunyuan_vl_vision"
    ),
    "glm5_next": composed(
        text_config=own("glm5_next_text", flat=True), vision_config="glm5_next_vision"
    ),
    "video_llava": composed(text_config=auto("llama"), vision_config=_CLIP_LARGE).nesting(
        "vision_config", "clip_vision_model", absent=_CLIP_LARGE.absent, stack="video"
    ),
    "apertus1p5": composed(text_config="apertus1p5_text"),
    "emu3": composed(text_config="emu3_text_model"),
    "gemma4_unified": composed(text_config="gemma4_unified_text"),
    "inkling_mm_model": composed(text_config="inkling_text"),
    "jev": composed(text_config=auto("qwen3_5_text")),
    "gemma4": composed(
        text_config="gemma4_text",
        vision_config=own("gemma4_vision", None),
        audio_config=own("gemma4_audio", None),
    ),
    "embedding_gemma2": composed(
        text_config="embedding_gemma2_text",
        vision_config=auto("gemma4_vision", None),
        audio_config=auto("gemma4_audio", None),
    ),
    "muse_spark": composed(
        text_config="muse_spark_text",
        vision_config="muse_spark_vision",
        audio_config="muse_spark_audio",
    ),
    "qwen2_5_omni_thinker": composed(
        text_config="qwen2_5_omni_text",
        vision_config="qwen2_5_omni_vision_encoder",
        audio_config="qwen2_5_omni_audio_encoder",
    ),
    "qwen3_omni_moe_thinker": composed(
        text_config="qwen3_omni_moe_text",
        vision_config="qwen3_omni_moe_vision_encoder",
        audio_config="qwen3_omni_moe_audio_encoder",
    ),
    "gemma3n": composed(text_config="gemma3n_text", audio_config="gemma3n_audio"),
    "dots3_note": composed(
        text_config=own("dots3_note_text", flat=True),
        vision_config="dots3_note_vision_encoder",
        audio_config="dots3_note_audio_encoder",
    ),
    "nemotron_h_omni": composed(
        text_config=auto("nemotron_h"),
        vision_config=auto("radio"),
        audio_config=own("parakeet_encoder", None, defaults={"attention_bias": False}),
    ),
    "cosmos3_omni": composed(text_config=auto("qwen3_vl_text"), vision_config="qwen3_vl_vision"),
    "exaone4_5": composed(
        text_config=auto("exaone4", renames={"exaone4_5_text": "exaone4"}),
        vision_config="exaone4_5_vision",
    ),
    "hyperclovax_vision_v2": composed(
        text_config=auto("hyperclovax"),
        vision_config=auto("qwen2_5_vl_vision", renames={"qwen2_5_vl": "qwen2_5_vl_vision"}),
    ),
    "kimi_k25": composed(
        text_config=auto("deepseek_v3", renames={"kimi_k2": "deepseek_v3"}),
        vision_config="kimi_k25_vision",
    ),
    "deepseek_vl_hybrid": composed(
        text_config=auto("llama"),
        vision_config=auto("siglip_vision_model"),
        high_res_vision_config=auto("sam_vision_model", stack="high_res_vision"),
    ),
    "blip-2": composed(
        text_config=auto("opt", where=unless_in("WithProjection", "Retrieval")),
        vision_config=own("blip_2_vision_model", where=unless_in("TextModel")),
    ),
    "florence2": composed(
        text_config=auto("bart", architecture="Model"), vision_config="florence_vision"
    ),
    "molmo2": formerly(
        composed(text_config="molmo2_text", vision_config="molmo2_vision"),
        {"vision_config": "vit_config"},
    ),
    "unlimited_ocr": formerly(
        composed(text_config="unlimited_ocr_text", vision_config="unlimited_ocr_vision"),
        {"text_config": "language_config"},
    ),
    "colpali": composed(vlm_config=auto("paligemma")),
    "colqwen2": composed(vlm_config=auto("qwen2_vl")),
    "colmodernvbert": composed(vlm_config=auto("modernvbert")),
    "pi0": composed(
        vlm_config=auto("paligemma"),
        dit_config=auto("gemma", sizes(1024, 4096, 18), stack="action", kind="other"),
    ),
    "pi05": composed(
        vlm_config=auto("paligemma"),
        dit_config=auto("gemma", sizes(1024, 4096, 18), stack="action", kind="other"),
    ),
    "chameleon": LLAMA.sized(4096, 11008, 32),
    "idefics": GATED.plus(
        stack="cross_attention",
        layers=lambda c: c["num_hidden_layers"] // c["cross_layer_interval"],
    )
    .sized(4096, 11008, 32)
    .given(cross_layer_interval=1)
    .nesting("vision_config", "idefics_vision", pinned=True),
    "evolla": LLAMA.nesting(
        "protein_encoder_config",
        PLAIN.but(activation=fixed("gelu"), kind="other", stack="protein").sized(1280, 5120, 33),
    ).sized(4096, 14336, 32),
    "EvollaModel": LLAMA.nesting(
        "protein_encoder_config",
        PLAIN.but(activation=fixed("gelu"), kind="other", stack="protein").sized(1280, 5120, 33),
    ).sized(4096, 14336, 32),
    "kosmos_2_text_model": _KOSMOS.sized(2048, 8192, 24).aliased(
        hidden_size="embed_dim", num_hidden_layers="layers"
    ),
    "kosmos_2_5_text_model": _KOSMOS.sized(1536, 6144, 24).aliased(
        hidden_size="embed_dim", num_hidden_layers="layers"
    ),
    "pp_formulanet_text": FAIRSEQ.but(
        d_model="d_model", d_ff="decoder_ffn_dim", layers="decoder_layers"
    )
    .sized(512, 2048, 8)
    .aliased(hidden_size="d_model"),
    "audioflamingo3": composed(
        text_config=auto("qwen2"), audio_config=auto("audioflamingo3_encoder")
    ),
    "fun_asr_nano": composed(
        text_config=auto("qwen3", sizes(1024, 3072, 28)), audio_config=auto("fun_asr_nano_encoder")
    ),
    "moss_transcribe_diarize": composed(
        text_config=auto("qwen3", sizes(1024, 3072, 28)),
        audio_config="moss_transcribe_diarize_audio",
    ),
    "omniasr": composed(
        text_config=auto("llama", sizes(4096, 2816, 12)), audio_config=auto("omniasr_audio")
    ),
    "qwen2_audio": composed(text_config=auto("qwen2"), audio_config=auto("qwen2_audio_encoder")),
    "qwen3_asr": composed(
        text_config=auto("qwen3", sizes(2048, 6144, 28)), audio_config=auto("qwen3_asr_encoder")
    ),
    "musicflamingo": composed(
        text_config=auto("qwen2"),
        audio_config=auto(
            "audioflamingo3_encoder", renames={"musicflamingo_encoder": "audioflamingo3_encoder"}
        ),
    ),
    "glmasr": composed(
        text_config=auto("llama", defaults=sizes(2048, 6144, 28)),
        audio_config=auto("glmasr_encoder"),
    ),
    "voxtral": composed(
        text_config=auto("llama", defaults=sizes(3072, 8192, 30)),
        audio_config=auto("voxtral_encoder"),
    ),
    "voxtral_realtime": composed(
        text_config=auto("voxtral_realtime_text", defaults=sizes(3072, 9216, 26)),
        audio_config=auto("voxtral_realtime_encoder"),
    ),
    "granite_speech": composed(
        text_config=auto("granite"), encoder_config="granite_speech_encoder"
    ),
    "granite_speech_plus": composed(
        text_config=auto("granite"), encoder_config="granite_speech_plus_encoder"
    ),
    "nemo_speechlm": composed(
        text_config=auto(
            "nemotron_h",
            {
                "hidden_size": 2688,
                "intermediate_size": 1856,
                "moe_intermediate_size": 1856,
                "moe_shared_expert_intermediate_size": 3712,
                "n_routed_experts": 128,
                "num_experts_per_tok": 6,
            },
        ),
        audio_config="nemotron3_5_transcribe_audio",
        word_timestamp_config=own("nemotron3_5_transcribe_word_timestamp", stack="word_timestamp"),
    ),
    "vibevoice": composed(
        text_config=auto("qwen2"),
        audio_config=auto("vibevoice_acoustic_tokenizer"),
        semantic_model_config=auto(
            "vibevoice_acoustic_tokenizer_encoder", {"hidden_size": 128}, stack="semantic"
        ),
    ),
    "vibevoice_asr": composed(
        text_config=auto("qwen2"),
        acoustic_tokenizer_encoder_config=auto("vibevoice_acoustic_tokenizer_encoder"),
        semantic_tokenizer_encoder_config=auto(
            "vibevoice_acoustic_tokenizer_encoder", {"hidden_size": 128}, stack="semantic"
        ),
    ),
    "qwen2_5_omni": composed(
        thinker_config="qwen2_5_omni_thinker",
        talker_config=own("qwen2_5_omni_talker", stack="talker", where="enable_audio_output"),
        token2wav_config=own(
            "qwen2_5_omni_token2wav", stack="token2wav", where="enable_audio_output"
        ),
    ).given(enable_audio_output=True),
    "qwen3_omni_moe": composed(
        thinker_config="qwen3_omni_moe_thinker",
        talker_config=own(
            composed(
                text_config=own("qwen3_omni_moe_talker_text", stack="talker"),
                code_predictor_config=own(
                    "qwen3_omni_moe_talker_code_predictor", stack="code_predictor"
                ),
            ),
            kind="audio",
            where="enable_audio_output",
        ),
        code2wav_config=own(
            GATED.sized(1024, 3072, 8), stack="code2wav", kind="audio", where="enable_audio_output"
        ),
    ).given(enable_audio_output=True),
}
