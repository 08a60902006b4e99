"""`forward --expect`: hold another implementation's output against a checkpoint's unit."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from glucli.api.forward_origin import ChosenUnit
from glucli.errors import InputError
from glucli.nn import FeedForward
from glucli.progress import Progress
from glucli.reading.stored import StoredUnit
from glucli.results.forward import Expected
from glucli.results.places import Place, describe_places
from glucli.runtime.forward import ForwardJob
from glucli.runtime.networks import TrainedWeights, network_of
from glucli.runtime.ports.judge import judge_port
from glucli.runtime.token_files import read_tokens
from glucli.wording import plural


def compare_with(
    y_file: Path, x_file: Path, chosen: ChosenUnit, job: ForwardJob, progress: Progress
) -> Expected:
    unit, x, trained = job.unit, job.x, job.weights
    assert x is not None
    assert isinstance(trained, TrainedWeights)
    if trained.unit.caveat and not trained.unit.gate_guessed:
        # A right port would differ from the matrices alone, and a wrong one could match.
        raise InputError(trained.index.name, f"glu can't judge a port of it: {trained.unit.caveat}")
    y = read_tokens(y_file, "y", unit.d_out or x.shape[1])
    if len(y) != len(x):
        raise InputError(y_file, f"y has {plural(len(y), 'token')}, but x has {len(x):,}")
    if not (x.any() and x.isfinite().all()):
        raise InputError(x_file, "x is all zero or not finite, so any port would give the same")

    def others() -> Iterator[tuple[str, FeedForward]]:
        units = list(_neighbours(chosen, trained.unit))
        for done, other in enumerate(units):
            progress("Trying other layers", done, len(units))
            yield (
                describe_places([Place.of(other)]),
                network_of(unit, TrainedWeights(trained.index, other)),
            )

    progress("Comparing", 0, 1)
    return judge_port(network_of(unit, trained), unit.activation, x, y, job.dtype, others())


def _neighbours(chosen: ChosenUnit, own: StoredUnit) -> Iterator[StoredUnit]:
    """Yield the layer's other units, then the unit in the same place of every other layer."""
    assert chosen.weights
    beside = chosen.weights.units(own.stack, own.layer)
    alike = (u for u in chosen.weights.units() if (u.role, u.number) == (own.role, own.number))
    for other in chain(beside, sorted(alike, key=lambda unit: abs(unit.layer - own.layer))):
        if other != own and other.unit == own.unit:
            yield other
