"""The sizes that flags give, and the model that they describe when there is no config."""

from math import lcm

from msgspec import Struct
from msgspec.structs import replace

from glucli.errors import UsageError, require_between
from glucli.ffn.constraints import Constraints
from glucli.ffn.deployment import WidthRules
from glucli.ffn.model import Block, Model, Stack, Unit
from glucli.limits import MAX_EXPERTS, MAX_LAYERS, MAX_WIDTH


class GivenSizes(Struct, frozen=True):
    """None means that no flag gave it."""

    d_ff: int | None = None
    multiple_of: int | None = None
    layers: int | None = None
    experts: int | None = None
    top_k: int | None = None
    shared_experts: int | None = None
    dense_layers: int | None = None

    def __post_init__(self) -> None:
        require_between(1, MAX_WIDTH, d_ff=self.d_ff, multiple_of=self.multiple_of)
        require_between(1, MAX_LAYERS, layers=self.layers)
        require_between(0, (self.layers or MAX_LAYERS) - 1, dense_layers=self.dense_layers)
        require_between(1, MAX_EXPERTS, experts=self.experts)
        require_between(1, self.experts or MAX_EXPERTS, top_k=self.top_k)
        require_between(0, MAX_EXPERTS, shared_experts=self.shared_experts)

    def sets_a_size(self) -> bool:
        return replace(self, multiple_of=None) != GivenSizes()

    def needs_experts(self) -> str | None:
        """Return the first given flag that only a mixture has."""
        names = ("top_k", "shared_experts", "dense_layers", "experts")
        return next((f"--{n.replace('_', '-')}" for n in names if getattr(self, n)), None)

    @property
    def routed(self) -> bool:
        return (self.experts or 1) > 1

    @property
    def running(self) -> int:
        """The experts that run for one token, shared ones included."""
        return (self.top_k or 1) + (self.shared_experts or 0)


def completed(given: GivenSizes, constraints: Constraints) -> GivenSizes:
    """Check the flags of a model described from nothing. Top-k is 2 unless given."""
    if given.experts is None:
        if flag := given.needs_experts():
            raise UsageError(f"{flag} needs --experts")
        return given
    if not given.routed and (given.shared_experts or given.dense_layers):
        raise UsageError("--shared-experts and --dense-layers need at least two --experts")
    if given.dense_layers and not given.layers:
        raise UsageError("--dense-layers needs --layers")
    for target in constraints.targets:
        if given.experts % (holders := constraints.expert_holders(target)):
            flag = "--ep" if holders == target.ep else "--tp"
            raise UsageError(f"{flag} {holders} does not divide {given.experts} experts")
    return replace(given, top_k=given.top_k or min(2, given.experts))


def rules_for(block: Block, constraints: Constraints) -> list[WidthRules]:
    unit, routed = block.unit, block.role == "routed"
    return constraints.rules(unit.d_model or 0, routed=routed, gated=bool(unit.gated))


def shared_step(d_model: int, gated: bool, count: int, constraints: Constraints) -> int:
    """Shared experts are one network of their summed width, which is split as a dense one is."""
    return lcm(constraints.rules(d_model, routed=False, gated=gated)[0].common_step, count) // count


def width_rules(
    d_model: int, gated: bool, given: GivenSizes, constraints: Constraints
) -> list[WidthRules]:
    rules = constraints.rules(d_model, routed=given.routed, gated=gated)
    if not given.shared_experts:
        return rules
    step = shared_step(d_model, gated, given.shared_experts, constraints)
    return [replace(fit, common_step=lcm(fit.common_step, step)) for fit in rules]


def described_model(unit: Unit, given: GivenSizes, constraints: Constraints) -> Model:
    """Leading dense layers are as wide as the experts that run, as in released mixtures."""
    layers, dense, d_ff = tuple(range(given.layers or 1)), given.dense_layers or 0, unit.d_ff or 0
    if not given.routed:
        return dense_model(unit, len(layers))
    blocks = [Block(unit, layers[dense:], "routed", given.experts, given.top_k)]
    if given.shared_experts:
        shared = replace(unit, d_ff=given.shared_experts * d_ff)
        blocks.append(Block(shared, layers[dense:], "shared"))
    if dense:
        fit = rules_for(Block(unit, None), constraints)[0]
        width = fit.nearest(given.running * d_ff, gated=bool(unit.gated))[0]
        blocks.append(Block(replace(unit, d_ff=width), layers[:dense]))
    return Model((Stack("text", "text", tuple(blocks)),))


def dense_model(unit: Unit, layers: int) -> Model:
    return Model((Stack("text", "text", (Block(unit, tuple(range(layers))),)),))


def main_blocks(model: Model) -> list[tuple[Stack, Block]]:
    """Return those that a token passes. Vision and audio towers beside them are left alone."""
    return [(stack, block) for stack, block in model.blocks() if stack.kind == model.stacks[0].kind]


class MainFfn(Struct, frozen=True):
    """The block that `size` speaks of: the routed experts, or else the largest."""

    stack: Stack
    block: Block

    @property
    def routed(self) -> bool:
        return self.block.role == "routed"

    @property
    def d_model(self) -> int:
        return self.block.unit.d_model or 0

    @property
    def d_ff(self) -> int:
        return self.block.unit.d_ff or 0

    @property
    def shared_width(self) -> int:
        layer = min(self.block.layers or [0])
        beside = (b for b in self.stack.blocks if b.role == "shared" and layer in (b.layers or ()))
        return sum((block.unit.d_ff or 0) * (block.per_layer or 0) for block in beside)

    @property
    def active_width(self) -> int:
        return self.d_ff * (self.block.top_k or 1) + self.shared_width

    @property
    def dense_layers(self) -> int:
        routed = {n for b in self.stack.blocks if b.role == "routed" for n in b.layers or ()}
        return len(self.stack.layers - routed) if self.routed else 0


def main_ffn(model: Model) -> MainFfn:
    blocks = main_blocks(model)
    return MainFfn(*max(blocks, key=lambda pair: (pair[1].role == "routed", pair[1].params or 0)))
