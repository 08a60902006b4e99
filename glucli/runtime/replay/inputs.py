"""From what the reference's norm gave its FFN, to what the candidate's norm would give."""

import torch
from torch import Tensor

from glucli.results.places import Place
from glucli.runtime.replay.ffn import CannotRunError, StoredFfn
from glucli.weights.compare.norms import Surroundings
from glucli.weights.compare.record import UnitComparison
from glucli.weights.compare.vectors import read_flat


def candidate_inputs(reference: StoredFfn, candidate: StoredFfn, x: Tensor) -> list[Tensor]:
    """There are several where some norms changed, and it is not known which feeds the FFN."""
    sides = reference, candidate
    units = [side.units[0] for side in sides]
    if not all(unit.norm for unit in units):
        around = Surroundings(UnitComparison(Place.of(units[0])), units, [s.around for s in sides])
        return [x, *(x / torch.tensor(fold.factors).to(x) for fold in around.folds())]
    (old, old_bias), (new, new_bias) = (_affine(side, x) for side in sides)
    if ((old == 0) & (new != 0)).any():
        raise CannotRunError("reads inputs that the reference's norm sets to zero")
    factors = torch.where(old == new, 1, new / old)
    return [x * factors + (new_bias - old_bias * factors)]


def _affine(ffn: StoredFfn, like: Tensor) -> tuple[Tensor, Tensor]:
    norm, index = ffn.units[0].norm, ffn.around.index
    assert norm
    weight = torch.tensor(read_flat(index, norm.weight, float(norm.plus_one)).used).to(like)
    bias = torch.tensor(read_flat(index, norm.bias).array) if norm.bias else torch.zeros(1)
    return weight, bias.to(like)
