"""One FFN of SmolLM2, written again with a mistake: python port.py FOLDER"""

import sys

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812
from safetensors.torch import load_file

weights = load_file(f"{sys.argv[1]}/model.safetensors")
gate, up, down = (
    weights[f"model.layers.11.mlp.{name}_proj.weight"].float() for name in ("gate", "up", "down")
)

torch.manual_seed(0)
x = torch.randn(16, 576)
y = (F.gelu(x @ gate.T) * (x @ up.T)) @ down.T

np.save("x.npy", x.numpy())
np.save("y.npy", y.numpy())
