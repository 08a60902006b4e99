"""Speech and audio encoders, recognisers, codecs and generators."""

from collections.abc import Callable

from glucli.configs.transformers.composites import auto, composed, own, sizes
from glucli.configs.transformers.config import Config
from glucli.configs.transformers.family import alike
from glucli.configs.transformers.formulas import either, fixed, half, times, unless_in
from glucli.configs.transformers.patterns import GATED, LLAMA, PLAIN
from glucli.configs.transformers.tower_patterns import (
    AUDIO,
    CONFORMER,
    FAIRSEQ,
    WHISPER_ENCODER,
    by_stage,
    doubling,
    staged,
)

_PARAKEET = CONFORMER.but(biases="attention_bias").given(hidden_act="silu", attention_bias=True)
_GRANITE = CONFORMER.renamed(
    activation=fixed("silu"),
    d_model="hidden_dim",
    d_ff=times("feedforward_mult", "hidden_dim"),
    layers="num_layers",
)
_WHISPER_KEYS = {
    "d_model": "hidden_size",
    "encoder_ffn_dim": "intermediate_size",
    "encoder_layers": "num_hidden_layers",
}
_WHISPER = WHISPER_ENCODER.aliased(**{usual: key for key, usual in _WHISPER_KEYS.items()})
_WHISPER_RENAMED = FAIRSEQ.but(kind="audio").aliased(**_WHISPER_KEYS)
_BARE = AUDIO.but(biases=False)
_BARK = AUDIO.but(activation=fixed("gelu"), biases="bias", d_ff=times(4), layers="num_layers")
_BARK = _BARK.sized(768, None, 12, bias=True).aliased(num_hidden_layers="num_layers")
_MUSICGEN = _BARE.but(activation="activation_function", d_ff="ffn_dim")
_VIBEVOICE = staged(doubling("num_filters"), "ffn_expansion").but(kind="audio")
_VIBEVOICE = _VIBEVOICE.given(depths=(3, 3, 3, 3, 3, 3, 8), num_filters=32, ffn_expansion=4)
_XCODEC2 = (
    _BARE.but(stack="decoder")
    .sized(1024, 4096, 12, hidden_act="silu")
    .nesting(
        "semantic_model_config", "wav2vec2-bert", absent={"num_hidden_layers": 16}, stack="semantic"
    )
)


def _not_dropped(key: str) -> Callable[[Config], bool]:
    """One half of a codec, which an explicit null leaves out."""
    return lambda c: key not in c.keys or c.has(key)


FAMILIES = {
    **alike(
        AUDIO.sized(768, 3072, 12),
        *("audio-spectrogram-transformer", "data2vec-audio", "hubert", "sew", "unispeech"),
        *("unispeech-sat", "wav2vec2", "wavlm"),
    ),
    "sew-d": AUDIO.sized(768, 3072, 12, hidden_act="gelu_python"),
    "fun_asr_nano_encoder": AUDIO.sized(512, 2048, 70, hidden_act="relu"),
    "glmasr_encoder": AUDIO.sized(1280, 5120, 32),
    "nemotron3_diarization_audio": AUDIO.sized(512, 2048, 31),
    "nemotron3_5_transcribe_asr_audio": AUDIO.sized(1280, 5120, 32),
    "nemotron3_5_transcribe_word_timestamp": AUDIO.sized(1280, 640, 2),
    "omniasr_audio": AUDIO.sized(1024, 4096, 24),
    "wav2vec2-conformer": CONFORMER.sized(768, 3072, 12),
    "wav2vec2-bert": CONFORMER.plus(
        activation=fixed("relu"),
        layers=1,
        first_layer="num_hidden_layers",
        per_layer=1,
        where="use_intermediate_ffn_before_adapter",
    ).sized(1024, 4096, 24, hidden_act="swish", use_intermediate_ffn_before_adapter=False),
    "parakeet_encoder": _PARAKEET.sized(1024, 4096, 24),
    "lasr_encoder": _PARAKEET.sized(512, 2048, 17, attention_bias=False),
    "granite_speech5_encoder": _PARAKEET.sized(1024, 4096, 16),
    "nemotron_asr_streaming_encoder": _PARAKEET.sized(1024, 4096, 24),
    "granite_speech_encoder": _GRANITE.sized(1024, None, 10, feedforward_mult=4),
    "granite_speech_plus_encoder": _GRANITE.sized(1024, None, 10, feedforward_mult=4),
    "cohere_asr_v2_encoder": CONFORMER.but(gated=True, biases="mlp_bias").sized(
        1280, 3840, 48, hidden_act="silu", mlp_bias=True
    ),
    "gemma4_audio": CONFORMER.but(biases=False, d_ff=times(4)).sized(
        1024, None, 12, hidden_act="silu"
    ),
    "gemma3n_audio": CONFORMER.but(
        activation=fixed("silu"), biases=False, d_ff=times(4), layers="conf_num_hidden_layers"
    ).sized(1536, None, 12),
    "phi4_multimodal_audio": CONFORMER.but(
        gated=True, activation="activation", layers="num_blocks"
    ).sized(1024, 1536, 24, activation="swish"),
    "qwen2_audio_encoder": _WHISPER.sized(1280, 5120, 32),
    "qwen2_5_omni_audio_encoder": _WHISPER.sized(1280, 5120, 32),
    "qwen3_asr_encoder": _WHISPER.sized(1024, 4096, 24),
    "qwen3_omni_moe_audio_encoder": _WHISPER.sized(1280, 5120, 32),
    "audioflamingo3_encoder": _WHISPER_RENAMED.sized(1280, 5120, 32),
    "moss_transcribe_diarize_audio": _WHISPER_RENAMED.sized(1024, 4096, 24),
    "voxtral_encoder": _WHISPER_RENAMED.sized(1280, 5120, 32),
    "voxtral_realtime_encoder": AUDIO.but(gated=True, biases=frozenset({"down"}))
    .aliased(**_WHISPER_KEYS)
    .sized(1280, 5120, 32, hidden_act="silu", activation_function=None),
    "dots3_note_audio_encoder": AUDIO.but(
        gated=True,
        d_model=either("whisper_config.d_model", "hidden_size"),
        d_ff=either("whisper_config.encoder_ffn_dim", "intermediate_size"),
        layers=either("whisper_config.encoder_layers", "num_hidden_layers"),
    ).given(hidden_act="silu", hidden_size=1280, intermediate_size=5120, num_hidden_layers=32),
    "muse_spark_audio": staged(by_stage("hidden_sizes"))
    .but(kind="audio")
    .given(depths=(2, 2, 2, 2), hidden_sizes=(256, 512, 1024, 2048), mlp_ratio=4),
    "parakeet_ctc": composed(encoder_config="parakeet_encoder"),
    "parakeet_rnnt": composed(encoder_config="parakeet_encoder"),
    "parakeet_tdt": composed(encoder_config="parakeet_encoder"),
    "lasr_ctc": composed(encoder_config="lasr_encoder"),
    "granite_speech5_ctc": composed(encoder_config="granite_speech5_encoder"),
    "nemotron_asr_streaming": composed(encoder_config="nemotron_asr_streaming_encoder"),
    "nemotron3_5_asr": composed(encoder_config=auto("nemotron_asr_streaming_encoder")),
    "omniasr_ctc": composed(audio_config=auto("omniasr_audio")),
    "nemotron3_diarization": composed(audio_config="nemotron3_diarization_audio"),
    "nemotron3_5_transcribe_audio": composed(
        asr_config="nemotron3_5_transcribe_asr_audio",
        diarization_config=auto("nemotron3_diarization", stack="diarization"),
    ),
    "canary_decoder": PLAIN.sized(1024, 4096, 8, hidden_act="relu"),
    "cohere_asr_v2_decoder": LLAMA.sized(1024, 3072, 8),
    "canary": composed(
        encoder_config=auto("parakeet_encoder", {"num_hidden_layers": 32}, stack="encoder"),
        decoder_config=own("canary_decoder", stack="decoder"),
    ),
    "cohere_asr_v2": composed(
        encoder_config=own("cohere_asr_v2_encoder", stack="encoder"),
        decoder_config=own("cohere_asr_v2_decoder", stack="decoder"),
    ),
    "cohere_asr": PLAIN.but(stack="decoder")
    .sized(1024, 4096, 8, hidden_act="relu")
    .nesting("encoder_config", "parakeet_encoder", defaults=sizes(1280, 5120, 48), stack="encoder"),
    "moonshine": AUDIO.but(
        stack="encoder", activation="encoder_hidden_act", layers="encoder_num_hidden_layers"
    )
    .plus(
        stack="decoder",
        kind="text",
        gated=True,
        activation="decoder_hidden_act",
        layers="decoder_num_hidden_layers",
    )
    .sized(288, 1152, 6)
    .given(encoder_hidden_act="gelu", decoder_hidden_act="silu", decoder_num_hidden_layers=6)
    .aliased(num_hidden_layers="decoder_num_hidden_layers", hidden_act="decoder_hidden_act"),
    "moonshine_streaming_encoder": AUDIO.sized(320, 1280, 6),
    "moonshine_streaming": PLAIN.but(stack="decoder", gated=True)
    .sized(320, 1280, 6, hidden_act="silu")
    .nesting("encoder_config", "moonshine_streaming_encoder", pinned=True, stack="encoder"),
    "mimi": _BARE.but(stack="encoder", where=_not_dropped("encoder_config"))
    .plus(stack="decoder", where=_not_dropped("decoder_config"))
    .sized(512, 2048, 8),
    "mimi_encoder": _BARE.sized(512, 2048, 8),
    "mimi_decoder": _BARE.sized(512, 2048, 8),
    "pocket_tts": _BARE.sized(1024, 4096, 6, hidden_act="gelu_pytorch_tanh"),
    "gradium_phonon_tts": _BARE.sized(768, 3072, 6),
    "liquid_codec_encoder": GATED.but(kind="audio", activation=fixed("silu")).sized(512, 2304, 8),
    "liquid_codec_decoder": GATED.but(kind="audio", activation=fixed("silu")).sized(512, 2304, 8),
    "liquid_codec": composed(
        encoder_config=own(
            "liquid_codec_encoder", stack="encoder", where=_not_dropped("encoder_config")
        ),
        decoder_config=own(
            "liquid_codec_decoder", stack="decoder", where=_not_dropped("decoder_config")
        ),
    ),
    "neucodec": _XCODEC2,
    "xcodec2": _XCODEC2,
    "xcodec": composed(semantic_model_config=auto("hubert")),
    "higgs_audio_v2_tokenizer": composed(semantic_model_config=auto("hubert")),
    "vibevoice_acoustic_tokenizer_encoder": _VIBEVOICE,
    "vibevoice_acoustic_tokenizer": _VIBEVOICE.but(stack="encoder").plus(stack="decoder"),
    "dia_encoder": GATED.sized(1024, 4096, 12),
    "dia_decoder": GATED.sized(2048, 8192, 18),
    "dia": composed(
        encoder_config=own("dia_encoder", stack="encoder"),
        decoder_config=own("dia_decoder", stack="decoder", kind="audio"),
    ),
    "bark": composed(
        semantic_config=own(_BARK, stack="semantic"),
        coarse_acoustics_config=own(_BARK, stack="coarse"),
        fine_acoustics_config=own(_BARK, stack="fine"),
    ),
    "csm_depth_decoder_model": LLAMA.but(kind="audio").sized(1024, 8192, 4),
    "csm": LLAMA.sized(2048, 8192, 16)
    .nesting(
        "depth_decoder_config",
        "csm_depth_decoder_model",
        pinned=True,
        stack="depth",
        where=unless_in("Backbone"),
    )
    .nesting("codec_config", "mimi", stack="codec", where=unless_in("Backbone")),
    "higgs_audio_v2": LLAMA.plus(kind="audio").sized(3072, 8192, 28),
    "kyutai_speech_to_text": GATED.but(d_ff=half("ffn_dim"))
    .sized(2048, None, 48, ffn_dim=11264)
    .nesting("codec_config", "mimi", stack="codec", where=unless_in("TextModel")),
    "musicgen_decoder": _MUSICGEN.sized(1024, 4096, 24, activation_function="gelu"),
    "musicgen_melody_decoder": _MUSICGEN.sized(1024, 4096, 24, activation_function="gelu"),
    "musicgen": composed(
        text_encoder=auto("t5", stack="encoder", architecture="EncoderModel"),
        decoder=own("musicgen_decoder", stack="decoder"),
    ),
    "musicgen_melody": composed(
        text_encoder=auto("t5", stack="encoder", architecture="EncoderModel"),
        decoder=own("musicgen_melody_decoder", stack="decoder"),
    ),
    "clvp_encoder": PLAIN.but(gated=True).sized(768, 1536, 20),
    "clvp_decoder": AUDIO.but(
        activation="activation_function", d_ff=either("n_inner", times(4))
    ).sized(1024, None, 30, activation_function="gelu_new"),
    "clvp": composed(
        decoder_config=own("clvp_decoder", stack="decoder"),
        text_config="clvp_encoder",
        speech_config=own("clvp_encoder", kind="audio"),
    ),
    "qwen2_5_omni_talker": GATED.but(kind="audio").sized(3584, 18944, 28),
    "qwen3_omni_moe_talker_code_predictor": GATED.but(kind="audio").sized(1024, 3072, 5),
    "qwen2_5_omni_dit": AUDIO.but(activation=fixed("gelu_tanh"), d_ff=times("ff_mult")).sized(
        1024, None, 22, ff_mult=2
    ),
    "qwen2_5_omni_token2wav": composed(dit_config="qwen2_5_omni_dit"),
}
