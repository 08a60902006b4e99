"""How far each layer's output moved, between two checkpoints that are fed the same inputs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from msgspec import Struct, structs
from torch import Tensor

from glucli.errors import InputError
from glucli.ffn.traits import Traits, traits_of
from glucli.progress import Progress
from glucli.reading.reading import Reading
from glucli.reading.stored import StoredUnit, projections_of
from glucli.results.places import Place, grouped
from glucli.runtime.replay.ffn import CannotRunError, StoredFfn
from glucli.runtime.replay.inputs import candidate_inputs
from glucli.runtime.replay.recording import Recording, by_ffn
from glucli.runtime.replay.routing import same_experts
from glucli.weights.compare.measure import relative_error
from glucli.weights.compare.neighbours import LayerNames
from glucli.weights.compare.pairing import LayerPair, pair_banks
from glucli.weights.compare.rounding import tolerance
from glucli.weights.compare.settings import RunSettings
from glucli.weights.engine import Engine, squarable
from glucli.weights.values import UndecodedError, open_matrix

_REPRODUCED = 1e-3


class Replayed(Struct, frozen=True):
    """What became of a layer's output. The errors are NaN if the candidate's is not finite."""

    error: float
    token_error: float
    """The median token's."""
    steady_error: float
    """Over the tokens that go to the same experts on both sides."""
    storage: float
    """The weight error that the two formats allow."""
    idle_experts: float
    """The share of them that no token reached."""


class _Checkpoint:
    def __init__(self, reading: Reading, units: list[StoredUnit], traits: Traits) -> None:
        assert reading.weights
        self._names = LayerNames(reading.weights.index, units)
        self._settings, self._traits = RunSettings(reading), traits

    def ffns(self, units: list[StoredUnit]) -> dict[tuple[str, int | None], StoredFfn]:
        return {
            (place.role, place.number): StoredFfn(
                own, self._settings.block(own[0]), self._names.around(own[0]), self._traits
            )
            for place, own in by_ffn(sorted(units, key=lambda u: u.role != "routed")).items()
        }


def replay(
    readings: tuple[Reading, Reading],
    recordings: Mapping[Place, Recording],
    engine: Engine,
    device: torch.device,
    progress: Progress,
) -> dict[tuple[str, int], Replayed | str]:
    """Map each layer to what became of it, or to the reason why it could not be run."""
    old, new = (reading.weights for reading in readings)
    assert old
    assert new
    banks = pair_banks(engine, old, new).banks
    traits = traits_of(readings[0].family)
    sides = [
        _Checkpoint(r, units, traits) for r, units in zip(readings, _units(banks), strict=True)
    ]
    layers = grouped(banks, lambda bank: (bank.place.stack, bank.place.layer))
    found: dict[tuple[str, int], Replayed | str] = {}
    for layer, own in layers.items():
        progress("Running each layer", len(found), len(layers))
        try:
            with torch.no_grad():
                found[layer] = _layer(sides, own, recordings, device)
        except CannotRunError as error:
            found[layer] = str(error)
    return found


def _units(banks: list[LayerPair]) -> tuple[list[StoredUnit], list[StoredUnit]]:
    before = [unit for bank in banks for unit in bank.reference.values()]
    return before, [other.unit for bank in banks for other in bank.candidate.values()]


def _layer(
    sides: list[_Checkpoint],
    banks: list[LayerPair],
    recordings: Mapping[Place, Recording],
    device: torch.device,
) -> Replayed:
    """A layer with several FFNs is as bad as its worst."""
    before, after = (side.ffns(units) for side, units in zip(sides, _units(banks), strict=True))
    turned = any(other.turned for bank in banks for other in bank.candidate.values())
    if turned or _outline(before) != _outline(after):
        raise CannotRunError("the candidate's FFN doesn't fit in the reference's place")
    found = []
    for key, ffn in before.items():
        place = structs.replace(banks[0].place, role=ffn.units[0].role, number=key[1])
        recording = recordings.get(place, Recording())
        found.append(_compare(ffn, after[key].filled_from(ffn), recording, device))
    return Replayed(*torch.tensor([structs.astuple(each) for each in found]).amax(0).tolist())


def _outline(ffns: Mapping[tuple[str, int | None], StoredFfn]) -> dict[object, object]:
    return {k: {(u.up.shape[1], u.down.shape[0]) for u in ffn.units} for k, ffn in ffns.items()}


def _compare(
    reference: StoredFfn, candidate: StoredFfn, recording: Recording, device: torch.device
) -> Replayed:
    if not recording.samples or not recording.inputs:
        raise CannotRunError("the text was not seen to pass through the reference's FFN")
    x = torch.cat(recording.inputs).to(device, torch.float32)
    with _blaming("reference"):
        y = _reproduced(reference, x, list(recording.samples.values()))
    with _blaming("candidate"):
        inputs = candidate_inputs(reference, candidate, x)
        tried = ((_squares(candidate(each) - y), each) for each in inputs)
        changes, given = min(tried, key=lambda pair: pair[0].sum())
    sizes, steady, idle = _squares(y), torch.ones(len(x), dtype=torch.bool), 0.0
    if reference.units[0].role == "routed":
        chosen = reference.routed(x).cpu()
        steady = same_experts(chosen, candidate.routed(given).cpu())
        idle = float((~chosen.any(0)).float().mean())
    return Replayed(
        relative_error(float(changes.sum()), float(sizes.sum())),
        _median_error(changes, sizes),
        relative_error(float(changes[steady].sum()), float(sizes[steady].sum())),
        _storage(reference, candidate),
        idle,
    )


def _reproduced(reference: StoredFfn, x: Tensor, parts: list[Tensor]) -> Tensor:
    """Run the reference as the candidate will be, and hold that against its own code's output."""
    first = reference.units[0]
    shapes = {(x.shape[1], *part.shape) for part in parts}
    if shapes == {(first.up.shape[1], len(parts[0]), first.down.shape[0])}:
        y, sample = reference(x), torch.stack(parts).sum(0)
        if not y.isfinite().all():
            raise CannotRunError("gives NaN or infinity")
        error = _median_error(_squares(y[: len(sample)] - sample.to(y)), _squares(sample))
        if error <= max(_REPRODUCED, 8 * torch.finfo(sample.dtype).eps):
            return y
    raise CannotRunError("computes more than glu can from its matrices")


@contextmanager
def _blaming(side: str) -> Iterator[None]:
    try:
        yield
    except CannotRunError as error:
        raise CannotRunError(f"the {side}'s FFN {error}") from error
    except UndecodedError as error:
        raise CannotRunError(f"glu can't dequantize the {side}'s FFN") from error
    except InputError as error:
        raise CannotRunError(f"the {side}'s tensors don't fit together") from error


def _squares(y: Tensor) -> Tensor:
    return y.cpu().double().square().sum(-1)


def _median_error(changes: Tensor, sizes: Tensor) -> float:
    return float(torch.where(sizes > 0, changes / sizes, changes.sign()).median().sqrt())


def _storage(*sides: StoredFfn) -> float:
    allowed = []
    for pair in zip(*(projections_of(side.units[0]).values() for side in sides), strict=False):
        grids = (open_matrix(side.around.index, p) for side, p in zip(sides, pair, strict=True))
        samples = [squarable(grid.corner(32, 256)) for grid in grids]
        allowed.append(tolerance(samples, [projection.packing for projection in pair]))
    return max(allowed)
