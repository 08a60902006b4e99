"""Write a checkpoint of Llama 3 8B's FFN shapes, and a slightly changed copy to compare it with.

python benchmarks/weights.py FOLDER [--layers 12] [--dtype bfloat16]
"""

import argparse
import json
from pathlib import Path

import torch
from safetensors.torch import save_file

D_MODEL, D_FF = 4096, 14336
SHAPES = {"gate": (D_FF, D_MODEL), "up": (D_FF, D_MODEL), "down": (D_MODEL, D_FF)}


def write_pair(folder: Path, layers: int = 12, dtype: str = "bfloat16") -> tuple[Path, Path]:
    """Write `reference` and a `candidate` 2% away from it. Twelve layers make 4.2 GB of each."""
    generator = torch.Generator().manual_seed(0)
    reference = 0.02 * torch.randn(D_FF * D_MODEL, generator=generator)
    candidate = reference + 0.0004 * torch.randn(D_FF * D_MODEL, generator=generator)
    sides = {folder / "reference": reference, folder / "candidate": candidate}
    for side, values in sides.items():
        _write(side, values.to(getattr(torch, dtype)), layers)
    return folder / "reference", folder / "candidate"


def _write(folder: Path, values: torch.Tensor, layers: int) -> None:
    """Make each matrix another rotation of the same values: drawing more would take minutes."""
    folder.mkdir(parents=True, exist_ok=True)
    weight_map: dict[str, str] = {}
    for layer in range(layers):
        file = f"model-{layer + 1:05}-of-{layers:05}.safetensors"
        tensors = {
            f"model.layers.{layer}.mlp.{name}_proj.weight": values.roll(3 * layer + turn).view(
                shape
            )
            for turn, (name, shape) in enumerate(SHAPES.items())
        }
        save_file(tensors, folder / file)
        weight_map |= dict.fromkeys(tensors, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float16", "float32"])
    print(*write_pair(**vars(parser.parse_args())), sep="\n")
