"""The arithmetic on blocks of weights, on a GPU."""

import numpy as np
import torch

from glucli.weights.arrays import Floats, Raw
from glucli.weights.engine import DeviceArray, Engine
from glucli.weights.workers import Workers


class TorchEngine(Engine):
    """Computes on a torch device, to which each decoded block is copied."""

    def __init__(self, device: torch.device) -> None:
        # No device survives a fork, and MPS's one command buffer takes only one thread.
        super().__init__(Workers(1) if device.type == "mps" else Workers(may_fork=False))
        self.name, self._device = str(device), device

    def put(self, values: Floats) -> DeviceArray:
        return torch.from_numpy(np.array(values)).to(self._device)

    def get(self, block: DeviceArray) -> Raw:
        return np.asarray(block.cpu())

    def difference(self, spent: DeviceArray, other: DeviceArray) -> DeviceArray:
        return spent.sub_(other)

    def row_squares(self, block: DeviceArray) -> Raw:
        return self.get(block.square().sum(1))
