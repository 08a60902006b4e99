"""Measure the bytes that real training steps hold. As a program, it is one of two ranks."""

import json
import os
import sys
import weakref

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
    local = (t.wait() if hasattr(t, "wait") else t for t in local)
    return {t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in local}


def swiglu_layers():
    return nn.Sequential(*(Ffn(nn.SiLU(), True) for _ in range(LAYERS)))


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


def _sharded_states(mesh):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.optim import ZeroRedundancyOptimizer
    from torch.distributed.tensor import parallel

    models = {name: swiglu_layers() for name in ("ddp", "zero1", "zero2", "fsdp", "tp")}
    for name in ("ddp", "zero1"):
        models[name] = nn.parallel.DistributedDataParallel(models[name])
    fully_shard(models["zero2"], mesh=mesh, reshard_after_forward=False)
    fully_shard(models["fsdp"], mesh=mesh)
    by_output, by_input = parallel.ColwiseParallel(), parallel.RowwiseParallel()
    plan = {"*.gate": by_output, "*.up": by_output, "*.down": by_input}
    parallel.parallelize_module(models["tp"], mesh, plan)
    optimizers = {name: torch.optim.AdamW(model.parameters()) for name, model in models.items()}
    optimizers["zero1"] = ZeroRedundancyOptimizer(models["zero1"].parameters(), torch.optim.AdamW)
    states = {name: state_bytes(models[name], optimizers[name]) for name in models}
    models["zero2"](torch.randn(TOKENS, D_MODEL))  # Its weights are whole from here to backward.
    states["zero2"][0] = sum(_storages(models["zero2"].parameters()).values())
    return states


def _sequence_parallel_activations(mesh):
    """Each FFN gathers its tokens and scatters them again, as in torchtitan."""
    from torch.distributed.tensor import Replicate, Shard, parallel

    model, by_output = swiglu_layers(), parallel.ColwiseParallel()
    plan = {
        "*": parallel.PrepareModuleInput(input_layouts=Shard(0), desired_input_layouts=Replicate()),
        "*.gate": by_output,
        "*.up": by_output,
        "*.down": parallel.RowwiseParallel(output_layouts=Shard(0)),
    }
    parallel.parallelize_module(model, mesh, plan)
    return saved_bytes(model, lambda x: model(x[: TOKENS // 2]))


def _pipeline_peak(rank):
    """Return the most that one of two stages keeps at once, over four microbatches."""
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    layers, alive, peaks = swiglu_layers()[: LAYERS // 2], weakref.WeakSet(), []
    weights = _storages(layers.parameters())

    class Saved:
        def __init__(self, tensor):
            self.tensor = tensor.detach()
            alive.add(self)
            # The first stage's microbatches are views of one batch.
            held = [each.tensor for each in alive]
            own = {t.data_ptr(): t.nbytes for t in held if t.data_ptr() not in weights}
            peaks.append(sum(own.values()))

    stage = PipelineStage(layers, rank, 2, torch.device("cpu"))
    schedule, batch = Schedule1F1B(stage, 4, lambda y, _: y.sum()), torch.randn(4 * TOKENS, D_MODEL)
    with torch.autograd.graph.saved_tensors_hooks(Saved, lambda saved: saved.tensor):
        schedule.step(target=batch, return_outputs=False) if rank else schedule.step(batch)
    return max(peaks)


def _measure_rank(store, rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    distributed.init_process_group("gloo", f"file://{store}", world_size=2, rank=rank)
    mesh = distributed.init_device_mesh("cpu", (2,))
    saved = {"gathered": _sequence_parallel_activations(mesh), "pipeline": _pipeline_peak(rank)}
    print(json.dumps(_sharded_states(mesh) | saved))
    distributed.destroy_process_group()


if __name__ == "__main__":
    _measure_rank(sys.argv[1], int(sys.argv[2]))
