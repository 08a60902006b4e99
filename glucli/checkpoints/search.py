"""Find the FFNs among one layer's modules, and the matrices that nothing explains."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct, structs

from glucli.checkpoints import namings
from glucli.checkpoints.banks import Bank, Clues, bank_of
from glucli.checkpoints.layers import LayerKind, expert_groups
from glucli.checkpoints.modules import Module, ModuleReader
from glucli.checkpoints.namings import Naming, leaf, parent_of, unnested
from glucli.ffn import words
from glucli.ffn.model import Matrix
from glucli.ffn.traits import traits_of
from glucli.ffn.words import mentions

Candidates = dict[tuple[str, Naming], dict[Matrix, Module]]


class LayerModules(Struct, frozen=True):
    """What one kind of layer holds."""

    kind: LayerKind
    modules: Sequence[Module]
    banks: Sequence[Bank] = ()
    router: Module | None = None
    strays: Sequence[Module] = ()
    """Matrices that may belong to an FFN, but fit none."""
    width: int | None = None
    """That of its norms."""
    mtp: bool = False

    @property
    def selection_bias(self) -> str | None:
        """Families keep it in the router, beside it, or in a module of its own."""
        found = [name for name in self.kind.tensors if name.endswith(words.SELECTION_BIASES)]
        return found[0] if len(found) == 1 else None

    @property
    def hides_ffn(self) -> bool:
        """No FFN was found, but it has the matrices for one."""
        matrices = sum(len(module.shape) == 2 for module in self.modules)
        return not self.banks and matrices >= 2 and not mentions(self.kind.prefix, words.ATTENTION)


def contents_of(kind: LayerKind, reader: ModuleReader) -> LayerModules:
    groups = expert_groups(kind.tensors)
    return LayerModules(kind, [module for g in groups for module in reader.modules(kind.head, g)])


def with_ffns(
    contents: LayerModules, clues: Clues, only: tuple[str, ...] | None = None
) -> LayerModules:
    """Look for FFNs, among all the modules or `only` those whose names mention these words."""
    modules = [m for m in contents.modules if only is None or mentions(m.name, only)]
    if not modules:
        return contents
    routers = _routers(modules)
    router = next(iter(routers.values()), None)
    clues = structs.replace(clues, width=_norm_width(modules), router=router)
    groups: dict[int, dict[str, Module]] = defaultdict(dict)
    for module in modules:
        if module.weight and module.name not in routers and (only or _may_be_ffn(module)):
            groups[id(module.group)][module.name] = module
    banks = [bank for free in groups.values() for bank in _claim(free, clues)]
    banks = [bank for bank in banks if not _is_unused(bank)]
    if not any(bank.role == "routed" for bank in banks):
        banks = [structs.replace(bank, role="dense") for bank in banks]
    unclaimed = [module for free in groups.values() for module in free.values()]
    strays = _strays(unclaimed, banks, clues)
    return structs.replace(contents, banks=banks, router=router, strays=strays, width=clues.width)


def _is_unused(bank: Bank) -> bool:
    """With no shared experts, transformers still saves one that is 0 wide."""
    shapes = (module.shape for module in bank.modules.values())
    return bank.role == "shared" and all(len(shape) > 1 and 0 in shape for shape in shapes)


def _may_be_ffn(module: Module) -> bool:
    name = leaf(module.name)
    norm = name.isdigit() and len(module.shape) == 1 and 0 not in module.shape  # In a Sequential.
    known = module.is_matrix or (name in namings.BY_LEAF and not norm)
    return known and not mentions(unnested(module.name)[1], words.NOT_FFN)


def _routers(modules: Sequence[Module]) -> dict[str, Module]:
    """A matrix called gate is a router, unless it has the shape of an `up` beside it."""
    matrices = {module.name: module for module in modules if len(module.shape) == 2}
    shapes = {name: module.shape for name, module in matrices.items()}
    return {
        name: module
        for name, module in matrices.items()
        if namings.names_router(name) and shapes.get(f"{parent_of(name)}up") != module.shape
    }


def _norm_width(modules: Iterable[Module]) -> int | None:
    vectors = (module for module in modules if len(module.shape) == 1)
    norms = (vector for vector in vectors if mentions(vector.name, ("norm", "ln")))
    widths = Counter(norm.shape[0] for norm in norms if not mentions(norm.name, words.INNER_NORM))
    return max(widths, key=widths.__getitem__, default=None)


def _claim(free: dict[str, Module], clues: Clues) -> Iterator[Bank]:
    """Yield the banks that these modules make, and take their modules out of `free`."""
    candidates = _candidates(free.values(), clues.family)
    complete = [
        bank_of(parent, naming, modules, clues)
        for (parent, naming), modules in candidates.items()
        if len(modules) == len(naming.names)
        and (naming.gate or namings.is_ffn_place(parent, naming.up))
    ]
    complete.sort(key=lambda bank: _preference(bank, clues))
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


def _preference(bank: Bank, clues: Clues) -> tuple[int, ...]:
    astray = bank.unit.d_model != clues.width
    return -len(bank.modules), bool(bank.flaw), astray, namings.RANKS[bank.naming]


def _candidates(modules: Iterable[Module], family: str) -> Candidates:
    found: Candidates = defaultdict(dict)
    barred = None if traits_of(family).gate_proj_is_up else namings.GATE_PROJ_AS_UP
    for module in modules:
        for naming, matrix, name in namings.BY_LEAF.get(leaf(module.name), ()):
            if f".{module.name}".endswith(f".{name}") and naming is not barred:
                found[module.name.removesuffix(name), naming][matrix] = module
    return found


def _siblings(modules: Iterable[Module]) -> Mapping[str, list[Module]]:
    """Gather the matrices by their parent, whose name ends in a dot."""
    found = defaultdict(list)
    for module in modules:
        if module.is_matrix and not mentions(module.name, words.BYSTANDER):
            found[parent_of(module.name)].append(module)
    return found


def _by_shape(modules: Iterable[Module], clues: Clues) -> Iterator[Bank]:
    """Yield the banks with unknown names: in an FFN's module, one matrix alone leads back to D."""
    for parent, siblings in _siblings(modules).items():
        downs = [module for module in siblings if module.shape[-2] == clues.width]
        ups = [module for module in siblings if module.shape[-2] != clues.width]
        if len(downs) != 1 or len(ups) not in (1, 2) or not mentions(parent, words.FFN):
            continue
        ups.sort(key=lambda module: "gate" in leaf(module.name))
        gate = leaf(ups[1].name) if len(ups) == 2 else None
        naming = Naming(gate, leaf(ups[0].name), leaf(downs[0].name))
        found = dict(zip(naming.names, [*reversed(ups), *downs], strict=True))
        bank = bank_of(parent, naming, found, clues)
        if not bank.flaw and bank.unit.d_out is None:
            unsure = gate is not None and "gate" not in gate
            yield structs.replace(bank, guessed="gate" if unsure else None)


def _remains(candidates: Candidates, free: Mapping[str, Module], clues: Clues) -> Iterator[Bank]:
    """Yield what is left of units that lost a matrix, where no unknown name could be that one."""
    siblings = _siblings(free.values())
    ranked = sorted(candidates.items(), key=lambda item: (-len(item[1]), namings.RANKS[item[0][1]]))
    for (parent, naming), modules in ranked:
        if len(modules) == len(naming.names) or not all(m.is_matrix for m in modules.values()):
            continue
        found = [naming.names[matrix] for matrix in modules]
        if unnested(parent)[1]:
            placed = mentions(f".{parent}", words.FFN_PLACE)
            alone = placed and len(siblings.get(parent, ())) <= len(modules)
        else:  # Among the layer's other matrices, a name or a declared size must vouch for it.
            shapes = (module.shape for module in modules.values())
            sized = all(s[0] != s[1] and {s, s[::-1]} & clues.declared for s in shapes)
            alone = sized or all(map(namings.is_distinctive, found))
        if alone:
            yield bank_of(parent, naming, modules, clues)


def _strays(unclaimed: Iterable[Module], banks: Sequence[Bank], clues: Clues) -> list[Module]:
    """Pick the matrices that sit where an FFN would, or are shaped like one."""
    matrices = [module for siblings in _siblings(unclaimed).values() for module in siblings]
    shapes = {module.shape for module in matrices}
    ups = {(bank.parent, bank.first.shape) for bank in banks}

    def suspect(module: Module) -> bool:
        parent, shape = parent_of(module.name), module.shape
        if mentions(parent, words.FFN):
            return True
        if shape[0] == shape[-1] or "att" in module.name:
            return False  # An FFN with no module of its own lies beside such attention matrices.
        widens = shape[::-1] in shapes and max(shape[0] or 0, shape[1] or 0) != clues.width
        return widens or shape[::-1] in clues.declared or (parent, shape) in ups

    return list(filter(suspect, matrices))
