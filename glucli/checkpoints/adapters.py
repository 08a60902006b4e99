"""Read a LoRA adapter: which FFN matrices it reaches, and which it only meant to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import prod

from msgspec import Struct

from glucli.checkpoints import namings
from glucli.checkpoints.factors import (
    Factors,
    adapted_name,
    declared_rank,
    factor_faults,
    factors_in,
)
from glucli.checkpoints.layers import LayerKind
from glucli.checkpoints.namings import leaf, unnested
from glucli.checkpoints.towers import is_tower, kind_of, side_of
from glucli.ffn import words
from glucli.ffn.model import Matrix, Role
from glucli.ffn.words import mentions
from glucli.formats.text.document import Document
from glucli.reading.problems import Problem
from glucli.reading.reading import Doubt, Reading
from glucli.reading.stored import Adapter, Reach
from glucli.wording import listed

_ADAPTER_SHARE = 0.6
"""Of the tensors in a file without an adapter's config. A whole model can carry adapters too,
but then half of its tensors or more are its own."""
_STACKED_RANK = Doubt(
    "the rank shown for stacked experts is that of all experts together",
    "see r and rank_pattern in adapter_config.json",
)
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

    def add(self, factors: Factors, declared: int | None) -> None:
        self.layers.update(factors.kind.heads)
        self.params += factors.params
        axes = {len(shape) for shape in factors.shapes.values()}
        self.routed |= bool(factors.experts) or factors.stacked or 3 in axes
        (rank, self.inputs), (other, self.outputs) = factors.sizes("A"), factors.sizes("B")
        self.rank = (factors.stacked and declared) or rank or other


def is_adapter(kinds: Sequence[LayerKind], config: Document | None) -> bool:
    marked = [".lora" in name for kind in kinds if kind.prefix or config for name in kind.tensors]
    if config and not kinds:
        return True
    return any(marked) and (config is not None or sum(marked) > _ADAPTER_SHARE * len(marked))


def read_adapter(kinds: Sequence[LayerKind], config: Document | None) -> Reading:
    settings, stored = config.data if config else {}, factors_in(kinds)
    stacked = [factors for factors in stored if factors.stacked]
    named = [(factors, adapted_name(factors, stacked, settings)) for factors in stored]
    targets: dict[ModulePath, _Adapted] = defaultdict(_Adapted)
    for factors, target in named:
        targets[factors.kind.prefix, target].add(factors, declared_rank(target, settings))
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
    missed = _missed(config, targets, reached) if config and stored else ()
    ranked = all(declared_rank(target, settings) for factors, target in named if factors.stacked)
    return Reading(
        None,
        "tensors",
        None,
        config,
        sum(sizes),
        doubts=() if ranked else (_STACKED_RANK,),
        problems=(*factor_faults(named, settings), *missed),
        adapter=adapter,
    )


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
