"""The arms of a fair ablation: other variants with the FFN parameters of the user's own."""

from collections.abc import Iterator
from itertools import islice, product
from math import lcm
from typing import TYPE_CHECKING

from msgspec.structs import replace

from glucli.api.size_shapes import main_ffn, rules_for, shared_step
from glucli.api.size_starts import Sizing, snippet
from glucli.configs.transformers.twins import twin_keys
from glucli.ffn.activations import ACTIVATIONS
from glucli.ffn.constraints import Constraints
from glucli.ffn.deployment import PREFERRED_MULTIPLE
from glucli.ffn.model import ALL_BIASES, Block, Model, Unit
from glucli.ffn.sizing import neighbours
from glucli.ffn.variants import Variant
from glucli.results.size import Match
from glucli.wording import rounded

if TYPE_CHECKING:
    from glucli.api.drafts import BlockAddress, Draft

_ACTIVATION_KEYS = ("hidden_act", "hidden_activation")  # For a file that leaves it to defaults.
_FAIR = 0.005  # How much of the parameters a faster alignment may cost.


def match_for(start: Sizing, variant: Variant, multiple_of: int) -> Match:
    model = _matched_model(start.model, variant, start.constraints, multiple_of)
    main, params = main_ffn(model), model.params or 0
    arm = _arm_draft(start.draft, variant, model) if start.draft else None
    experts = main.block.per_layer if main.routed else None
    cautions = list(
        islice(start.constraints.objections(main.d_model, main.d_ff, experts=experts), 1)
    )
    if variant.gated and not main.routed and main.d_ff == 4 * main.d_model:
        cautions.append("this is 4d, so glu lint will ask whether the width was meant")
    if written := arm or _all_but_the_gate(start, variant, model):
        lines = written.lines()
        if not arm:
            cautions.append(_gate_needs_code(written, variant))
    else:
        pasted = snippet(start.framework, model, start.layers_given and not start.draft)
        lines = pasted.lines
        reasons = filter(None, [_why_no_keys(start, variant), pasted.refusal or pasted.note])
        cautions += filter(None, ["; ".join(reasons)])
    change = params / (start.model.params or 1) - 1
    if abs(change) > 2 * _FAIR:
        cautions.append("no nearer width is aligned and meets the targets")
    changes = arm.named_changes() if arm else None
    sections = written.sections() if written else []
    return Match(
        variant.name, variant.title, main.d_ff, params, change, changes, lines, cautions, sections
    )


def _all_but_the_gate(start: Sizing, variant: Variant, wanted: Model) -> "Draft | None":
    """Write an arm's widths and activation in a config whose class fixes the gating."""
    draft = start.draft
    if draft is None or draft.reading.origin != "transformers":
        return None
    gated = bool(draft.main()[1].unit.gated)
    stacks = (
        replace(s, blocks=tuple(replace(b, unit=replace(b.unit, gated=gated)) for b in s.blocks))
        if s.kind == wanted.stacks[0].kind
        else s
        for s in wanted.stacks
    )
    return _arm_draft(draft, replace(variant, gated=gated), Model(tuple(stacks)))


def _gate_needs_code(half: "Draft", variant: Variant) -> str:
    step, without = (
        ("add a gate to", "plain") if variant.gated else ("remove the gate from", "gated")
    )
    family = half.reading.family or "this model"
    return (
        f"also {step} the FFN's class: no key of {family} does, and these lines alone build "
        f"{without} FFNs of {rounded(half.model.params or 0)} parameters"
    )


def _why_no_keys(start: Sizing, variant: Variant) -> str | None:
    if start.draft is None:
        return None
    block, family = main_ffn(start.model).block, start.draft.reading.family
    if family and block.unit.gated != variant.gated and not block.key_of("gated"):
        structure = "gated" if block.unit.gated else "plain"
        return f"{family} stays {structure} under any keys, so replace its FFN class and no more"
    return f"no value of its keys builds {variant.title}, so replace the FFN's own lines"


def _matched_model(model: Model, variant: Variant, constraints: Constraints, step: int) -> Model:
    """Give every FFN of the main towers this variant, at as near its parameters as can be."""
    main = main_ffn(model)
    shared, odd = divmod(main.shared_width, main.d_ff)
    # Shared experts that are a count of the routed ones stay so, and so constrain their width.
    tied = bool(shared and not odd)
    sharing = shared_step(main.d_model, variant.gated, shared, constraints) if tied else 1
    d_ff = _matched(main.block, variant, constraints, lcm(step, sharing)).unit.d_ff or 0

    def matched(block: Block) -> Block:
        other = _matched(block, variant, constraints, step)
        if block.unit == main.block.unit or (tied and block.role == "shared"):
            width = d_ff * (block.unit.d_ff or 0) // main.d_ff
            return replace(other, unit=replace(other.unit, d_ff=width))
        return other

    kind = model.stacks[0].kind
    return Model(
        tuple(
            replace(stack, blocks=tuple(map(matched, stack.blocks)))
            if stack.kind == kind
            else stack
            for stack in model.stacks
        )
    )


def _matched(block: Block, variant: Variant, constraints: Constraints, step: int) -> Block:
    own = block.unit
    biases = ALL_BIASES if "up" in own.biases and "down" in own.biases else own.biases
    unit = Unit(variant.gated, variant.activation, own.d_model, 0, biases, own.d_out)
    empty, one = (replace(unit, d_ff=d_ff).params or 0 for d_ff in (0, 1))
    ideal = ((own.params or 0) - empty) / (one - empty)
    rules = rules_for(replace(block, unit=unit), constraints)
    working = lcm(step, rules[0].working_step())
    fast = lcm(working, PREFERRED_MULTIPLE)
    d_ff, finer = (min(neighbours(ideal, n), key=lambda w: abs(w - ideal)) for n in (fast, working))
    if abs(d_ff / ideal - 1) > _FAIR or finer == own.d_ff:
        d_ff = finer
    return replace(block, unit=replace(unit, d_ff=d_ff), evidence={})


def _arm_draft(draft: "Draft", variant: Variant, wanted: Model) -> "Draft | None":
    """Write an arm in the config's own keys. Most classes fix the gating, and then none can."""
    kind = variant.gated, variant.activation
    blocks = draft.blocks(wanted)
    arm: Draft | None = draft
    for at, block in draft.blocks().items():

        def is_arm(other: "Draft", at: "BlockAddress" = at) -> bool:
            return (other.value(at, "gated"), other.value(at, "activation")) == kind

        d_ff = blocks[at].unit.d_ff or 0
        arm = arm and arm.with_first(block, "activation", _choices(draft, block, variant), is_arm)
        arm = arm and arm.with_fact(at, "d_ff", d_ff)
    # Setting one width may have moved another.
    return arm if arm and arm.model.params == wanted.params else None


def _choices(draft: "Draft", block: Block, variant: Variant) -> Iterator[dict[str, object]]:
    yield from _spellings(block, variant)
    document = draft.subject.document
    if retyped := twin_keys(document.data if document else {}):
        yield from (retyped | keys for keys in _spellings(block, variant))


def _spellings(block: Block, variant: Variant) -> Iterator[dict[str, object]]:
    """Yield the keys that might name a variant. The config's reader then says which does."""
    known = ACTIVATIONS[variant.activation]
    names = [*known.in_transformers.split(), known.name, *known.elsewhere.split()]
    words = [variant.name, *names, *(f"gated-{name}" for name in names)]
    path, gate = block.key_of("activation"), block.key_of("gated")
    keys = [str(path[-1])] if path else [*block.keys_for("activation", 0)] or _ACTIVATION_KEYS
    for key, word in product(keys, words):
        yield {key: word}
        if gate and gate != path:
            yield {key: word, str(gate[-1]): variant.gated}
