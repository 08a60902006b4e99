"""Decide which units are the model's FFNs, and where each stands.

An embedder, a head or a modulation can compute just what an FFN does. An FFN is the one whose
result joins the stream that it read, or that stands in a layer where nothing else does.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct

from glucli.ffn import words
from glucli.ffn.model import Role
from glucli.observe.facts import Fate, Observations, Recognised, Routed
from glucli.observe.tour import Tour
from glucli.observe.tree import Node, Tree, layer_of
from glucli.observe.unprojected import unprojected

_NAMED_OTHERWISE = "it acts as a layer's FFN does, but is named as a head or an adapter"


class SeenUnit(Struct, eq=False):
    slot: int
    sighting: Recognised
    owner: Node
    layer: tuple[Node, ...]
    """The numbered modules that it is in, outermost first. An expert's own number is not one."""
    fate: Fate | None
    choice: Routed | None
    chooser: Node | None
    uses: int = 1
    role: Role = "dense"

    @property
    def widening(self) -> float:
        return (self.sighting.unit.d_ff or 0) / (self.sighting.unit.d_model or 1)

    @property
    def home(self) -> Node | None:
        """The layer, less a list that is only the unit's own or a wrapper's."""
        return next((n for n in reversed(self.layer) if n.matrices > self.owner.matrices), None)


class Sorting(Struct):
    ffns: list[SeenUnit] = []
    left_out: list[SeenUnit] = []
    """Those that would pass for FFNs, in a module named as a head or a bridge between towers."""
    unexplained: list[tuple[Node, str]] = []
    half_shared: list[SeenUnit] = []
    """Those that have some of their matrices, and not all, in common with another."""


def placed(tour: Tour) -> Sorting:
    sorting, candidates = Sorting(), list(_candidates(tour))
    sure = [c for c in candidates if c.choice or c.fate == "joins"]
    neighbours: dict[Node | None, list[SeenUnit]] = defaultdict(list)
    for candidate in sure:
        neighbours[candidate.home].append(candidate)
    choosers = {c.chooser: c.sighting.unit.d_model or 0 for c in sure if c.choice}
    for candidate in candidates:
        if candidate.choice:
            is_chosen = candidate.choice.seen_as or not candidate.choice.top_k
            candidate.role = "routed" if is_chosen else "shared"
        elif _is_shared(candidate, choosers):
            candidate.role = "shared"
        beside = neighbours[candidate.home] if candidate.home else []
        verdict = candidate.role != "dense" or _is_ffn(tour.tree, candidate, beside, bool(sure))
        if _is_named_otherwise(candidate.owner):
            sorting.left_out += [candidate] if verdict else []
        elif verdict:
            sorting.ffns.append(candidate)
        elif verdict is None:
            reason = "it computes what an FFN does, but where its result goes was not seen"
            sorting.unexplained.append((candidate.owner, reason))
    if not sorting.ffns and any(c.layer for c in sorting.left_out):
        sorting.ffns, sorting.left_out = sorting.left_out, []
    misnamed = (c.owner for c in sorting.left_out if c.choice or c.fate == "joins")
    sorting.unexplained += [(n, _NAMED_OTHERWISE) for n in misnamed if not _is_set_aside(n)]
    sorting.unexplained += _unexplained(tour, sorting.ffns)
    sorting.unexplained += [] if sorting.unexplained else _unrun(tour, sorting.ffns)
    sorting.unexplained += [] if sorting.unexplained else _unprojected(tour, sorting.ffns)
    sorting.half_shared = list(_half_shared(tour, sorting.ffns))
    return sorting


def _is_shared(unit: SeenUnit, choosers: dict[Node | None, int]) -> bool:
    """It stands beside routed experts. Where a whole layer chooses, so might a modulation.

    One that reads fewer features than those experts do is a part of their router.
    """
    d_model = unit.sighting.unit.d_model or 0
    around = (n for n in unit.owner.lineage() if n in choosers and choosers[n] <= d_model)
    return any(unit.fate != "aside" or not node.is_numbered for node in around)


def _half_shared(tour: Tour, ffns: list[SeenUnit]) -> Iterator[SeenUnit]:
    slots = tour.tree.slots
    partners: dict[int, set[int]] = defaultdict(set)
    for down, seen in tour.facts.units.items():
        partners[id(slots[down].tensor)].add(id(slots[down + seen.ups[0]].tensor))
    taken = Counter[int]()
    for ffn in ffns:
        up, unit = slots[ffn.slot + ffn.sighting.ups[0]], ffn.sighting.unit
        taken[id(up.tensor)] += (unit.d_model or 0) * (unit.d_ff or 0)
        is_overdrawn = len(ffn.sighting.ups) < 3 and taken[id(up.tensor)] > up.size
        if is_overdrawn or len(partners[id(slots[ffn.slot].tensor)]) > 1:
            yield ffn


def _candidates(tour: Tour) -> Iterator[SeenUnit]:
    """Yield each unit once, however many layers share it."""
    tree, facts = tour.tree, tour.facts
    places: dict[int, list[int]] = defaultdict(list)
    for slot in sorted(facts.units):
        places[id(tree.slots[slot].tensor)].append(slot)
    for slots in places.values():
        slot = next((s for s in slots if s in facts.choices or s in facts.fates), slots[0])
        sighting, choice = facts.units[slot], facts.choices.get(slot)
        owner = tree.owner(slot, *(slot + up for up in sighting.ups))
        lineage = list(tree.slots[slot].node.lineage())
        if not choice and slot not in facts.chained:
            choice = _unseen_choice(facts, slot, owner, lineage)
        chooser = lineage[choice.height] if choice else None
        layer = layer_of(chooser or owner)
        if not choice and not layer and slot in facts.chained:  # A list for each matrix.
            layer = layer_of(lineage[0])
        fate = facts.fates.get(slot)
        yield SeenUnit(slot, sighting, owner, layer, fate, choice, chooser, len(slots))


def _unseen_choice(
    facts: Observations, slot: int, owner: Node, lineage: list[Node]
) -> Routed | None:
    """Units in a stack, or in a list inside a layer, are experts though no router was seen."""
    if (copies := facts.units[slot].copies) > 1:
        return Routed(copies, None, 0, "")
    if slot in facts.fates or not (owner.parent and owner.is_numbered and layer_of(owner.parent)):
        return None
    peers = sum(other.kind == owner.kind for other in owner.parent.children)
    return Routed(peers, None, lineage.index(owner.parent), "") if peers > 1 else None


def _is_ffn(tree: Tree, unit: SeenUnit, beside: list[SeenUnit], any_sure: bool) -> bool | None:
    """Return None where what was seen doesn't tell."""
    if unit.fate == "joins":
        is_adapter = unit.widening <= 0.5 and any(c.widening > unit.widening for c in beside)
        return bool(unit.sighting.unit.gated) or not is_adapter
    if unit.owner.matrices == tree.root.matrices <= 3:
        return True
    if any(other.sighting.unit == unit.sighting.unit for other in beside):
        return True
    if unit.fate == "aside":
        is_likely = unit.sighting.unit.gated or unit.widening > 1
        return None if (unit.home or (unit.layer and not any_sure)) and is_likely else False
    if beside and unit.widening <= 0.5 and not unit.sighting.unit.gated:
        return False
    if not unit.layer:
        holder = unit.owner.parent or unit.owner
        is_lone_layer = not any_sure and not any(n.is_numbered for n in holder.children)
        return None if is_lone_layer and unit.widening > 1 else False
    return True if unit.widening > 1 and not beside and (unit.home or not any_sure) else None


def _is_named_otherwise(node: Node) -> bool:
    return words.mentions(f"{node.path}.", words.NOT_TOWER)


def _is_set_aside(node: Node) -> bool:
    """Its name is reason enough: it is in no whole layer, or in a bridge between towers."""
    if not _is_named_otherwise(node):
        return False
    layer = next((n for n in layer_of(node) if n.matrices > min(3, node.matrices)), None)
    return not layer or words.mentions(layer.path, words.BRIDGES)


def _unexplained(tour: Tour, ffns: list[SeenUnit]) -> Iterator[tuple[Node, str]]:
    tree, facts = tour.tree, tour.facts
    served = {node for ffn in ffns for node in ffn.owner.lineage()}
    ran = {id(tree.slots[slot].tensor) for slot in facts.ran}
    mixtures = {ffn.chooser for ffn in ffns if ffn.chooser and not ffn.chooser.is_numbered}
    idle = {slot + s.unused for slot, s in facts.units.items() if s.unused is not None}

    def matters(node: Node, *, even_beside_an_ffn: bool) -> bool:
        layers = [n for n in layer_of(node) if n is not node or n.matrices > 3]
        if _is_set_aside(node) or (ffns and not layer_of(node)):
            return False
        return even_beside_an_ffn or not (layers and layers[-1] in served)

    for slot, puzzle in facts.puzzles.items():
        node = tree.slots[slot].node.parent or tree.root
        excused = slot in facts.units or (puzzle.mixes_tokens and bool(ffns))
        is_stack = len(tree.slots[slot].shape) == 3 and tree.slots[slot].shape[-1] > 1
        is_expert = is_stack or (node.is_numbered and node.matrices <= 3)
        is_likely = puzzle.widens and not _is_set_aside(node)
        if not excused and (is_likely or matters(node, even_beside_an_ffn=is_expert)):
            yield node, puzzle.reason
    for up, down in tour.suspects(tree.root):
        unseen = [s for s in (up, down) if id(tree.slots[s].tensor) not in ran and s not in idle]
        node = tree.owner(up, down)
        is_minor = _may_be_attentions(tour, node, down, holds_an_ffn=node in served)
        is_minor &= node.matrices != 3 or node.parent not in mixtures
        # A list for each matrix, in a module that loops over them itself.
        is_inline = tree.slots[down].node.is_numbered and node.matrices > 3 and not layer_of(node)
        is_inline &= not (is_minor or _is_named_otherwise(node))
        if unseen and (is_inline or matters(node, even_beside_an_ffn=not is_minor)):
            name = tree.slots[unseen[0]].path.removeprefix(f"{node.path}.")
            yield node, facts.failures.get(unseen[0]) or f"{name} was never used"


def _unrun(tour: Tour, ffns: list[SeenUnit]) -> Iterator[tuple[Node, str]]:
    """Whatever its shape, a matrix that could not be run may be the only FFN's, or experts'."""
    d_model = max((ffn.sighting.unit.d_model or 0 for ffn in ffns), default=0)
    for number, failure in tour.facts.failures.items():
        slot = tour.tree.slots[number]
        if not (failure and slot.is_matrix) or number in tour.facts.ran:
            continue
        is_bare = slot.name != "weight" and not slot.name.endswith("_weight")
        is_large = is_bare and slot.size >= 2 * d_model**2 and bool(layer_of(slot.node))
        if not ffns or (is_large and not _is_set_aside(slot.node)):
            yield slot.node if is_bare else slot.node.parent or slot.node, failure


def _unprojected(tour: Tour, ffns: list[SeenUnit]) -> Iterator[tuple[Node, str]]:
    widths = {ffn.sighting.unit.d_model or 0 for ffn in ffns}
    for node in unprojected(tour, widths):
        if not (ffns and _is_set_aside(node)):
            yield node, "it holds a large tensor that was in no projection"


def _may_be_attentions(tour: Tour, node: Node, down: int, *, holds_an_ffn: bool) -> bool:
    """A pair that is square or thin, or whose module is seen or shaped to mix tokens."""
    shape = tour.tree.slots[down].shape
    if len(shape) != 2:
        return False
    is_square = shape == shape[::-1]
    is_thin = 4 * shape[1] <= shape[0] and not node.is_numbered
    mixes = node.matrices == 4 or any(slot in tour.facts.explained for slot in node.slots)
    return is_square or is_thin or (mixes and not holds_an_ffn)
