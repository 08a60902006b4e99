"""Inputs of real shapes. Checkpoints are sparse files: large on paper, and nearly empty on disk."""

import json
import random
from collections.abc import Iterator
from math import prod
from pathlib import Path

import gguf
import numpy as np
import yaml

from tests.support.checkpoints import write_checkpoint, write_safetensors

Tensors = Iterator[tuple[str, object]]

LLAMA = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "hidden_act": "silu",
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "dtype": "bfloat16",
}
_PROJECTIONS = ("gate_proj", "up_proj", "down_proj")


def _ffn(prefix: str, d_model: int, d_ff: int, *, fp8: bool = False) -> Tensors:
    for name in _PROJECTIONS:
        shape = (d_model, d_ff) if name == "down_proj" else (d_ff, d_model)
        yield f"{prefix}.{name}.weight", ("F8_E4M3" if fp8 else "BF16", shape)
        if fp8:
            yield f"{prefix}.{name}.weight_scale_inv", ("F32", [size // 128 for size in shape])


def _attention_and_norms(layer: str, d_model: int) -> Tensors:
    for name, rows in (("q", d_model), ("k", d_model // 4), ("v", d_model // 4), ("o", d_model)):
        yield f"{layer}.self_attn.{name}_proj.weight", (rows, d_model)
    for name in ("input_layernorm", "post_attention_layernorm"):
        yield f"{layer}.{name}.weight", (d_model,)


def _ends(d_model: int, vocabulary: int) -> Tensors:
    yield "model.embed_tokens.weight", (vocabulary, d_model)
    yield "model.norm.weight", (d_model,)
    yield "lm_head.weight", (vocabulary, d_model)


def llama_config(folder: Path) -> Path:
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(LLAMA, indent=2))
    return folder / "config.json"


def llama_file(folder: Path, layers: int = 32) -> Path:
    """Llama 3 8B in one safetensors file."""
    tensors = dict(_ends(4096, 128256))
    for layer in (f"model.layers.{number}" for number in range(layers)):
        tensors |= dict(_attention_and_norms(layer, 4096)) | dict(_ffn(f"{layer}.mlp", 4096, 14336))
    write_checkpoint(folder, tensors, LLAMA | {"num_hidden_layers": layers})
    return folder / "model.safetensors"


def sharded_experts(folder: Path, experts: int = 256, shards: int = 163) -> Path:
    """A model like DeepSeek-V3: about 92,000 FP8 tensors and scales, in 163 shards."""
    tensors = dict(_ends(7168, 129280))
    for number in range(62):
        layer = f"model.layers.{number}"
        tensors.update(_attention_and_norms(layer, 7168))
        if number < 3:
            tensors.update(_ffn(f"{layer}.mlp", 7168, 18432, fp8=True))
            continue
        tensors[f"{layer}.mlp.gate.weight"] = (experts, 7168)
        tensors[f"{layer}.mlp.gate.e_score_correction_bias"] = ("F32", (experts,))
        for unit in ("shared_experts", *(f"experts.{expert}" for expert in range(experts))):
            tensors.update(_ffn(f"{layer}.mlp.{unit}", 7168, 2048, fp8=True))
    items, weight_map = list(tensors.items()), {}
    for shard in range(shards):
        part = dict(items[shard * len(items) // shards : (shard + 1) * len(items) // shards])
        # As the safetensors library orders them: the widest type first, and then by name.
        part = {name: part[name] for name in sorted(part, key=lambda n: (part[n][0] != "F32", n))}
        file = write_safetensors(folder / f"model-{shard + 1:05}-of-{shards:05}.safetensors", part)
        weight_map |= dict.fromkeys(part, file.name)
    config = {
        "model_type": "deepseek_v3",
        "n_routed_experts": experts,
        "num_nextn_predict_layers": 1,
    }
    (folder / "config.json").write_text(json.dumps(config))
    index = folder / "model.safetensors.index.json"
    index.write_text(
        json.dumps({"metadata": {}, "weight_map": weight_map}, indent=2, sort_keys=True)
    )
    return index


def gguf_file(path: Path) -> Path:
    """A Q4_K model like Qwen3 8B, with 152,000 tokens and as many merges."""
    writer, rng = gguf.GGUFWriter(path, "qwen3"), random.Random(0)
    writer.add_block_count(36)
    writer.add_embedding_length(4096)
    writer.add_feed_forward_length(12288)
    writer.add_head_count(32)
    words = ["".join(rng.choices("etaoinshrdluĠ", k=rng.randint(1, 14))) for _ in range(152_000)]
    writer.add_token_list(words)
    writer.add_token_types([1] * len(words))
    writer.add_token_merges([f"{word[:3]} {word[3:]}" for word in words])
    layer = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (4096, 4096))
    layer |= {"ffn_gate": (12288, 4096), "ffn_up": (12288, 4096), "ffn_down": (4096, 12288)}
    shapes = {f"blk.{n}.{name}.weight": shape for n in range(36) for name, shape in layer.items()}
    shapes["token_embd.weight"] = (len(words), 4096)
    sizes = {name: prod(shape) // 256 * 144 for name, shape in shapes.items()}
    for name, shape in shapes.items():
        kind = gguf.GGMLQuantizationType.Q4_K
        writer.add_tensor_info(name, shape, np.dtype("float32"), sizes[name], kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        file.truncate(-(-path.stat().st_size // 32) * 32 + sum(sizes.values()))
    return path


def many_configs(folder: Path, count: int) -> Path:
    """Configs of varied sizes: half for transformers, and half in-house YAML."""
    for number in range(count):
        (run := folder / f"group-{number // 100}" / f"run-{number}").mkdir(parents=True)
        d_model, d_ff = 256 * (8 + number % 24), 256 * (11 + 2 * (number % 37))
        if number % 2:
            sizes = {"hidden_size": d_model, "intermediate_size": d_ff}
            (run / "config.json").write_text(json.dumps(LLAMA | sizes, indent=2))
        else:
            model = {"d_model": d_model, "d_ff": d_ff, "n_layers": 24, "activation": "swiglu"}
            optimizer = {"name": "adamw", "lr": 3e-4, "betas": [0.9, 0.95], "warmup": number}
            data = {"paths": [f"data/part-{part}" for part in range(8)], "sequence_length": 4096}
            config = {"model": model, "optimizer": optimizer, "data": data}
            (run / "train.yaml").write_text(yaml.safe_dump(config))
    return folder


def large_repository(folder: Path, count: int = 50_000) -> Path:
    """Ten configs among many other files, a fifth of them JSON or YAML, and some of those large."""
    many_configs(folder / "configs", 10)
    contents = [(".py", "import os\n" * 40), (".md", "# Notes\n" * 40), (".txt", "word " * 80)] * 4
    contents += [(".json", json.dumps({"id": 1, "text": "word " * 200, "labels": [0, 1]}))] * 2
    contents += [(".yaml", yaml.safe_dump({"task": "qa", "metrics": ["f1", "exact"], "shots": 5}))]
    for number in range(count):
        (directory := folder / f"part-{number // 100}").mkdir(exist_ok=True)
        suffix, text = contents[number % len(contents)]
        (directory / f"file-{number}{suffix}").write_text(text)
    tokenizer = json.dumps({"model": {"vocab": {f"token{n}": n for n in range(400_000)}}})
    for number in range(10):
        (folder / f"part-{number}" / "tokenizer.json").write_text(tokenizer)
        (folder / f"part-{number}" / "train.json").write_text(json.dumps(["word " * 200] * 20_000))
    return folder
