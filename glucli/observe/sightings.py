"""Draw the facts from one run of a module."""

from collections.abc import Iterator

from glucli.observe.calling import Attempt
from glucli.observe.facts import Fate, Observations, Puzzle, Recognised
from glucli.observe.hidden import NONLINEAR, Circuit, Oddity, is_view, projection_of, wiring_into
from glucli.observe.tape import Operation, reach
from glucli.observe.tree import Tree


def main_slot(tree: Tree, step: Operation) -> int:
    """A weight may be made from several parameters, such as a matrix and its mask."""
    return max(sorted(projection_of(step).slots), key=lambda slot: tree.slots[slot].size)


def is_down(step: Operation, sighting: Recognised | None) -> bool:
    """A parameter that holds a down projection may hold its up as well."""
    is_both = sighting is not None and 0 in sighting.ups
    return not (sighting and is_both and projection_of(step).d_in != sighting.unit.d_ff)


def facts_from(tree: Tree, attempt: Attempt, known: Observations) -> Observations:
    facts = Observations()
    steps = [s for s in attempt.tape.steps if s.projection and s.outputs[0].numel()]
    facts.projected = {slot: True for step in steps for slot in projection_of(step).slots}
    facts.ran = facts.projected | dict.fromkeys(attempt.tape.used, True)
    facts.explained = dict.fromkeys(attempt.tape.used, True)
    facts.searched = dict.fromkeys(attempt.tape.searched, True)
    # One parameter may be used both ways.
    firsts = {(main_slot(tree, s), projection_of(s).d_in): s for s in reversed(steps)}
    for (slot, _), step in firsts.items():
        if slot not in known.units and slot not in known.explained and slot not in facts.units:
            _look_into(tree, attempt, step, facts)
    facts.puzzles |= dict(_out_of_sight(attempt, steps))
    facts.puzzles |= dict(_convolved(attempt))
    for step in steps:
        if _serves_a_mixer(step):
            facts.explained |= dict.fromkeys(projection_of(step).slots, True)
    facts.heads = dict(_heads(tree, attempt))
    _follow_results(tree, attempt, steps, known, facts)
    return facts


def _out_of_sight(attempt: Attempt, steps: list[Operation]) -> Iterator[tuple[int, Puzzle]]:
    """A kernel that PyTorch doesn't dispatch leaves a gap between up and down."""
    if not attempt.tape.untraced:
        return
    ends = (s for s in steps if all(map(is_view, reach(s.children, "children", is_view))))
    ups = {(up.d_in, up.d_out) for up in map(projection_of, ends) if up.d_in != up.d_out}
    for down in attempt.tape.untraced:
        if {(down.d_out, down.d_in), (down.d_out, 2 * down.d_in)} & ups:
            reason = "its hidden values are computed outside PyTorch"
            yield min(down.slots), Puzzle(reason, widens=down.d_in > down.d_out)


def _convolved(attempt: Attempt) -> Iterator[tuple[int, Puzzle]]:
    """Find a widening and its way back along a sequence, with a kernel of several tokens."""
    steps = [s for s in attempt.tape.steps if s.name == "convolution" and s.args[1].ndim == 3]
    for down in (step for step in steps if step.kind != "plain"):
        d_model, d_ff, _ = down.args[1].shape
        before = reach(down.parents, "parents", lambda step: step.kind == "plain")
        ups = (s for s in before if s in steps and not (s.projection and down.projection))
        if d_model < d_ff and any(up.args[1].shape[1] == d_model for up in ups):
            puzzle = Puzzle("its kernels span several tokens", widens=True)
            yield from ((slot, puzzle) for slot in attempt.tape.learnt(down.args[1]))


def _heads(tree: Tree, attempt: Attempt) -> Iterator[tuple[int, tuple[int, int]]]:
    """Key-value heads that were repeated for the kernel still hold equal values."""
    for step in attempt.tape.steps:
        if step.name.startswith("_scaled_dot_product") and step.args[2].ndim == 4:
            queries, _, values = step.args[:3]
            counts = queries.shape[1], len(set(map(tuple, values[0, :, -1].tolist())))
            before = reach(attempt.tape.makers(values), "parents", lambda s: s.kind == "plain")
            yield from ((main_slot(tree, s), counts) for s in before if s.projection)


def _look_into(tree: Tree, attempt: Attempt, down: Operation, facts: Observations) -> None:
    slot, last = main_slot(tree, down), projection_of(down)
    try:
        found = wiring_into(attempt.tape, down)
    except (RuntimeError, IndexError, ValueError, TypeError):
        facts.puzzles[slot] = Puzzle("what leads to it could not be run again")
        return
    found = found or _unrecognised(down)
    if found is None:
        return
    first = projection_of(found.ups[0])
    seen = _sighting(tree, attempt, down, found) if isinstance(found, Circuit) else found
    if isinstance(seen, Oddity):
        if last.d_out in _starts(found.ups[0]) and (
            last.d_in != last.d_out or tree.slots[slot].size > last.d_in**2
        ):
            facts.puzzles[slot] = Puzzle(seen.reason, seen.mixes_tokens, last.d_in > last.d_out)
        return
    is_linear = not seen.unit.gated and seen.unit.activation == "identity"
    # A low-rank pair, or one that attention's heads enter group by group.
    if is_linear and (last.d_in <= last.d_out or first.d_out < last.d_in):
        return
    if not is_linear and _is_factorised(found.ups[0], down):
        facts.puzzles[slot] = Puzzle("a projection of it is a low-rank pair", widens=True)
    elif seen.unit.d_out is None:
        facts.units[slot] = seen
        facts.explained |= {slot + at: True for at in (0, *seen.ups)}
    elif last.d_in > last.d_out and not is_linear:
        returns = last.d_out == attempt.tape.steps[0].outputs[0].shape[-1]
        if returns or first.d_in < last.d_out:
            reason = f"it takes {first.d_in} features and gives {last.d_out}"
            facts.puzzles[slot] = Puzzle(reason, widens=returns)


def _is_factorised(up: Operation, down: Operation) -> bool:
    """With the matrices just before and after them, these two would be an FFN's."""
    after = reach(down.children, "children", _shifts)
    widths = _starts(up).intersection(s.projection.d_out for s in after if s.projection)
    # An adapter's pair stands beside a whole down projection.
    beside = reach(up.children, "children", lambda step: step.kind == "plain")
    widths -= {s.projection.d_out for s in beside if s.projection}
    return any(d_model < projection_of(down).d_in for d_model in widths)


def _starts(up: Operation) -> set[int]:
    """Return the width that it takes, alone or as the second of a low-rank pair."""
    before = reach(up.parents, "parents", _shifts)
    return {step.projection.d_in for step in (up, *before) if step.projection}


def _shifts(step: Operation) -> bool:
    """It passes its values on, at most with a bias."""
    constants = sum(parent.kind != "constant" for parent in step.parents) == 1
    return is_view(step) or (step.name == "add" and constants)


def _unrecognised(down: Operation) -> Oddity | None:
    """A projection and its way back, with nothing between them that is known to mix tokens."""
    last = projection_of(down)
    before = reach(last.makers, "parents", lambda s: s.kind not in ("projection", "mixing"))
    mixing = (s for s in before if s.kind == "mixing" or s.name == "convolution")
    if any(step.outputs[0].is_floating_point() for step in mixing):
        return None
    sizes = ((step, step.projection) for step in before if step.projection)
    ups = tuple(s for s, up in sizes if last.d_out in _starts(s) and up.d_out >= last.d_in)
    return Oddity(ups, "it is no function of single channels") if ups else None


def _sighting(
    tree: Tree, attempt: Attempt, down: Operation, wiring: Circuit
) -> Recognised | Oddity:
    slot, last, unit = main_slot(tree, down), projection_of(down), wiring.unit
    ups = list(dict.fromkeys(s for up in wiring.ups for s in sorted(projection_of(up).slots)))
    held = 1 + sum(slot in projection_of(up).slots for up in wiring.ups)
    copies, rest = divmod(tree.slots[slot].size, held * last.d_in * last.d_out)
    unused = None if attempt.failure else _unused(tree, attempt, down, wiring, ups)
    stored = sum(tree.slots[s].size for s in {*ups, ups[0] if unused is None else unused})
    needed = copies * len(wiring.ups) * (unit.d_model or 0) * (unit.d_ff or 0)
    stored -= (slot in ups) * copies * last.d_in * last.d_out
    if rest or stored < needed or (copies > 1 and stored % needed):
        return Oddity(wiring.ups, "its projections share weights, or use only some of them")
    if any(
        (up.slots, up.start) == (last.slots, last.start) for up in map(projection_of, wiring.ups)
    ):
        return Oddity(wiring.ups, "one matrix is its way in and its way out")
    return Recognised(
        unit,
        tuple(up - slot for up in ups),
        copies,
        wiring.joint,
        wiring.order,
        wiring.guessed,
        None if unused is None else unused - slot,
    )


def _unused(
    tree: Tree, attempt: Attempt, down: Operation, wiring: Circuit, ups: list[int]
) -> int | None:
    """Find a lone matrix of the unit's own shape, or half of a fused one, that has no effect."""
    slot, up = main_slot(tree, down), wiring.ups[0]
    useful = reach(attempt.results, "parents", lambda _: True)
    if down not in useful:
        return None
    used = attempt.tape.used.union(*(s.projection.slots for s in useful if s.projection))
    kept = {id(tree.slots[s].tensor) for s in used}
    shapes = tree.slots[ups[0]].shape, tree.slots[slot].shape
    owner = tree.owner(slot, *ups)
    idle = [
        number
        for number in owner.slots
        if (other := tree.slots[number]).shape in shapes
        and id(other.tensor) not in kept
        and owner in (other.node, other.node.parent)
    ]
    if len(idle) == 1 and (wiring.unit.d_ff != wiring.unit.d_model or owner.matrices == 3):
        return idle[0]
    if not wiring.unit.gated and projection_of(up).d_out == 2 * (wiring.unit.d_ff or 0):
        after = reach(up.children, "children", lambda step: step.kind == "plain")
        if all(step is down or step.kind == "plain" for step in after) and owner.matrices == 2:
            return ups[0]
    return None


def _serves_a_mixer(step: Operation) -> bool:
    """It feeds attention or the like, or is fed by it. A split into heads is sign enough."""
    before = reach(step.parents, "parents", is_view)
    after = reach(step.children, "children", is_view)
    width = projection_of(step).d_out
    shapes = (t.shape for later in after if is_view(later) for t in later.outputs)
    in_heads = any(len(s) > 2 and s[-1] * s[-2] == width and min(s[-2:]) > 2 for s in shapes)
    onward = reach(step.children, "children", lambda s: s.kind == "plain" and s.name != "add")
    if any(s.name == "convolution" and s.outputs[0].ndim == 3 for s in onward):
        return True
    return in_heads or any(s.kind == "mixing" and s.name != "skipped" for s in before + after)


def _follow_results(
    tree: Tree, attempt: Attempt, steps: list[Operation], known: Observations, facts: Observations
) -> None:
    undecided = set()
    for down in steps:
        slot = main_slot(tree, down)
        sighting = facts.units.get(slot) or known.units.get(slot)
        if not is_down(down, sighting) or sighting is None:
            continue
        if slot in known.fates or slot in known.choices or slot in facts.fates:
            continue
        if function := next(_activations_after(attempt, down), None):
            facts.activated[slot] = function
        if fate := _fate(attempt, down, sighting, function):
            facts.fates[slot] = fate
        else:
            undecided.add(slot)
    fates = (known.fates.get(s) or facts.fates.get(s) for s in facts.ran)
    if not attempt.failure and "joins" in fates:
        for slot in undecided:
            facts.fates.setdefault(slot, "aside")


def _activations_after(attempt: Attempt, down: Operation) -> Iterator[str]:
    return (s.name for s in reach(down.children, "children", _shifts) if s.name in NONLINEAR)


def _fate(
    attempt: Attempt, down: Operation, sighting: Recognised, activation: str | None
) -> Fate | None:
    d_model, d_ff = sighting.unit.d_model or 0, sighting.unit.d_ff or 0

    def carries_stream(step: Operation) -> bool:
        fits = any(t.is_floating_point() and d_model in t.shape for t in step.outputs)
        return fits and step.kind != "constant"

    def passes(step: Operation) -> bool:
        return not step.projection and carries_stream(step)

    hidden = reach(down.parents, "parents", lambda step: step.kind == "plain")
    ups = [step for step in hidden if step.projection and step.projection.d_in == d_model]
    entries = [parent for up in ups for parent in up.parents]
    pooled = any(s.name == "mean" for s in reach(entries, "parents", is_view))
    if d_ff < d_model and (activation or pooled):
        return "aside"  # Squeeze and excite.
    after = set(reach([down], "children", lambda step: step is down or not step.projection))
    before = list(filter(carries_stream, reach(entries, "parents", passes)))
    onward = reach(before, "children", lambda s: s not in after and (s in before or passes(s)))
    stream = {step for step in onward if step in before or passes(step)} - after
    for step in after:
        adds = step.name.startswith(("add", "index_add", "scatter_add", "lerp"))
        if adds and not step.projection and stream.intersection(step.parents):
            return "joins"
    returned = any(not step.projection or step is down for step in after & set(attempt.results))
    return None if attempt.failure or returned or not attempt.results else "aside"
