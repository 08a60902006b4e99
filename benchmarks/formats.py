"""`--deep` and `diff` on each quantized format, against bfloat16 and the format's library."""

import json
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import gguf
import numpy as np
import torch
from safetensors.torch import save_file

import glucli
from benchmarks.timing import Row
from glucli.wording import duration

D, F, LAYERS = 2048, 8192, 2
Parts = dict[str, torch.Tensor]
Packed = tuple[Parts, Callable[[], object] | None]
"""A weight's tensors by suffix, and its library's way to decode them."""


def _compressed(layout: str, weight: torch.Tensor, **arguments: object) -> Packed:
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
    from compressed_tensors.quantization.utils import calculate_qparams

    args = QuantizationArgs(**arguments)
    scheme = QuantizationScheme(targets=["Linear"], weights=args)
    compressor = BaseCompressor.get_value_from_registry(layout)
    groups = weight.unflatten(1, (-1, args.group_size or weight.shape[1]))
    overall = {"weight_global_scale": torch.tensor([4096.0])} if "nvfp4" in layout else {}
    scale, zero = calculate_qparams(groups.amin(2), groups.amax(2), args, *overall.values())
    state = {"weight": weight, "weight_scale": scale, "weight_zero_point": zero} | overall
    parts = compressor.compress(state, scheme)
    return parts, lambda: compressor.decompress(parts, scheme)


_int4 = partial(_compressed, "pack-quantized", num_bits=4, group_size=128)


def _gptq(weight: torch.Tensor, *, act_order: bool = False) -> Packed:
    order = torch.arange(weight.shape[1])
    order = torch.randperm(len(order)) if act_order else order
    from compressed_tensors.compressors.pack_quantized import helpers

    own, _ = _int4(weight[:, order.argsort()])
    levels = helpers.unpack_from_int32(own["weight_packed"], 4, weight.shape)[:, order]
    scales = own["weight_scale"].T.half()
    return {
        "qweight": helpers.pack_to_int32(levels, 4).T,
        "qzeros": torch.full((len(scales), len(weight) // 8), 0x77777777, dtype=torch.int32),
        "scales": scales,
        "g_idx": order.int() // 128,
    }, None


def _awq(weight: torch.Tensor) -> Packed:
    from compressed_tensors.compressors.pack_quantized import helpers

    own, _ = _int4(weight)
    levels = helpers.unpack_from_int32(own["weight_packed"], 4, weight.shape).T
    shuffled = levels.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1)
    scales = own["weight_scale"].T.half()
    zeros = helpers.pack_to_int32(torch.zeros_like(scales, dtype=torch.int8), 4)
    return {"qweight": helpers.pack_to_int32(shuffled, 4), "qzeros": zeros, "scales": scales}, None


def _nf4(weight: torch.Tensor) -> Packed:
    sys.modules["kernels"] = None  # Or bitsandbytes asks the Hub for a kernel to run.
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    packed, state = quantize_4bit(weight, compress_statistics=True, quant_type="nf4")
    parts = {f"weight.{key}": part for key, part in state.as_dict(packed=True).items()}
    return {"weight": packed} | parts, lambda: dequantize_4bit(packed, state)


def _mlx(weight: torch.Tensor, bits: int) -> Packed:
    import mlx.core as mx

    packed = mx.quantize(mx.array(weight.half().numpy()), bits=bits)
    parts = (torch.from_numpy(np.array(part)) for part in packed)
    names = "weight", "scales", "biases"
    return dict(zip(names, parts, strict=True)), lambda: mx.eval(mx.dequantize(*packed, bits=bits))


def _ggml(weight: torch.Tensor, kind: str) -> Packed:
    code = gguf.GGMLQuantizationType[kind]
    if kind.endswith("_K"):
        packed = _k_quant(weight.float().numpy(), kind)
    else:
        packed = gguf.quantize(weight.float().numpy(), code)
    return {kind: torch.from_numpy(packed)}, lambda: gguf.dequantize(packed, code)


def _k_quant(weight: np.ndarray, kind: str) -> np.ndarray:
    """The gguf package can't write these. Give every run of a block the same scale."""
    blocks = weight.reshape(-1, 256)
    top, ones = {"Q4_K": 7, "Q6_K": 31}[kind], np.ones((len(blocks), 1), np.uint8)
    step = (np.abs(blocks).max(1, keepdims=True) / top).astype(np.float16)
    levels = (np.rint(blocks / step) + top + 1).astype(np.uint8)

    def layered(fields: np.ndarray, bits: int, run: int) -> np.ndarray:
        shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
        return (fields.reshape(len(blocks), -1, 8 // bits, run) << shifts).sum(2, np.uint8)

    if kind == "Q4_K":
        parts = [
            step,
            step,
            ones * np.uint8([1] * 4 + [8] * 4 + [0x81] * 4),
            layered(levels, 4, 32),
        ]
    else:
        parts = [layered(levels & 15, 4, 64), layered(levels >> 4, 2, 32), ones.repeat(16, 1), step]
    joined = np.hstack([part.reshape(len(blocks), -1).view(np.uint8) for part in parts])
    return joined.reshape(len(weight), -1)


FORMATS: dict[str, Callable[[torch.Tensor], Packed]] = {
    "bfloat16": lambda weight: ({"weight": weight + 0.0004 * torch.randn_like(weight)}, None),
    "float16": lambda weight: ({"weight": weight.half() * 1.001}, None),
    "fp8": partial(_compressed, "float-quantized", num_bits=8, type="float", strategy="channel"),
    "int8": partial(_compressed, "int-quantized", num_bits=8, strategy="channel"),
    "int4": _int4,
    "int4-zeros": partial(_int4, symmetric=False),
    "nvfp4": partial(
        _compressed,
        "nvfp4-pack-quantized",
        num_bits=4,
        type="float",
        strategy="tensor_group",
        group_size=16,
        scale_dtype=torch.float8_e4m3fn,
    ),
    "gptq": _gptq,
    "gptq-act-order": partial(_gptq, act_order=True),
    "awq": _awq,
    "nf4": _nf4,
    **{f"mlx-{bits}bit": partial(_mlx, bits=bits) for bits in (4, 6)},
    **{kind: partial(_ggml, kind=kind) for kind in ("Q4_0", "Q8_0", "Q4_K", "Q6_K")},
}


def _write(folder: Path, matrices: dict[str, Parts]) -> Path:
    folder.mkdir()
    entries = [
        (layer, name, suffix, part.clone(memory_format=torch.contiguous_format))
        for layer in range(LAYERS)
        for name, parts in matrices.items()
        for suffix, part in parts.items()
    ]
    if entries[0][2] in gguf.GGMLQuantizationType.__members__:
        writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
        for layer, name, kind, part in entries:
            code = gguf.GGMLQuantizationType[kind]
            writer.add_tensor(f"blk.{layer}.ffn_{name}.weight", part.numpy(), raw_dtype=code)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return folder
    tensors = {f"model.layers.{n}.mlp.{m}_proj.{suffix}": part for n, m, suffix, part in entries}
    save_file(tensors, folder / "model.safetensors")
    config = {"model_type": "llama", "hidden_size": D, "intermediate_size": F}
    mlx = {"quantization": {"group_size": 64}} if "biases" in matrices["up"] else {}
    (folder / "config.json").write_text(json.dumps(config | mlx | {"num_hidden_layers": LAYERS}))
    return folder


def _best(job: Callable[[], object]) -> float:
    """Processor time, so that neither side gains by its threads."""
    return min(timeit.repeat(job, timer=time.process_time, number=1, repeat=3))


def formats(root: Path) -> Iterator[Row]:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    shapes = {"gate": (F, D), "up": (F, D), "down": (D, F)}
    dense = {name: (0.02 * torch.randn(shape)).bfloat16() for name, shape in shapes.items()}
    reference = _write(root / "reference", {name: {"weight": w} for name, w in dense.items()})
    yield "Format", "`--deep`", "Against bfloat16", "`diff`", "Against bfloat16", "Its library"
    first = None
    for name, pack in FORMATS.items():
        packed = {matrix: pack(weight) for matrix, weight in dense.items()}
        path = _write(root / name, {matrix: parts for matrix, (parts, _) in packed.items()})
        deep = _best(partial(glucli.audit, path, deep=True, device="cpu"))
        diff = _best(partial(glucli.diff, reference, path, device="cpu"))
        first, decode = first or (deep, diff), packed["up"][1]
        library = f"{3 * LAYERS * _best(decode) / deep:.1f}×" if decode else ""
        ratios = f"{deep / first[0]:.1f}×", f"{diff / first[1]:.1f}×"
        yield name, duration(deep), ratios[0], duration(diff), ratios[1], library
