"""Each family's keys for its attention heads, with its class's defaults.

A row is for the stack that it names, or else for all. It gives the key for the heads and, if there
is one, the key for the key-value heads, each after any other names that it has. In its text,
`32/8` starts the families that default to 32 heads and 8 key-value heads, and `0` those that have
no default. Heads that vary by layer are left out, as are latent attention's key-value heads.
"""

HEADS, KV_HEADS = "num_attention_heads", "num_key_value_heads"

KV_VARIES = {"diffusion_gemma_text", "gemma4_text", "gemma4_unified_text", "mimo_v2_flash"}
"""Their key gives the key-value heads of only some layers, so the stack has no one count."""

_SEQ2SEQ = """
2 autoformer informer time_series_transformer 4 speech_to_text 6 whisper 8 conditional_detr d_fine
dab-detr deformable_detr deimv2 detr grounding-dino mm-grounding-dino pp_doclayout_v2
pp_doclayout_v3 pp_doclayout_v4 rt_detr rt_detr_v2 table-transformer 12 plbart speecht5 16 bart
bigbird_pegasus blenderbot-small fsmt led m2m_100 marian mbart mvp nllb-moe pegasus pegasus_x 32
blenderbot
"""

ROWS: dict[tuple[str, ...], str] = {
    ("", HEADS, KV_HEADS): """
    0 internlm2 minicpm phi3small 6 nanochat 8 cohere_asr doge granite_speech5_encoder
    nemotron3_diarization_audio 8/2 csm_depth_decoder_model gemma3n_text liquid_codec_decoder
    liquid_codec_encoder zaya 8/4 cohere_asr_v2_decoder diffusion_gemma_text gemma2 gemma3_text
    gemma4_text gemma4_unified_text t5_gemma_module t5gemma2_decoder t5gemma2_text vaultgemma 8/8
    canary_decoder mimi mimi_decoder mimi_encoder moonshine_streaming_encoder 10
    nemotron3_5_transcribe_asr_audio recurrent_gemma 10/10 unlimited_ocr_text 12 blt_patcher
    eurobert gradium_phonon_tts 12/12 gemma4_vision 14 pe_audio_encoder 14/2 openai_privacy_filter
    16 afmoe moshi_depth nemotron3_5_transcribe_word_timestamp olmoe pocket_tts 16/2 ernie4_5
    paddleocr_vl_text qwen3_5_moe_text qwen3_next qwen3_omni_moe_talker_text qwen4_exp_text
    qwen4_moe_text qwen4_text 16/4 dia_decoder dory granite_docling_text lara_mini lfm3 neomme
    qwen3_5_text smollm3 16/8 cosmos3_edge_text glm_ocr_text lfm3_vl_vision
    qwen3_omni_moe_talker_code_predictor 16/16 dia_encoder gemma molmo2_vision molmo3_vision
    neucodec qwen2_moe qwen3_vl_moe_text timesfm2_5 xcodec2 zamba 20 dots3_note_audio_encoder
    glmasr_encoder 20/4 ernie4_5_moe ernie4_5_vl_moe_text granite_swa 20/5 bitnet 20/20 helium 24/2
    starcoder2 26 jais2 28/4 qwen2_5_omni_talker qwen2_5_omni_text qwen3_omni_moe_text 30
    olmo_hybrid 32 apertus apertus1p5_text arcee aria_text deepseek_ocr2_text diffllama flex_olmo
    granite granite4_vision_text granitemoe granitemoe_swa granitemoehybrid granitemoeshared
    hunyuan_v1_dense hunyuan_v1_moe hunyuan_vl_text hyperclovax kyutai_speech_to_text llama moshi
    olmo olmo2 olmo3 phi phi3 ultrabert zamba2 32/2 glm glm4 glm4v_text glm_image_text internlm3
    minicpm5_moe muse_glimmer_text 32/4 flint mellum qwen3_moe 32/8 EvollaModel bamba csm
    emu3_text_model evolla exaone falcon_h1 jamba lfm2 lfm2_moe minimax ministral ministral3 mistral
    mixtral mllama_text_model molmo2_text molmo3_text muse_glimmer_assistant nemotron_h param2moe
    phi4_multimodal phimoe voxtral_realtime_text 32/32 chameleon deepseek_ocr2_encoder dots1 exaone4
    exaone_moe qwen2 qwen3 qwen3_vl_text stablelm 40 esmc 40/8 iquestcoder llama4_text 48 nemotron
    48/4 kolibri1 kolibri1_1 48/8 beam cwm minimax_m2 64 cohere cohere2 cohere2_moe
    cohere_compass_text 64/1 deepseek_v4 64/4 mimo_v2_flash minimax_m3_vl_text sarvam_moe 64/8 ergo
    gpt_oss hy_v3 qwen2_5_vl_text qwen2_vl_text solar_open 80/8 seed_oss 96/8 glm4_moe
    glm4v_moe_text 128/16 muse_spark_text
    """,
    ("", HEADS): """
    0 baichuan chatglm internlm jina_bert qwen 4 electra embedding_gemma2_text fun_asr_nano_encoder
    groupvit_text_model mobilebert mobilevit patchtst 6 aimv2_text_model dinov3_vit
    groupvit_vision_model weathernext2 8 aimv2_vision_model blip_text_model clip_text_model
    clipseg_text_model cohere_asr_v2_encoder edgetam_mask_decoder edgetam_video_mask_decoder
    gemma4_audio lasr_encoder mask2former metaclip_2_text_model moonshine_streaming
    nemotron_asr_streaming_encoder ovis2_vision owlv2_text_model owlvit_text_model parakeet_encoder
    pp_ocrv5_mobile_rec pp_ocrv5_server_rec pp_ocrv6_small_rec sam2_mask_decoder
    sam2_video_mask_decoder sam3_detr_decoder sam3_detr_encoder sam3_geometry_encoder
    sam3_lite_text_detr_decoder sam3_lite_text_detr_encoder sam3_lite_text_geometry_encoder
    sam3_lite_text_text_model sam3_tracker_mask_decoder sam3_tracker_video_mask_decoder
    sam_hq_mask_decoder sam_mask_decoder xclip_text_model 12 align_text_model altclip_vision_model
    audio-spectrogram-transformer beit bert big_bird blip_2_qformer blip_vision_model
    bridgetower_text_model bros camembert canine chinese_clip_text_model chinese_clip_vision_model
    clap_text_model clip_vision_model clipseg_vision_model clvp_encoder convbert data2vec-audio
    data2vec-text data2vec-vision deberta deepseek_ocr2_sam_vision_model deit dinov2
    dinov2_with_registers dpr dpt ernie esm flava_image_model flava_multimodal_model
    flava_text_model git git_vision_model got_ocr2_vision granite_docling_vision gte hrm_text hubert
    ibert idefics2_vision ijepa instructblip_qformer instructblipvideo_qformer layoutlm layoutlmv2
    layoutlmv3 layoutxlm lilt longformer luke lw_detr_vit markuplm metaclip_2_vision_model mgp-str
    minicpm_ocr_vision minicpmv4_6_vision minicpmv4_7_vision modernbert modernbert-decoder mpnet mra
    nomic_bert nystromformer opt owlv2_vision_model owlvit_vision_model pix2struct_vision_model
    pp_chart2table_vision pp_formulanet_vision reformer rf_detr_dinov2 roberta roberta-prelayernorm
    roc_bert roformer sam_hq_vision_model sam_vision_model sew sew-d siglip2_text_model
    siglip2_vision_model siglip_text_model siglip_vision_model slanext_vision splinter squeezebert
    tapas timesformer tipsv2_text_model tipsv2_vision_model tvp unispeech unispeech-sat
    unlimited_ocr_sam_vision_model video_llama_3_vision videoprism_text_model
    videoprism_vision_model vilt vit vit_msn vitdet vitpose_backbone vivit wav2vec2
    wav2vec2-conformer wavlm xclip_vision_model xlm-roberta xmod yolos yoso 16 altclip_text_model
    bert-generation biogpt blip_2_vision_model clvp_decoder cosmos3_edge_vision eomt eomt_dinov3
    idefics3_vision idefics_vision inkling2_vision instructblip_vision_model
    instructblipvideo_vision_model internvl_vision janus_vision_model jina_embeddings_v3
    kimi_k25_vision kosmos_2_vision_model llama4_vision_model megatron-bert minimax_m3_vl_vision
    mlcd mlcd_vision_model muse_glimmer_vision muse_spark_vision musicgen_decoder
    musicgen_melody_decoder omniasr_audio ovis2_5_vision paddleocr_vl_vision phi4_multimodal_audio
    phi4_multimodal_vision pixio pixtral qianfan_ocr_vision qwen2_5_omni_dit radio sam3_vit_model
    sapiens2 seggpt smolvlm_vision step3p5_vision timesfm unlimited_ocr_vision_encoder videomt
    wav2vec2-bert youtu 18 rembert 20 glm4_moe_lite 24 deberta-v2 dots3_note_vision_encoder
    kosmos_2_5_vision_model 32 axk2 bailing_hybrid cpmant deepseek_v2 gpt_neox_japanese hy_v4
    kimi_linear mistral4 xlm-roberta-xl 40 minicpm3 64 albert axk1 glm5_next_text glm_moe_dsa
    gpt_neox hy_v4_vl_text longcat_flash mistral_large4_text persimmon sarvam_mla 71 falcon 128
    deepseek_v3 deepseek_v32 kimi_k2
    """,
    ("", f"{HEADS}|num_heads"): """
    6 mt5 umt5 8 granite_speech_encoder granite_speech_plus_encoder longt5 pop2piano t5 12
    glm4v_moe_vision glm4v_vision switch_transformers 16 cohere_compass_vision
    ernie4_5_vl_moe_vision glm5_next_vision glm_image_vision glm_ocr_vision gpt_neo
    llava_onevision1_5_vision qwen2_5_omni_vision_encoder qwen2_5_vl_vision qwen2_vl_vision
    qwen3_5_moe_vision qwen3_5_vision qwen3_omni_moe_vision_encoder qwen3_vl_moe_vision
    qwen3_vl_vision qwen4_exp_vision qwen4_moe_vision qwen4_vision udop
    """,
    ("", f"{HEADS}|n_head"): """
    0 RefinedWeb RefinedWebModel 1 decision_transformer 8 bloom imagegpt 12 gpt-sw3 gpt2 gpt_bigcode
    openai-gpt 16 codegen ctrl gptj xlnet
    """,
    ("", f"{HEADS}|encoder_attention_heads"): """
    16 qwen3_asr_encoder 20 qwen2_5_omni_audio_encoder qwen2_audio_encoder
    qwen3_omni_moe_audio_encoder
    """,
    ("", f"encoder_attention_heads|{HEADS}"): """
    16 moss_transcribe_diarize_audio 20 audioflamingo3_encoder voxtral_encoder
    """,
    ("", f"{HEADS}|attention_heads"): """
    16 kosmos_2_5_text_model mllama_vision_model xglm 32 kosmos_2_text_model
    """,
    ("", "memory_attention_num_attention_heads"): "1 edgetam_video sam2_video sam3_tracker_video",
    ("", f"{HEADS}|n_heads"): "12 distilbert 16 dbrx flaubert mpt xlm",
    ("", f"attention_heads|{HEADS}", KV_HEADS): "16 hunyuan_vl_vision hy_v4_vl_vision",
    ("", f"encoder_attention_heads|{KV_HEADS}|{HEADS}"): "32 voxtral_realtime_encoder",
    (
        "",
        f"{HEADS}|decoder_attention_heads|encoder_attention_heads|num_heads",
    ): "12 pix2struct_text_model",
    ("", "decoder_attention_heads"): "16 pp_formulanet_text",
    ("", f"{HEADS}|num_heads", KV_HEADS): "16/8 exaone4_5_vision",
    ("", "decoder_self_attention_heads"): "8 lw_detr rf_detr",
    ("", "conf_num_attention_heads"): "8 gemma3n_audio",
    ("", f"{HEADS}|decoder_attention_heads"): "16 trocr",
    ("cross", HEADS): "12 lxmert",
    ("decoder", "decoder_attention_heads"): _SEQ2SEQ,
    ("decoder", f"{HEADS}|decoder_attention_heads"): "16 seamless_m4t seamless_m4t_v2",
    ("decoder", "decoder_num_attention_heads"): "6 videomae 16 vit_mae",
    ("decoder", "num_decoder_attention_heads"): "16 prophetnet",
    ("decoder", HEADS): "8 oneformer",
    (
        "decoder",
        f"{HEADS}|decoder_num_attention_heads",
        f"{KV_HEADS}|decoder_num_key_value_heads",
    ): "8 moonshine",
    ("encoder", f"{HEADS}|encoder_attention_heads"): _SEQ2SEQ,
    ("encoder", "encoder_attention_heads"): "16 seamless_m4t seamless_m4t_v2",
    ("encoder", f"{HEADS}|num_encoder_attention_heads"): "16 prophetnet",
    ("encoder", HEADS): "8 oneformer",
    ("encoder", "encoder_num_attention_heads", "encoder_num_key_value_heads"): "8 moonshine",
    ("predictor", "pred_num_attention_heads"): "12 vjepa2",
    ("speech_encoder", "speech_encoder_attention_heads"): "16 seamless_m4t seamless_m4t_v2",
    ("t2u_decoder", "t2u_decoder_attention_heads"): "16 seamless_m4t",
    ("t2u_encoder", "t2u_encoder_attention_heads"): "16 seamless_m4t seamless_m4t_v2",
    ("text", HEADS): "12 lxmert visual_bert 32 idefics",
    ("text", HEADS, KV_HEADS): "24/8 higgs_audio_v2",
    ("vision", HEADS): "12 videomae vit_mae 16 vjepa2",
}
