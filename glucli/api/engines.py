"""Where the jobs that read weight values do their arithmetic."""

from glucli.weights.engine import Engine


def engine_for(device: str) -> Engine:
    """auto is the CPU: a single pass over a block costs less than sending it to a GPU."""
    if device.strip().lower() in ("auto", "cpu"):
        return Engine()
    from glucli.runtime.devices import pick_device
    from glucli.runtime.engine import TorchEngine

    return TorchEngine(pick_device(device))
