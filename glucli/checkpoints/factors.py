"""Gather an adapter's tensors by the module that they change, and check that they can load."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

from msgspec import Struct

from glucli.checkpoints import namings
from glucli.checkpoints.layers import LayerKind, expert_groups
from glucli.checkpoints.namings import leaf
from glucli.checkpoints.verify.faults import Sighting, fault, merged
from glucli.checkpoints.verify.names import WRAPPERS
from glucli.checkpoints.verify.shape_faults import EMPTY
from glucli.reading.problems import Problem

# PEFT, GGUF and MLX, then diffusers' older names.
_MARKS = (".lora_", ".lora.")
_SIDES = {"a": "A", "down": "A", "b": "B", "up": "B"}
_NESTING = ".base_layer"
"""PEFT wraps stacked experts once for each of their parameters that it adapts."""
_SAVE_AGAIN = "save the adapter again with save_pretrained, from the unwrapped model"

AdapterConfig = Mapping[str, Any]


class Factors(Struct):
    """What some layers store for one module, or for each of its numbered experts."""

    kind: LayerKind
    module: str
    experts: int
    shapes: dict[str, tuple[int, ...]] = {}
    """By what follows the mark in the name: A.weight, b, magnitude_vector."""

    @property
    def params(self) -> int:
        return sum(map(prod, self.shapes.values())) * len(self.kind.heads) * (self.experts or 1)

    @property
    def stacked(self) -> bool:
        """Its rank's axis holds the factors of all experts, end to end."""
        return leaf(self.module.replace(_NESTING, "")) == "experts"

    def side(self, side: str) -> tuple[str, tuple[int, ...]] | None:
        """Return the name and shape of A or B."""
        for name, shape in self.shapes.items():
            if _SIDES.get(name.partition(".")[0].lower()) == side and not name.endswith("bias"):
                return name, shape
        return None

    def sizes(self, side: str) -> tuple[int, int]:
        """Return a factor's rank and width. Only PEFT's names tell which axis is which."""
        name, shape = self.side(side) or ("", ())
        if len(shape) < 2:
            return 0, 0
        if name[0] in "AB" and len(shape) != 3:
            return (shape[0], shape[1]) if side == "A" else (shape[1], shape[0])
        rank, width = sorted(shape[:2] if len(shape) > 3 else shape[-2:])
        return rank, width


def factors_in(kinds: Sequence[LayerKind]) -> list[Factors]:
    found: list[Factors] = []
    groups = ((kind, group) for kind in kinds for group in expert_groups(kind.tensors))
    for kind, group in groups:
        modules: dict[str, dict[str, tuple[int, ...]]] = defaultdict(dict)
        for name, tensor in group.tensors.items():
            if mark := next((mark for mark in _MARKS if mark in name), None):
                module, _, factor = name.partition(mark)
                modules[module.removesuffix(".weight")][factor] = tensor.shape
        found += (Factors(kind, name, len(group.experts), each) for name, each in modules.items())
    return found


def adapted_name(factors: Factors, others: Sequence[Factors], config: AdapterConfig) -> str:
    """Return the module's name. For stacked experts add the parameter's, where it can be told."""
    module = factors.module.replace(_NESTING, "")
    if not factors.stacked:
        return module
    nest = [
        f for f in others if f.kind is factors.kind and f.module.replace(_NESTING, "") == module
    ]
    wanted = config.get("target_parameters")
    names = {leaf(str(name)) for name in wanted} if isinstance(wanted, list) else set()
    names &= namings.BY_LEAF.keys()
    if not names and len(nest) == 2:
        names = {"gate_up_proj", "down_proj"}
    # Parameters are wrapped in the order of their creation, so the first lies deepest.
    order = sorted(names, key=lambda n: ("down", "up", "gate").index(namings.BY_LEAF[n][0][1]))
    depth = factors.module.count(_NESTING)
    return f"{module}.{order[depth]}" if depth < len(order) == len(nest) else module


def declared_rank(target: str, config: AdapterConfig) -> int | None:
    """A rank_pattern's keys are regular expressions, of which only the last word is read."""
    pattern = config.get("rank_pattern") or {}
    if not isinstance(pattern, Mapping):
        return None
    ends = {key: leaf(str(key)).rstrip("$") for key in pattern}
    if not all(end.isidentifier() for end in ends.values()):
        return None
    own = {key: pattern[key] for key, end in ends.items() if end == leaf(target)}
    if any(char.isdigit() for key in own for char in str(key)[: -len(leaf(target))]):
        return None  # It differs between layers.
    ranks = list(own.values()) or [config.get("r")]
    return ranks[0] if len(ranks) == 1 and type(ranks[0]) is int and ranks[0] > 0 else None


def factor_faults(
    targets: Sequence[tuple[Factors, str]], config: AdapterConfig
) -> Iterator[Problem]:
    """PEFT loads an adapter as a whole, so the attention's factors count too."""
    if not targets:
        advice = f"under ZeRO-3 or FSDP, gather the weights first; then {_SAVE_AGAIN}"
        yield fault("missing-tensor", "all", "the adapter holds no factors", advice)
    sightings: list[Sighting] = [
        (problem, "", factors.kind.heads if factors.kind.prefix else ())
        for factors, target in targets
        for problem in (*_misshapen(factors, target, config), *_misnamed(factors, config))
    ]
    yield from merged(sightings, name_stacks=False)


def _misshapen(factors: Factors, target: str, config: AdapterConfig) -> Iterator[Problem]:
    stored = [side for side in "AB" if factors.side(side)]
    for name, shape in factors.shapes.items():
        if 0 in shape:
            yield fault("shape-mismatch", "empty", f"{target}.lora_{name} is empty", EMPTY)
            return
    if len(stored) == 1 and config.get("peft_type", "LORA") == "LORA":
        what = f"{target} has only the factor {stored[0]}, so the adapter can't change it"
        yield fault("missing-tensor", "factor", what, _SAVE_AGAIN)
    if len(stored) < 2 or config.get("peft_type") != "LORA":
        return
    (rank, _), (other, _) = factors.sizes("A"), factors.sizes("B")
    declared = declared_rank(target, config) or rank
    if rank != other:
        what = f"the factors of {target} have ranks {rank} and {other}"
        yield fault("shape-mismatch", "ranks", what, _SAVE_AGAIN)
    elif rank and (rank % declared if factors.stacked else rank != declared):
        what = f"the config gives rank {declared}, but the factors of {target} have {rank}"
        advice = "PEFT refuses them: correct r or rank_pattern"
        yield fault("shape-mismatch", "r", what, advice, ("r",))


def _misnamed(factors: Factors, config: AdapterConfig) -> Iterator[Problem]:
    if "peft_type" not in config:
        return
    name = f"{factors.kind.head}{factors.module}"
    words = [word for word in name.split(".") if word.startswith("_") and word in WRAPPERS]
    words += ["module"] * name.startswith("module.")
    if words:
        what = f"{name} has `{words[0]}` left in it, so PEFT won't find it"
        yield fault("missing-tensor", "names", what, f"the adapter does nothing: {_SAVE_AGAIN}")
