"""Decoders with one dense FFN in every layer."""

from glucli.configs.transformers.config import Config
from glucli.configs.transformers.family import Family, Recipe, alike
from glucli.configs.transformers.formulas import either, fixed, half, only_in, times
from glucli.configs.transformers.gemma import GEMMA
from glucli.configs.transformers.patterns import CLASSIC, COMPOSITE, GATED, GPT2, LLAMA, PLAIN
from glucli.ffn.sizing import round_up

_RELU2 = LLAMA.but(gated=False).given(hidden_act="relu2")
_APERTUS = GATED.but(gated=False).sized(4096, 14336, 32, hidden_act="xielu")
_ERNIE = GATED.but(biases="use_bias").sized(1024, 3072, 18)
_FIXED_SILU = Family((Recipe(True, fixed("silu")),))
_GPTJ = GPT2.sized(4096, None, 28)
_FAIRSEQ = CLASSIC.but(activation="activation_function", d_ff="ffn_dim").given(
    activation_function="gelu"
)
_XLM = (
    CLASSIC.renamed(d_model="emb_dim", d_ff=times(4, "emb_dim"), layers="n_layers")
    .but(activation=lambda c: "gelu" if c.flag("gelu_activation") else "relu")
    .sized(2048, None, 12, gelu_activation=True)
)
_FIRST_GPT_NAMES = {"relu": "relu", "silu": "silu", "swish": "silu", "gelu": "gelu_tanh"}
_WHOLE_MOSHI = only_in("ForConditionalGeneration")
_MOSHI = GATED.but(d_ff=half("ffn_dim"))


def _blt(d_model: int, d_ff: int | None, layers: int) -> Family:
    width = either("intermediate_size", lambda c: int(8 * c["hidden_size"] / 3))
    return GATED.sized(d_model, d_ff, layers).but(d_ff=width)


def _lfm2_width(c: Config) -> int:
    width = c["intermediate_size"]
    if not c.flag("block_auto_adjust_ff_dim"):
        return width
    scaled = int(c.number("block_ffn_dim_multiplier") * int(2 * width / 3))
    return round_up(scaled, c["block_multiple_of"])


def _xlstm_width(c: Config) -> int:
    exact, step = c["hidden_size"] * c.number("ffn_proj_factor"), c["ffn_round_up_to_multiple_of"]
    return int((exact + step - 1) // step * step)  # As a float, a hair over a multiple rounds down.


def _mpt_differs_in_own_code(c: Config) -> bool:
    usual = {"expansion_ratio": 4, "no_bias": True, "ffn_config.ffn_type": "mptmlp"}
    usual |= {"ffn_config.ffn_hidden_size": None, "ffn_config.ffn_act_fn": None}
    return c.has("auto_map") and any(c.raw(k) not in (None, value) for k, value in usual.items())


def _moshi_codebooks(c: Config) -> int:
    """The whole model's count replaces that of a depth decoder which the file describes."""
    return (c.parent if c.outer and c.keys.values else c)["num_codebooks"]


FAMILIES = {
    # Llama's FFN, at other sizes.
    "cwm": LLAMA.sized(6144, 21504, 64),
    "emu3_text_model": LLAMA.sized(4096, 14336, 32),
    "exaone": LLAMA.sized(4096, 14336, 32).aliased(
        num_layers="num_hidden_layers", activation_function="hidden_act"
    ),
    **alike(LLAMA.sized(4096, 11008, 32), "granite", "granite4_vision_text", "hyperclovax"),
    "granite_docling_text": LLAMA.sized(1024, 2048, 28),
    "granite_swa": LLAMA.sized(2560, 8192, 24),
    "helium": LLAMA.sized(2560, 7040, 24),
    "internlm3": LLAMA.sized(4096, 10240, 48).aliased(bias="mlp_bias"),
    "iquestcoder": LLAMA.sized(5120, 27648, 80),
    "minicpm3": LLAMA.sized(2560, 6400, 62),
    "seed_oss": LLAMA.sized(4096, 27648, 64),
    "smollm3": LLAMA.sized(2048, 11008, 36),
    # The same, with no key for biases.
    "bitnet": GATED.sized(2560, 6912, 30, hidden_act="relu2"),
    **alike(GATED.sized(8192, 22528, 40), "cohere", "cohere2", "cohere_compass_text"),
    "diffllama": GATED.sized(2048, 8192, 16),
    "exaone4": GATED.sized(4096, 16384, 32),
    **alike(GATED.sized(4096, 13696, 40), "glm", "glm4", "glm4v_text", "glm_image_text"),
    "glm_ocr_text": GATED.sized(1024, 4096, 16),
    **alike(
        GATED.sized(4096, 11008, 32),
        *("hunyuan_v1_dense", "hunyuan_vl_text", "olmo", "olmo2", "olmo3"),
    ),
    "ministral": GATED.sized(4096, 14336, 32),
    "ministral3": GATED.sized(4096, 14336, 34),
    "mllama_text_model": GATED.sized(4096, 14336, 40),
    "molmo2_text": GATED.sized(4096, 12288, 36),
    "molmo3_text": GATED.sized(2560, 9728, 36),
    "muse_glimmer_assistant": GATED.sized(6656, 19968, 5),
    "phi4_multimodal": GATED.sized(3072, 8192, 32)
    .nesting("vision_config", "phi4_multimodal_vision", pinned=True)
    .nesting("audio_config", "phi4_multimodal_audio", pinned=True),
    "qwen2_5_omni_text": GATED.sized(3584, 18944, 28),
    "qwen2_5_vl_text": GATED.sized(8192, 29568, 80),
    "qwen2_vl_text": GATED.sized(8192, 29568, 80),
    "qwen3_5_text": GATED.sized(4096, 12288, 32).predicting(
        "mtp_num_hidden_layers", dense=True, appended=False
    ),
    "qwen3_vl_text": GATED.sized(4096, 22016, 32),
    "qwen4_text": GATED.sized(2048, 12288, 40),
    "stablelm": GATED.sized(2560, 6912, 32),
    "voxtral_realtime_text": GATED.sized(4096, 14336, 32),
    "youtu": GATED.sized(2048, 6144, 32),
    # Gated, under other keys or formulas.
    "blt": COMPOSITE.nesting("global_config", _blt(2048, 5632, 25))
    .nesting("encoder_config", _blt(1024, None, 1), stack="encoder")
    .nesting("decoder_config", _blt(1024, 2816, 9), stack="decoder")
    .nesting(
        "patcher_config", "blt_patcher", pinned=True, stack="patcher", where="patch_in_forward"
    )
    .given(patch_in_forward=True),
    "blt_patcher": _blt(768, 2048, 14),
    "cpmant": GATED.but(activation=fixed("gelu"), d_ff="dim_ff").sized(4096, 10240, 48),
    "doge": LLAMA.sized(1024, 2048, 32).doubting(
        "with is_moe, the experts are rows of two embedding tables, and are not counted", "is_moe"
    ),
    "ernie4_5": _ERNIE,
    "lfm2": _FIXED_SILU.sized(2560, 12288, 32)
    .but(d_ff=_lfm2_width)
    .given(block_auto_adjust_ff_dim=True, block_ffn_dim_multiplier=1.0, block_multiple_of=256)
    .aliased(block_ff_dim="intermediate_size"),
    "lfm3": _FIXED_SILU.sized(2048, 7680, 24),
    "modernbert-decoder": LLAMA.but(activation="hidden_activation").sized(
        768, 1152, 22, hidden_activation="gelu"
    ),
    "moshi": _MOSHI.sized(4096, None, 32, ffn_dim=22528, num_codebooks=8)
    .nesting("depth_decoder_config", "moshi_depth", pinned=True, stack="depth", where=_WHOLE_MOSHI)
    .nesting("audio_encoder_config", "mimi", stack="audio", where=_WHOLE_MOSHI),
    "moshi_depth": _MOSHI.but(per_layer=_moshi_codebooks, kind="audio").sized(
        1024, None, 6, ffn_dim=5632, num_codebooks=8
    ),
    "muse_glimmer_text": GATED.but(activation="hidden_activation").sized(
        6656, 19968, 52, hidden_activation="silu"
    ),
    "paddleocr_vl_text": _ERNIE,
    "recurrent_gemma": GEMMA.sized(2560, 7680, 26).but(d_ff=half("intermediate_size"), biases=True),
    "vaultgemma": GEMMA.sized(2304, 9216, 26),
    "xlstm": _FIXED_SILU.but(d_ff=_xlstm_width, biases="use_bias")
    .sized(4096, None, 32)
    .but(layers=either("num_blocks", "num_hidden_layers"))
    .given(ffn_proj_factor=2.667, ffn_round_up_to_multiple_of=64),
    # Llama's keys, but no gate.
    "apertus": _APERTUS,
    "apertus1p5_text": _APERTUS,
    "arcee": _RELU2.sized(2560, 18432, 32),
    "cosmos3_edge_text": _RELU2.sized(2048, 9216, 28),
    "jais2": _RELU2.sized(3328, 26624, 32, mlp_bias=True),
    "nanochat": _RELU2.but(biases=False).sized(768, 8192, 12),
    "nemotron": _RELU2.sized(6144, 24576, 32),
    # The classic two matrices.
    "biogpt": PLAIN.sized(1024, 4096, 24),
    "bloom": CLASSIC.but(activation=fixed("gelu_tanh"), d_ff=times(4), layers="n_layer")
    .sized(64, None, 2)
    .aliased(n_embed="hidden_size", num_hidden_layers="n_layer"),
    "codegen": _GPTJ,
    "ctrl": GPT2.but(activation=fixed("relu"), d_ff="dff").sized(1280, 8192, 48),
    "flaubert": _XLM,
    "fuyu": COMPOSITE.nesting("text_config", "persimmon", flat=True),
    "git": PLAIN.sized(768, 3072, 6).nesting("vision_config", "git_vision_model", pinned=True),
    "gpt_bigcode": GPT2.sized(768, None, 12, activation_function="gelu_pytorch_tanh"),
    "gpt_neo": _FAIRSEQ.renamed(
        d_ff=either("intermediate_size", times(4)), layers="num_layers"
    ).sized(2048, None, 24, activation_function="gelu_new"),
    "gpt_neox_japanese": PLAIN.but(d_ff=times("intermediate_multiple_size"), biases=False).sized(
        2560, None, 32, intermediate_multiple_size=4
    ),
    "gptj": _GPTJ,
    "mpt": CLASSIC.but(activation=fixed("gelu"), biases=False, d_ff=times(4, "d_model"))
    .renamed(d_model="d_model", layers="n_layers")
    .sized(2048, None, 24)
    .doubting(
        "the model's own code obeys FFN keys that transformers ignores", _mpt_differs_in_own_code
    ),
    "openai-gpt": GPT2.but(d_ff=times(4, "n_embd"))
    .but(activation=lambda c: c.choice("afn", _FIRST_GPT_NAMES))
    .sized(768, None, 12, afn="gelu"),
    "opt": _FAIRSEQ.but(biases="enable_bias").sized(
        768, 3072, 12, activation_function="relu", enable_bias=True
    ),
    "persimmon": PLAIN.sized(4096, 16384, 36, hidden_act="relu2"),
    # A third matrix gates the output, not the hidden layer, and is not counted.
    "rwkv": Family(
        (Recipe(False, fixed("relu2"), d_ff=either("intermediate_size", times(4))),)
    ).sized(4096, None, 32),
    "starcoder2": PLAIN.but(biases="use_bias").sized(
        3072, 12288, 30, hidden_act="gelu_pytorch_tanh", use_bias=True
    ),
    "trocr": _FAIRSEQ.renamed(
        d_model="d_model", d_ff="decoder_ffn_dim", layers="decoder_layers"
    ).sized(1024, 4096, 12),
    "xglm": _FAIRSEQ.renamed(d_model="d_model", layers="num_layers").sized(1024, 4096, 24),
    "xlm": _XLM,
    "xlnet": CLASSIC.renamed(
        activation="ff_activation", d_model="d_model", d_ff="d_inner", layers="n_layer"
    ).sized(1024, 4096, 24, ff_activation="gelu"),
}
