"""Checkpoints of 4.2 GB of FFN weights, each with a slightly changed copy to compare it with."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file


def write_pair(
    folder: Path, dtype: str, d_model: int, d_ff: int, layers: int, experts: int = 0
) -> tuple[Path, Path]:
    """Write `reference` and a `candidate` 2% away from it."""
    generator = torch.Generator().manual_seed(0)
    reference = 0.02 * torch.randn(d_ff * d_model, generator=generator)
    candidate = reference + 0.0004 * torch.randn(d_ff * d_model, generator=generator)
    units = [f"mlp.experts.{expert}" for expert in range(experts)] or ["mlp"]
    shapes = {"gate": (d_ff, d_model), "up": (d_ff, d_model), "down": (d_model, d_ff)}
    layer = {f"{u}.{name}_proj.weight": shape for u in units for name, shape in shapes.items()}
    for side, values in (("reference", reference), ("candidate", candidate)):
        _write(folder / side, values.to(getattr(torch, dtype)), layer, layers)
    return folder / "reference", folder / "candidate"


def _write(
    folder: Path, values: torch.Tensor, shapes: dict[str, tuple[int, int]], layers: int
) -> None:
    """Make each matrix another rotation of the same values: drawing more would take minutes."""
    folder.mkdir(parents=True, exist_ok=True)
    weight_map: dict[str, str] = {}
    for layer in range(layers):
        file = f"model-{layer + 1:05}-of-{layers:05}.safetensors"
        tensors = {
            f"model.layers.{layer}.{name}": values.roll(turn).view(shape)
            for turn, (name, shape) in enumerate(shapes.items(), len(weight_map))
        }
        save_file(tensors, folder / file)
        weight_map |= dict.fromkeys(tensors, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
