"""From the facts that a config states to the blocks of a stack, and on to a Reading."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct, structs

from glucli.configs import unread
from glucli.configs.asides import HeadCounts, Keyed, StatedRouting
from glucli.configs.options import Found, Options
from glucli.configs.vocabulary import CLASS_KEYS, fact_named
from glucli.ffn.model import (
    ALL_BIASES,
    NO_BIASES,
    Block,
    Evidence,
    Fact,
    Model,
    Role,
    Stack,
    Unit,
    fold,
)
from glucli.ffn.targets import Target
from glucli.ffn.variants import UNKNOWN_KIND, Kind
from glucli.reading.reading import Reading
from glucli.wording import bare

Layers = tuple[int, ...] | None
Chooser = Callable[[int], bool]


def every_layer(_: int) -> bool:
    return True


def from_layer(first: int | None) -> Chooser:
    return (lambda layer: layer >= first) if first else every_layer


def every_nth(step: int | None, counted_from: int) -> Chooser | None:
    """Choose the layers whose number is a multiple of `step`, if that is known."""
    if step is None or step == 1:
        return every_layer if step else None
    return lambda layer: (layer + counted_from) % step == 0


class StatedFfn(Struct, frozen=True):
    """A unit, with the evidence for each of its facts."""

    d_model: Found[int]
    d_ff: Found[int]
    kind: Found[Kind]
    biased: Found[bool]
    gating: Evidence | None = None
    """Where another key than the activation's decides on the gate."""

    def block(
        self,
        layers: Layers,
        evidence: Mapping[Fact, Evidence],
        role: Role = "dense",
        per_layer: int | None = 1,
        top_k: int | None = None,
    ) -> Block:
        biases = ALL_BIASES if self.biased.value else NO_BIASES
        unit = Unit(*self.kind.value or UNKNOWN_KIND, self.d_model.value, self.d_ff.value, biases)
        own: dict[Fact, Evidence] = {
            "gated": self.gating or self.kind.evidence,
            "activation": self.kind.evidence,
            "d_model": self.d_model.evidence,
            "d_ff": self.d_ff.evidence,
            "biases": self.biased.evidence,
        }
        return Block(unit, layers, role, per_layer, top_k, evidence={**own, **evidence})


class StatedExperts(Struct, frozen=True):
    ffn: StatedFfn
    count: Found[int]
    top_k: Found[int]
    in_layer: Chooser | None = every_layer
    """Whether a layer holds them in place of the dense FFN. None when the file can't tell."""
    shared: StatedFfn | None = None
    routing: StatedRouting = StatedRouting()


def blocks_of(
    ffn: StatedFfn,
    depth: Found[int],
    experts: StatedExperts | None = None,
    has_ffn: Chooser = every_layer,
) -> tuple[Block, ...]:
    layers = None if depth.value is None else tuple(filter(has_ffn, range(depth.value)))
    evidence: dict[Fact, Evidence] = {"layers": depth.evidence}
    if experts is None:
        return fold([ffn.block(layers, evidence)])
    dense: Layers = () if experts.in_layer is every_layer else None
    sparse: Layers = None
    if layers is not None and experts.in_layer:
        sparse = tuple(filter(experts.in_layer, layers))
        dense = tuple(sorted({*layers} - {*sparse}))
    routing: dict[Fact, Evidence] = {
        **evidence,
        **experts.routing.evidence,
        "experts": experts.count.evidence,
        "top_k": experts.top_k.evidence,
    }
    routed = experts.ffn.block(sparse, routing, "routed", experts.count.value, experts.top_k.value)
    blocks = [ffn.block(dense, evidence), structs.replace(routed, routing=experts.routing.value)]
    if experts.shared:
        blocks.append(experts.shared.block(sparse, evidence, "shared"))
    return fold(blocks)


def text_stack(
    ffn: StatedFfn,
    depth: Found[int],
    experts: StatedExperts | None = None,
    has_ffn: Chooser = every_layer,
    heads: HeadCounts = (None, None),
) -> Stack:
    return Stack("text", "text", blocks_of(ffn, depth, experts, has_ffn), *heads)


def _review_unread(keys: Options, trainer: str, stacks: Sequence[Stack]) -> None:
    """Go through the rest of each mapping that the reader took an FFN's facts from."""
    evidence = (each for s in stacks for block in s.blocks for each in block.evidence.values())
    places = {keys.path, *(each.key[:-1] for each in evidence if each.key)}
    places |= {path for path in keys.asked if path and unread.is_about_ffn(str(path[-1]))}
    strangers = []
    for section in map(keys.at, sorted(places, key=str)):
        asked = keys.asked.get(section.path, set())
        # All that stands in a section such as `moe` is about the FFN.
        within = "".join(f"{name}_" for name in section.path[-1:] if unread.is_about_ffn(str(name)))
        for key, value in section.values.items():
            if (
                key in asked
                or key == "_call_"
                or value is None
                or keys.asked.get((*section.path, key))
            ):
                continue
            if _is_misspelt(section, key, asked, trainer):
                continue
            if key in CLASS_KEYS or (key == "architectures" and trainer not in bare(value)):
                name = value[0] if isinstance(value, list) and value else value
                keys.doubts.append(unread.unknown_class(name, trainer))
            elif unread.names_a_tower(key, value):
                keys.doubts.append(unread.tower_left_out(key))
            elif unread.is_about_ffn(within + key) or unread.adds_layers_or_gate(key, value):
                strangers.append(key)
    if strangers:
        keys.doubts.append(unread.doubt_about(strangers, trainer))


def _is_misspelt(section: Options, key: str, asked: set[str], trainer: str) -> bool:
    absent = (name for name in asked if not section.written(name))
    meant = unread.misspelling_of(
        key, frozenset(n for n in absent if fact_named(n) or unread.is_about_ffn(n))
    )
    if meant and key.startswith("--") and meant.startswith(key):
        what = f"{key} is short for {meant} to most programs, but {trainer} refuses it"
        section.doubt(what, f"write {meant}")
    elif meant and section.defaults.get(meant) != section.values[key]:
        message = f"{trainer} does not read {key}, but it does read {meant}"
        instead = {meant: section.values[key]}
        section.remark(
            "ignored-key", (key,), message, f"write {meant}", instead, unknown=(key, None)
        )
        section.doubts.append(unread.doubt_about([key], trainer))
    return bool(meant)


def reading_of(
    keys: Options,
    origin: str,
    *stacks: Stack,
    family: str | None = None,
    tp: Keyed | None = None,
    ep: Keyed | None = None,
    expert_tp: Keyed | None = None,
    dtype: Keyed | None = None,
) -> Reading:
    """Gather what was read. With no stacks, the file holds no model that glu can size."""
    if stacks and origin != "in-house":
        _review_unread(keys, origin, stacks)
    # One rank is every trainer's default, and says nothing about where the model will run.
    tp_ranks, ep_ranks = (int(count[1]) if count and count[1] != 1 else None for count in (tp, ep))
    return Reading(
        Model(stacks) if stacks else None,
        origin,
        family,
        keys.document,
        dtype=str(dtype[1]) if dtype else None,
        dtype_key=dtype[0] if dtype else None,
        target=Target(tp_ranks, ep_ranks, expert_tp=int(expert_tp[1]) if expert_tp else None),
        doubts=tuple(dict.fromkeys(keys.doubts)),
        problems=tuple(keys.problems),
    )
