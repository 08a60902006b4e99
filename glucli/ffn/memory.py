"""What one device holds in a training step. docs/figures.md derives each rule."""

from collections import Counter
from math import ceil, lcm

from msgspec import Struct, structs

from glucli.errors import UsageError
from glucli.ffn.costs import compute_dtype, saved_hidden_values
from glucli.ffn.dtypes import BITS
from glucli.ffn.model import Block, Model, Unit
from glucli.ffn.targets import Target


class Optimizer(Struct, frozen=True):
    moments: float
    """Full-precision values that it keeps for each parameter."""
    factored: bool = False
    """It keeps a value for each row and each column of a matrix."""


OPTIMIZERS = {
    "adamw": Optimizer(2),
    "adamw-8bit": Optimizer((2 + 8 / 256) / 4),  # Two bytes, and two scales for a block of 256.
    "muon": Optimizer(1),
    "adafactor": Optimizer(0, factored=True),
    "momentum": Optimizer(1),
    "sgd": Optimizer(0),
}


class Habits(Struct, frozen=True):
    """What a trainer does unless told otherwise."""

    zero: int = 0
    fused: bool = False
    float32_gradients: bool = False
    """Beside bfloat16 weights."""
    float32_weights: bool = False
    """It casts them for each use, and so needs no master copy."""
    cuts_experts: bool = False
    """Tensor parallelism cuts routed experts beside expert parallelism too, and every rank
    that holds a piece gets all of that expert's tokens."""
    gathers_input: bool = False
    """Under tensor parallelism a dense FFN keeps its whole input, and not one rank's share."""
    recomputes_some: bool = False
    """It checkpoints selectively, and so keeps fewer activations than are counted."""


HABITS = {
    "megatron": Habits(fused=True, float32_gradients=True, cuts_experts=True),
    "torchtitan": Habits(
        zero=3,
        float32_gradients=True,
        float32_weights=True,
        gathers_input=True,
        recomputes_some=True,
    ),
}


class Setup(Struct, frozen=True):
    """What flags or a trainer's file say about a step. None means that they don't."""

    pp: int | None = None
    zero: int | None = None
    recompute: bool | None = None
    tokens: int | None = None
    optimizer: str | None = None
    zero_group: int | None = None

    def over(self, weaker: "Setup") -> "Setup":
        """A stage that overrides another is over all devices."""
        if self.zero is not None:
            weaker = structs.replace(weaker, zero_group=None)
        pairs = zip(structs.astuple(self), structs.astuple(weaker), strict=True)
        return Setup(*(other if own is None else own for own, other in pairs))


class TrainingStep(Struct, frozen=True):
    """How a training step is computed."""

    dtype: str
    tokens: int
    optimizer: str
    fused: bool = False
    recompute: bool = False
    habits: Habits = Habits()

    @property
    def weights_dtype(self) -> str:
        return "float32" if self.habits.float32_weights and BITS[self.dtype] < 32 else self.dtype

    @property
    def gradients_dtype(self) -> str:
        dtype = compute_dtype(self.weights_dtype)
        return "float32" if self.habits.float32_gradients and dtype == "bfloat16" else dtype


class Parallelism(Struct, frozen=True):
    """How a training step is spread over devices."""

    gpus: int = 1
    tp: int = 1
    ep: int = 1
    expert_tp: int = 1
    """The pieces that each routed expert is cut into."""
    pp: int = 1
    zero: int = 0
    zero_group: int | None = None
    """The most devices that share one copy of what is sharded, if not all of them do."""

    @classmethod
    def of(cls, target: Target, habits: Habits, gpus: int | None, setup: Setup) -> "Parallelism":
        """Without `gpus`, take the fewest that these ranks need."""
        ranks, pp = target.ranks, setup.pp or 1
        zero = habits.zero if setup.zero is None else setup.zero
        expert_tp = ranks.expert_tp if habits.cuts_experts or ranks.ep == 1 else 1
        fewest = lcm(ranks.tp, ranks.ep * expert_tp) * pp
        if gpus and gpus % fewest:
            named = {"tp": ranks.tp, "ep": ranks.ep, "pp": pp}
            split = ", ".join(f"{name} {count}" for name, count in named.items() if count > 1)
            raise UsageError(f"--gpus must be a multiple of {fewest} for {split}, not {gpus}")
        return cls(gpus or fewest, ranks.tp, ranks.ep, expert_tp, pp, zero, setup.zero_group)


class DeviceBytes(Struct, frozen=True):
    weights: int = 0
    gradients: int = 0
    optimizer: int = 0
    activations: int | None = 0
    """None where glu does not know what the activation function keeps."""

    @property
    def total(self) -> int:
        return self.weights + self.gradients + self.optimizer + (self.activations or 0)


def fullest_device(model: Model, step: TrainingStep, spread: Parallelism) -> DeviceBytes:
    """Return the FFNs' bytes on the fullest pipeline stage. Their sizes must be known."""
    # Under 1F1B the first stage has pp microbatches in flight, and the last has one.
    stages = (
        _stage_bytes(held, step, spread, spread.pp - number)
        for number, held in enumerate(_stages(model, spread.pp))
    )
    return max(stages, key=lambda stage: stage.total)


def other_state(params: int, step: TrainingStep, spread: Parallelism) -> DeviceBytes:
    """Return a device's share of parameters outside the FFNs, as if they split evenly."""
    holders = spread.tp * spread.pp
    parts = _state(params / holders, 0, step, spread, spread.gpus // holders)
    return DeviceBytes(*map(ceil, parts))


class _Held(Struct, frozen=True):
    """The layers of one block that lie on one stage."""

    block: Block
    layers: int
    sees_tokens: bool


def _stages(model: Model, pp: int) -> list[list[_Held]]:
    """Deal the main towers' layers out in order. Side towers join the first stage."""
    kind = model.stacks[0].kind
    depths = {s.name: max(s.layers, default=-1) + 1 for s in model.stacks if s.kind == kind}
    depth = sum(depths.values())
    spare = 2 if depth > 1 else 0  # BLOOM gave its embedding and its head a stage each.
    if pp > depth + spare:
        cause = f"pp {pp} is more stages than the model has layers ({depth})"
        raise UsageError(f"{cause}; give a smaller --pp")
    stages: list[list[_Held]] = [[] for _ in range(pp)]
    for stack, block in model.blocks():
        if stack.kind != kind:
            stages[0].append(_Held(block, block.depth or 0, sees_tokens=False))
            continue
        before = sum(list(depths.values())[: list(depths).index(stack.name)])
        numbers = Counter((before + layer) * pp // depth for layer in block.layers or ())
        for number, layers in numbers.items():
            stages[number].append(_Held(block, layers, sees_tokens=True))
    return stages


def _stage_bytes(
    stage: list[_Held], step: TrainingStep, spread: Parallelism, microbatches: int
) -> DeviceBytes:
    states = [
        [held.layers * part for part in _layer_state(held.block, step, spread)] for held in stage
    ]
    weights, gradients, optimizer = (ceil(sum(state[i] for state in states)) for i in range(3))
    values = 0.0
    for held in stage:
        saved = _layer_values(held.block, step, spread) if held.sees_tokens else 0
        if saved is None:
            return DeviceBytes(weights, gradients, optimizer, None)
        values += saved * held.layers * held.block.uses
    saved_bytes = values * step.tokens * microbatches * BITS[compute_dtype(step.dtype)] / 8
    return DeviceBytes(weights, gradients, optimizer, ceil(saved_bytes))


def _layer_state(
    block: Block, step: TrainingStep, spread: Parallelism
) -> tuple[float, float, float]:
    holders, pieces = (spread.ep, spread.expert_tp) if block.role == "routed" else (1, spread.tp)
    units = ceil((block.per_layer or 0) / holders)
    piece = structs.replace(block.unit, d_ff=ceil((block.unit.d_ff or 0) / pieces))
    replicas = spread.gpus // (holders * pieces * spread.pp)
    return _state(units * (piece.params or 0), units * _factors(piece), step, spread, replicas)


def _factors(unit: Unit) -> int:
    """Count Adafactor's values: the rows and columns of each matrix, and each bias whole."""
    edges = sum(rows + columns for rows, columns in (unit.shapes or {}).values())
    return edges + (unit.params or 0) - (unit.weights or 0)


def _state(
    params: float, factors: int, step: TrainingStep, spread: Parallelism, replicas: int
) -> tuple[float, float, float]:
    """Return the bytes of weights, gradients and optimizer. Each ZeRO stage shards one more."""
    zero, replicas = spread.zero, min(replicas, spread.zero_group or replicas)
    optimizer, weight_bits = OPTIMIZERS[step.optimizer], BITS[step.weights_dtype]
    master = params if weight_bits < 32 else 0
    values = master + optimizer.moments * params + optimizer.factored * factors
    return (
        params * weight_bits / 8 / (replicas if zero >= 3 else 1),
        params * BITS[step.gradients_dtype] / 8 / (replicas if zero >= 2 else 1),
        values * max(32, weight_bits) / 8 / (replicas if zero >= 1 else 1),
    )


def _layer_values(block: Block, step: TrainingStep, spread: Parallelism) -> float | None:
    """Count what one rank saves for each token in one layer, under sequence parallelism."""
    d_model, routed = block.unit.d_model or 0, block.role == "routed"
    running = (block.top_k if routed else block.per_layer) or 0
    inputs = {"dense": running, "routed": 1, "shared": 0}[block.role]  # Shared use the router's.
    if step.recompute:
        return inputs * d_model / spread.tp
    named = block.evidence.get("activation")
    hidden = saved_hidden_values(block.unit, step.fused, named.spelling if named else None)
    if hidden is None:
        return None
    if step.habits.gathers_input and not routed:
        inputs *= spread.tp
    copies = running * routed * (spread.expert_tp if step.habits.cuts_experts else 1)
    return ((inputs + copies) * d_model + running * hidden) / spread.tp
