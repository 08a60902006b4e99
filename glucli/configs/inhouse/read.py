"""Infer the FFN from a config whose code glu has not seen, by the usual names of keys."""

import re
from collections.abc import Mapping

from msgspec import structs

from glucli.configs.asides import (
    HeadCounts,
    Keyed,
    count_setting,
    dtype_setting,
    heads_at,
    routing_of,
)
from glucli.configs.inhouse.facts import NO_KEY, TowerFacts
from glucli.configs.inhouse.kinds import guess_gating, named_kind
from glucli.configs.inhouse.nested import named_like, read_nested
from glucli.configs.inhouse.omissions import left_out, unseen_code
from glucli.configs.inhouse.sections import Entry, Names, entries_of, match
from glucli.configs.inhouse.towers import MOST_TOWERS, find_towers
from glucli.configs.inhouse.widths import width_of
from glucli.configs.keys import as_number, shown
from glucli.configs.layering import StatedExperts, StatedFfn, blocks_of, from_layer, reading_of
from glucli.configs.options import Found, Options, fixed
from glucli.configs.unread import doubt_about, is_about_ffn
from glucli.configs.vocabulary import KV_HEADS, ROUTING_NAMES, TOWER_PREFIXES, fact_named
from glucli.errors import InputError
from glucli.ffn.model import (
    Block,
    Evidence,
    KeyPath,
    Routing,
    Stack,
    StackKind,
    fold,
    known_product,
)
from glucli.ffn.variants import Kind
from glucli.ffn.words import TOWER_SECTIONS
from glucli.formats.text.document import Document
from glucli.limits import MAX_EXPERTS, MAX_LAYERS
from glucli.reading.reading import Reading
from glucli.wording import bare

_SCALING = re.compile("(?i)(?:ffn?|mlp|glu|intermediate).*(?:scale|ratio|mult|factor|div)")
_LAYER_LISTS = re.compile("(?i)block|layer|mlp|ffn")


def read_inhouse(
    document: Document, key_names: Mapping[str, str], aliases: Mapping[str, str] = {}
) -> Reading | None:
    found = find_towers(document.data, key_names)
    if not found:
        return None
    if len(found) > MOST_TOWERS:
        raise InputError(document.file, f"lists more models than glu's limit of {MOST_TOWERS:,}")
    keys = Options(document)
    keys.doubts.append(unseen_code(document))
    towers = [TowerFacts(keys, each) for each in found]
    stacks = _stacks(towers, aliases)
    keys.doubts.extend(left_out(keys, found))
    if sum(s.kind == "text" and not s.name.startswith(("enc", "dec")) for s in stacks) > 1:
        what = f"{len(stacks)} sections hold sizes, and are added up as towers of one model"
        keys.doubt(what, "if they are alternatives, read each one's own figures", about=())
    if "architectures" in document.data or "auto_map" in document.data:
        # A released model's own code decides which of its keys are read, and how.
        keys.problems[:] = [structs.replace(remark, severity="note") for remark in keys.problems]
    first = towers[0]
    return reading_of(
        keys,
        "in-house",
        *stacks,
        family=first.family(),
        tp=_common_ranks(keys, towers, "tp"),
        ep=_common_ranks(keys, towers, "ep"),
        dtype=dtype_setting(*first.key("dtype")),
    )


def _common_ranks(keys: Options, towers: list[TowerFacts], fact: str) -> Keyed | None:
    """A file has one target, so sections that each name their own ranks give it none."""
    counts = [count_setting(*tower.key(fact)) for tower in towers]
    if len({count[1] for count in counts if count}) < 2:
        return counts[0]
    what = "its sections are split over different numbers of ranks, so none was checked"
    keys.doubt(what, f"give each model its own file, or pass --{fact}", about=())
    return None


def _stacks(towers: list[TowerFacts], aliases: Mapping[str, str]) -> list[Stack]:
    """Name each tower by the part of its path that sets it apart, the language model first."""
    paths = [[str(key) for key in tower.path] for tower in towers]
    common = next((i for i, keys in enumerate(zip(*paths, strict=False)) if len({*keys}) > 1), None)
    start = min(map(len, paths)) if common is None else common
    stacks: list[Stack] = []
    by_layer: dict[KeyPath, list[TowerFacts]] = {}
    for tower in towers:
        if _own_layer(tower) is not None:
            by_layer.setdefault(tower.path[:-1], []).append(tower)
    for tower, path in zip(towers, paths, strict=True):
        layers = by_layer.get(tower.path[:-1], []) if _own_layer(tower) is not None else []
        if layers and tower is not layers[0]:
            continue
        words = bare("".join(path))
        kinds = (kind for kind, marks in TOWER_SECTIONS.items() if any(m in words for m in marks))
        kind: StackKind = next(kinds, "text")
        name = ".".join(path[start : -1 if layers else None])
        name = name.removesuffix("_config").removesuffix("_cfg") or kind
        if known := read_nested(tower, aliases):
            stacks += named_like(Stack(name, kind, ()), known)
            tower.keys.doubts.extend(known.doubts)
        else:
            blocks = _layer_by_layer(layers) if layers else _blocks(tower)
            stacks.append(Stack(name, kind, blocks, *_heads(tower)))
            _doubt_unread(tower)
    return sorted(stacks, key=lambda stack: stack.kind != "text")


def _layer_by_layer(towers: list[TowerFacts]) -> tuple[Block, ...]:
    return fold(
        structs.replace(block, layers=(layer,))
        for tower in towers
        if (layer := _own_layer(tower)) is not None
        for block in _blocks(tower)
        if layer in (block.layers or ())
    )


def _names_beside(keys: Options, names: Names) -> dict[str, str]:
    """Return this mapping's key for each of these facts that it states."""
    facts = match(entries_of(Entry((), keys.values)), names)
    return {fact: str(entry.path[0]) for fact, entry in facts.items()}


def _own_layer(tower: TowerFacts) -> int | None:
    """Return its place in a list that has an entry for each layer of the model around it."""
    path, (keys, name) = tower.path, tower.key("layers")
    if not (path and isinstance(path[-1], int)) or keys.path[: len(path)] == path:
        return None
    entries = tower.keys.at(path[:-2]).values.get(str(path[-2])) if len(path) > 1 else None
    is_each = isinstance(entries, list) and len(entries) == as_number(keys.peek(name))
    return path[-1] if is_each and _LAYER_LISTS.search(str(path[-2])) else None


def _heads(tower: TowerFacts) -> HeadCounts:
    keys, name = tower.key("heads")
    # A prefixed count, such as vision_heads, is of another tower than the keys beside it.
    kv_names = _names_beside(keys, {"kv": KV_HEADS}) if fact_named(name) else {}
    return heads_at(keys, name), heads_at(keys, kv_names.get("kv", NO_KEY))


def _doubt_unread(tower: TowerFacts) -> None:
    """Name the keys beside its sizes that speak of the FFN, and have no usual meaning."""
    section, _ = tower.key("d_model")
    taken = {key for entry in tower.entries.values() for key in entry.path}
    taken |= tower.keys.asked.get(section.path, set())
    stated = (key for key, value in section.values.items() if value and key not in taken)
    own = (key for key in stated if not bare(key).startswith(TOWER_PREFIXES))
    if strangers := [key for key in own if is_about_ffn(key) and not fact_named(key)]:
        doubt = doubt_about(strangers, "this file's code")
        # Only a number can rescale a width that is written out. A switch may move its layers.
        scales = any(_SCALING.search(k[:99]) and as_number(section.values[k]) for k in strangers)
        about = ("d_ff",) if scales else doubt.about or ("layers",)
        tower.keys.doubt(doubt.what, doubt.how_to_know, about)


def _blocks(tower: TowerFacts) -> tuple[Block, ...]:
    least = 0 if tower.path[-1:] in (("encoder",), ("decoder",)) else 1
    d_model, depth = tower.size("d_model"), tower.size("layers", least, MAX_LAYERS)
    keys, name = tower.key("heads")
    if d_model.value and d_model.value == keys.peek(name) == depth.value:
        what = f"its width, heads and depth are all {depth.value}, which stands in for sizes"
        keys.doubt(what, "audit the model's own config", about=())
        d_model = Found(None, d_model.evidence)
    keys, name = tower.key("d_ff")
    if not isinstance(widths := keys.values.get(name), list):
        ffn = _ffn(tower, d_model, width_of(tower, d_model.value))
        return blocks_of(ffn, depth, _experts(tower, ffn))
    blocks: list[Block] = []
    for layer, width in enumerate(widths):
        evidence = Evidence(f"{name}[{layer}] = {shown(width)}", (*keys.path, name, layer))
        ffn = _ffn(tower, d_model, Found(keys.whole(width, (name, layer), least=0), evidence))
        if ffn.d_ff.value != 0:
            blocks.append(ffn.block((layer,), {"layers": depth.evidence}))
    return fold(blocks)


def _ffn(tower: TowerFacts, d_model: Found[int], d_ff: Found[int]) -> StatedFfn:
    gated, activation = named_kind(tower)
    if gated.value is None:
        gated = guess_gating(tower, activation, d_ff.value != known_product(4, d_model.value))
    kind: Found[Kind] = Found((gated.value, activation.value), activation.evidence)
    biased = tower.flag("biases") or fixed(False, "no key mentions biases, so none are counted")
    return StatedFfn(d_model, d_ff, kind, biased, gated.evidence)


def _experts(tower: TowerFacts, dense: StatedFfn) -> StatedExperts | None:
    count = tower.size("experts", 0, MAX_EXPERTS)
    switched_off = (switch := tower.flag("moe")) and switch.value is False
    if switched_off or not tower.has("experts") or count.value in (0, 1):
        return None
    ffn = dense
    if tower.has("expert_d_ff"):
        ffn = structs.replace(dense, d_ff=tower.size("expert_d_ff"))
    keys, name = tower.key("layer_types")
    in_layer = from_layer(tower.size("dense_layers", 0).value)
    if isinstance(types := keys.peek(name), list):
        in_layer = {layer for layer, kind in enumerate(types) if kind != "dense"}.__contains__
    section, _ = tower.key("experts")
    routing = routing_of(section, Routing(), **_names_beside(section, ROUTING_NAMES))
    return StatedExperts(ffn, count, _top_k(tower), in_layer, _shared(tower, ffn), routing)


def _top_k(tower: TowerFacts) -> Found[int]:
    keys, name = tower.key("top_k")
    sampling = any(key in keys for key in ("temperature", "top_p", "do_sample"))
    if bare(name) == "topk" and sampling:
        return Found(None, Evidence("the file does not say"))
    return tower.size("top_k")


def _shared(tower: TowerFacts, expert: StatedFfn) -> StatedFfn | None:
    width, count = tower.size("shared_d_ff", 0), tower.size("shared_experts", 0)
    if not width.value and count.value:
        formula = f"{count.evidence.text} times the width of an expert"
        width = Found(known_product(count.value, expert.d_ff.value), Evidence(formula))
    return structs.replace(expert, d_ff=width) if width.value and count.value != 0 else None
