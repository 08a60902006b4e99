"""The programs that split a model over devices, each by its own rules."""

from collections.abc import Callable

from msgspec import Struct


class Ranks(Struct, frozen=True):
    tp: int
    ep: int
    expert_tp: int


class Deployer(Struct, frozen=True):
    """What `--engine` names."""

    title: str
    expert_pieces: Callable[[Ranks], int]
    """How many pieces each routed expert's width is cut into."""
    copies_kv_heads: bool = False
    """With more ranks than key-value heads, it gives each head to several ranks."""
    experts_over_tp: bool = False
    """It has no expert-parallel ranks, and deals whole experts to the tensor-parallel ones."""
    uneven_experts: bool = False
    """It can give some ranks one more expert than others."""
    ep_within_tp: bool = False
    """Its expert-parallel ranks are groups of its tensor-parallel ones."""
    trains: bool = True

    def splits_kv_heads(self, count: int, tp: int) -> bool:
        return count % tp == 0 or (self.copies_kv_heads and tp % count == 0)


ENGINES = {
    "vllm": Deployer(
        "vLLM",
        lambda ranks: 1 if ranks.ep > 1 else ranks.tp,
        copies_kv_heads=True,
        uneven_experts=True,
        trains=False,
    ),
    "sglang": Deployer(
        "SGLang",
        lambda ranks: max(1, ranks.tp // ranks.ep),
        copies_kv_heads=True,
        ep_within_tp=True,
        trains=False,
    ),
    "megatron": Deployer("Megatron", lambda ranks: ranks.expert_tp, copies_kv_heads=True),
    "gpt-neox": Deployer("GPT-NeoX", lambda ranks: 1, experts_over_tp=True),
}
DEFAULT_ENGINE = "vllm"
_BUILT_ON = {"nemo": "megatron"}


def engine_of(origin: str | None) -> str:
    """A trainer's file is judged by that trainer's rules, and anything else by vLLM's."""
    name = _BUILT_ON.get(origin or "", origin)
    return name if name in ENGINES else DEFAULT_ENGINE
