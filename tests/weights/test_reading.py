"""A projection's values, whatever holds them, against what the formats' own libraries read."""

import os

import gguf
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from glucli.api.subjects import open_subject
from glucli.errors import InputError
from glucli.ffn.quantization import FORMATS, Packing, ggml_format
from glucli.reading.stored import Projection
from glucli.runtime.networks import load_bias, load_matrix
from glucli.sources.resolve import open_source
from glucli.weights.arrays import widened
from glucli.weights.grids import Grid, as_slice, stacked
from glucli.weights.values import UndecodedError, open_matrix, stored_slices
from tests.support import weights
from tests.support.decoding import assert_holds, assert_reads
from tests.support.weights import name

WEIGHT = 0.05 * torch.randn(96, 192, generator=torch.Generator().manual_seed(0))


def index_of(folder, tensors):
    return open_source(weights.save(folder, tensors)).tensors


def packed(folder, parts, packing, shape=WEIGHT.shape, **layout):
    """Return the index and projection of one module, whose first tensor holds the values."""
    values, *others = parts
    companions = {suffix: suffix for suffix in others}
    projection = Projection(values, tuple(shape), packing=packing, companions=companions, **layout)
    return index_of(folder, parts), projection


@pytest.mark.parametrize(
    ("label", "held", "dtype"),
    [
        ("BF16", "<u2", torch.bfloat16),
        ("F16", "<f2", torch.float16),
        ("F8_E4M3", "u1", torch.float8_e4m3fn),
        ("F8_E5M2", "u1", torch.float8_e5m2),
        ("F8_E4M3FNUZ", "u1", torch.float8_e4m3fnuz),
        ("F8_E5M2FNUZ", "u1", torch.float8_e5m2fnuz),
        ("F8_E8M0", "u1", torch.float8_e8m0fnu),
    ],
)
def test_every_bit_pattern_widens_as_in_torch(label, held, dtype):
    bits = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}")
    expected = torch.from_numpy(bits).view(dtype).float().numpy()
    for kept in (slice(None), np.isfinite(expected), np.isneginf(expected)):
        np.testing.assert_array_equal(widened(label, bits.view(held)[kept]), expected[kept])


@pytest.mark.parametrize("convert", [dict, weights.fused, weights.meta_names])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_safetensors_under_any_names(tmp_path, convert, dtype):
    tensors = weights.cast(weights.dense(2, 96, 160, biases=True), dtype)
    assert_holds(weights.save(tmp_path, convert(tensors)), tensors)


def test_pytorch_views_and_tied_tensors(tmp_path):
    tensors = weights.dense(2, 96, 160)
    tensors[name(0, "gate")] = torch.randn(96, 160).T
    tensors[name(0, "up")] = torch.randn(200, 200)[7:167, 3:195:2]
    torch.save(tensors, tmp_path / "pytorch_model.bin")
    assert_holds(tmp_path, tensors)

    torch.save({"a": WEIGHT, "b": WEIGHT}, tmp_path / "tied.bin")
    assert_reads(open_source(tmp_path / "tied.bin").tensors, Projection("b", (96, 192)), WEIGHT)


def test_tensor_parallel_slices_are_joined(tmp_path):
    tensors = weights.dense(2, 96, 160)
    for rank in range(4):
        own = {key: t.chunk(4, dim=int("down" in key))[rank].clone() for key, t in tensors.items()}
        torch.save(weights.meta_names(own), tmp_path / f"consolidated.{rank:02}.pth")
    assert_holds(tmp_path, tensors)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("flattened", [False, True])
@pytest.mark.parametrize(
    ("part", "rows"),
    [
        ("first-half", slice(48)),
        ("second-half", slice(48, 96)),
        ("even", slice(0, 96, 2)),
        ("odd", slice(1, 96, 2)),
    ],
)
def test_one_part_of_one_expert(tmp_path, transposed, flattened, part, rows):
    experts, biases = torch.stack([-WEIGHT, WEIGHT, 2 * WEIGHT]), torch.randn(3, 96)
    stored = experts.mT if transposed else experts
    index = index_of(tmp_path, {"w": stored.flatten(0, 1) if flattened else stored, "b": biases})
    projection = Projection("w", (48, 192), "b", part, transposed, expert=(1, 3))
    assert_reads(index, projection, WEIGHT[rows])
    assert torch.equal(load_bias(index, projection), biases[1, rows])


@pytest.mark.parametrize(
    "kind",
    [
        "Q4_0",
        "Q5_0",
        "Q5_1",
        "Q8_0",
        "Q2_K",
        "Q4_K",
        "Q5_K",
        "Q6_K",
        "IQ2_XS",
        "IQ4_NL",
        "TQ1_0",
        "MXFP4",
    ],
)
def test_gguf_as_the_gguf_package_reads_it(tmp_path, kind):
    kind = gguf.GGMLQuantizationType[kind]
    size, size_bytes = gguf.GGML_QUANT_SIZES[kind]
    data = np.random.default_rng(0).integers(0, 256, (3, 48, 512 // size * size_bytes), np.uint8)
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "llama")
    writer.add_tensor("w", data, raw_dtype=kind)
    index = open_source(weights.finish_gguf(writer, tmp_path / "a.gguf")).tensors
    projection = Projection("w", (48, 512), expert=(2, 3), packing=Packing(ggml_format(kind.name)))
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(data, kind)[2]
    assert_reads(index, projection, torch.from_numpy(expected))


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("act_order", [False, True])
@pytest.mark.parametrize(("version", "scheme"), [(1, "gptq"), (2, "gptq-v2")])
def test_gptq(tmp_path, bits, act_order, version, scheme):
    parts, expected = weights.gptq(WEIGHT, bits, 128, act_order=act_order, version=version)
    if not act_order:
        del parts["g_idx"]
    assert_reads(*packed(tmp_path, parts, Packing(FORMATS[scheme], bits, 128)), expected)


@pytest.mark.parametrize(
    ("scheme", "zeros", "first"),
    [
        ("gptq", 0x77777777, [-4, -4]),
        ("gptq-v2", 0x88888888 - 2**32, [-4, -4]),
        ("gptq", 0x88888888 - 2**32, [-4.5, -4.5]),
        ("gptq-v2", 0x77777777, [-3.5, -3.5]),
        ("gptq", 0x7777776F, [0, -4]),
    ],
    ids=["v1", "v2", "v2-labelled-v1", "v1-labelled-v2", "carry"],
)
def test_gptq_zero_points_are_read_as_labelled(tmp_path, scheme, zeros, first):
    parts = {
        "qweight": torch.full((4, 8), 0x76543210, dtype=torch.int32),
        "qzeros": torch.tensor([[zeros]], dtype=torch.int32),
        "scales": torch.full((1, 8), 0.5).half(),
    }
    matrix = load_matrix(*packed(tmp_path, parts, Packing(FORMATS[scheme], 4), (8, 32)))
    assert matrix[:2, 0].tolist() == first


@pytest.mark.parametrize("planes", [(2, 1), (4,), (4, 1), (4, 2), (4, 2, 1)])
def test_planar_gptq(tmp_path, planes):
    bits = sum(planes)

    def in_planes(words):
        rows = []
        for row in words.contiguous().numpy():
            runs = np.unpackbits(row.view(np.uint8), bitorder="little").reshape(-1, 32, bits)
            parts = np.split(runs, np.cumsum(planes)[:-1], axis=2)
            digits = np.hstack([part.reshape(len(runs), -1) for part in parts])
            rows.append(np.packbits(digits, bitorder="little").view("<i4"))
        return torch.from_numpy(np.stack(rows))

    parts, expected = weights.gptq(WEIGHT, bits, 64, version=2)
    parts |= {"qweight": in_planes(parts["qweight"].T).T, "qzeros": in_planes(parts["qzeros"])}
    assert_reads(*packed(tmp_path, parts, Packing(FORMATS["gptq-p"], bits, 64)), expected)


def test_ggml_fp8_with_a_scale_for_each_expert(tmp_path):
    codes = (100 * torch.stack([WEIGHT, -WEIGHT])).to(torch.float8_e4m3fn)
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "qwen3moe")
    writer.add_tensor("blk.0.ffn_gate_inp.weight", np.ones((2, 192), np.float32))
    for matrix, stored in {"gate": codes, "up": codes, "down": codes.mT.contiguous()}.items():
        writer.add_tensor(
            f"blk.0.ffn_{matrix}_exps.weight", stored.view(torch.int8).numpy(), raw_dtype=43
        )
        writer.add_tensor(f"blk.0.ffn_{matrix}_exps.scale", np.float32([2, 3]))
    stored = open_subject(weights.finish_gguf(writer, tmp_path / "a.gguf")).reading.weights
    assert_reads(stored.index, list(stored.units())[1].up, 3 * codes[1].float())


def test_gguf_rows_that_are_not_whole_blocks(tmp_path):
    """ComfyUI quantizes such a matrix under another shape, and glu's index restores its own."""
    path = weights.save_gguf(tmp_path / "a.gguf", {name(0, "up"): WEIGHT})
    index, key = open_source(path).tensors, "blk.0.ffn_up.weight"
    whole = load_matrix(index, Projection(key, (96, 192), packing=Packing(ggml_format("Q8_0"))))
    tensors = index.shards[0].tensors
    tensors[key] = structs.replace(tensors[key], shape=(128, 144))
    projection = Projection(key, (128, 144), packing=Packing(ggml_format("Q8_0")))
    assert_reads(index, projection, whole.reshape(128, 144))


@given(st.permutations(range(3)), st.integers(0, 999))
def test_any_run_of_boxes_from_any_view(tmp_path_factory, axes, seed):
    """Narrow boxes go through the band that reads ahead."""
    random, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "view.pt"
    view = torch.arange(3 * 9 * 1500.0).reshape(3, 9, 1500)[:, 1:, :: 1 + seed % 2].permute(*axes)
    torch.save({"w": view}, path)
    (tensor,) = stored_slices(open_source(path).tensors, "w")
    box = [range(size) for size in view.shape]
    for axis in random.choice([axes.index(2), *range(3)], 8):
        start = int(random.integers(size := view.shape[axis]))
        box[axis] = range(start, min(size, start + int(random.integers(1, 200))), 1 + seed % 3)
        np.testing.assert_array_equal(tensor.window(*box), view[tuple(map(as_slice, box))])


@pytest.mark.parametrize("size", [0, None], ids=["truncated", "rewritten"])
def test_a_file_that_changes_while_it_is_read(tmp_path, size):
    grid = open_matrix(index_of(tmp_path, {"w": WEIGHT}), Projection("w", (96, 192)))
    path = tmp_path / "model.safetensors"
    grid.corner(1, 1)
    path.write_bytes(bytes(path.stat().st_size)[:size])
    os.utime(path, (0, 0))  # The clock may not have ticked since it was first written.
    with pytest.raises(InputError, match=r"model\.safetensors: changed while"):
        grid.corner(96, 192)


def test_awq(tmp_path):
    parts, expected = weights.awq(WEIGHT)
    assert_reads(*packed(tmp_path, parts, Packing(FORMATS["awq"], 4, 32)), expected)


@pytest.mark.parametrize("tiles", [(), (96, 1), (3, 3), (96, 6)])
def test_fp8_as_transformers_reads_it(tmp_path, tiles):
    values, scales = (100 * WEIGHT).to(torch.float8_e4m3fn), torch.rand(tiles) + 0.5
    parts = {"weight": values, "input_scale": torch.tensor(9.0), "weight_scale": scales}
    expected = Fp8Dequantize(None)._dequantize_one(values, scales, torch.float32)
    assert_reads(*packed(tmp_path, parts, Packing(FORMATS["fp8"], 8)), expected)


@pytest.mark.parametrize("d_model", [192, 200, 960])
def test_fp8_whose_last_block_is_short(tmp_path, d_model):
    tensors = weights.dense(2, d_model, 320)
    expected = {key: weights.fp8(tensor)[1] for key, tensor in tensors.items()}
    assert_holds(weights.save(tmp_path, weights.quantized(tensors, weights.fp8)), expected)


def test_mxfp4_as_transformers_reads_it(tmp_path):
    blocks = torch.randint(256, (3, 96, 6, 16), dtype=torch.uint8)
    scales = torch.randint(120, 130, (3, 96, 6), dtype=torch.uint8)
    expected = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)[1].T[1::2]
    parts, packing = {"blocks": blocks, "scales": scales}, Packing(FORMATS["mxfp4"], 4, 32)
    assert_reads(*packed(tmp_path, parts, packing, (48, 192), part="odd", expert=(1, 3)), expected)


def test_another_format_is_named(tmp_path):
    parts = {"weight": WEIGHT.to(torch.int8), "SCB": torch.ones(96)}
    with pytest.raises(UndecodedError, match=r"weight is stored as HQQ, which .*; dequantize it"):
        load_matrix(*packed(tmp_path, parts, Packing(FORMATS["hqq"], 8)))


@pytest.mark.parametrize("group", [99, -1])
def test_a_group_that_has_no_scale_is_refused(tmp_path, group):
    parts, _ = weights.gptq(WEIGHT)
    parts["g_idx"][5] = group
    with pytest.raises(InputError, match="don't fit together"):
        load_matrix(*packed(tmp_path, parts, Packing(FORMATS["gptq"], 4, 32)))


def grid_of(array, by_columns):
    return Grid(array.shape, lambda r, c: array[as_slice(r), as_slice(c)], by_columns)


@given(st.integers(1, 70), st.integers(1, 70), st.booleans(), st.integers(0, 99))
def test_views_agree_with_numpy(rows, columns, by_columns, seed):
    random = np.random.default_rng(seed)
    array = random.random((rows, columns), np.float32)
    grid, order = grid_of(array, by_columns), random.integers(0, rows, 5)
    for view, expected in [
        (grid.gather_rows(order), array[order]),
        (grid.transposed().reshaped(array.shape), array.T.reshape(array.shape)),
        (stacked([grid, grid]).take_rows(slice(1, None, 2)), np.vstack([array, array])[1::2]),
    ]:
        np.testing.assert_array_equal(view.corner(*view.shape), expected)
        first = random.integers(len(expected))
        last_rows = view.read(range(first, len(expected)), range(columns))
        np.testing.assert_array_equal(last_rows, expected[first:])
