"""A small project that defines its model in Python, for the tests of `--build`."""

PLAIN_FFN = """\
import torch.nn.functional as F
from torch import nn

class FFN(nn.Module):
    def __init__(self, d, d_ff):
        super().__init__()
        self.up = nn.Linear(d, d_ff, bias=False)
        self.down = nn.Linear(d_ff, d, bias=False)

    def forward(self, x):
        return self.down(F.silu(self.up(x)))
"""
GATED_FFN = PLAIN_FFN.replace("self.up(x))", "self.gate(x)) * self.up(x)").replace(
    "self.down =", "self.gate = nn.Linear(d, d_ff, bias=False)\n        self.down ="
)
MODEL = """\
import yaml
from torch import nn
from parts.ffn import FFN

class Block(nn.Module):
    def __init__(self, d, d_ff):
        super().__init__()
        self.ffn = FFN(d, d_ff)

    def forward(self, x):
        return x + self.ffn(x)

class GPT(nn.Module):
    def __init__(self, d_model=512, d_ff=1536, n_layers=2):
        super().__init__()
        self.embed = nn.Embedding(1000, d_model)
        self.blocks = nn.ModuleList(Block(d_model, d_ff) for _ in range(n_layers))

def build(path):
    with open(path) as file:
        return GPT(**yaml.safe_load(file))
"""
CODE = {"model.py": MODEL, "parts/__init__.py": "", "parts/ffn.py": PLAIN_FFN}
MODELS = '[models]\nsmall = "model.py:GPT()"\n'
BUILDERS = '[builders]\n"configs/*" = "model.py:build"\n'
CONFIG = "d_model: 512\nd_ff: 1536  # As wide as it gets.\nn_layers: 2\n"
