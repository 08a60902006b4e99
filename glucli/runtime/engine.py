"""The arithmetic on blocks of weights, on a GPU."""

import numpy as np
import torch

from glucli.weights.arrays import Floats, Raw
from glucli.weights.engine import DeviceArray, Engine


class TorchEngine(Engine):
    """Computes on a torch device, to which each decoded block is copied."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.name, self._device = str(device), device
        if device.type == "mps":  # Its one command buffer can't be fed from several threads.
            self._threads = 1

    def put(self, values: Floats) -> DeviceArray:
        return torch.from_numpy(np.array(values)).to(self._device)

    def get(self, block: DeviceArray) -> Raw:
        return np.asarray(block.cpu())

    def row_squares(self, block: DeviceArray) -> Raw:
        return self.get(block.square().sum(1))
