"""What people write in place of `glu audit --deep` and `glu diff`: load, widen, reduce.

python benchmarks/usual_loop.py scan FOLDER
python benchmarks/usual_loop.py diff REFERENCE CANDIDATE
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import safe_open


def matrices(folder: str) -> Iterator[tuple[str, torch.Tensor]]:
    for path in sorted(Path(folder).glob("*.safetensors")):
        with safe_open(path, "pt") as file:
            for name in sorted(file.keys()):
                if ".mlp." in name:
                    yield name, file.get_tensor(name).float()


def scan(folder: str) -> None:
    for name, weight in matrices(folder):
        norms = weight.norm(dim=0 if "down_proj" in name else 1)
        # The largest magnitude shows a NaN or an infinity too, which spares a pass.
        print(name, weight.abs().max().item(), norms.norm().item(), (norms == 0).sum().item())


def diff(reference: str, candidate: str) -> None:
    for (name, a), (_, b) in zip(matrices(reference), matrices(candidate), strict=True):
        cosine = torch.dot(a.flatten(), b.flatten()) / (a.norm() * b.norm())
        print(name, cosine.item(), ((a - b).norm() / a.norm()).item())


if __name__ == "__main__":
    {"scan": scan, "diff": diff}[sys.argv[1]](*sys.argv[2:])
