"""Find the FFNs among one layer's modules, and the matrices that nothing explains."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct, structs

from glucli.ffn.model import Matrix
from glucli.identify.tensors import naming
from glucli.identify.tensors.banks import Bank, Clues, bank_of
from glucli.identify.tensors.layers import LayerKind, expert_groups
from glucli.identify.tensors.modules import Module, ModuleReader
from glucli.identify.tensors.naming import Scheme, leaf, mentions

Candidates = dict[tuple[str, Scheme], dict[Matrix, Module]]


class Contents(Struct, frozen=True):
    """What one kind of layer holds."""

    kind: LayerKind
    modules: Sequence[Module]
    banks: Sequence[Bank] = ()
    router: Module | None = None
    strays: Sequence[Module] = ()
    """Matrices that may belong to an FFN, but fit none."""


def contents_of(kind: LayerKind, reader: ModuleReader) -> Contents:
    groups = expert_groups(kind.tensors)
    return Contents(kind, [module for g in groups for module in reader.modules(kind.head, g)])


def with_ffns(contents: Contents, clues: Clues) -> Contents:
    modules = contents.modules
    router = next(filter(_is_router, modules), None)
    clues = structs.replace(clues, width=_norm_width(modules), router=router)
    groups: dict[int, dict[str, Module]] = defaultdict(dict)
    for module in modules:
        if module.weight and module is not router and _may_be_ffn(module):
            groups[id(module.group)][module.name] = module
    banks = [bank for free in groups.values() for bank in _claim(free, clues)]
    if not any(bank.role == "routed" for bank in banks):
        banks = [structs.replace(bank, role="dense") for bank in banks]
    unclaimed = (module for free in groups.values() for module in free.values())
    shapes = {(bank.parent, bank.first.shape) for bank in banks}
    strays = [module for module in unclaimed if _is_stray(module, shapes)]
    return Contents(contents.kind, modules, banks, router, strays)


def _may_be_ffn(module: Module) -> bool:
    known = module.is_matrix or leaf(module.name) in naming.BY_LEAF
    return known and not mentions(naming.unnested(module.name)[1], naming.NOT_FFN_WORDS)


def _is_router(module: Module) -> bool:
    name = f".{module.name}"
    named = name.endswith(naming.ROUTER_NAMES) and len(module.shape) == 2
    return named and not mentions(name, naming.ATTENTION_WORDS) and not module.group.experts


def _norm_width(modules: Iterable[Module]) -> int | None:
    vectors = (module for module in modules if len(module.shape) == 1)
    norms = (vector for vector in vectors if mentions(vector.name, ("norm", "ln")))
    widths = Counter(norm.shape[0] for norm in norms if not mentions(norm.name, naming.INNER_NORMS))
    return max(widths, key=widths.__getitem__, default=None)


def _claim(free: dict[str, Module], clues: Clues) -> Iterator[Bank]:
    """Yield the banks that these modules make, and take their modules out of `free`."""
    candidates = _candidates(free.values())
    complete = [
        bank_of(parent, scheme, modules, clues)
        for (parent, scheme), modules in candidates.items()
        if len(modules) == len(scheme.names) and (scheme.gate or _is_ffn_place(parent, scheme))
    ]
    complete.sort(key=lambda bank: (-len(bank.modules), bool(bank.flaw), _rank(bank.scheme)))
    yield from _taken(complete, free)
    if free:
        yield from _taken(_by_shape(free.values(), clues), free)
        yield from _taken(_remains(candidates, free, clues), free)


def _taken(banks: Iterable[Bank], free: dict[str, Module]) -> Iterator[Bank]:
    for bank in list(banks):
        if all(module.name in free for module in bank.modules.values()):
            for module in bank.modules.values():
                del free[module.name]
            yield bank


def _rank(scheme: Scheme) -> int:
    return naming.SCHEMES.index(scheme)


def _candidates(modules: Iterable[Module]) -> Candidates:
    found: Candidates = defaultdict(dict)
    for module in modules:
        for scheme, matrix, name in naming.BY_LEAF.get(leaf(module.name), ()):
            if f".{module.name}".endswith(f".{name}"):
                found[module.name.removesuffix(name), scheme][matrix] = module
    return found


def _is_ffn_place(parent: str, scheme: Scheme) -> bool:
    """Two matrices called fc1 and fc2 can as well be a squeeze-and-excitation block."""
    inner = naming.unnested(parent)[1]
    return not inner or mentions(f".{inner}{scheme.up}", naming.PLACE_WORDS)


def _siblings(modules: Iterable[Module]) -> Mapping[str, list[Module]]:
    """Gather the matrices by their parent, whose name ends in a dot."""
    found = defaultdict(list)
    for module in modules:
        if module.is_matrix and not mentions(module.name, naming.BYSTANDER_WORDS):
            found[module.name.removesuffix(leaf(module.name))].append(module)
    return found


def _by_shape(modules: Iterable[Module], clues: Clues) -> Iterator[Bank]:
    """Yield the banks with unknown names: in an FFN's module, one matrix alone leads back to D."""
    for parent, siblings in _siblings(modules).items():
        downs = [module for module in siblings if module.shape[-2] == clues.width]
        ups = [module for module in siblings if module.shape[-2] != clues.width]
        if len(downs) != 1 or len(ups) not in (1, 2) or not mentions(parent, naming.FFN_WORDS):
            continue
        ups.sort(key=lambda module: "gate" in leaf(module.name))
        gate = leaf(ups[1].name) if len(ups) == 2 else None
        scheme = Scheme(gate, leaf(ups[0].name), leaf(downs[0].name))
        found = dict(zip(scheme.names, [*reversed(ups), *downs], strict=True))
        bank = bank_of(parent, scheme, found, clues)
        if not bank.flaw and bank.unit.d_out is None:
            unsure = gate is not None and "gate" not in gate
            caveat = "the names don't tell the gate from the up projection" if unsure else None
            yield structs.replace(bank, caveat=caveat)


def _remains(candidates: Candidates, free: Mapping[str, Module], clues: Clues) -> Iterator[Bank]:
    """Yield what is left of units that lost a matrix, where no unknown name could be that one."""
    siblings = _siblings(free.values())
    ranked = sorted(candidates.items(), key=lambda item: (-len(item[1]), _rank(item[0][1])))
    for (parent, scheme), modules in ranked:
        if len(modules) == len(scheme.names) or not all(m.is_matrix for m in modules.values()):
            continue
        names = [scheme.names[matrix] for matrix in modules]
        if mentions(parent + scheme.up, naming.FFN_WORDS) and parent:
            alone = len(siblings.get(parent, ())) <= len(modules)
        else:
            alone = not naming.unnested(parent)[1] and all(map(naming.is_distinctive, names))
        if alone:
            yield bank_of(parent, scheme, modules, clues)


def _is_stray(module: Module, shapes: set[tuple[str, tuple[int | None, ...]]]) -> bool:
    if not module.is_matrix or mentions(module.name, naming.BYSTANDER_WORDS):
        return False
    parent = module.name.removesuffix(leaf(module.name))
    if mentions(parent, naming.FFN_WORDS):
        return True
    # An FFN with no module of its own lies beside the attention, whose matrices can match it.
    square = module.shape[0] == module.shape[-1]
    return (parent, module.shape) in shapes and not square and "att" not in module.name
