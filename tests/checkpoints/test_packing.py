"""Quantized modules, laid out as each quantizer's source lays them out."""

import json
import struct
from math import prod

import gguf
import numpy as np
import pytest

from glucli.api.subjects import open_subject
from glucli.ffn.quantization import FORMATS
from glucli.ffn.schemes import SCHEMES
from glucli.ffn.targets import Target
from glucli.formats.binary.safetensors_header import DTYPE_BITS
from glucli.weights.dequantize import DECODERS
from tests.support.checkpoints import write_safetensors
from tests.support.headers import config, units
from tests.support.weights import finish_gguf

D, F = 256, 640
MATRICES = {"gate_proj": (F, D), "up_proj": (F, D), "down_proj": (D, F)}


def gptq(o, i, bits=4):
    return {
        "qweight": ("I32", (i * bits // 32, o)),
        "qzeros": ("I32", (i // 128, o * bits // 32)),
        "scales": ("F16", (i // 128, o)),
        "g_idx": ("I32", (i,)),
    }


def awq(o, i):
    packed = {"qweight": ("I32", (i, o // 8)), "qzeros": ("I32", (i // 64, o // 8))}
    return packed | {"scales": ("F16", (i // 64, o))}


def awq_gemv(o, i):
    return {"qweight": ("I32", (o, i // 8)), "qzeros": ("I32", (o, 1)), "scales": ("F16", (o, 8))}


def awq_gemv_fast(o, i):
    return {"qweight": ("I16", (o // 4, i)), "qzeros": ("F16", (8, o)), "scales": ("F16", (8, o))}


def marlin(o, i):
    return {"B": ("I32", (i // 16, 2 * o)), "s": ("F16", (i // 128, o))}


def nf4(o, i):
    state = json.dumps({"quant_type": "nf4", "blocksize": 64, "shape": [o, i]}).encode()
    return {
        "weight": ("BF16", (o * i // 4, 1)),
        "weight.absmax": ("F32", (o * i // 64,)),
        "weight.quant_state.bitsandbytes__nf4": ("U8", (len(state),), state),
    }


def int8(o, i):
    return {"weight": ("I8", (o, i)), "SCB": ("F32", (o,)), "weight_format": ("U8", ())}


def fp8_block(o, i):
    return {"weight": ("F8_E4M3", (o, i)), "weight_scale_inv": ("F32", (o // 128, i // 128))}


def w4a16(o, i):
    packed = {"weight_packed": ("I32", (o, i // 8)), "weight_scale": ("BF16", (o, i // 128))}
    return packed | {"weight_shape": ("I64", (2,), struct.pack("<2q", o, i))}


def nvfp4(o, i):
    packed = {"weight": ("U8", (o, i // 2)), "weight_scale": ("F8_E4M3", (o, i // 16))}
    return packed | {"weight_scale_2": ("F32", ()), "input_scale": ("F32", ())}


def mxfp4(o, i):
    return {"weight_packed": ("U8", (o, i // 2)), "weight_scale": ("U8", (o, i // 32))}


def hqq(o, i):
    shape = ("I64", (2,), struct.pack("<2q", o, i))
    return {"W_q": ("U8", (o * i // 128, 64)), "scale": ("F16", (o * i // 64, 1)), "shape": shape}


def mlx(o, i):
    groups = ("F16", (o, i // 64))
    return {"weight": ("U32", (o, i // 8)), "scales": groups, "biases": groups}


def exl2(o, i):
    return {
        "q_weight": ("I32", (37, o + 32)),
        "q_invperm": ("I32", (i,)),
        "q_scale": ("I32", (2, 9)),
    }


def read(folder, layout, settings=None):
    """Return the reading of one layer whose FFN is stored so, and that FFN's bytes."""
    entries = {
        f"model.layers.0.mlp.{name}.{suffix}": entry
        for name, shape in MATRICES.items()
        for suffix, entry in layout(*shape).items()
    }
    tensors = {name: entry[:2] for name, entry in entries.items()}
    data = {name: entry[2] for name, entry in entries.items() if len(entry) == 3}
    write_safetensors(folder / "model.safetensors", tensors, data=data)
    if settings is not None:
        sizes = {"hidden_size": D, "intermediate_size": F, "num_hidden_layers": 1}
        (folder / "config.json").write_text(json.dumps(config(**sizes, **settings)))
    size = sum(prod(shape) * DTYPE_BITS[dtype] // 8 for dtype, shape in tensors.values())
    return open_subject(folder).stored, size


@pytest.mark.parametrize(
    ("layout", "storage", "target"),
    [
        (gptq, "GPTQ 4-bit", Target(quant="gptq", group_size=128)),
        (lambda o, i: gptq(o, i, bits=3), "GPTQ 3-bit", Target(quant="gptq", group_size=128)),
        (awq, "AWQ 4-bit", Target(quant="awq", group_size=64)),
        (awq_gemv, "AWQ 4-bit", Target(quant="awq")),
        (awq_gemv_fast, "AWQ 4-bit", Target(quant="awq")),
        (marlin, "Marlin 4-bit", Target()),
        (nf4, "bitsandbytes NF4", Target(quant="nf4")),
        (int8, "bitsandbytes 8-bit", Target()),
        (fp8_block, "FP8 block", Target(quant="fp8-block")),
        (w4a16, "compressed-tensors 4-bit", Target(quant="ct-int", group_size=128)),
        (nvfp4, "NVFP4", Target(quant="nvfp4")),
        (mxfp4, "MXFP4", Target(quant="mxfp4")),
        (hqq, "HQQ", Target()),
    ],
)
def test_logical_parameters_and_stored_bytes_need_no_config(tmp_path, layout, storage, target):
    reading, size = read(tmp_path, layout)
    assert (reading.certain, reading.quantized, reading.target) == (True, True, target)
    assert (units(reading), reading.total_params) == ([(True, D, F, 1)], 3 * D * F)
    block = reading.model.stacks[0].blocks[0]
    assert (block.storage, block.stored_bytes) == (storage, size)


@pytest.mark.parametrize("layout", [mlx, exl2])
def test_half_known_shapes_give_the_ffn_but_no_total(tmp_path, layout):
    reading, _ = read(tmp_path, layout)
    assert (reading.certain, units(reading), reading.total_params) == (
        True,
        [(True, D, F, 1)],
        None,
    )


def test_mlx_takes_its_group_size_from_the_config_module_by_module(tmp_path):
    def mixed(o, i):
        return mlx(o, i) if o == F else mlx(o, i) | {"scales": ("F16", (o, i // 32))}

    own = {"model.layers.0.mlp.down_proj": {"group_size": 32, "bits": 4}}
    reading, _ = read(tmp_path, mixed, {"quantization": {"group_size": 64, "bits": 4} | own})
    assert (reading.total_params, reading.problems) == (3 * D * F, ())


def test_gptq_placeholder_biases_are_bytes_but_not_parameters(tmp_path):
    def biased(o, i):
        return gptq(o, i) | {"bias": ("F16", (o,))}

    assert not read(tmp_path, biased)[0].certain
    reading, size = read(tmp_path, biased, {})
    assert (reading.certain, reading.problems) == (True, ())
    assert (reading.model.params, reading.model.stored_bytes) == (3 * D * F, size)
    assert next(reading.weights.units()).up.bias is None


def test_an_unknown_packing_is_never_counted_as_stored(tmp_path):
    def ternary(o, i):
        return {"weight": ("U8", (o // 4, i)), "weight_scale": ("BF16", (1,))}

    bare, _ = read(tmp_path, ternary)
    assert (bare.certain, bare.model.params, bare.total_params) == (False, None, None)
    reading, _ = read(tmp_path, ternary, {})
    assert (reading.certain, reading.model.params, reading.problems) == (False, 3 * D * F, ())


def test_a_short_last_tile_does_not_shrink_the_fp8_block(tmp_path):
    def tiles(o, i):
        return {"weight": ("F8_E4M3", (960, 960)), "weight_scale_inv": ("F32", (8, 8))}

    assert next(read(tmp_path, tiles)[0].weights.units()).up.packing.block == (128, 128)


def scaled(dtype, scale_dtype, group):
    return lambda o, i: {
        "weight": (dtype, (o, i)),
        "weight_scale": (scale_dtype, (o, i // (group or i))),
    }


SAMPLES = {
    "gptq": gptq,
    "gptq-v2": gptq,
    "gptq-p": gptq,
    "marlin": marlin,
    "awq": awq,
    "awq-gemv": awq_gemv,
    "awq-gemv-fast": awq_gemv_fast,
    "ct-int": w4a16,
    "fp8": fp8_block,
    "ct-fp8": fp8_block,
    "mxfp8": scaled("F8_E4M3", "U8", 32),
    "mxfp4": mxfp4,
    "nvfp4": nvfp4,
    "mlx": mlx,
    "bnb-4bit": nf4,
    "bnb-8bit": int8,
    "int8": scaled("I8", "F32", None),
    "torchao": lambda o, i: {
        "_weight_qdata": ("U8", (o, i // 2)),
        "_weight_scale": ("F32", (2, o)),
    },
    "quanto": lambda o, i: {
        "weight._data._data": ("U8", (o // 2, i)),
        "weight._scale": ("F32", (o, 1)),
    },
    "hqq": hqq,
    "exl2": exl2,
    "narrow-float": lambda o, i: {"weight": ("F4", (o, i))},
    "unknown": scaled("U8", "F32", None),
}


@pytest.mark.parametrize("name", sorted({*FORMATS, *SAMPLES}))
def test_each_format_has_a_record_and_a_header_reader(tmp_path, name):
    record = FORMATS[name]
    section = {"quant_method": next(iter(record.config_names), "unnamed")}
    reading, _ = read(tmp_path, SAMPLES[name], {"quantization_config": section})
    assert next(reading.weights.units()).up.packing.format is record
    assert record.scheme in (None, *SCHEMES)


def test_records_and_decoders_name_each_other():
    assert {record.decoder for record in FORMATS.values()} - {None} == DECODERS.keys() - {"ggml"}


@pytest.mark.parametrize(
    "kind", [kind for kind, (block, _) in gguf.GGML_QUANT_SIZES.items() if block > 1], ids=repr
)
def test_every_quantized_type_of_the_gguf_package_is_a_target(tmp_path, kind):
    block, size = gguf.GGML_QUANT_SIZES[kind]
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    for name, (o, i) in {"gate": (512, D), "up": (512, D), "down": (D, 512)}.items():
        data = np.zeros((o, i // block * size), np.uint8)
        writer.add_tensor(f"blk.0.ffn_{name}.weight", data, raw_dtype=kind)
    reading = open_subject(finish_gguf(writer, tmp_path / "model.gguf")).stored
    assert reading.target == Target(quant=kind.name.lower())
    assert reading.model.stacks[0].blocks[0].storage == kind.name


def read_gguf(folder, architecture, layer, *, layers=2, **counts):
    path = folder / "model.gguf"
    writer, kind = gguf.GGUFWriter(path, architecture), gguf.GGMLQuantizationType.Q8_0
    for key, count in ({"block_count": layers} | counts).items():
        writer.add_uint32(f"{architecture}.{key}", count)
    for number in range(layers):
        writer.add_tensor(f"blk.{number}.ffn_norm.weight", np.ones(D, np.float32))
        for name, shape in layer.items():
            packed = gguf.quantize(np.ones(shape, np.float32), kind)
            writer.add_tensor(f"blk.{number}.{name}.weight", packed, raw_dtype=kind)
    return open_subject(finish_gguf(writer, path)).stored


PLAIN = {"ffn_up": (F, D), "ffn_down": (D, F)}
GATED = PLAIN | {"ffn_gate": (F, D)}


@pytest.mark.parametrize(
    ("architecture", "layer", "gated", "activation"),
    [
        ("llama", GATED, True, "silu"),
        ("gemma2", GATED, True, "gelu_tanh"),
        ("phi3", PLAIN | {"ffn_up": (2 * F, D)}, True, "silu"),
        ("nemotron", PLAIN, False, "relu2"),
        ("clip", {"ffn_down": (F, D), "ffn_up": (D, F)}, False, None),
        ("never-seen", GATED, True, None),
    ],
)
def test_a_gguf_architecture_fixes_the_activation(tmp_path, architecture, layer, gated, activation):
    reading = read_gguf(tmp_path, architecture, layer)
    assert (reading.certain, units(reading)) == (True, [(gated, D, F, 2)])
    assert reading.model.stacks[0].blocks[0].unit.activation == activation
    assert reading.model.stored_bytes == reading.model.params // 32 * 34


def test_gguf_metadata_gives_top_k_and_prediction_layers(tmp_path):
    layer = {f"{name}_exps": (4, *shape) for name, shape in GATED.items()} | {
        "ffn_gate_inp": (4, D)
    }
    counts = {"expert_used_count": 2, "nextn_predict_layers": 1}
    reading = read_gguf(tmp_path, "deepseek2", layer, layers=3, **counts)
    assert (reading.family, reading.problems) == ("deepseek_v2", ())
    assert (reading.model.params, reading.model.active_params) == (24 * D * F, 12 * D * F)
    assert reading.model.stacks[1].blocks[0].layers == (2,)


@pytest.mark.parametrize(
    ("counts", "severity"), [({}, None), ({"nextn_predict_layers": 1}, "note")]
)
def test_a_gguf_is_held_against_its_own_block_count(tmp_path, counts, severity):
    (remark,) = read_gguf(tmp_path, "llama", GATED, block_count=3, **counts).problems
    assert (remark.rule, remark.severity) == ("layer-count-mismatch", severity)
