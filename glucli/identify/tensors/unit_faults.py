"""Compare the units of one kind of layer with those that the config declares for it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from glucli.ffn.model import Block, Unit
from glucli.identify.tensors import naming
from glucli.identify.tensors.banks import Bank, routed_by
from glucli.identify.tensors.blocks import described, has_placeholders
from glucli.identify.tensors.faults import Fault, key_of, said
from glucli.identify.tensors.shape_faults import shape_fault
from glucli.identify.tensors.towers import Run, Tower
from glucli.wording import listed, numbered, plural

_SAVE_AGAIN = "transformers fills what is missing with random values: save or convert it again"
_DROPPED = "loading drops these weights: correct the config if they were trained"
_TITLES = {"dense": "FFN", "routed": "routed experts", "shared": "shared expert"}


def flaws(tower: Tower, run: Run, slices: int, *, trusted: bool) -> Iterator[Fault]:
    """Yield what is wrong whatever the config says. A `trusted` one helps to explain it."""
    for bank in run.banks:
        block = _closest(bank, run.declared) if trusted else None
        if bank.flaw == "misshapen":
            if block or _is_surely_ffn(bank):
                yield shape_fault(bank, block, slices)
        elif whole := _fuller_peer(bank, tower, block):
            yield _lacking(bank, set(whole.scheme.names.values()))
        elif bank.flaw and (block or len(bank.modules) > 1):
            yield _lacking(
                bank, set(bank.scheme.names.values()) if len(bank.modules) > 1 else set()
            )


def differences(run: Run, slices: int, family: str) -> Iterator[Fault]:
    """Yield how a layer's whole units differ from the declared ones."""
    routed = [block for block in run.declared if block.role == "routed"]
    experts = [bank for bank in run.banks if bank.role == "routed"]
    if run.declared and run.banks and bool(routed) != bool(experts) and not _lost_experts(run):
        if not run.contents.strays:
            yield _dense_or_sparse(run, routed, experts)
        return
    faults = []
    for banks, blocks in _matched(run.banks, run.declared):
        if not banks and not run.contents.strays:
            faults.append(_absent(blocks[0]))
        elif banks and not blocks:
            what = f"the config declares no {_TITLES[banks[0].role]}, but {described(banks[0].first)} is stored"
            faults.append(Fault("unexpected-tensor", banks[0].role, what, _DROPPED))
        elif banks:
            faults += _compared(banks, blocks, slices)
    yield from faults or _beside(run, routed, family)


def _closest(bank: Bank, blocks: Sequence[Block]) -> Block | None:
    alike = [block for block in blocks if (block.role == "routed") == (bank.role == "routed")]
    return max(alike, key=lambda block: block.role == bank.role, default=None)


def _is_surely_ffn(bank: Bank) -> bool:
    named = naming.mentions(bank.parent, naming.FFN_WORDS) and not bank.scheme.flattened
    return named or bool(bank.scheme.gate and not bank.scheme.flattened) or 0 in bank.first.shape


def _fuller_peer(bank: Bank, tower: Tower, declared: Block | None) -> Bank | None:
    """Find a unit in the same place of the tower with all of this one's modules, and more."""
    if not bank.flaw and (bank.unit.gated or (declared and declared.unit.gated is False)):
        return None
    own = {module.name for module in bank.modules.values()}
    return next((peer for names, peer in tower.whole.items() if own < names), None)


def _lacking(bank: Bank, names: set[str]) -> Fault:
    present = [module.name.removeprefix(bank.parent) for module in bank.modules.values()]
    missing = listed(sorted(names.difference(present))) or "the rest of its FFN"
    experts = bank.first.group.experts
    holder = numbered("expert", experts) if experts else bank.parent.rstrip(".") or "the FFN"
    what = f"{missing} is missing from {holder}, beside {listed(present)}"
    return Fault("missing-tensor", what, what, _SAVE_AGAIN)


def _lost_experts(run: Run) -> bool:
    """A router without experts is an MoE layer all the same."""
    return run.contents.router is not None and all(bank.role != "routed" for bank in run.banks)


def _dense_or_sparse(run: Run, routed: Sequence[Block], experts: Sequence[Bank]) -> Fault:
    advice = "make the config's choice of dense and MoE layers that of the weights"
    if routed:
        what = f"the config declares experts, but the weights are dense: {described(run.banks[0].first)}"
        key = key_of(routed[0], "layers", "experts")
    else:
        what = f"the config declares a dense FFN, but the weights are experts: {described(experts[0].first)}"
        key = key_of(run.declared[0], "layers", "gated")
    return Fault("variant-mismatch", bool(routed), what, advice, key)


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
    for size in [size for size in stored if size in declared]:
        yield stored.pop(size), declared.pop(size)
    left = list(declared.values())
    for group in stored.values():
        block = _closest(group[0], [others[0] for others in left])
        partner = next((others for others in left if others[0] is block), [])
        left = [others for others in left if others is not partner]
        # Experts of a second size are still compared with the declared ones.
        resized = _closest(group[0], blocks) if group[0].role == "routed" else None
        yield group, partner or ([resized] if resized else [])
    yield from (((), others) for others in left)


def _size(role: str, unit: Unit) -> object:
    return role == "routed", unit.gated, unit.d_model, unit.d_ff


def _absent(block: Block) -> Fault:
    what = f"no tensors hold the declared {_TITLES[block.role]}"
    return Fault("missing-tensor", "absent", what, _SAVE_AGAIN, key_of(block, "experts", "d_ff"))


def _compared(banks: Sequence[Bank], blocks: Sequence[Block], slices: int) -> Iterator[Fault]:
    bank, block = banks[0], blocks[0]
    stored, declared = bank.unit, block.unit
    have, want = sum(b.count for b in banks), sum(b.per_layer or 0 for b in blocks)
    facts = ("d_model", "d_ff")
    resized = any(getattr(stored, fact) not in (None, getattr(declared, fact)) for fact in facts)
    resized |= stored.d_out != declared.d_out
    if stored.gated not in (None, declared.gated):
        yield _other_variant(bank, block)
    elif resized:
        joined = (stored.d_ff or 0) * have == (declared.d_ff or 0) * want
        if not (block.role == "shared" and joined and stored.d_model == declared.d_model):
            yield shape_fault(bank, block, slices)
    else:
        yield from _counted(banks, block, have, want)
        for one in banks:
            yield from _biases(one, block)


def _other_variant(bank: Bank, block: Block) -> Fault:
    names = listed(module.stored_name.removesuffix(".weight") for module in bank.modules.values())
    fact = "gated"
    if bank.unit.gated:
        what = f"the config builds a plain FFN{said(block, 'gated')}, but the weights are gated: {names}"
    else:
        what = f"the config builds a gated FFN{said(block, 'gated')}, but the weights have no gate: {names}"
    advice = "loading fills the gaps with random values: use the config that the weights were trained with"
    return Fault("variant-mismatch", fact, what, advice, key_of(block, "gated", "activation"))


def _counted(banks: Sequence[Bank], block: Block, have: int, want: int) -> Iterator[Fault]:
    key, numbers = key_of(block, "experts"), {n for b in banks for n in b.first.group.experts}
    noun = "FFN" if block.role == "dense" else "expert"
    claim = f"the config declares {plural(want, noun)}{said(block, 'experts')}"
    if banks[0].stacked and have != want:
        what = f"{claim}, but {described(banks[0].first)} holds {have}"
        advice = "merge the expert-parallel slices, or correct the config"
        yield Fault("shape-mismatch", key or "experts", what, advice, key)
    elif missing := numbers and len(numbers) <= want and _first_missing(numbers, want):
        what = f"{claim}, but has no tensors for {numbered(noun, missing)}"
        advice = f"likely only one expert-parallel rank was saved; {_SAVE_AGAIN}"
        yield Fault(
            "missing-tensor",
            "experts",
            what.replace("but has", "but the weights have"),
            advice,
            key,
        )
    elif have != want:
        rule, advice = (
            ("missing-tensor", _SAVE_AGAIN) if have < want else ("unexpected-tensor", _DROPPED)
        )
        yield Fault(rule, "count", f"{claim}, but the weights have {have}", advice, key)


def _first_missing(numbers: set[int], count: int) -> list[int]:
    """Return the absent numbers, unless a config's absurd count makes them too many to list."""
    return sorted(set(range(count)) - numbers) if count <= 64 * len(numbers) else []


def _biases(bank: Bank, block: Block) -> Iterator[Fault]:
    key, stored, declared = key_of(block, "biases"), bank.unit.biases, block.unit.biases
    for matrices, rule in (
        (stored - declared, "unexpected-tensor"),
        (declared - stored, "missing-tensor"),
    ):
        names = listed(m.name for name, m in bank.modules.items() if name in matrices)
        if names and rule == "missing-tensor":
            what = f"the config builds biases{said(block, 'biases')}, but {names} have none"
            yield Fault(rule, "biases", what, "switch them off if the model never had any", key)
        elif names and not has_placeholders(bank):
            what = f"{names} have biases, but the config builds none{said(block, 'biases')}"
            yield Fault(rule, "biases", what, _DROPPED, key)


def _beside(run: Run, routed: Sequence[Block], family: str) -> Iterator[Fault]:
    """Check what lies beside units that are in order: the router, and copies of their matrices."""
    places = {(b.parent, m.shape) for b in run.banks for m in b.modules.values()}
    for stray in run.contents.strays:
        if (stray.name.removesuffix(naming.leaf(stray.name)), stray.shape) in places:
            what = f"{described(stray)} is no part of the declared FFN"
            yield Fault("unexpected-tensor", stray.name, what, _DROPPED)
    if len(routed) != 1 or any(bank.scheme.flattened for bank in run.banks):
        return
    router, experts, key = (
        run.contents.router,
        routed[0].per_layer or 0,
        key_of(routed[0], "experts"),
    )
    if router is None:
        names = (module.name for module in run.contents.modules if module.is_matrix)
        if not any(naming.mentions(f"{name}.", naming.ROUTER_WORDS) for name in names):
            yield Fault("missing-tensor", "router", "the experts have no router", _SAVE_AGAIN, key)
    elif scored := routed_by(router):
        if scored < experts or (scored > experts and not family.startswith(naming.WIDE_ROUTERS)):
            what = f"the router {described(router)} scores {scored} experts, not {experts}"
            advice = "experts were added or removed without it: resize the router too"
            yield Fault("shape-mismatch", "router", what, advice, key)
