"""Say what the tensors leave open."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from glucli.checkpoints.banks import routed_by
from glucli.checkpoints.blocks import PlacedBank, described, has_placeholders
from glucli.checkpoints.search import LayerModules
from glucli.checkpoints.towers import Tower, census_of, is_tower, total_census
from glucli.ffn.words import COPY, mentions
from glucli.reading.reading import Doubt, Reading
from glucli.wording import listed, numbered

FROM_CONFIG = Doubt(
    "no FFN was found among the tensors, so the figures are the config's",
    "check that the weights are this model's",
)
BROKEN = Doubt(
    "some of the FFN's tensors are missing or don't fit", "save or convert the model again"
)
_ADD_CONFIG = "put the model's config.json beside the weights"
MAY_LACK_SHARDS = Doubt(
    "with no index, nothing shows that the last shard is here", _ADD_CONFIG, about=("layers",)
)
_READ_CODE = "check the model's code; docs/extending.md shows how to add its names to glu"


def doubts_about(
    layers: Sequence[LayerModules],
    towers: Sequence[Tower],
    banks: Sequence[PlacedBank],
    declared: Reading | None,
) -> list[Doubt]:
    doubts = [*_unread(banks), *_untold(banks, declared)]
    if not _confirmed(towers, declared):
        how = _READ_CODE if declared else _ADD_CONFIG
        unexplained = (*_copies(towers), *_unexplained(layers, towers), *_unusual(banks))
        doubts += [Doubt(what, how) for what in _left_out(layers, towers)]
        doubts += [Doubt(what, how) for what in list(dict.fromkeys(unexplained))[:3]]
    return doubts


def _confirmed(towers: Sequence[Tower], declared: Reading | None) -> bool:
    """Tell whether a config that glu is sure of declares just the units that were found."""
    if declared is None or declared.model is None or not declared.certain:
        return False
    found = total_census(tower for tower in towers if tower.kind != "mtp")
    return found == census_of(block for _, block in declared.model.blocks())


def _unread(banks: Sequence[PlacedBank]) -> Iterator[Doubt]:
    for placed in banks:
        bank = placed.bank
        if bank.flaw:
            yield BROKEN
        elif bank.unit.shapes is None:
            what = f"the headers of {bank.first.layout.label} don't give the FFN's sizes"
            if placed.unit.shapes:
                yield Doubt(f"{what}, so they are the config's", "audit the unquantized model")
            else:
                yield Doubt(what, _ADD_CONFIG)


def _untold(banks: Sequence[PlacedBank], declared: Reading | None) -> Iterator[Doubt]:
    """Weights reveal neither the activation nor how many experts run."""
    sound = [placed for placed in banks if not placed.bank.flaw]
    how = "look it up in the model's code" if declared else _ADD_CONFIG
    if any(placed.unit.activation is None for placed in sound):
        yield Doubt("weights don't reveal the activation", how, assumed=False)
    if any(placed.role == "routed" and placed.top_k is None for placed in sound):
        yield Doubt("weights don't reveal how many experts run", how, assumed=False)
    borrowed = any(p.declared and (p.declared.unit.activation or p.declared.top_k) for p in sound)
    if declared and not declared.certain and borrowed:
        what = "the sizes are the tensors', but what runs on them is inferred from the config"
        yield Doubt(what, "check the activation and top-k against the model's code")


def _copies(towers: Sequence[Tower]) -> Iterator[str]:
    """Trainers keep an averaged or a teacher's copy of the weights in the same file."""
    by_prefix = {tower.prefix: tower for tower in towers}
    for prefix, tower in by_prefix.items():
        original = by_prefix.get(prefix.partition(".")[2])
        wrapped = original and original.prefix and original.census == tower.census
        if wrapped or (len(towers) > 1 and mentions(f".{prefix}.", COPY)):
            yield f"{prefix} is counted, but it may be a second copy of the weights"


def _left_out(layers: Sequence[LayerModules], towers: Sequence[Tower]) -> Iterator[str]:
    """Name all the layers that may hold an FFN and add nothing to the figures."""
    lists: dict[str, set[int]] = defaultdict(set)
    for contents in layers:
        unread = contents.hides_ffn or (contents.strays and not contents.banks)
        if unread and is_tower(contents.kind.prefix):
            lists[contents.kind.prefix].update(contents.kind.heads)
    if towers and lists:
        places = listed(f"{numbered('layer', lists[prefix])} of {prefix}" for prefix in lists)
        yield f"the figures leave out {places}, where no FFN was found"


def _unexplained(layers: Sequence[LayerModules], towers: Sequence[Tower]) -> Iterator[str]:
    for contents in layers:
        kind = contents.kind
        if is_tower(kind.prefix) and contents.strays:
            where = f"{numbered('layer', kind.heads)} of {kind.prefix}"
            strays = listed(map(described, contents.strays), most=3)
            yield f"no FFN that glu knows explains {strays} in {where}"
    for tower in towers:
        if not tower.prefix:
            yield "the FFN is in no numbered layer, so it may be a head or a projector"
        elif tower.kind != "mtp" and len(tower.layers) <= max(tower.layers):
            yield f"{tower.prefix} has only {numbered('layer', tower.layers)}"
    if not towers:
        yield "no FFN was found"


def _unusual(banks: Sequence[PlacedBank]) -> Iterator[str]:
    routed: Counter[int] = Counter()
    for placed in banks:
        routed[id(placed.run)] += placed.bank.count if placed.role == "routed" else 0
    for placed in banks:
        bank, router = placed.bank, placed.run.contents.router
        width = placed.run.contents.width
        if bank.guessed == "orientation" and bank.unit.d_model != bank.unit.d_ff:
            yield f"{described(bank.first)} is taken to be [out, in]"
        if (bank.stacked and placed.role == "dense") or bank.naming.flattened == "rows":
            yield f"{described(bank.first)} is taken to hold {bank.stacked} units"
        if placed.role != "routed" and width and bank.unit.d_model != bank.unit.d_ff == width:
            yield f"{described(bank.first)} may be stored transposed: the norms are {width} wide"
        if bank.unit.d_out:
            yield f"{described(bank.modules['down'])} does not lead back to the FFN's input width"
        if has_placeholders(bank) and not placed.declared:
            taken = "placeholders" if bank.unit.gated else "real"
            yield f"GPTQ files can hold biases that the model lacks; these are taken to be {taken}"
        if router and routed_by(router) != (experts := routed[id(placed.run)]):
            yield f"the router is {described(router)}, but its layer has {experts} experts"
