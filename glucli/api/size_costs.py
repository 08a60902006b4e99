"""What a model's FFNs cost to store, to run and to train, under the user's flags."""

from collections.abc import Mapping

from msgspec import Struct, structs

from glucli.api.size_shapes import dense_model, main_blocks, main_ffn
from glucli.ffn import costs
from glucli.ffn.devices import Hardware
from glucli.ffn.dtypes import bytes_of
from glucli.ffn.memory import DeviceBytes, Parallelism, TrainingStep, fullest_device, other_state
from glucli.ffn.model import Block, Model, Stack
from glucli.ffn.targets import Target
from glucli.ffn.variants import VARIANTS
from glucli.results.size import Memory, Option, Quantized, Training
from glucli.wording import listed


class Costing(Struct, frozen=True):
    """What the compared networks have in common. All their sizes must be known."""

    step: TrainingStep
    parallelisms: tuple[Parallelism, ...]
    targets: tuple[Target, ...]
    bandwidth: float | None

    def fullest(self, model: Model) -> tuple[Parallelism, Training]:
        """Every target must hold, so the one that counts is the one that fills a device most."""
        each = ((p, fullest_device(model, self.step, p)) for p in self.parallelisms)
        parallelism, held = max(each, key=lambda pair: pair[1].total)
        return parallelism, _training(held)

    def option(self, model: Model) -> Option:
        unit, passed = main_ffn(model).block.unit, main_blocks(model)
        schemes = {target.quant: target.group_size for target in self.targets if target.quant}
        quantized = [
            Quantized(quant, *self._stored(model, quant, group)) for quant, group in schemes.items()
        ]
        size, decoding = self._stored(model, *next(iter(schemes.items()), (None, None)))
        active = sum(block.active_params or 0 for _, block in passed)
        return Option(
            variant=unit.variant.name if unit.variant else unit.title,
            title=unit.title,
            matrices=len(unit.shapes or ()),
            d_ff=unit.d_ff or 0,
            params=model.params or 0,
            active_params=model.active_params or 0,
            bytes=size,
            flops=sum(
                costs.forward_flops(b.unit, _runs(b) * (b.depth or 0)) or 0 for _, b in passed
            ),
            change=active / (at_4d(model, plain=True).params or 1) - 1,
            training=_training(fullest_device(model, self.step, Parallelism())),
            decode_seconds=decoding,
            per_device=self.fullest(model)[1],
            quantized=quantized,
        )

    def _stored(
        self, model: Model, quant: str | None, group: int | None
    ) -> tuple[int, float | None]:
        """Return the bytes, and the time that one device takes to read those that a token runs."""

        def one_in_each_layer(stack: Stack, block: Block) -> int:
            unit, layers, depth = block.unit, block.layers or (), max(stack.layers) + 1
            if quant:
                return sum(costs.quantized_bytes(unit, quant, group, n, depth) for n in layers)
            return len(layers) * bytes_of(unit.params or 0, self.step.dtype)

        stored = sum(one_in_each_layer(s, b) * (b.per_layer or 0) for s, b in model.blocks())
        read = sum(one_in_each_layer(s, b) * _runs(b) for s, b in main_blocks(model))
        return stored, costs.decode_seconds(read, self.bandwidth) if self.bandwidth else None

    def memory(
        self,
        model: Model,
        total: int | None,
        device: Hardware | None,
        defaults: str | None,
        unsettled: Mapping[str, str],
    ) -> Memory:
        """`unsettled` has the settings that a trainer's file leaves open, each with its key."""
        parallelism, held = self.fullest(model)
        rest = None
        if total is not None:
            rest = _training(other_state(total - (model.params or 0), self.step, parallelism))
        counted = held.total + (rest.total if rest else 0)
        room = device.capacity - counted if device else None
        return Memory(
            kernel="fused" if self.step.fused else "eager",
            recompute=self.step.recompute,
            defaults=defaults,
            rest=rest,
            device=device.name if device else None,
            capacity=device.capacity if device else None,
            room=room,
            condition=self._condition(-room, held, rest, unsettled) if room and room < 0 else None,
        )

    def _condition(
        self, excess: int, held: Training, rest: Training | None, unsettled: Mapping[str, str]
    ) -> str | None:
        saved, gradients = held.activations or 0, held.gradients + (rest.gradients if rest else 0)
        decisive = (f for f in unsettled if excess <= saved or f not in ("recompute", "tokens"))
        if settings := [unsettled[f] if f == "other" else f"--{f}" for f in decisive]:
            return f"unless {listed(settings, 'or')} makes room"
        if self.step.habits.recomputes_some and not self.step.recompute and excess <= saved:
            return "if selective checkpointing is off"
        # Without accumulation, gradients appear only as saved activations are freed.
        if excess <= min(gradients, saved):
            return "if gradients are kept between microbatches"
        return None


def at_4d(model: Model, *, plain: bool) -> Model:
    """Return the textbook network of a model's depth: 4d wide, and if `plain` without a gate."""
    unit = main_ffn(model).block.unit
    if plain and unit.gated:
        unit = structs.replace(
            unit, gated=False, activation=VARIANTS["gelu"].activation, constants=()
        )
    return dense_model(structs.replace(unit, d_ff=4 * (unit.d_model or 0)), _depth(model))


def of_equal_compute(model: Model) -> Model:
    main = main_ffn(model)
    return dense_model(structs.replace(main.block.unit, d_ff=main.active_width), _depth(model))


def _depth(model: Model) -> int:
    return sum({stack.name: len(stack.layers) for stack, _ in main_blocks(model)}.values())


def _runs(block: Block) -> int:
    """Count the units that one token runs in one layer."""
    return ((block.top_k if block.role == "routed" else block.per_layer) or 0) * block.uses


def _training(held: DeviceBytes) -> Training:
    return Training(**structs.asdict(held), total=held.total)
