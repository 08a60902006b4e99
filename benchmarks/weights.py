"""The jobs that read or write every value, on 4.2 GB of FFN weights."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file

from benchmarks.timing import Job, Row, both_ways, command, race
from glucli.wording import duration

_SHAPES = {
    "dense": (4096, 14336, 12, 0),
    "small experts": (2048, 768, 7, 64),
    "tiny experts": (1024, 256, 21, 128),
}


def values(folder: Path) -> Iterator[Row]:
    yield "4.2 GB of bfloat16", "From Python", "As a command", "Peer", "Its time", "glu's speed"
    loop = partial(command, "python", Path(__file__).with_name("usual_loop.py"))
    for label, (d_model, d_ff, layers, experts) in _SHAPES.items():
        pair, new = _write_pair(folder, d_model, d_ff, layers, experts), folder / "new"
        deep = both_ways("audit", pair[0], deep=True)
        yield _row(f"`audit --deep`, {label}", deep, "the usual loop", loop("scan", pair[0]))
        yield _row(
            f"`diff`, {label}", both_ways("diff", *pair), "the usual loop", loop("diff", *pair)
        )
        shutil.rmtree(pair[1])
        pad = both_ways("pad", pair[0], output=new, d_ff=d_ff + 64)
        copy = partial(subprocess.run, ["cp", "-r", pair[0], new], check=True)
        yield _row(f"`pad`, {label}", pad, "`cp -r`", copy, partial(shutil.rmtree, new))
        shutil.rmtree(pair[0])


def _row(
    label: str, ours: tuple[Job, Job], peer: str, theirs: Job, clean_up: Job | None = None
) -> Row:
    whole, call, other = race(*ours, theirs, clean_up=clean_up)
    return label, duration(call), duration(whole), peer, duration(other), f"{other / whole:.2f}×"


def _write_pair(
    folder: Path, d_model: int, d_ff: int, layers: int, experts: int
) -> tuple[Path, Path]:
    """Write `reference` and a `candidate` 2% away from it."""
    generator = torch.Generator().manual_seed(0)
    reference = 0.02 * torch.randn(d_ff * d_model, generator=generator)
    candidate = reference + 0.0004 * torch.randn(d_ff * d_model, generator=generator)
    units = [f"mlp.experts.{expert}" for expert in range(experts)] or ["mlp"]
    shapes = {"gate": (d_ff, d_model), "up": (d_ff, d_model), "down": (d_model, d_ff)}
    layer = {f"{u}.{name}_proj.weight": shape for u in units for name, shape in shapes.items()}
    config = {"model_type": "llama", "hidden_size": d_model, "intermediate_size": d_ff}
    if experts:
        layer["mlp.gate.weight"] = (experts, d_model)
        config = {"model_type": "qwen3_moe", "hidden_size": d_model, "num_experts": experts}
        config["moe_intermediate_size"] = d_ff
    for side, drawn in (("reference", reference), ("candidate", candidate)):
        _write(folder / side, drawn.bfloat16(), layer, layers)
        (folder / side / "config.json").write_text(
            json.dumps(config | {"num_hidden_layers": layers})
        )
    return folder / "reference", folder / "candidate"


def _write(
    folder: Path, drawn: torch.Tensor, shapes: dict[str, tuple[int, int]], layers: int
) -> None:
    """Make each matrix another rotation of the same values: drawing more would take minutes."""
    folder.mkdir(parents=True, exist_ok=True)
    weight_map: dict[str, str] = {}
    for layer in range(layers):
        file = f"model-{layer + 1:05}-of-{layers:05}.safetensors"
        tensors = {
            f"model.layers.{layer}.{name}": drawn.roll(turn)[: shape[0] * shape[1]].view(shape)
            for turn, (name, shape) in enumerate(shapes.items(), len(weight_map))
        }
        save_file(tensors, folder / file)
        weight_map |= dict.fromkeys(tensors, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
