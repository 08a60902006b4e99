"""Language models that hear, or that take more than images, through nested configs."""

from glucli.configs.transformers.composites import auto, composed, hearing, own, sizes
from glucli.configs.transformers.formulas import fixed, times
from glucli.configs.transformers.patterns import GATED, LLAMA, PLAIN

_TALKER = composed(
    text_config=own("qwen3_omni_moe_talker_text", stack="talker"),
    code_predictor_config=own("qwen3_omni_moe_talker_code_predictor", stack="code_predictor"),
)
_CODE2WAV = (
    GATED.sized(1024, 3072, 8)
    .plus(
        stack="upsampler",
        gated=False,
        activation=fixed("gelu"),
        biases=True,
        d_ff=times(4),
        layers=lambda c: c.length("upsampling_ratios"),
    )
    .given(upsampling_ratios=(2, 2))
)
_SAPROT = PLAIN.but(activation=fixed("gelu"), kind="other", stack="protein").sized(1280, 5120, 33)
_EVOLLA = LLAMA.sized(4096, 14336, 32).nesting("protein_encoder_config", _SAPROT)

FAMILIES = {
    "audioflamingo3": hearing(auto("qwen2"), auto("audioflamingo3_encoder")),
    "dots3_note": composed(
        text_config=own("dots3_note_text", flat=True),
        vision_config="dots3_note_vision_encoder",
        audio_config="dots3_note_audio_encoder",
    ),
    "embedding_gemma2": composed(
        text_config="embedding_gemma2_text",
        vision_config=auto("gemma4_vision", None),
        audio_config=auto("gemma4_audio", None),
    ),
    "evolla": _EVOLLA,
    "EvollaModel": _EVOLLA,
    "fun_asr_nano": hearing(auto("qwen3", sizes(1024, 3072, 28)), auto("fun_asr_nano_encoder")),
    "gemma3n": hearing("gemma3n_text", "gemma3n_audio"),
    "gemma4": composed(
        text_config="gemma4_text",
        vision_config=own("gemma4_vision", None),
        audio_config=own("gemma4_audio", None),
    ),
    "glmasr": hearing(auto("llama", defaults=sizes(2048, 6144, 28)), auto("glmasr_encoder")),
    "granite_speech": composed(
        text_config=auto("granite"), encoder_config="granite_speech_encoder"
    ),
    "granite_speech_plus": composed(
        text_config=auto("granite"), encoder_config="granite_speech_plus_encoder"
    ),
    "moss_transcribe_diarize": hearing(
        auto("qwen3", sizes(1024, 3072, 28)), "moss_transcribe_diarize_audio"
    ),
    "muse_spark": composed(
        text_config="muse_spark_text",
        vision_config="muse_spark_vision",
        audio_config="muse_spark_audio",
    ),
    "musicflamingo": hearing(
        auto("qwen2"),
        auto("audioflamingo3_encoder", renames={"musicflamingo_encoder": "audioflamingo3_encoder"}),
    ),
    "nemo_speechlm": composed(
        text_config=auto(
            "nemotron_h",
            {
                "hidden_size": 2688,
                "intermediate_size": 1856,
                "hybrid_override_pattern": "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME",
                "moe_intermediate_size": 1856,
                "moe_shared_expert_intermediate_size": 3712,
                "n_routed_experts": 128,
                "num_experts_per_tok": 6,
            },
        ),
        audio_config="nemotron3_5_transcribe_audio",
        word_timestamp_config=own("nemotron3_5_transcribe_word_timestamp", stack="word_timestamp"),
    ),
    "nemotron_h_omni": composed(
        text_config=auto("nemotron_h"),
        vision_config=auto("radio"),
        audio_config=own("parakeet_encoder", None, defaults={"attention_bias": False}),
    ),
    "omniasr": hearing(auto("llama", sizes(4096, 2816, 12)), auto("omniasr_audio")),
    "qwen2_5_omni": composed(
        thinker_config="qwen2_5_omni_thinker",
        talker_config=own("qwen2_5_omni_talker", stack="talker", where="enable_audio_output"),
        token2wav_config=own(
            "qwen2_5_omni_token2wav", stack="token2wav", where="enable_audio_output"
        ),
    ).given(enable_audio_output=True),
    "qwen2_5_omni_thinker": composed(
        text_config="qwen2_5_omni_text",
        vision_config="qwen2_5_omni_vision_encoder",
        audio_config="qwen2_5_omni_audio_encoder",
    ),
    "qwen2_audio": hearing(auto("qwen2"), auto("qwen2_audio_encoder")),
    "qwen3_asr": hearing(auto("qwen3", sizes(2048, 6144, 28)), auto("qwen3_asr_encoder")),
    "qwen3_omni_moe": composed(
        thinker_config="qwen3_omni_moe_thinker",
        talker_config=own(_TALKER, kind="audio", where="enable_audio_output"),
        code2wav_config=own(_CODE2WAV, stack="code2wav", kind="audio", where="enable_audio_output"),
    ).given(enable_audio_output=True),
    "qwen3_omni_moe_thinker": composed(
        text_config="qwen3_omni_moe_text",
        vision_config="qwen3_omni_moe_vision_encoder",
        audio_config="qwen3_omni_moe_audio_encoder",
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
    "voxtral": hearing(auto("llama", defaults=sizes(3072, 8192, 30)), auto("voxtral_encoder")),
    "voxtral_realtime": hearing(
        auto("voxtral_realtime_text", defaults=sizes(3072, 9216, 26)),
        auto("voxtral_realtime_encoder"),
    ),
}
