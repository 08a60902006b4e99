"""What the words in a tensor's name say about where it sits. All are matched in lower case."""

import re

FFN = ("mlp", "ffn", "feed_forward", "feedforward", "moe", "expert", "densereludense")
_PLACES = ".ff mixer sub_layer gating channel_mix intermediate _layer. output.conv linear_up"
FFN_PLACE = (*FFN, *_PLACES.split())
ATTENTION = ("attn", "attention")
_SIDE_PATHS = ("adapter", "lora_", "laurel", "bottleneck", "hc_", "hyper_connection", "downsample.")
NOT_FFN = (*ATTENTION, *_SIDE_PATHS, "norm", "rout", "gate.", "mamba")
SHARED = ("shared_expert", "share_expert", "shared_mlp", "shexp", "shared_up", "shared_w")
MOE = ("expert", "moe", "_exps", "_chexps", "switch")
BYSTANDER = ("latent_proj", "expert_proj", "expert_gate", "gate_inp", "conv", "time_mix", "recept")
"""Matrices in an FFN's module that are known to be no part of a unit."""
INNER_NORM = ("q_", "k_", "kv_", "sub_norm", "ffn_layernorm", "mlp.", "mixer.")
"""Norms that need not be as wide as the model."""

_BRIDGES = ("connector", "projector", "merger", "resampler", "qformer", "adapter", "prompts_")
NOT_TOWER = (
    *_BRIDGES,
    "spatial_perceiver",
    "pooler",
    "head.",
    "_head",
    "classifier",
    "bbox_embed",
    "fuser",
    "hypernetworks",
)
VISION = ("vision", "visual", "image", "img", "video", "vit.", "sam_model", ".v.blk", "swin")
AUDIO = ("audio", "speech_enc", "wav2vec", "hubert", "wavlm", "conformer", ".a.blk", "asr_")
COPY = (".ema.", "_ema.", ".ema_", ".teacher")
MTP = ("mtp", "nextn", "eh_proj")
TOKEN_EMBEDDING = ("embed_tokens", "word_embed", "tok_embed", "token_emb", "wte", "lm_head")
PATCH_EMBEDDING = ("patch_embed", "cls_token")
LONE_FFN = (
    "intermediate_ffn",
    "encoder.cross_attention.mlp",
    "additional_layer.intermediate",
    "additional_layer.output",
)
"""A tower's FFNs that stand outside its numbered layers."""

ROUTING = ("rout", ".gate.", "gate_inp", "gating")
INPUT_FIRST_ROUTERS = ("gate_kernel", "router_de")
_GATES = (".gate", ".gate.wg", ".gate.linear", "ffn_gate_inp", "router_gate", ".router.gate")
_ROUTERS = (*_GATES, ".router", ".router.layer", ".router.proj", ".router.classifier")

# Swin's blocks.3, Funnel's 3, MobileViT's transformer.layer.3; not T5's layer.1 or mlp.layers.0.
_NESTED = re.compile(
    r"(?:(?:(?!mlp|ffn)[a-z_]+\.){0,3}"
    r"(?:[a-z_]{0,20}blocks?|layers|attentions|stage|(?<=\.)layer)\.)?([0-9]{1,9})\."
)


def mentions(name: str, words: tuple[str, ...]) -> bool:
    return any(map(name.lower().__contains__, words))


def leaf(name: str) -> str:
    return name.rpartition(".")[2]


def parent_of(name: str) -> str:
    """Return all before the last part, with its dot."""
    return name[: name.rfind(".") + 1]


def names_router(name: str) -> bool:
    named = f".{name.lower()}".endswith(_ROUTERS + INPUT_FIRST_ROUTERS)
    return named and not mentions(name, ATTENTION)


def is_ffn_place(parent: str, up: str) -> bool:
    """Two matrices called fc1 and fc2 can as well be a squeeze-and-excitation block."""
    inner = unnested(parent)[1]
    return not inner or mentions(f".{inner}{up}", FFN_PLACE)


def unnested(name: str) -> tuple[tuple[int, ...], str]:
    """Split a name within a stage into the numbers of its layer there, and the rest."""
    numbers: list[int] = []
    start = 0
    while found := _NESTED.match(name, start):
        numbers.append(int(found[1]))
        start = found.end()
    return tuple(numbers), name[start:]
