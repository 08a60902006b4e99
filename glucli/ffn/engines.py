"""The programs that split a model over devices, each by its own rules.

The sources are in docs/deployment.md.
"""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from glucli.ffn.sizing import round_up

Counted = Literal["heads", "kv_heads", "experts", "d_model", "vocabulary"]
"""What tensor parallelism may split, besides d_ff."""


class Ranks(Struct, frozen=True):
    tp: int
    ep: int
    expert_tp: int


class Deployer(Struct, frozen=True):
    """What `--engine` names."""

    title: str
    expert_pieces: Callable[[Ranks], int] = lambda ranks: ranks.tp
    """How many pieces each routed expert's width is cut into."""
    whole_experts: str = ""
    """How to make that one piece."""
    splits: tuple[Counted, ...] = ("heads", "kv_heads")
    copies_kv_heads: bool = False
    """With more ranks than key-value heads, it gives each head to several ranks."""
    vocabulary_multiple: int = 1
    """It pads the vocabulary to this before splitting it."""
    ep_within_tp: bool = False
    """Its expert-parallel ranks are groups of its tensor-parallel ones."""

    def can_split(self, what: Counted, count: int, tp: int) -> bool:
        if what == "vocabulary":
            count = round_up(count, self.vocabulary_multiple)
        copied = what == "kv_heads" and self.copies_kv_heads and tp % count == 0
        return what not in self.splits or count % tp == 0 or copied

    def can_group(self, tp: int | None, ep: int | None) -> bool:
        """Whether it can run with both of these sizes."""
        return not (self.ep_within_tp and tp and ep and tp % ep)


ENGINES = {
    "vllm": Deployer(
        "vLLM",
        lambda ranks: 1 if ranks.ep > 1 else ranks.tp,
        "turn expert parallelism on",
        splits=("heads", "kv_heads", "vocabulary"),
        copies_kv_heads=True,
        vocabulary_multiple=64,
    ),
    "sglang": Deployer(
        "SGLang",
        lambda ranks: max(1, ranks.tp // ranks.ep),
        "make ep equal to tp",
        copies_kv_heads=True,
        ep_within_tp=True,
    ),
    "megatron": Deployer(
        "Megatron",
        lambda ranks: ranks.expert_tp,
        "set the expert tensor-parallel size to 1",
        copies_kv_heads=True,
    ),
    "gpt-neox": Deployer(
        "GPT-NeoX", lambda ranks: 1, splits=("heads", "kv_heads", "experts", "d_model")
    ),
    "nanotron": Deployer("Nanotron"),
    "litgpt": Deployer("LitGPT", splits=("heads", "kv_heads", "d_model")),
}
DEFAULT_ENGINE = "vllm"
_BUILT_ON = {"nemo": "megatron", "megatron-bridge": "megatron"}


def engine_of(origin: str | None) -> str:
    """A trainer's file is judged by that trainer's rules, and anything else by vLLM's."""
    name = _BUILT_ON.get(origin or "", origin or "")
    return name if name in ENGINES else DEFAULT_ENGINE
