"""Compare the units of one kind of layer with those that the config declares for it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from glucli.checkpoints import namings
from glucli.checkpoints.banks import Bank, routed_by
from glucli.checkpoints.blocks import closest, described, has_placeholders
from glucli.checkpoints.namings import parent_of
from glucli.checkpoints.towers import LayerGroup, Tower
from glucli.checkpoints.verify.faults import fault, quote
from glucli.checkpoints.verify.shape_faults import remains_fault, shape_fault
from glucli.ffn import words
from glucli.ffn.model import Block, KeyPath, Stack, Unit
from glucli.ffn.traits import traits_of
from glucli.ffn.words import mentions
from glucli.reading.problems import Problem
from glucli.wording import listed, numbered, plural

_SAVE_AGAIN = "loading fills what is missing with random values: save or convert the model again"
_DROPPED = "loading drops these weights: correct the config if they were trained"
_TITLES = {"dense": "FFN", "routed": "routed experts", "shared": "shared expert"}


def flaws(tower: Tower, run: LayerGroup, slices: int, stack: Stack | None) -> Iterator[Problem]:
    """Yield what is wrong whatever the config says. Its `stack` helps to explain it."""
    for bank in run.banks:
        block = closest(bank, run.declared) if stack else None
        if bank.flaw == "misshapen":
            if block or _is_surely_ffn(bank):
                yield shape_fault(bank, block, slices)
        elif whole := _fuller_peer(bank, tower, block):
            yield _lacking(bank, whole.naming)
        elif bank.flaw and block:
            yield _lacking(bank, bank.naming if len(bank.modules) > 1 else None)


def differences(tower: Tower, run: LayerGroup, slices: int, family: str) -> Iterator[Problem]:
    """Yield how a layer's units differ from the declared ones, in what no flaw explains."""
    flawed = [b for b in run.banks if b.flaw or _fuller_peer(b, tower, closest(b, run.declared))]
    faults = list(_unit_differences(run, flawed, slices))
    if not any(each.rule == "variant-mismatch" for each in faults):
        yield from _extra_matrices(run) if not flawed else ()
        yield from _router(run, family)
    # What seems absent may be among the matrices that glu could not place.
    yield from (f for f in faults if f.rule == "shape-mismatch" or not run.contents.strays)


def _is_surely_ffn(bank: Bank) -> bool:
    named = bank.naming.gate is not None or mentions(bank.parent, words.FFN)
    return (named and not bank.naming.flattened) or 0 in bank.first.shape


def _fuller_peer(bank: Bank, tower: Tower, declared: Block | None) -> Bank | None:
    """Find a unit in the same place of the tower that has more modules than this one."""
    if not bank.flaw and (bank.unit.gated or (declared and declared.unit.gated is False)):
        return None
    peer = tower.fullest.get(bank.first.name)
    return peer if peer and len(peer.modules) > len(bank.modules) else None


def _lacking(bank: Bank, naming: namings.Naming | None) -> Problem:
    present = sorted(module.name.removeprefix(bank.parent) for module in bank.modules.values())
    missing = [name for name in naming.names.values() if name not in present] if naming else []
    experts = bank.first.group.experts
    holder = numbered("expert", experts) if experts else bank.parent.rstrip(".") or "the FFN"
    lacks = f"no {listed(missing, 'or')}" if missing else f"only {listed(present)}"
    what = f"{holder} {'have' if len(experts) > 1 else 'has'} {lacks}"
    return fault("missing-tensor", (bank.parent, lacks), what, _SAVE_AGAIN)


def _unit_differences(run: LayerGroup, flawed: Sequence[Bank], slices: int) -> Iterator[Problem]:
    routed = [block for block in run.declared if block.role == "routed"]
    experts = [bank for bank in run.banks if bank.role == "routed"]
    # A router without experts is an MoE layer all the same.
    sparse = bool(experts) or bool(routed and run.contents.router)
    if run.declared and run.banks and bool(routed) != sparse:
        yield _dense_or_sparse(routed[0] if routed else run.declared[0], (experts or run.banks)[0])
        return
    spoilt = {bank.role for bank in flawed}
    if flawed:
        yield from _beside_flaws(run, flawed, slices)
    if spoilt - {"routed"}:  # Dense and shared units can stand for each other.
        spoilt |= {"dense", "shared"}
    sound = [bank for bank in run.banks if bank.role not in spoilt]
    for banks, blocks in _matched(sound, [b for b in run.declared if b.role not in spoilt]):
        if not banks:
            what = f"no tensors hold the declared {_TITLES[blocks[0].role]}"
            yield fault("missing-tensor", "unit", what, _SAVE_AGAIN, blocks[0].key_of("experts"))
        elif not blocks:
            title, stored = _TITLES[banks[0].role], described(banks[0].first)
            what = f"the config declares no {title} for {stored}"
            yield fault("unexpected-tensor", title, what, _DROPPED)
        else:
            yield from _compared(banks, blocks, slices, _stored(experts))


def _beside_flaws(run: LayerGroup, flawed: Sequence[Bank], slices: int) -> Iterator[Problem]:
    """Check what a lost or misshapen matrix leaves to be checked."""
    for bank in flawed:
        block = closest(bank, run.declared)
        if block and bank.flaw == "incomplete" and (problem := remains_fault(bank, block, slices)):
            yield problem
    experts = [bank for bank in run.banks if bank.role == "routed"]
    routed = [block for block in run.declared if block.role == "routed"]
    numbered_apart = all(bank.first.group.experts for bank in experts)
    if len(routed) == 1 and numbered_apart and any(bank.role == "routed" for bank in flawed):
        have = len({number for bank in experts for number in bank.first.group.experts})
        yield from _counted(experts, routed[0], have, _declared(routed))


def _dense_or_sparse(block: Block, bank: Bank) -> Problem:
    routed = block.role == "routed"
    declared, stored = ("experts", "dense") if routed else ("a dense FFN", "experts")
    return fault(
        "variant-mismatch",
        declared,
        f"the config declares {declared}, but the weights are {stored}: {described(bank.first)}",
        "correct the config's model type, or the keys that choose which layers have experts",
        block.key_of("layers", "experts", "gated"),
    )


def _matched(
    banks: Sequence[Bank], blocks: Sequence[Block]
) -> Iterator[tuple[Sequence[Bank], Sequence[Block]]]:
    """Pair stored and declared units: those of one size first, then what is left of each role."""
    stored: dict[object, list[Bank]] = defaultdict(list)
    declared: dict[object, list[Block]] = defaultdict(list)
    for bank in banks:
        stored[_size(bank.role, bank.unit)].append(bank)
    for block in blocks:
        declared[_size(block.role, block.unit)].append(block)
    resized = [group for size, group in stored.items() if size not in declared]
    odd_roles = {group[0].role for group in resized}
    for size, group in stored.items():
        # Units of the wrong size are there all the same: they are not reported as missing too.
        short = _stored(group) < _declared(declared.get(size, ()))
        if size in declared and not (short and group[0].role in odd_roles):
            yield group, declared.pop(size)
    for group in resized:
        free = blocks if group[0].role == "routed" else [b[0] for b in declared.values()]
        match = closest(group[0], free)
        yield group, declared.pop(_size(match.role, match.unit), [match]) if match else ()
    yield from (((), left) for left in declared.values())


def _stored(banks: Sequence[Bank]) -> int:
    return sum(bank.count for bank in banks)


def _declared(blocks: Sequence[Block]) -> int:
    return sum(block.per_layer or 0 for block in blocks)


def _size(role: str, unit: Unit) -> object:
    return role == "routed", unit.gated, unit.d_model, unit.d_ff


def _compared(
    banks: Sequence[Bank], blocks: Sequence[Block], slices: int, experts: int
) -> Iterator[Problem]:
    """`experts` counts all the routed ones in the layer, of whatever size."""
    bank, block = banks[0], blocks[0]
    stored, declared = bank.unit, block.unit
    have, want = _stored(banks), _declared(blocks)
    same_model = stored.d_model in (None, declared.d_model) and stored.d_out == declared.d_out
    if stored.gated not in (None, declared.gated) and stored.d_out == declared.d_out:
        yield _other_variant(bank, block)
    elif same_model and stored.d_ff in (None, declared.d_ff):
        yield from _counted(banks, block, have, want)
        yield from (each for one in banks for each in _biases(one, block))
    else:
        # Shared experts can be stored apart or as one wide network.
        joined = (stored.d_ff or 0) * have == (declared.d_ff or 0) * want
        if not (block.role == "shared" and joined and same_model):
            yield shape_fault(bank, block, slices)
            yield from _biases(bank, block)
            # Experts that were cut finer have one cause for their width and their number.
            if block.role == "routed" and have == experts and not (joined or bank.stacked):
                yield from _counted(banks, block, have, want)


def _other_variant(bank: Bank, block: Block) -> Problem:
    declared, stored = ("plain", "gated") if bank.unit.gated else ("gated", "plain")
    modules = listed(sorted(m.name.removeprefix(bank.parent) for m in bank.modules.values()))
    return fault(
        "variant-mismatch",
        "gated",
        f"the config builds a {declared} FFN{quote(block, 'gated')}, "
        f"but the weights are {stored} ({modules})",
        "loading fills the gaps with random values: use the config that the weights came with",
        block.key_of("gated", "activation"),
    )


def _counted(banks: Sequence[Bank], block: Block, have: int, want: int) -> Iterator[Problem]:
    key, numbers = block.key_of("experts"), {n for b in banks for n in b.first.group.experts}
    noun = "FFN" if block.role == "dense" else "expert"
    # A second set of experts in the layer carries on from the numbers of the first.
    if have == want and len({number // want for number in numbers}) <= 1:
        return
    claim = f"the config declares {plural(want, noun)}{quote(block, 'experts')}"
    if banks[0].stacked:
        what = f"{claim}, but {described(banks[0].first)} holds {have}"
        advice = "merge the expert-parallel slices, or correct the config"
        yield fault("shape-mismatch", key or "experts", what, advice, key)
        return
    what = f"{claim}, but the weights have {numbered(noun, numbers) if numbers else have}"
    if have > want:
        yield fault("unexpected-tensor", "count", what, _DROPPED, key)
    elif have == want:
        yield fault("missing-tensor", "count", what, "number the experts from 0, without gaps", key)
    else:
        rank = "likely one expert-parallel rank alone was saved; " if want % have == 0 else ""
        yield fault("missing-tensor", "count", what, (rank if numbers else "") + _SAVE_AGAIN, key)


def _biases(bank: Bank, block: Block) -> Iterator[Problem]:
    stored, declared = bank.unit.biases, block.unit.biases
    if stored == declared:
        return
    key, quoted = block.key_of("biases"), quote(block, "biases")
    if lacking := [m.name for name, m in bank.modules.items() if name in declared - stored]:
        what = f"the config builds biases{quoted}, but none is stored for {listed(lacking)}"
        yield fault("missing-tensor", "biases", what, "turn them off if the model has none", key)
    extra = [m.name for name, m in bank.modules.items() if name in stored - declared]
    if extra and not has_placeholders(bank):
        what = f"biases are stored for {listed(extra)}, but the config builds none{quoted}"
        yield fault("unexpected-tensor", "biases", what, _DROPPED, key)


def _extra_matrices(run: LayerGroup) -> Iterator[Problem]:
    places = {(bank.parent, m.shape) for bank in run.banks for m in bank.modules.values()}
    for stray in run.contents.strays:
        if (parent := parent_of(stray.name)) and (parent, stray.shape) in places:
            what = f"{described(stray)} is no part of the declared FFN"
            yield fault("unexpected-tensor", stray.name, what, _DROPPED)


def lost_selection_bias(key: KeyPath | None = None) -> Problem:
    what = "the router has no selection bias, so tokens go to other experts than in training"
    advice = "save or convert the model again with its buffers, which some trainers leave out"
    return fault("missing-tensor", "selection bias", what, advice, key)


def _router(run: LayerGroup, family: str) -> Iterator[Problem]:
    routed = [block for block in run.declared if block.role == "routed"]
    if len(routed) != 1 or any(bank.naming.flattened for bank in run.banks):
        return
    experts, key = routed[0].per_layer or 0, routed[0].key_of("experts")
    if (router := run.contents.router) is None:
        matrices = (module.name for module in run.contents.modules if module.is_matrix)
        if not any(mentions(f".{name}.", words.ROUTING) for name in matrices):
            yield fault("missing-tensor", "router", "the experts have no router", _SAVE_AGAIN, key)
        return
    biased = router.biased or any(
        n.endswith(words.SELECTION_BIASES) for n in run.contents.kind.tensors
    )
    if routed[0].routing.selection_bias and not biased:
        yield lost_selection_bias(routed[0].key_of("selection_bias"))
    scored = routed_by(router) or experts
    stored = sum(bank.count for bank in run.banks if bank.role == "routed")
    if scored == stored:  # Then it is the config's count that is wrong, if any is.
        return
    if scored < experts or (scored > experts and not traits_of(family).wide_router):
        what = f"the router {described(router)} scores {scored} experts, not {experts}"
        advice = "experts were added or removed without it: resize the router too"
        yield fault("shape-mismatch", "router", what, advice, key)
