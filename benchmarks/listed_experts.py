"""A mixture as people write one, with a module for each expert, for `--build` to watch."""

import torch
from torch import nn


class Expert(nn.Module):
    def __init__(self, d_model: int, d_ff: int) -> None:
        super().__init__()
        self.gate, self.up = (nn.Linear(d_model, d_ff, bias=False) for _ in range(2))
        self.down = nn.Linear(d_ff, d_model, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.down(nn.functional.silu(self.gate(x)) * self.up(x))


class Mixture(nn.Module):
    def __init__(self, d_model: int, d_ff: int, experts: int) -> None:
        super().__init__()
        self.router = nn.Linear(d_model, experts, bias=False)
        self.experts = nn.ModuleList(Expert(d_model, d_ff) for _ in range(experts))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = x.flatten(0, -2)
        shares, chosen = self.router(tokens).softmax(-1).topk(8)
        total = torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):
            rows, ranks = torch.where(chosen == number)
            total.index_add_(0, rows, expert(tokens[rows]) * shares[rows, ranks, None])
        return total.view_as(x)


class Model(nn.Module):
    """By default, Qwen3 30B-A3B's FFNs."""

    def __init__(self, layers: int = 48, experts: int = 128) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Mixture(2048, 768, experts) for _ in range(layers))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            x = x + layer(x)
        return x
