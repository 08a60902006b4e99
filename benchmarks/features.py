"""The jobs that have no peer, each as a command and as a Python call."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.inputs import LLAMA
from benchmarks.timing import Row, both_ways, race
from glucli.wording import duration

_405B = {"hidden_size": 16384, "intermediate_size": 53248, "num_hidden_layers": 126}
_405B |= {"num_attention_heads": 128}
_MIXTURE = {"model_type": "qwen3_moe", "architectures": ["Qwen3MoeForCausalLM"]}
_MIXTURE |= {"hidden_size": 2048, "num_hidden_layers": 48, "num_attention_heads": 32}
_MIXTURE |= {"moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8}


def _config(folder: Path, keys: dict[str, object]) -> Path:
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(keys))
    return folder / "config.json"


def _runnable_pair(folder: Path) -> tuple[Path, Path]:
    """Write a small Llama, its copy in bfloat16, and its first FFN's `x.npy` and `y.npy`."""
    from transformers.utils.logging import disable_progress_bar

    from tests.support.runnable import saved, tiny_model

    disable_progress_bar()
    model = tiny_model("llama", hidden_size=576, intermediate_size=1536, num_hidden_layers=8)
    x = torch.randn(512, 576)
    np.save(folder / "x.npy", x.numpy())
    np.save(folder / "y.npy", model.model.layers[0].mlp(x).numpy())
    return saved(model, folder / "reference"), saved(model.bfloat16(), folder / "candidate")


def features(folder: Path) -> Iterator[Row]:
    yield "Job", "As a command", "From Python, warm"
    dense, mixture = _config(folder / "a", LLAMA | _405B), _config(folder / "b", _MIXTURE)
    listed = f"{Path(__file__).with_name('listed_experts.py')}:Model()"
    reference, candidate = _runnable_pair(folder)
    port = {"layer": 0, "input": folder / "x.npy", "expect": folder / "y.npy"}
    for label, jobs in {
        "`size CONFIG --total 60B --active 4B --ep 8 --gpus 16`": both_ways(
            "size", source=mixture, total="60B", active="4B", ep=8, gpus=16
        ),
        "`audit --build`, Llama 3.1 405B": both_ways("audit", dense, build=True),
        "`audit --build`, 6,144 listed experts": both_ways("audit", listed, build=True),
        "`forward --expect`, 512 tokens of 576 × 1536": both_ways("forward", reference, **port),
        "`diff --run`, 8 layers of 576 × 1536": both_ways("diff", reference, candidate, run=True),
    }.items():
        yield label, *map(duration, race(*jobs))
