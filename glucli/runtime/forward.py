"""Building one FFN, running it, and setting what was measured against what was predicted."""

import safetensors.torch
import torch
from msgspec import Struct, structs
from torch import Tensor

from glucli.ffn.costs import forward_flops, saved_values
from glucli.ffn.model import Unit, known_product
from glucli.progress import Progress
from glucli.results.forward import Figures, Step
from glucli.runtime.devices import memory_for
from glucli.runtime.measure import measure, trace
from glucli.runtime.networks import FreshWeights, TrainedWeights, network_of
from glucli.sources.output import OUTPUT_TENSOR
from glucli.wording import plural


class ForwardJob(Struct, frozen=True, kw_only=True):
    unit: Unit
    weights: FreshWeights | TrainedWeights
    tokens: int
    x: Tensor | None
    backward: bool
    device: torch.device
    dtype: torch.dtype
    seed: int


def run(job: ForwardJob, progress: Progress) -> tuple[Tensor, Figures, list[Step]]:
    weight_bytes, run_bytes = _bytes_needed(job)
    host = torch.device("cpu")
    what = f"this FFN on {plural(job.tokens, 'token')}"
    advice = "try fewer --tokens or a narrower FFN, or ask glu size, which builds nothing"
    with (
        memory_for(what, max(run_bytes, weight_bytes * (job.device == host)), job.device, advice),
        memory_for("building this FFN", weight_bytes, host, advice),
        torch.random.fork_rng(devices=[]),  # A Python caller's own random numbers stay as they are.
    ):
        torch.default_generator.manual_seed(job.seed)
        progress("Building the FFN", 0, 3)
        network = network_of(job.unit, job.weights).to(job.device, job.dtype)
        drawn = torch.randn(job.tokens, job.unit.d_model or 0) if job.x is None else job.x
        x = drawn.to(job.device, job.dtype)
        progress("Tracing its steps", 1, 3)
        steps = trace(network, x, rescaled=isinstance(job.weights, FreshWeights))
        progress("Measuring", 2, 3)
        y, measured = measure(network, x, backward=job.backward)
        return y, measured, steps


def predict(unit: Unit, job: ForwardJob) -> Figures:
    flops = forward_flops(unit, job.tokens)
    if not job.backward:
        return Figures(unit.params, flops)
    # Each product is run twice backwards: for its input's gradient and for its weight's.
    saved_bytes = known_product(saved_values(unit, job.tokens), job.dtype.itemsize)
    return Figures(unit.params, flops, saved_bytes, known_product(flops, 2))


def agrees(predicted: Figures, measured: Figures) -> bool:
    pairs = zip(structs.astuple(predicted), structs.astuple(measured), strict=True)
    return all(expected in (None, found) for expected, found in pairs)


def serialized(y: Tensor) -> bytes:
    return safetensors.torch.save({OUTPUT_TENSOR: y.cpu().contiguous()})


def _bytes_needed(job: ForwardJob) -> tuple[int, int]:
    """Estimate the peak on the host while weights are made, and on the device while they run."""
    unit, size = job.unit, job.dtype.itemsize
    params = unit.params or 0
    # Room for every step of the hungriest activation, and for its gradient.
    values = job.tokens * (4 * (unit.d_model or 0) + 5 * (unit.d_ff or 0))
    converted = 0 if job.dtype == torch.float32 else params * size // 2  # One matrix at a time.
    return 4 * params + converted, (params * size + values * max(size, 4)) * (1 + job.backward)
