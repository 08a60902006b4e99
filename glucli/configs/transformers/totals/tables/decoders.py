"""Decoders whose layers all have the same attention."""

from typing import Any

from glucli.configs.transformers.config import Config
from glucli.configs.transformers.heads import bigcode_kv_heads, falcon_kv_heads
from glucli.configs.transformers.totals.body import Body, Term, TowerConfig
from glucli.configs.transformers.totals.mixers import (
    QKV_BIASED,
    SQUARE,
    UNBIASED,
    USUAL,
    all_heads,
    attention,
    even_split,
    head_norms,
    output_gate,
    square_attention,
    whole_qk_norms,
)
from glucli.configs.transformers.totals.tasks import TIE, TIED, decoder, labels
from glucli.configs.transformers.totals.terms import (
    each,
    linear,
    nothing,
    router_biases,
    shared_gates,
    vectors,
    when,
)

_QK_NORM = when("use_qk_norm", head_norms)
_POSITIONS = vectors("max_position_embeddings")
_GPT2_KEYS = {"max_position_embeddings": "n_positions"}
_SPLIT_BIASED = attention(True, False, width=even_split)


def _falcon_norms(c: Config) -> int:
    stated = c.get("num_ln_in_parallel_attn")
    two = stated == 2 if stated else c.flag("new_decoder_architecture")
    return 2 if two or not c.flag("parallel_attn") else 1


def _gpt2(prefix: str, mixer: Term, **defaults: Any) -> Body:
    cross = when("add_cross_attention", SQUARE, vectors(2))
    body = decoder(prefix, 50257, mixer, cross, norm=2, n_positions=1024, **TIED, **defaults)
    return body.plus(vectors("n_positions")).aliased(**_GPT2_KEYS)


def _gptj(prefix: str) -> Body:
    return decoder(prefix, 50400, square_attention(False), norms=1, norm=2, head_bias=True)


def _opt_width(c: TowerConfig) -> int:
    return c.get("word_embed_proj_dim") or c.d


def _opt(c: TowerConfig) -> int:
    """Its embeddings may be narrower than its layers, and its norms may have no weights."""
    width = _opt_width(c)
    last_norm = c.flag("do_layer_norm_before") and not c.flag("_remove_final_layer_norm")
    norms = 2 * c.flag("layer_norm_elementwise_affine") * (2 * c.depth + last_norm)
    rows = c["max_position_embeddings"] + 2 + norms + (0 if width == c.d else 2 * width)
    return c["vocab_size"] * width + rows * c.d


_OPT_TASKS: dict[str, Term] = {
    "Model": nothing,
    "ForCausalLM": lambda c: 0 if c.flag(TIE) else c["vocab_size"] * _opt_width(c),
    "ForSequenceClassification": lambda c: _opt_width(c) * labels(c),
    "ForQuestionAnswering": lambda c: linear(_opt_width(c), 2),
}


BODIES = {
    "afmoe": decoder(
        "Afmoe", 200192, USUAL, head_norms, output_gate(False), norms=4, head_dim=128
    ).plus(router_biases),
    "arcee": decoder("Arcee", 32000, USUAL),
    "bloom": decoder("Bloom", 250880, SQUARE, norm=2, **TIED).plus(vectors(2)),
    "codegen": _gptj("CodeGen"),
    "cohere": decoder(
        "Cohere", 256000, USUAL, when("use_qk_norm", whole_qk_norms()), norms=1, **TIED
    ),
    "cohere2": decoder("Cohere2", 256000, USUAL, norms=1, **TIED),
    "dots1": decoder("Dots1", 152064, USUAL, head_norms),
    "ernie4_5": decoder(
        "Ernie4_5", 103424, attention("use_bias", "use_bias"), head_dim=128, **TIED
    ),
    "ernie4_5_moe": decoder(
        "Ernie4_5_Moe", 103424, attention("use_bias", "use_bias"), head_bias="use_bias", **TIED
    ).plus(router_biases),
    "exaone4": decoder("Exaone4", 102400, UNBIASED, head_norms),
    "exaone_moe": decoder("ExaoneMoe", 102400, UNBIASED, head_norms),
    "falcon": decoder(
        "Falcon", 65024, attention("bias", "bias", kv=falcon_kv_heads), norms=_falcon_norms, norm=2
    ).given(multi_query=True, parallel_attn=True, **TIED),
    "flex_olmo": decoder("FlexOlmo", 100352, USUAL, whole_qk_norms()),
    "gemma": decoder("Gemma", 256000, USUAL, head_dim=256, **TIED),
    "gemma2": decoder("Gemma2", 256000, USUAL, norms=4, head_dim=256, **TIED),
    "gemma3_text": decoder("Gemma3", 262208, USUAL, head_norms, norms=4, trunk="Text").given(
        head_dim=256, **TIED
    ),
    "glm": decoder("Glm", 151552, QKV_BIASED, head_dim=128, attention_bias=True),
    "glm4": decoder("Glm4", 151552, QKV_BIASED, norms=4, head_dim=128, attention_bias=True),
    "glm4_moe": decoder("Glm4Moe", 151552, QKV_BIASED, _QK_NORM),
    "glm4v_moe_text": decoder("Glm4vMoe", 151424, QKV_BIASED, trunk="Text", attention_bias=True),
    "glm4v_text": decoder("Glm4v", 151552, _SPLIT_BIASED, norms=4, trunk="Text"),
    "glm_ocr_text": decoder("GlmOcr", 59392, UNBIASED, norms=4, trunk="Text"),
    "gpt2": _gpt2("GPT2", SQUARE),
    "gpt_bigcode": _gpt2(
        "GPTBigCode", attention(True, True, width=even_split, kv=bigcode_kv_heads), multi_query=True
    ),
    "gpt_neo": decoder("GPTNeo", 50257, square_attention(False), vectors(1), norm=2)
    .plus(_POSITIONS)
    .given(max_position_embeddings=2048, **TIED),
    "gpt_neox": decoder("GPTNeoX", 50432, square_attention("attention_bias"), norm=2).given(
        attention_bias=True
    ),
    # It has a sink for each head.
    "gpt_oss": decoder("GptOss", 201088, USUAL, all_heads, head_dim=64, attention_bias=True).plus(
        router_biases
    ),
    "gptj": _gptj("GPTJ"),
    "granite": decoder("Granite", 32000, USUAL),
    "granitemoe": decoder("GraniteMoe", 32000, USUAL),
    "granitemoeshared": decoder("GraniteMoeShared", 32000, USUAL),
    "hunyuan_v1_dense": decoder("HunYuanDenseV1", 290943, USUAL, head_norms),
    "hunyuan_v1_moe": decoder("HunYuanMoEV1", 290943, USUAL, head_norms),
    "hy_v3": decoder("HYV3", 120832, USUAL, head_norms, head_dim=128),
    "llama": decoder("Llama", 32000, USUAL),
    "llama4_text": decoder("Llama4", 202048, USUAL, trunk="Text", head_dim=128),
    "minimax_m2": decoder("MiniMaxM2", 200064, UNBIASED, whole_qk_norms(), head_dim=128),
    "ministral": decoder("Ministral", 32000, UNBIASED),
    "ministral3": decoder("Ministral3", 131072, UNBIASED, head_dim=128),
    "mistral": decoder("Mistral", 32000, UNBIASED),
    "mixtral": decoder("Mixtral", 32000, UNBIASED),
    "mpt": decoder("Mpt", 50368, square_attention(False), **TIED),
    "muse_glimmer_text": decoder(
        "MuseGlimmer", 202048, USUAL, output_gate(False), norms=4, trunk="Text", head_dim=128
    ),
    "nemotron": decoder("Nemotron", 256000, USUAL, norm=2),
    "olmo": decoder("Olmo", 50304, USUAL, norm=0),
    "olmo2": decoder("Olmo2", 50304, USUAL, whole_qk_norms()),
    "olmo3": decoder("Olmo3", 50304, USUAL, whole_qk_norms()),
    "olmoe": decoder("Olmoe", 50304, USUAL, whole_qk_norms(even_split)),
    "opt": Body((_opt, each(square_attention("enable_bias"))), usual="OPTForCausalLM")
    .built_as("OPT", _OPT_TASKS)
    .given(vocab_size=50272, max_position_embeddings=2048, **TIED)
    .given(do_layer_norm_before=True, layer_norm_elementwise_affine=True),
    "phi": decoder("Phi", 51200, attention(True, True), norms=1, norm=2, head_bias=True).plus(
        each(when("qk_layernorm", lambda c: 4 * even_split(c)))
    ),
    "phi3": decoder("Phi3", 32064, UNBIASED),
    "phimoe": decoder("Phimoe", 32064, USUAL, norm=2, head_bias="lm_head_bias"),
    "qwen2": decoder("Qwen2", 151936, attention(True, False)),
    "qwen2_5_vl_text": decoder("Qwen2_5_VL", 152064, _SPLIT_BIASED, trunk="Text"),
    "qwen2_moe": decoder("Qwen2Moe", 151936, attention("qkv_bias", False), qkv_bias=True).plus(
        shared_gates
    ),
    "qwen2_vl_text": decoder("Qwen2VL", 152064, _SPLIT_BIASED, trunk="Text"),
    "qwen3": decoder("Qwen3", 151936, USUAL, head_norms, head_dim=128),
    "qwen3_moe": decoder("Qwen3Moe", 151936, USUAL, head_norms),
    "qwen3_vl_moe_text": decoder("Qwen3VLMoe", 151936, USUAL, head_norms, trunk="Text"),
    "qwen3_vl_text": decoder("Qwen3VL", 151936, USUAL, head_norms, trunk="Text", head_dim=128),
    "seed_oss": decoder("SeedOss", 155136, attention("attention_bias", "attention_out_bias")).given(
        head_dim=128, attention_bias=True
    ),
    "smollm3": decoder("SmolLM3", 128256, USUAL, **TIED),
    "solar_open": decoder("SolarOpen", 196608, QKV_BIASED, head_dim=128),
    "stablelm": decoder(
        "StableLm",
        50304,
        attention("use_qkv_bias", False, width=even_split),
        when("qk_layernorm", whole_qk_norms(even_split)),
        norms=lambda c: 2 - c.flag("use_parallel_residual"),
        norm=2,
    ),
    "starcoder2": decoder("Starcoder2", 49152, attention("use_bias", "use_bias"), norm=2, **TIED),
    "vaultgemma": decoder("VaultGemma", 256000, USUAL, head_dim=256, **TIED),
}
