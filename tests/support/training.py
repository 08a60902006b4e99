"""Measure the bytes that real training steps hold. As a program, it is one of two ranks."""

import json
import os
import sys

import torch
from torch import distributed, nn

D_MODEL, D_FF, LAYERS, TOKENS = 32, 96, 2, 16


class Ffn(nn.Module):
    def __init__(self, activation, gated):
        super().__init__()
        self.activation = activation
        self.gate = nn.Linear(D_MODEL, D_FF, bias=False) if gated else None
        self.up = nn.Linear(D_MODEL, D_FF, bias=False)
        self.down = nn.Linear(D_FF, D_MODEL, bias=False)

    def forward(self, x):
        if self.gate is None:
            return self.down(self.activation(self.up(x)))
        return self.down(self.activation(self.gate(x)) * self.up(x))


def _storages(tensors):
    """Map each distinct storage to its size. Step counters and constants are left out."""
    local = (t.to_local() if hasattr(t, "to_local") else t for t in tensors if t.numel() > 1)
    return {t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in local}


def saved_bytes(model, forward):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        forward(torch.randn(TOKENS, D_MODEL, requires_grad=True))
    weights = _storages(model.parameters())
    return sum(size for address, size in _storages(saved).items() if address not in weights)


def state_bytes(model, optimizer):
    """Return the bytes of weights, gradients and optimizer state after one step."""
    model(torch.randn(TOKENS, D_MODEL)).sum().backward()
    optimizer.step()
    own = getattr(optimizer, "optim", optimizer)
    states = [value for state in own.state.values() for value in state.values()]
    weights = list(model.parameters())
    parts = weights, [weight.grad for weight in weights], states
    return [sum(_storages(part).values()) for part in parts]


def _measure_rank(store, rank):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.optim import ZeroRedundancyOptimizer
    from torch.distributed.tensor import parallel

    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    distributed.init_process_group("gloo", f"file://{store}", world_size=2, rank=rank)
    mesh = distributed.init_device_mesh("cpu", (2,))
    names = ("ddp", "zero1", "fsdp", "tp")
    models = {n: nn.Sequential(*(Ffn(nn.SiLU(), True) for _ in range(LAYERS))) for n in names}
    for name in ("ddp", "zero1"):
        models[name] = nn.parallel.DistributedDataParallel(models[name])
    fully_shard(models["fsdp"], mesh=mesh)
    by_output, by_input = parallel.ColwiseParallel(), parallel.RowwiseParallel()
    plan = {"*.gate": by_output, "*.up": by_output, "*.down": by_input}
    parallel.parallelize_module(models["tp"], mesh, plan)
    optimizers = {name: torch.optim.AdamW(model.parameters()) for name, model in models.items()}
    optimizers["zero1"] = ZeroRedundancyOptimizer(models["zero1"].parameters(), torch.optim.AdamW)
    print(json.dumps({name: state_bytes(models[name], optimizers[name]) for name in names}))
    distributed.destroy_process_group()


if __name__ == "__main__":
    _measure_rank(sys.argv[1], int(sys.argv[2]))
