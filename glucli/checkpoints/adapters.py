"""Read a LoRA adapter: which FFN matrices it reaches, and which it only meant to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import prod

from msgspec import Struct

from glucli.checkpoints import namings
from glucli.checkpoints.layers import LayerKind, expert_groups
from glucli.checkpoints.namings import leaf, unnested
from glucli.checkpoints.towers import is_tower, kind_of, side_of
from glucli.ffn import words
from glucli.ffn.model import Matrix, Role
from glucli.ffn.words import mentions
from glucli.formats.text.document import Document
from glucli.reading.problems import Problem
from glucli.reading.reading import Reading
from glucli.reading.stored import Adapter, Reach
from glucli.wording import listed

# PEFT, GGUF and MLX, then diffusers' older names.
_MARKS = (".lora_", ".lora.")
_ADAPTER_SHARE = 0.6
"""Of the tensors in a file without an adapter's config. A whole model can carry adapters too,
but then half of its tensors or more are its own."""
ModulePath = tuple[str, str]
"""A list of layers, and a module within them."""


class _Adapted(Struct):
    """All that an adapter stores for one target."""

    layers: set[int] = set()
    params: int = 0
    rank: int = 0
    inputs: int = 0
    outputs: int = 0
    routed: bool = False

    def add(self, factor: str, shape: tuple[int, ...], kind: LayerKind, experts: int) -> None:
        self.layers.update(kind.heads)
        self.params += prod(shape) * len(kind.heads) * (experts or 1)
        self.routed |= bool(experts) or len(shape) == 3
        if len(shape) > 1:
            self.rank, width = sorted(shape[-2:])
            if factor.lower().startswith(("a", "down")):
                self.inputs = width
            else:
                self.outputs = width


def is_adapter(kinds: Sequence[LayerKind], config: Document | None) -> bool:
    marked = [".lora" in name for kind in kinds if kind.prefix or config for name in kind.tensors]
    return any(marked) and (config is not None or sum(marked) > _ADAPTER_SHARE * len(marked))


def read_adapter(kinds: Sequence[LayerKind], config: Document | None) -> Reading:
    targets = _targets(kinds)
    reached = tuple(_reached(targets))
    base = config.data.get("base_model_name_or_path") if config else None
    dora = any("lora_magnitude" in name for kind in kinds for name in kind.tensors)
    adapter = Adapter(
        "DoRA" if dora else "LoRA",
        base if isinstance(base, str) else None,
        sum(reach.params for reach in reached),
        reached,
    )
    sizes = (prod(t.shape) * len(kind.heads) for kind in kinds for t in kind.tensors.values())
    problems = tuple(_missed(config, targets, reached)) if config else ()
    return Reading(None, "tensors", None, config, sum(sizes), problems=problems, adapter=adapter)


def _targets(kinds: Sequence[LayerKind]) -> dict[ModulePath, _Adapted]:
    targets: dict[ModulePath, _Adapted] = defaultdict(_Adapted)
    groups = ((kind, group) for kind in kinds for group in expert_groups(kind.tensors))
    for kind, group in groups:
        for name, tensor in group.tensors.items():
            if mark := next((mark for mark in _MARKS if mark in name), None):
                module, _, factor = name.partition(mark)
                # PEFT wraps stacked experts once for each of their parameters that it adapts.
                module = module.removesuffix(".weight").replace(".base_layer", "")
                targets[kind.prefix, module].add(factor, tensor.shape, kind, len(group.experts))
    return targets


def _reached(targets: Mapping[ModulePath, _Adapted]) -> Iterator[Reach]:
    both_sides = {"encoder", "decoder"} <= {side_of(prefix) for prefix, _ in targets}
    for (prefix, module), adapted in sorted(targets.items(), key=lambda item: item[0]):
        if not is_tower(prefix) or mentions(unnested(module)[1], words.NOT_FFN):
            continue
        matrices, stacked = _matrices(prefix, module, targets), leaf(module) == "experts"
        if matrices or stacked:
            role: Role = "routed" if adapted.routed or stacked else "dense"
            yield Reach(
                kind_of(prefix) or (side_of(prefix) if both_sides else None) or "text",
                matrices,
                module,
                "shared" if mentions(module, words.SHARED) else role,
                tuple(sorted(adapted.layers)),
                adapted.rank,
                adapted.params,
            )


def _matrices(
    prefix: str, module: str, targets: Mapping[ModulePath, _Adapted]
) -> tuple[Matrix, ...]:
    """Say what a module is, in the naming that best fits its adapted siblings."""
    found: tuple[Matrix, ...] = ()
    best = 0
    for naming, matrix, name in namings.BY_LEAF.get(leaf(module), ()):
        parent = module.removesuffix(name)
        if not f".{module}".endswith(f".{name}") or not namings.is_ffn_place(parent, naming.up):
            continue
        siblings = {m: targets.get((prefix, parent + n)) for m, n in naming.names.items()}
        count = sum(sibling is not None for sibling in siblings.values())
        # Alone, a name such as gate or wo is more likely a router's or the attention's.
        vague = namings.names_router(module) or not (parent or namings.is_distinctive(name))
        if count > max(best, vague):
            up, down = siblings["up"], siblings["down"]
            fused = naming.fused or (up and down and up.outputs == 2 * down.inputs)
            found, best = ("gate", "up") if fused and matrix == "up" else (matrix,), count
    return found


def _missed(
    config: Document, targets: Mapping[ModulePath, _Adapted], reached: Sequence[Reach]
) -> Iterator[Problem]:
    wanted = config.data.get("target_modules")
    if not isinstance(wanted, list) or _covers_all(reached):
        return
    ends = {leaf(module) for _, module in targets}
    unreached = set(filter(namings.is_distinctive, namings.BY_LEAF)) - ends
    missed = {
        place: name
        for place, name in enumerate(wanted)
        if isinstance(name, str) and leaf(name) in unreached
    }
    if missed:
        unmatched = listed(dict.fromkeys(missed.values()))
        found = listed(dict.fromkeys(leaf(reach.module) for reach in reached))
        yield Problem(
            f"target_modules names {unmatched}, but the adapter reaches "
            + (f"only {found} in the FFN" if found else "no FFN matrix"),
            "use the base model's own names (a fused gate and up is often gate_up_proj) "
            "or all-linear, and train again",
            ("target_modules", min(missed)),
            rule="lora-target-missed",
        )


def _covers_all(reached: Sequence[Reach]) -> bool:
    """A list that serves several families misses nothing if it reaches both ends of the FFN."""
    matrices = {matrix for reach in reached for matrix in reach.matrices}
    return {"up", "down"} <= matrices or any(leaf(r.module) == "experts" for r in reached)
