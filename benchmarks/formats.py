"""`--deep` and `diff` on each quantized format, against bfloat16 and the format's library.

The library does the same job: it reads the file, decodes each matrix, and takes the sums that glu
takes. Each side has one core, and is charged its processor time.
GPTQ and AWQ get a library only if gptqmodel is installed, which wants a torch of its own.
"""

import json
import sys
import time
import timeit
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import gguf
import numpy as np
import torch
from safetensors.torch import load_file, save_file

import glucli
from benchmarks.timing import Row
from glucli.wording import duration

D, F, LAYERS = 2048, 8192, 2
Parts = dict[str, torch.Tensor]
Decode = Callable[[Parts], torch.Tensor]
Packed = tuple[Parts, Decode | None]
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
    return compressor.compress(state, scheme), lambda p: compressor.decompress(p, scheme)["weight"]


_int4 = partial(_compressed, "pack-quantized", num_bits=4, group_size=128)


def _gptq(weight: torch.Tensor, *, act_order: bool = False) -> Packed:
    from compressed_tensors.compressors.pack_quantized import helpers

    order = torch.arange(weight.shape[1])
    order = torch.randperm(len(order)) if act_order else order
    own, _ = _int4(weight[:, order.argsort()])
    levels = helpers.unpack_from_int32(own["weight_packed"], 4, weight.shape)[:, order]
    scales = own["weight_scale"].T.half()
    return {
        "qweight": helpers.pack_to_int32(levels, 4).T,
        "qzeros": torch.full((len(scales), len(weight) // 8), 0x77777777, dtype=torch.int32),
        "scales": scales,
        "g_idx": order.int() // 128,
    }, find_spec("gptqmodel") and _decode_gptq


def _decode_gptq(parts: Parts) -> torch.Tensor:
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear

    inputs, outputs = len(parts["g_idx"]), parts["scales"].shape[1]
    with torch.device("meta"):
        layer = TorchLinear(4, 128, True, True, inputs, outputs).eval()
    layer.load_state_dict(parts | {"qzeros": parts["qzeros"] + 0x11111111}, assign=True)
    return layer.dequantize_weight().T


def _awq(weight: torch.Tensor) -> Packed:
    from compressed_tensors.compressors.pack_quantized import helpers

    own, _ = _int4(weight)
    levels = helpers.unpack_from_int32(own["weight_packed"], 4, weight.shape).T
    shuffled = levels.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1)
    scales = own["weight_scale"].T.half()
    zeros = helpers.pack_to_int32(torch.zeros_like(scales, dtype=torch.int8), 4)
    parts = {"qweight": helpers.pack_to_int32(shuffled, 4), "qzeros": zeros, "scales": scales}
    return parts, find_spec("gptqmodel") and _decode_awq


def _decode_awq(parts: Parts) -> torch.Tensor:
    from gptqmodel.quantization.awq.utils.packing_utils import dequantize_gemm

    return dequantize_gemm(**parts, bits=4, group_size=128).T


def _nf4(weight: torch.Tensor) -> Packed:
    from bitsandbytes.functional import QuantState, dequantize_4bit, quantize_4bit

    def decode(parts: Parts) -> torch.Tensor:
        own = {key: part for key, part in parts.items() if key != "weight"}
        return dequantize_4bit(parts["weight"], QuantState.from_dict(own, "cpu"))

    packed, state = quantize_4bit(weight, compress_statistics=True, quant_type="nf4")
    parts = {f"weight.{key}": part for key, part in state.as_dict(packed=True).items()}
    return {"weight": packed} | parts, decode


def _mlx(weight: torch.Tensor, bits: int) -> Packed:
    import mlx.core as mx

    def decode(parts: Parts) -> torch.Tensor:
        values = mx.dequantize(*(mx.array(parts[name].numpy()) for name in names), bits=bits)
        return torch.from_numpy(np.asarray(values))

    names, packed = ("weight", "scales", "biases"), mx.array(weight.half().numpy())
    parts = (torch.from_numpy(np.array(part)) for part in mx.quantize(packed, bits=bits))
    return dict(zip(names, parts, strict=True)), decode


def _ggml(weight: torch.Tensor, kind: str) -> Packed:
    code = gguf.GGMLQuantizationType[kind]
    if kind.endswith("_K"):
        packed = _k_quant(weight.float().numpy(), kind)
    else:
        packed = gguf.quantize(weight.float().numpy(), code)
    parts = {kind: torch.from_numpy(packed)}
    return parts, lambda own: torch.from_numpy(gguf.dequantize(own[kind].numpy(), code))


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


def _read(folder: Path) -> list[Parts]:
    """Map each matrix's tensors, in the order of their layers and names."""
    matrices: dict[str, Parts] = defaultdict(dict)
    if (folder / "model.gguf").exists():
        for each in gguf.GGUFReader(folder / "model.gguf", "c").tensors:
            matrices[each.name][each.tensor_type.name] = torch.from_numpy(each.data)
    else:
        for key, part in load_file(folder / "model.safetensors").items():
            name, suffix = key.split("_proj.")
            matrices[name][suffix] = part
    return [matrices[name] for name in sorted(matrices)]


def _row_norms(values: torch.Tensor) -> torch.Tensor:
    return torch.linalg.vector_norm(values, dim=1)


def _scan(folder: Path, decode: Decode) -> None:
    for values in map(decode, _read(folder)):
        _row_norms(values), values.amin(), values.amax()


def _error(reference: Path, folder: Path, decode: Decode) -> float:
    norms = []
    for parts, after in zip(_read(reference), map(decode, _read(folder)), strict=True):
        before = parts["weight"].to(after.dtype)
        norms.append(torch.stack([_row_norms(each) for each in (before, after, before - after)]))
    whole, _, change = _row_norms(torch.hstack(norms).float())
    return float(change / whole)


def _best(*jobs: Callable[[], object]) -> list[float]:
    """The jobs take turns, so that a busy spell slows them all."""
    rounds = [
        [timeit.timeit(job, timer=time.process_time, number=1) for job in jobs] for _ in range(3)
    ]
    return [min(times) for times in zip(*rounds, strict=True)]


def _jobs(reference: Path, path: Path) -> list[Callable[[], object]]:
    deep = partial(glucli.audit, path, deep=True, device="cpu")
    return [deep, partial(glucli.diff, reference, path, device="cpu")]


def _row(name: str, root: Path, decode: Decode | None) -> Row:
    reference, path = root / "reference", root / name
    jobs = [*_jobs(reference, path), *_jobs(reference, root / "bfloat16")]
    if decode:
        jobs += [partial(_scan, path, decode), partial(_error, reference, path, decode)]
        ours, theirs = jobs[1]().weights.error, jobs[-1]()
        assert abs(ours / theirs - 1) < 0.02, f"{name}: the errors are {ours} and {theirs}"
    times, cells = _best(*jobs), []
    for own, plain, *library in (times[0::2], times[1::2]):
        faster = f"{library[0] / own:.1f}×" if library else ""
        cells += [duration(own), f"{own / plain:.1f}×", faster]
    return name, *cells


def formats(root: Path) -> Iterator[Row]:
    sys.modules["kernels"] = None  # Or bitsandbytes asks the Hub for a kernel to run.
    torch.manual_seed(0)
    torch.set_num_threads(1)
    shapes = {"gate": (F, D), "up": (F, D), "down": (D, F)}
    dense = {name: (0.02 * torch.randn(shape)).bfloat16() for name, shape in shapes.items()}
    _write(root / "reference", {name: {"weight": w} for name, w in dense.items()})
    against = "Over bfloat16's time", "Faster than its library"
    yield "Format", "`--deep`", *against, "`diff`", *against
    for name, pack in FORMATS.items():
        with redirect_stdout(sys.stderr):  # Some libraries print a banner.
            packed = {matrix: pack(weight) for matrix, weight in dense.items()}
            _write(root / name, {matrix: parts for matrix, (parts, _) in packed.items()})
            with patch("os.cpu_count", return_value=1):
                row = _row(name, root, packed["up"][1])
        yield row
