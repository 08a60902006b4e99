"""Whole outputs, as text at 80 columns and as JSON. `make generated` records them again."""

import json
import re
import shutil

import pytest

from tests.snapshots.corpus import TEXTS, SnapshotText

COMMANDS = [
    "size --d 4096",
    "size --d 5120 --tp 8 --quant gptq",
    "size --d 2048 --experts 8 --d-ff 1408 --layers 24 --device h100",
    "size --d 4096 --framework megatron",
    "size --d 768 --variant gelu --framework olmo",
    "size samples/swiglu-llama.json --total 6B --tp 2,8 --quant awq --match relu2,geglu",
    "size samples/moe.json --total 8B --active 1.2B --ep 8 --gpus 8 --zero 1 --device l4",
    "size samples/swiglu-llama.json --total 2B",
    *(f"audit {name}" for name in TEXTS),
    "audit samples/swiglu-llama.json",
    "audit samples/naive-4d.yaml",
    "audit --build samples/model.py:GPT(Config())",
    "audit samples/moe.json samples/geglu.toml samples/gelu-classic.json",
    "audit hf/unknown-gptq.json --tp 4",
    "audit sharded",
    "audit mixtral --layers",
    "audit bare",
    "audit halved",
    "audit gateless",
    "audit gptq --tp 8",
    "audit fp8",
    "audit q8.gguf --deep",
    "lint samples",
    "lint hf trainers",
    "lint samples --tp 8 --quant awq",
    "lint halved",
    "diff samples/swiglu-llama.json samples/moe.json",
    "diff dense swapped",
    "diff dense gptq",
    "diff dense q8.gguf",
    "diff base base-gptq",
    "diff base tuned",
    "pad ragged -o padded --quant q4_k_m",
    "explain width",
    "explain quant-indivisible",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_output(glu, corpus, monkeypatch, snapshot, command):
    monkeypatch.chdir(corpus)
    text = glu(*command.split())
    shutil.rmtree("padded", ignore_errors=True)
    report = glu(*command.split(), "--format", "json")
    # The last digits of a sum depend on the processor.
    rounded = json.loads(report.out or "null", parse_float=lambda x: float(f"{float(x):.3g}"))
    flat = re.sub(
        r"\[[-\d\s,.e]+\]", lambda m: " ".join(m[0].split()), json.dumps(rounded, indent=1)
    )
    shown = f"$ glu {command}\n{text.out}{text.err}exit {text.status}\n\n{flat}\n"
    assert report.status == text.status
    assert shown == snapshot.use_extension(SnapshotText)
