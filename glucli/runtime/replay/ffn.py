"""One layer's FFN, lone or a mixture, computed from a checkpoint a unit at a time."""

import torch
from msgspec import Struct, structs
from torch import Tensor
from torch.nn import functional

from glucli.ffn.model import Block
from glucli.ffn.traits import Traits
from glucli.nn import ACTIVATIONS
from glucli.reading.stored import StoredUnit
from glucli.runtime.networks import TrainedWeights, load_bias, load_matrix, network_of
from glucli.runtime.replay.routing import SCORINGS, expert_weights
from glucli.weights.compare.neighbours import Neighbours
from glucli.weights.compare.vectors import read_flat

_SHARED_GATES = ("shared_expert_gate.weight", "ffn_gate_inp_shexp.weight")
_DIVISORS = "act.scales"


class CannotRunError(Exception):
    """Its text says why a layer's output can't be computed."""


class StoredFfn(Struct, frozen=True):
    units: list[StoredUnit]
    """A routed one first, if there is any."""
    block: Block
    """Of the first unit. It gives the activation and the routing."""
    around: Neighbours
    traits: Traits

    def filled_from(self, other: "StoredFfn") -> "StoredFfn":
        """Take the settings that this side leaves unknown from the other."""
        own, theirs = self.block, other.block
        known = {k: v for k, v in structs.asdict(own.routing).items() if v is not None}
        block = structs.replace(
            own,
            unit=own.unit if own.unit.activation else theirs.unit,
            top_k=own.top_k or theirs.top_k,
            routing=structs.replace(theirs.routing, **known),
        )
        return structs.replace(self, block=block)

    def __call__(self, x: Tensor) -> Tensor:
        if self.units[0].role != "routed":
            return self._unit(self.units[0], x)
        weights, y = self.routed(x), torch.zeros_like(x)
        for unit in self.units:
            if unit.role != "routed":
                gate = self._beside(_SHARED_GATES, x)
                y += self._unit(unit, x) * (1 if gate is None else (x @ gate).sigmoid()[:, None])
            elif len(rows := weights[:, unit.number].nonzero()[:, 0]):
                weight = weights[rows, unit.number, None]
                before, after = (weight, 1) if self.traits.weighs_inputs else (1, weight)
                y[rows] += self._unit(unit, x[rows] * before) * after
        return y

    def routed(self, x: Tensor) -> Tensor:
        """Return each expert's weight for each token."""
        router, routing, top_k = self.units[0].router, self.block.routing, self.block.top_k
        if router is None:
            raise CannotRunError("has no router that glu knows")
        if routing.scoring not in SCORINGS or not top_k:
            raise CannotRunError("routes in a way that glu can't compute")
        count, index = router.logits.shape[0], self.around.index
        numbers = [unit.number for unit in self.units if unit.role == "routed"]
        bias = None
        if router.selection_bias and routing.selection_bias is not False:
            bias = torch.tensor(read_flat(index, router.selection_bias).array).to(x)
        fits = top_k <= count and count % (routing.groups or 1) == 0
        if not fits or numbers != list(range(count)) or (bias is not None and len(bias) != count):
            raise CannotRunError("has a router that doesn't fit its experts")
        offset = load_bias(index, router.logits)
        matrix = load_matrix(index, router.logits).to(x)
        logits = functional.linear(x, matrix, None if offset is None else offset.to(x))
        group_best = 1 if self.traits.groups_scored_by_best else 2
        return expert_weights(logits, bias, routing, top_k, group_best)

    def _unit(self, stored: StoredUnit, x: Tensor) -> Tensor:
        named = stored.unit if stored.unit.activation else self.block.unit
        if named.activation not in ACTIVATIONS:
            raise CannotRunError("has an activation that glu can't compute")
        unit = structs.replace(stored.unit, activation=named.activation, constants=named.constants)
        network = network_of(unit, TrainedWeights(self.around.index, stored)).to(x.device)
        divisors = self._beside((_DIVISORS,), x)  # AWQ's, for an activation that is not linear.
        if divisors is not None and len(divisors) == unit.d_ff:
            network.down.register_forward_pre_hook(lambda _, args: args[0] / divisors)
        y: Tensor = network(x)
        return y

    def _beside(self, ends: tuple[str, ...], like: Tensor) -> Tensor | None:
        name = next((name for name in self.around.others.values() if name.endswith(ends)), None)
        return torch.tensor(read_flat(self.around.index, name).array).to(like) if name else None
