"""Keys that speak of the FFN, but that a reader never looked at.

Such a key may change what is built, so certainty rests on there being none. It is told by its
words, and not by a list of keys, since the next fork or release will bring new ones.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from glucli.configs.keys import shown
from glucli.ffn.model import SizeFact
from glucli.ffn.words import TOWER_KEYS, TOWER_SECTIONS
from glucli.reading.reading import Doubt, OtherCode
from glucli.wording import bare, listed

ASK_THE_CODE = "audit a checkpoint, or the model's code with --build"

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_FFN = re.compile(
    r"ffn?s?|mlps?|feedforward|intermediate|\w*(?:glu|elu)|silu|swish|gated|act|activation"
    r"|nonlinearity|\w*moe|experts?|routed|dense|mtp|nextn"
)
_ROUTER = {"router", "routing"}
_ELSEWHERE = re.compile(
    # How it is trained,
    r"loss|aux|dropout|pdrop|dropping|drop|dropless|capacity|jitter|noise|balanc\w+|update|rate|lr"
    r"|decay|init|initializer|std|seed|freeze|frozen|lora|adapters?|upcycling|replay|grad|training"
    r"|teacher|detach|group\b"
    # how it is run,
    r"|fuse|fused|fusion|gemm|grouped|kernels?|backend|impl|implementation|dispatch\w*|combine"
    r"|permute|deepep|hybridep|ncclep|overlap|checkpoint\w*|recompute|remat|offload\w*|stash"
    r"|parallel\w*|tp|ep|fsdp|shard\w*|axis|tile|chunks?|pad|padding|dtype|fp|quant\w*|cuda|nccl"
    r"|memory|world|sglang|vllm|export|target|log|logging|pipeline|ring|inference|standalone|te"
    # and the other parts of a model.
    r"|attn|flashattn|attention|qkv?|indexer|mamba|conv|\w*norms?|ln|projector|projection|pooler|classifier"
    r"|summary|head|embed|embedding|logits"
)
# Whatever else a key says, with one of these endings it sizes the FFN.
_SIZES = re.compile(r"(?:ffn?|mlp|moe|expert)(?:hidden|intermediate)?(?:size|dim|width|ratio)$")
# Too common in transformers' configs to count there, but a trainer's own are all known.
_SUGGESTIVE = re.compile(
    r"(?:use|no)[_-]gat(?:e|ing)|(?:(?:n|num)[_-](?!kv_)[a-z]+|noop)[_-]layers"
)
_TOWER_NOUNS = re.compile("config|cfg|args|encoder|tower|model|backbone|layers")
_SHORTEST_TO_MISSPELL = 6
_KEYS_KEPT = 1024  # Configs of any sizes share their keys.


@lru_cache(_KEYS_KEPT)
def is_about_ffn(key: str) -> bool:
    """Say whether a key's name suggests that it changes what an FFN computes."""
    words = [word.lower() for word in _WORD.findall(key[:200].replace("feed_forward", "ffn"))]
    named = any(map(_FFN.fullmatch, words)) or not {"bias", *_ROUTER}.isdisjoint(words)
    if (
        not named
        or words[0] in ("projector", "target", "sglang", "vllm", "chunk")
        or "tile" in words
    ):
        return False
    return bool(_SIZES.search(bare(key))) or not any(map(_ELSEWHERE.fullmatch, words))


def adds_layers_or_gate(key: str, value: object) -> bool:
    return bool(_SUGGESTIVE.fullmatch(key.lstrip("-"))) and (value is False or bool(value))


def facts_at_stake(keys: Iterable[str]) -> tuple[SizeFact, ...] | None:
    """Return what these keys may change, or None if it may be anything."""
    facts: dict[SizeFact, None] = {}
    for words in ({word.lower() for word in _WORD.findall(key)} for key in keys):
        routes = not words.isdisjoint(_ROUTER) or words >= {"routed", "scaling"}
        if not (routes or "bias" in words):
            return None
        facts["top_k" if routes else "biases"] = None
    return tuple(facts)


def doubt_about(keys: Collection[str], reader: str) -> Doubt:
    what = f"glu does not know what {listed(keys, most=4)} {'do' if len(keys) > 1 else 'does'}"
    what += f" to the FFN in {reader}"
    return OtherCode(what, ASK_THE_CODE, about=facts_at_stake(keys), keys=tuple(keys))


def names_a_tower(key: str, value: object) -> bool:
    """Say whether a key describes a tower that sees or hears, or names a model to be one."""
    word = bare(key)
    if (
        not value
        or isinstance(value, bool | float)
        or (isinstance(value, str) and value.lower() == "none")
    ):
        return False
    if key in TOWER_KEYS:
        return True
    sized = isinstance(value, Mapping | str) or word.endswith("layers")
    marked = sized and any(mark in word for marks in TOWER_SECTIONS.values() for mark in marks)
    is_part = marked and _TOWER_NOUNS.search(word)
    return bool(is_part) and not re.search("process|token|data|transform$", word)


def tower_left_out(key: str) -> Doubt:
    return Doubt(f"the tower that {key} describes is not counted", ASK_THE_CODE, about=())


def unknown_class(name: object, taken_for: str) -> Doubt:
    what = f"glu does not know the class {shown(name)}, and took it to build {taken_for}'s FFN"
    return OtherCode(what, ASK_THE_CODE)


@lru_cache(_KEYS_KEPT)
def misspelling_of(key: str, names: frozenset[str]) -> str | None:
    """Return the name that a key is but for its case, its separators or one slip of the hand."""
    word = bare(key)
    if len(word) < _SHORTEST_TO_MISSPELL:
        return None
    return next((name for name in sorted(names) if _one_slip_apart(word, bare(name))), None)


def _one_slip_apart(a: str, b: str) -> bool:
    if abs(len(a) - len(b)) > 1:
        return False
    at = next((i for i, pair in enumerate(zip(a, b, strict=False)) if len({*pair}) > 1), None)
    if at is None:
        return True
    a, b = a[at:], b[at:]
    swapped = a[:2] == b[1::-1] and a[2:] == b[2:]
    return swapped or a[1:] in (b, b[1:]) or a == b[1:]
