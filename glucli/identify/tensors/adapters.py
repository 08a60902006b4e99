"""Read a LoRA adapter: which FFN matrices it reaches, and which it only meant to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import prod

from glucli.ffn.model import Matrix, Role
from glucli.formats.document import Document
from glucli.identify.reading import Reading, Remark
from glucli.identify.stored import Adapter, Reach
from glucli.identify.tensors import names, schemes
from glucli.identify.tensors.layers import LayerKind, expert_groups
from glucli.identify.tensors.names import leaf, mentions, unnested
from glucli.identify.tensors.towers import is_tower, kind_of, side_of
from glucli.wording import listed

# PEFT, GGUF and MLX, then diffusers' older names.
_MARKS = (".lora_", ".lora.")
Target = tuple[str, str]
"""A list of layers, and a module within them."""


class _Adapted:
    """All that an adapter stores for one target."""

    def __init__(self) -> None:
        self.layers: set[int] = set()
        self.params = 0
        self.rank = 0
        self.routed = False


def is_adapter(kinds: Sequence[LayerKind], config: Document | None) -> bool:
    """A whole model can carry adapters too, but then most of its tensors are its own."""
    marked = [".lora" in name for kind in kinds if kind.prefix for name in kind.tensors]
    return any(marked) and (config is not None or 10 * sum(marked) > 6 * len(marked))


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
    remarks = tuple(_missed(config, targets, reached)) if config else ()
    return Reading(None, "tensors", None, config, sum(sizes), remarks=remarks, adapter=adapter)


def _targets(kinds: Sequence[LayerKind]) -> dict[Target, _Adapted]:
    targets: dict[Target, _Adapted] = defaultdict(_Adapted)
    for kind in kinds:
        for group in expert_groups(kind.tensors):
            for name, tensor in group.tensors.items():
                if mark := next((mark for mark in _MARKS if mark in name), None):
                    module = name.partition(mark)[0].removesuffix(".weight")
                    # PEFT wraps the stacked experts once for each parameter that it adapts.
                    adapted = targets[kind.prefix, module.replace(".base_layer", "")]
                    adapted.layers.update(kind.heads)
                    adapted.params += (
                        prod(tensor.shape) * len(kind.heads) * (len(group.experts) or 1)
                    )
                    adapted.routed |= bool(group.experts) or len(tensor.shape) == 3
                    if len(tensor.shape) > 1:
                        adapted.rank = min(tensor.shape[-2:])
    return targets


def _reached(targets: Mapping[Target, _Adapted]) -> Iterator[Reach]:
    prefixes = {prefix for prefix, _ in targets}
    both_sides = {"encoder", "decoder"} <= set(map(side_of, prefixes))
    for (prefix, module), adapted in sorted(targets.items()):
        if not is_tower(prefix) or mentions(unnested(module)[1], names.NOT_FFN):
            continue
        roles = _roles(module, prefix, targets)
        stacked = leaf(module) == "experts"
        if roles or stacked:
            role: Role = "routed" if adapted.routed or stacked else "dense"
            yield Reach(
                kind_of(prefix) or (side_of(prefix) if both_sides else None) or "text",
                roles[0] if len(set(roles)) == 1 else (),
                module,
                "shared" if mentions(module, names.SHARED) else role,
                tuple(sorted(adapted.layers)),
                adapted.rank,
                adapted.params,
            )


def _roles(
    module: str, prefix: str, targets: Mapping[Target, _Adapted]
) -> list[tuple[Matrix, ...]]:
    """Return what the module is in each of the schemes that fit its adapted siblings best."""
    fits: dict[int, list[tuple[Matrix, ...]]] = defaultdict(list)
    for scheme, matrix, name in schemes.BY_LEAF.get(leaf(module), ()):
        parent = module.removesuffix(name)
        placed = mentions(parent, names.FFN_PLACE) or not unnested(parent)[1]
        router = names.names_router(module)
        if f".{module}".endswith(f".{name}") and placed and not router and (parent or name != "wo"):
            siblings = sum((prefix, parent + other) in targets for other in scheme.names.values())
            fits[siblings].append(("gate", "up") if scheme.fused and matrix == "up" else (matrix,))
    return fits[max(fits)][:1] if fits else []


def _missed(
    config: Document, targets: Mapping[Target, _Adapted], reached: Sequence[Reach]
) -> Iterator[Remark]:
    wanted = config.data.get("target_modules")
    if not isinstance(wanted, list) or _covers_all(reached):
        return
    ends = {leaf(module) for _, module in targets}
    missed = {
        place: name
        for place, name in enumerate(wanted)
        if isinstance(name, str) and _names_ffn(leaf(name)) and leaf(name) not in ends
    }
    if missed:
        unmatched = listed(dict.fromkeys(missed.values()))
        found = listed(dict.fromkeys(leaf(reach.module) for reach in reached))
        yield Remark(
            "lora-target-missed",
            f"target_modules names {unmatched}, but the adapter reaches "
            + (f"only {found} in the FFN" if found else "no FFN matrix"),
            "use the base model's own names (a fused gate and up is often gate_up_proj) "
            "or all-linear, and train again",
            ("target_modules", min(missed)),
        )


def _names_ffn(name: str) -> bool:
    return name in schemes.BY_LEAF and schemes.is_distinctive(name)


def _covers_all(reached: Sequence[Reach]) -> bool:
    """A list that serves several families misses nothing if it reaches both ends of the FFN."""
    matrices = {matrix for reach in reached for matrix in reach.matrices}
    return {"up", "down"} <= matrices or any(leaf(r.module) == "experts" for r in reached)
