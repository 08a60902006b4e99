"""Files that each quantizer's own library wrote, against what that library reads from them."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.support import weights
from tests.support.decoding import assert_holds
from tests.support.headers import config

D, F = 128, 192
DENSE = weights.dense(2, D, F)
SIZES = config(hidden_size=D, intermediate_size=F, num_hidden_layers=2)


def assert_decodes(folder, quantizer, tensors=DENSE, **settings):
    """A quantizer returns one weight's tensors by suffix, and the values that it reads in them."""
    stored, expected = {}, {}
    for key, weight in tensors.items():
        parts, expected[key] = quantizer(weight)
        stored |= {key.removesuffix("weight") + suffix: part for suffix, part in parts.items()}
    d_ff, d_model = tensors[weights.name(0, "up")].shape
    sizes = {"hidden_size": d_model, "intermediate_size": d_ff, "num_hidden_layers": 2}
    assert_holds(weights.save(folder, stored, config(**sizes, **settings)), expected, 1e-6)


def compressed_tensors(layout, **arguments):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
    from compressed_tensors.quantization.utils import calculate_qparams

    args = QuantizationArgs(**arguments)
    scheme = QuantizationScheme(targets=["Linear"], weights=args)
    compressor = BaseCompressor.get_value_from_registry(layout)

    def quantizer(weight):
        groups = weight.unflatten(1, (-1, args.group_size or weight.shape[1]))
        state = {"weight": weight}
        if layout.startswith("nvfp4"):
            state["weight_global_scale"] = torch.tensor([4096.0])
        scale, zero = calculate_qparams(
            groups.amin(2), groups.amax(2), args, state.get("weight_global_scale")
        )
        state |= {"weight_scale": scale, "weight_zero_point": zero}
        parts = compressor.compress(state, scheme)
        return parts, compressor.decompress(parts, scheme)["weight"]

    return quantizer


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize(
    ("layout", "bits", "group"),
    [
        *(("pack-quantized", bits, 32) for bits in range(2, 9)),
        ("pack-quantized", 4, None),
        ("int-quantized", 8, None),
        ("int-quantized", 4, 64),
    ],
)
def test_compressed_tensors_integers(tmp_path, layout, bits, group, symmetric):
    grouping = {"strategy": "group", "group_size": group} if group else {"strategy": "channel"}
    quantizer = compressed_tensors(layout, num_bits=bits, symmetric=symmetric, **grouping)
    assert_decodes(tmp_path, quantizer)


def test_compressed_tensors_with_a_short_last_word(tmp_path):
    quantizer = compressed_tensors(
        "pack-quantized", num_bits=3, symmetric=False, strategy="channel"
    )
    assert_decodes(tmp_path, quantizer, weights.dense(2, 100, 150))


def test_compressed_tensors_with_a_group_for_each_column(tmp_path):
    """The library no longer writes these, so its columns are shuffled here."""
    from compressed_tensors.compressors.pack_quantized.helpers import (
        pack_to_int32,
        unpack_from_int32,
    )

    def quantizer(weight):
        parts, values = compressed_tensors(
            "pack-quantized", num_bits=4, group_size=32, symmetric=False
        )(weight)
        order = torch.randperm(weight.shape[1], generator=torch.Generator().manual_seed(0))
        levels = unpack_from_int32(parts["weight_packed"], 4, weight.shape)[:, order]
        parts |= {"weight_packed": pack_to_int32(levels, 4), "weight_g_idx": order.int() // 32}
        return parts, values[:, order]

    assert_decodes(tmp_path, quantizer)


@pytest.mark.parametrize("modelopt", [False, True])
def test_nvfp4(tmp_path, modelopt):
    arguments = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
    own = compressed_tensors("nvfp4-pack-quantized", scale_dtype=torch.float8_e4m3fn, **arguments)

    def renamed(weight):
        parts, values = own(weight)
        factors = 2.0 ** (torch.arange(weight.shape[1]) % 3)
        return {
            "weight": parts["weight_packed"],
            "weight_scale": parts["weight_scale"],
            "weight_scale_2": 1 / parts["weight_global_scale"][0],
            "pre_quant_scale": factors,
        }, values * factors

    assert_decodes(tmp_path, renamed if modelopt else own)


@pytest.mark.parametrize(
    ("kind", "nested", "block", "storage"),
    [
        ("nf4", False, 64, torch.uint8),
        ("nf4", True, 64, torch.bfloat16),
        ("fp4", False, 256, torch.uint8),
        ("fp4", True, 128, torch.float32),
    ],
)
def test_bitsandbytes_4bit(tmp_path, no_hub_kernels, kind, nested, block, storage):
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    def quantizer(weight):
        packed, state = quantize_4bit(weight, None, None, block, nested, kind, storage)
        parts = {f"weight.{key}": part for key, part in state.as_dict(packed=True).items()}
        return {"weight": packed} | parts, dequantize_4bit(packed, state)

    assert_decodes(tmp_path, quantizer, weights.dense(2, 160, 200))


def test_bitsandbytes_8bit(tmp_path, no_hub_kernels):
    from bitsandbytes.functional import int8_vectorwise_dequant, int8_vectorwise_quant

    def quantizer(weight):
        levels, peaks, _ = int8_vectorwise_quant(weight.half())
        return {"weight": levels, "SCB": peaks}, int8_vectorwise_dequant(levels, peaks)

    assert_decodes(tmp_path, quantizer)


@pytest.mark.parametrize(
    ("mode", "bits", "group"),
    [
        *(("affine", bits, 32) for bits in (2, 3, 5, 6, 8)),
        ("affine", 4, 64),
        ("mxfp4", 4, 32),
        ("nvfp4", 4, 16),
        ("mxfp8", 8, 32),
    ],
)
def test_mlx(tmp_path, mode, bits, group):
    mx = pytest.importorskip("mlx.core")
    settings = {"group_size": group, "bits": bits, "mode": mode}

    def quantizer(weight):
        parts = mx.quantize(mx.array(weight.numpy()), **settings)
        values = mx.dequantize(*parts, **settings).astype(mx.float32)
        *parts, values = (torch.from_numpy(np.array(each)) for each in (*parts, values))
        return dict(zip(("weight", "scales", "biases"), parts, strict=False)), values

    assert_decodes(tmp_path, quantizer, quantization=settings)


def torchao_tensor(kind, weight):
    from torchao import quantization as q

    return {
        "int8": lambda: q.Int8Tensor.from_hp(weight, q.PerRow()),
        "int8-groups": lambda: q.Int8Tensor.from_hp(
            weight, q.PerGroup(32), mapping_type=q.MappingType.ASYMMETRIC
        ),
        "int4": lambda: q.IntxUnpackedToInt8Tensor.from_hp(weight, (1, 32), torch.int4),
        "fp8": lambda: q.Float8Tensor.from_hp(weight, granularity=q.PerRow()),
        "fp8-tensor": lambda: q.Float8Tensor.from_hp(weight, granularity=q.PerTensor()),
    }[kind]()


@pytest.mark.parametrize("kind", ["int8", "int8-groups", "int4", "fp8", "fp8-tensor"])
def test_torchao(tmp_path, glu, kind):
    from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict

    packed = {key: torchao_tensor(kind, weight) for key, weight in DENSE.items()}
    parts, metadata = flatten_tensor_state_dict(packed)
    save_file(parts, weights.save(tmp_path, {}, SIZES) / "model.safetensors", metadata)
    assert_holds(tmp_path, {key: each.dequantize() for key, each in packed.items()}, 1e-6)
    assert glu("diff", weights.save(tmp_path / "dense", DENSE, SIZES), tmp_path).status == 0


def quanto(kind):
    from optimum import quanto

    def quantizer(weight):
        layer = torch.nn.Linear(*weight.shape[::-1], bias=False)
        layer.weight.data = weight
        model = torch.nn.Sequential(layer)
        quanto.quantize(model, weights=kind)
        quanto.freeze(model)
        return model[0].state_dict(), kind != "qint4" and model[0].weight.dequantize()

    return quantizer


@pytest.mark.parametrize("kind", ["qint8", "qfloat8"])
def test_quanto(tmp_path, kind):
    assert_decodes(tmp_path, quanto(kind))


def test_narrower_quanto_weights_are_unread_and_not_broken(tmp_path, glu):
    packed = weights.save(tmp_path / "q", weights.quantized(DENSE, quanto("qint4")), SIZES)
    dense = weights.save(tmp_path / "dense", DENSE, SIZES)
    assert glu("diff", dense, packed, "--format", "json").json["verdict"] == "unknown"
    outcome = glu("audit", "--deep", packed)
    assert (outcome.status, "stored as quanto" in " ".join(outcome.out.split())) == (1, True)


def test_diff_names_a_format_as_people_know_it(glu, tmp_path):
    quantizer = compressed_tensors("pack-quantized", num_bits=4, group_size=32)
    assert_decodes(tmp_path / "small", quantizer)
    screen = glu("diff", weights.save(tmp_path / "dense", DENSE, SIZES), tmp_path / "small").out
    assert ("(compressed-tensors)" in screen, "ct-int" in screen) == (True, False)
