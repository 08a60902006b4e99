"""The model that `glu size` goes on to cost, and how a model's width alone leads to one."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from glucli.api.size_costs import Costing
from glucli.api.size_shapes import GivenSizes, completed, described_model, main_ffn, width_rules
from glucli.configs.frameworks.registry import framework_named, unusual_roundings
from glucli.configs.frameworks.writing import Extras
from glucli.errors import UsageError
from glucli.ffn.choosing import Choice, choose_expert_width, choose_width, examine_width
from glucli.ffn.constraints import Constraints
from glucli.ffn.designing import Budget
from glucli.ffn.model import ALL_BIASES, NO_BIASES, Model, Unit
from glucli.ffn.sizing import LLAMA_ROUNDING
from glucli.ffn.variants import Variant
from glucli.results.size import ModelDesign
from glucli.settings.resolved import Settings

if TYPE_CHECKING:
    from glucli.api.drafts import Draft


class Snippet(Struct, frozen=True):
    """Lines for one framework, or why there are none."""

    title: str
    lines: list[str] = []
    note: str | None = None
    refusal: str | None = None


class Sizing(Struct, frozen=True):
    model: Model
    constraints: Constraints
    choice: Choice
    given: bool
    """The width was asked about, and not worked out."""
    pasted: Snippet
    framework: str = "transformers"
    layers_given: bool = True
    draft: "Draft | None" = None
    """The config that builds `model`. What follows is known only with one."""
    ported: Snippet | None = None
    """The same model for a framework other than the config's."""
    total: int | None = None
    dtype: str | None = None
    budget: Budget | None = None
    designs: Sequence[Callable[[Costing], ModelDesign]] = ()
    """The config as it is, and then each design, to be costed."""
    obstacles: Sequence[str] = ()


def start_from_width(
    d_model: int,
    variant: Variant,
    bias: bool,
    given: GivenSizes,
    framework: str | None,
    settings: Settings,
) -> Sizing:
    constraints = Constraints.of(settings.targets, origin=framework)
    given = completed(given, constraints)
    rules, gated = width_rules(d_model, variant.gated, given, constraints), variant.gated
    if given.d_ff:
        choice = examine_width(rules, gated, given.d_ff, unusual_roundings())
    elif given.routed:
        choice = choose_expert_width(rules, gated, given.running, given.multiple_of)
    else:
        rounding = framework_named(framework).rounding if framework else LLAMA_ROUNDING
        choice = choose_width(rules, gated, rounding, given.multiple_of)
    shared = (given.shared_experts or 0) * choice.d_ff
    objections = islice(constraints.objections(d_model, shared), 1)
    choice.cautions.extend(of_shared := [f"the shared width {each}" for each in objections])
    unit = Unit(gated, variant.activation, d_model, choice.d_ff, ALL_BIASES if bias else NO_BIASES)
    advised = described_model(replace(unit, d_ff=choice.recommended), given, constraints)
    name, layers_given = framework or "transformers", given.layers is not None
    pasted = snippet(name, advised, layers_given)
    if pasted.refusal and framework:  # The figures stand even where no config can express them.
        choice.cautions.append(pasted.refusal)
    model = described_model(unit, given, constraints)
    start = Sizing(model, constraints, choice, bool(given.d_ff), pasted, name, layers_given)
    experts = given.experts if given.routed else None
    refusals = constraints.objections(d_model, choice.d_ff, experts=experts)
    return replace(start, obstacles=[*islice(refusals, 1), *of_shared])


def snippet(framework: str, model: Model, with_layers: bool) -> Snippet:
    writer, main = framework_named(framework), main_ffn(model)
    layers = len(main.stack.layers) if with_layers else None
    experts = main.block.per_layer if main.routed else None
    dense = (b.unit.d_ff for b in main.stack.blocks if main.routed and b.role == "dense")
    if main.shared_width % main.d_ff or min(main.block.layers or [0]) != main.dense_layers:
        return Snippet(writer.rounding.title, refusal="glu writes no lines for this layout")
    extras = Extras(main.shared_width // main.d_ff, main.dense_layers, next(dense, None))
    try:
        design = writer.design(main.block.unit, layers, experts, main.block.top_k, extras)
        return Snippet(writer.rounding.title, writer.write(design), writer.host(design))
    except UsageError as limit:
        return Snippet(writer.rounding.title, refusal=str(limit))
