"""Checkpoints with values in them, and the conversions that people put them through."""

import json
import re

import gguf
import numpy as np
import torch
from safetensors.torch import save_file

MATRICES = ("gate", "up", "down")


def name(layer, matrix, suffix="weight"):
    return f"model.layers.{layer}.mlp.{matrix}_proj.{suffix}"


def expert_name(layer, expert, matrix):
    return f"model.layers.{layer}.mlp.experts.{expert}.{matrix}_proj.weight"


def router_name(layer):
    return f"model.layers.{layer}.mlp.gate.weight"


def _unit(generator, d_model, d_ff):
    shapes = (d_ff, d_model), (d_ff, d_model), (d_model, d_ff)
    return {
        m: torch.randn(s, generator=generator) * 0.05 for m, s in zip(MATRICES, shapes, strict=True)
    }


def dense(layers=4, d_model=128, d_ff=512, *, seed=0, biases=False):
    """Return a Llama's FFN tensors, in float32."""
    generator, tensors = torch.Generator().manual_seed(seed), {}
    for layer in range(layers):
        for matrix, weight in _unit(generator, d_model, d_ff).items():
            tensors[name(layer, matrix)] = weight
            if biases:
                tensors[name(layer, matrix, "bias")] = torch.randn(len(weight), generator=generator)
    return tensors


def sparse(layers=2, experts=12, d_model=64, d_ff=96, *, seed=0):
    """Return a mixture of experts' FFN tensors and routers, in float32."""
    generator, tensors = torch.Generator().manual_seed(seed), {}
    for layer in range(layers):
        tensors[router_name(layer)] = torch.randn(experts, d_model, generator=generator)
        for expert in range(experts):
            for matrix, weight in _unit(generator, d_model, d_ff).items():
                tensors[expert_name(layer, expert, matrix)] = weight
    return tensors


def cast(tensors, dtype):
    return {key: tensor.to(dtype) for key, tensor in tensors.items()}


def save(folder, tensors, config=None):
    folder.mkdir(parents=True, exist_ok=True)
    copies = {
        key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in tensors.items()
    }
    save_file(copies, folder / "model.safetensors")
    if config:
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def save_gguf(path, tensors, kind="Q8_0"):
    """Write a Llama's or a gated T5's FFN tensors under llama.cpp's names."""
    is_t5 = any("DenseReluDense" in key for key in tensors)
    writer, kind = (
        gguf.GGUFWriter(path, "t5" if is_t5 else "llama"),
        gguf.GGMLQuantizationType[kind],
    )
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.T5 if is_t5 else gguf.MODEL_ARCH.LLAMA, 64)
    for key, tensor in tensors.items():
        packed = gguf.quantize(tensor.float().contiguous().numpy(), kind)
        writer.add_tensor(names.get_name(key, try_suffixes=[".weight"]), packed, raw_dtype=kind)
    return finish_gguf(writer, path)


def _sizes_of(tensors):
    """Return the keys without which llama.cpp refuses a file with these tensors."""
    sizes, layers = {}, set()
    for key, tensor in tensors.items():
        layers.update(re.findall(r"blk\.(\d+)", key))
        if key.endswith("ffn_down.weight") and len(tensor.shape) == 2:
            sizes["embedding_length"], sizes["feed_forward_length"] = tensor.shape
        elif key.endswith("ffn_down_exps.weight"):
            experts, sizes["embedding_length"], d_ff = tensor.shape
            sizes |= {"expert_count": experts, "expert_feed_forward_length": d_ff}
            sizes = {"feed_forward_length": d_ff, "expert_used_count": 2} | sizes
    return sizes | {"block_count": len(layers)}


def finish_gguf(writer, path, *, add_sizes=True):
    for key, size in _sizes_of(writer.tensors[0]).items() if add_sizes else ():
        if f"{writer.arch}.{key}" not in writer.kv_data[0]:
            writer.add_uint32(f"{writer.arch}.{key}", size)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def fused(tensors):
    """Join each gate and up as Phi-3 does."""
    joined = {key: t for key, t in tensors.items() if not re.search("(gate|up)_proj", key)}
    for key, gate in tensors.items():
        if "gate_proj" in key:
            up = tensors[key.replace("gate_proj", "up_proj")]
            joined[key.replace("gate_proj", "gate_up_proj")] = torch.cat([gate, up])
    return joined


def meta_names(tensors):
    def renamed(key):
        for ours, theirs in zip(MATRICES, ("w1", "w3", "w2"), strict=True):
            key = key.replace(f"mlp.{ours}_proj", f"feed_forward.{theirs}")
        return key.removeprefix("model.")

    return {renamed(key): tensor for key, tensor in tensors.items()}


def packed_words(fields, bits):
    """Pack each row's fields into one long little-endian number, and cut that into words."""
    numbers = (sum(int(v) << bits * i for i, v in enumerate(row)) for row in fields.tolist())
    data = b"".join(number.to_bytes(fields.shape[1] * bits // 8, "little") for number in numbers)
    return torch.from_numpy(np.frombuffer(data, "<i4").reshape(len(fields), -1).copy())


def _round_in_groups(weight, bits, group_of):
    """Return levels [O, I], zero points and scales [O, groups], and the values they stand for."""
    top = 2**bits - 1
    groups = [weight[:, group_of == group] for group in range(int(group_of.max()) + 1)]
    low = torch.stack([group.amin(1) for group in groups], 1)
    high = torch.stack([group.amax(1) for group in groups], 1)
    scales = ((high - low) / top).clamp(min=1e-6).half().float()
    zeros = (-low / scales).round().clamp(1, top)
    levels = (weight / scales[:, group_of] + zeros[:, group_of]).round().clamp(0, top)
    return levels, zeros, scales, (levels - zeros[:, group_of]) * scales[:, group_of]


def gptq(weight, bits=4, group_size=32, *, act_order=False, version=1):
    """Return GPTQ's tensors by suffix, and the matrix that they hold."""
    group_of = torch.arange(weight.shape[1]) // group_size
    if act_order:
        group_of = group_of[
            torch.randperm(len(group_of), generator=torch.Generator().manual_seed(0))
        ]
    levels, zeros, scales, values = _round_in_groups(weight, bits, group_of)
    return {
        "qweight": packed_words(levels, bits).T,
        "qzeros": packed_words(zeros.T - int(version == 1), bits),
        "scales": scales.T.half(),
        "g_idx": group_of.int(),
    }, values


def awq(weight, group_size=32):
    """Return the tensors of AWQ's GEMM layout by suffix, and the matrix that they hold."""
    levels, zeros, scales, values = _round_in_groups(
        weight, 4, torch.arange(weight.shape[1]) // group_size
    )

    def pack(fields):
        return packed_words(
            fields.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1), 4
        )

    return {"qweight": pack(levels.T), "qzeros": pack(zeros.T), "scales": scales.T.half()}, values


def fp8(weight, block=(128, 128)):
    """Return block-scaled FP8 tensors by suffix, and the matrix that they hold."""
    peaks = torch.nn.functional.max_pool2d(weight.abs()[None], block, ceil_mode=True)[0]
    scales = peaks / 448
    spread = torch.kron(scales, torch.ones(block))[: weight.shape[0], : weight.shape[1]]
    packed = (weight / spread).to(torch.float8_e4m3fn)
    return {"weight": packed, "weight_scale_inv": scales}, packed.float() * spread


def quantized(tensors, quantizer, **settings):
    """Put every projection's weight through one of the quantizers above."""
    result = {key: t for key, t in tensors.items() if not key.endswith("_proj.weight")}
    for key in tensors.keys() - result.keys():
        parts, _ = quantizer(tensors[key].float(), **settings)
        result |= {key.removesuffix("weight") + suffix: part for suffix, part in parts.items()}
    return result


def trained(tensors, amount):
    generator = torch.Generator().manual_seed(9)
    return {
        k: t + amount * t.std() * torch.randn(t.shape, generator=generator)
        for k, t in tensors.items()
    }


def assert_changed(result, rule, *words):
    verdict, finding = result
    assert (verdict, finding.partition(":")[0]) == ("changed", rule)
    for word in words:
        assert word in finding


def assert_broken(result, *words):
    """Check what the `diff` fixture returns for one finding that has all these words."""
    verdict, finding = result
    assert verdict == "broken"
    for word in words:
        assert word in finding
