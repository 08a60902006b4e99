"""Language models that see or hear: the projectors that join their towers, and their heads."""

from collections.abc import Callable
from typing import Any

from glucli.configs.transformers.config import UnknownError
from glucli.configs.transformers.totals.body import Body, Term, TowerConfig
from glucli.configs.transformers.totals.tasks import TIE, TIED, labels, own_head
from glucli.configs.transformers.totals.terms import dense, linear, nothing, sides
from glucli.limits import MAX_WIDTH

Ties = Callable[[TowerConfig], bool]


def _outer(c: TowerConfig) -> bool:
    return c.flag(TIE)


def _inner(c: TowerConfig) -> bool:
    return c.part("text").flag(TIE)


def _either(c: TowerConfig) -> bool:
    return _outer(c) or _inner(c)


def _never(_: TowerConfig) -> bool:
    return False


def _joined(prefix: str, *projector: Term, ties: Ties = _outer, **defaults: Any) -> Body:
    """The classes differ in whose tie_word_embeddings they obey."""
    tasks: dict[str, Term] = {
        "Model": nothing,
        "ForConditionalGeneration": lambda c: 0 if ties(c) else own_head(c.part("text")),
        "ForSequenceClassification": lambda c: _text(c) * labels(c),
    }
    return Body(projector, defaults=defaults).built_as(prefix, tasks)


def _text(c: TowerConfig) -> int:
    return c.part("text").d


def _vision(c: TowerConfig) -> int:
    return c.part("vision").d


def _llava(c: TowerConfig) -> int:
    key, bias = "vision_feature_layer", c.flag("multimodal_projector_bias")
    taps = c.length(key) if isinstance(c.raw(key), list) else 1
    return linear(taps * _vision(c), _text(c), bias) + linear(_text(c), _text(c), bias)


def _with_newline(prefix: str, ties: Ties) -> Body:
    return _joined(prefix, _llava, _text, ties=ties, multimodal_projector_bias=True)


def _mistral_merger(c: TowerConfig) -> int:
    return linear(_vision(c) * c["spatial_merge_size"] ** 2, _vision(c))


def _from_vision_output(*, bias: bool) -> Term:
    return lambda c: linear(c.part("vision")["vision_output_dim"], _text(c), bias)


def _gemma4_embedders(c: TowerConfig) -> int:
    others = (part for name, part in c.parts.items() if name != "text")
    return sum(part.get("output_proj_dims") or part.d for part in others) * _text(c)


def _pixel_shuffle(c: TowerConfig) -> int:
    return _vision(c) * c["scale_factor"] ** 2 * _text(c)


def _muse_adapter(c: TowerConfig) -> int:
    width = c["projector_hidden_size"]
    return width * (c["out_hidden_size"] + width + _text(c))


def _minimax_projector(c: TowerConfig) -> int:
    width = c["projector_hidden_size"]
    merged = _text(c) * c.part("vision")["spatial_merge_size"] ** 2
    entering = linear(_vision(c), width) + linear(c.get("merged_hidden_size") or merged, width)
    return entering + 2 * linear(width, _text(c))


def _minicpm_mergers(c: TowerConfig) -> int:
    merged, times = 4 * _vision(c), c["merger_times"]
    return times * (merged + 3) * merged + linear(merged, (times - 1) * _vision(c) + _text(c))


def _internvl_projector(c: TowerConfig) -> int:
    if (side := 1 / c.number("downsample_ratio")) > MAX_WIDTH:
        raise UnknownError("downsample_ratio")
    merged = _vision(c) * int(side) ** 2
    return 2 * merged + linear(merged, _text(c)) + dense(c.part("text"))


def _kimi_projector(c: TowerConfig) -> int:
    height, width = sides(c.part("vision"), "merge_kernel_size")
    merged = height * width * _vision(c)
    return 2 * c["projection_hidden_size"] + linear(merged, merged + _text(c))


def _downsampled(c: TowerConfig) -> int:
    return _vision(c) * c["downsample_factor"] ** 2


def _cohere_projector(c: TowerConfig) -> int:
    width = c.get("alignment_intermediate_size") or _text(c)
    return linear(_downsampled(c), width) + linear(width // 2, _text(c))


def _embeds_raw_patches(c: TowerConfig) -> int:
    """Gemma 4 without towers: a dense layer between LayerNorms, and positions along two axes."""
    if not c.has("vision_config"):
        return 0
    side = c["vision_config.patch_size"] * c["vision_config.pooling_kernel_size"]
    if c.get("vision_config.model_patch_size") not in (None, side):
        raise UnknownError("model_patch_size")
    pixels, width = 3 * side**2, c["vision_config.mm_embed_dim"]
    embedder = 2 * pixels + width * (pixels + 5 + 2 * c["vision_config.mm_posemb_size"])
    return embedder + c["vision_config.output_proj_dims"] * _text(c)


def _embeds_raw_audio(c: TowerConfig) -> int:
    if not c.has("audio_config"):
        return 0
    width = c["audio_config.audio_embed_dim"]
    if c.get("audio_config.output_proj_dims") not in (None, width):
        raise UnknownError("output_proj_dims")
    return width * _text(c)


_UNIFIED: dict[str, Any] = {
    "vision_config.patch_size": 16,
    "vision_config.pooling_kernel_size": 3,
    "vision_config.mm_embed_dim": 3840,
    "vision_config.mm_posemb_size": 1120,
    "vision_config.output_proj_dims": 3840,
    "audio_config.audio_embed_dim": 640,
}


BODIES = {
    "aya_vision": _joined("AyaVision", _cohere_projector, lambda c: 2 * _downsampled(c)).given(
        downsample_factor=2, **TIED
    ),
    "cohere2_vision": _joined("Cohere2Vision", _cohere_projector, **TIED).given(
        downsample_factor=2, alignment_intermediate_size=36864
    ),
    "gemma3": _joined("Gemma3", lambda c: linear(_text(c), _vision(c)), **TIED),
    "gemma4": _joined("Gemma4", _gemma4_embedders, **TIED),
    "gemma4_unified": _joined("Gemma4Unified", _embeds_raw_patches, _embeds_raw_audio).given(
        **_UNIFIED, **TIED
    ),
    "glm46v": _joined("Glm46V"),
    "glm4v": _joined("Glm4v", ties=_either),
    "glm4v_moe": _joined("Glm4vMoe", ties=_either),
    "glm5_next": _joined("Glm5Next"),
    "glm_ocr": _joined("GlmOcr", ties=_either),
    "idefics3": _joined("Idefics3", _pixel_shuffle, scale_factor=2),
    "internvl": _joined("InternVL", _internvl_projector, downsample_ratio=0.5, **TIED),
    "kimi_k25": _joined("Kimi_K25", _kimi_projector, projection_hidden_size=1152, **TIED),
    "llama4": _joined("Llama4", _from_vision_output(bias=False), ties=_inner),
    "llava": _joined("Llava", _llava, ties=_either, multimodal_projector_bias=True),
    "llava_next": _with_newline("LlavaNext", _outer),
    "llava_next_video": _with_newline("LlavaNextVideo", _either),
    "llava_onevision": _with_newline("LlavaOnevision", _either),
    "minicpmv4_6": _joined("MiniCPMV4_6", _minicpm_mergers, merger_times=1),
    "minimax_m3_vl": _joined("MiniMaxM3Sparse", _minimax_projector, ties=_either).given(
        projector_hidden_size=6144
    ),
    "mistral3": _joined("Mistral3", _llava, _mistral_merger, spatial_merge_size=2, **TIED),
    "mllama": _joined("Mllama", _from_vision_output(bias=True), ties=_never),
    "muse_glimmer": _joined(
        "MuseGlimmer", _muse_adapter, out_hidden_size=6144, projector_hidden_size=4096
    ),
    "paligemma": _joined(
        "PaliGemma", lambda c: linear(_vision(c), c["projection_dim"]), projection_dim=2048, **TIED
    ),
    "qwen2_5_vl": _joined("Qwen2_5_VL", ties=_either),
    "qwen2_audio": _joined(
        "Qwen2Audio", lambda c: linear(c.part("audio").d, _text(c)), ties=_never
    ),
    "qwen2_vl": _joined("Qwen2VL", ties=_either),
    "qwen3_5": _joined("Qwen3_5"),
    "qwen3_5_moe": _joined("Qwen3_5Moe"),
    "qwen3_vl": _joined("Qwen3VL"),
    "qwen3_vl_moe": _joined("Qwen3VLMoe"),
    "smolvlm": _joined("SmolVLM", _pixel_shuffle, scale_factor=2),
}
