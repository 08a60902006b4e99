"""The programs that split a model over devices, each by its own rules."""

from collections.abc import Callable

from msgspec import Struct


class Deployer(Struct, frozen=True):
    """What `--engine` names."""

    title: str
    expert_ranks: Callable[[int, int], int]
    """From tp and ep, to the pieces that each routed expert's width is cut into."""


ENGINES = {
    "vllm": Deployer("vLLM", lambda tp, ep: 1 if ep > 1 else tp),
    "sglang": Deployer("SGLang", lambda tp, ep: max(1, tp // ep)),
    "megatron": Deployer("Megatron", lambda tp, ep: tp),
}
DEFAULT_ENGINE = "vllm"
