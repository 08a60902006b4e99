"""What the words in the name of a tensor, a module or a tower say. All match in lower case."""

from collections.abc import Mapping

from glucli.ffn.model import StackKind

FFN = ("mlp", "ffn", "feed_forward", "feedforward", "moe", "expert", "densereludense")
_PLACES = ".ff mixer sub_layer gating channel_mix intermediate _layer. output.conv linear_up"
FFN_PLACE = (*FFN, *_PLACES.split())
FFN_MODULES = ("mlp", "ffn", "feed_forward", "block_sparse_moe")
"""Whole names of an FFN, as a quantizer's settings list them."""
ATTENTION = ("attn", "attention")
_SIDE_PATHS = ("adapter", "lora_", "laurel", "bottleneck", "hc_", "hyper_connection", "downsample.")
NOT_FFN = (*ATTENTION, *_SIDE_PATHS, "norm", "router", "routing", "gate.", "mamba")
SHARED = ("shared_expert", "share_expert", "shared_mlp", "shexp", "shared_up", "shared_w")
MOE = ("expert", "moe", "_exps", "_chexps", "switch")
BYSTANDER = ("latent_proj", "expert_proj", "expert_gate", "gate_inp", "conv", "time_mix", "recept")
"""Matrices in an FFN's module that are known to be no part of a unit."""
INNER_NORM = ("q_", "k_", "kv_", "sub_norm", "ffn_layernorm", "mlp.", "mixer.")
"""Norms that need not be as wide as the model."""

_BRIDGES = ("connector", "projector", "merger", "resampler", "qformer", "adapter", "prompts_")
BRIDGES = (*_BRIDGES, "spatial_perceiver", "fuser", "hypernetworks")
NOT_TOWER = (*BRIDGES, "pooler", "head.", "_head", "classifier", "bbox_embed")
_VISION, _AUDIO = ("vision", "visual", "image"), ("audio",)
VISION = (*_VISION, "img", "video", "vit.", "sam_model", ".v.blk", "swin")
AUDIO = (*_AUDIO, "speech_enc", "wav2vec", "hubert", "wavlm", "conformer", ".a.blk", "asr_")
TOWER_SECTIONS: Mapping[StackKind, tuple[str, ...]] = {
    "vision": (*_VISION, "vit"),
    "audio": (*_AUDIO, "speech"),
}
"""Parts of the names of a config's sections, which unlike tensors' are read without separators."""
TOWER_KEYS = ("vision_config", "visual", "audio_config", "audio", "mm_vision_tower")
"""Whole keys by which a repository's own code adds a tower."""
COPY = (".ema.", "_ema.", ".ema_", ".teacher")
MTP = ("mtp", "nextn", "eh_proj")
TOKEN_EMBEDDING = ("embed_tokens", "word_embed", "tok_embed", "token_emb", "wte", "lm_head")
_STEMS = ("x_embedder", "pos_embed.proj", "conv_in.", "stem.conv", "stem.proj")
PATCH_EMBEDDING = ("patch_embed", "cls_token", "class_token", *_STEMS)
LONE_FFN = (
    "intermediate_ffn",
    "encoder.cross_attention.mlp",
    "additional_layer.intermediate",
    "additional_layer.output",
)
"""A tower's FFNs that stand outside its numbered layers."""

ROUTING = ("router", "routing", ".gate.", "gate_inp", "gating")
INPUT_FIRST_ROUTERS = ("gate_kernel", "router_de")
_GATES = (".gate", ".gate.wg", ".gate.linear", "ffn_gate_inp", "router_gate", ".router.gate")
ROUTERS = (*_GATES, ".router", ".router.layer", ".router.proj", ".router.classifier")
SELECTION_BIASES = ("correction_bias", "expert_bias", "router_bias", "probs_b.bias", "ing_biases")
"""The ends of the names of what balances the experts' load: added to choose, but not to weigh."""


def mentions(name: str, words: tuple[str, ...]) -> bool:
    return any(map(name.lower().__contains__, words))
