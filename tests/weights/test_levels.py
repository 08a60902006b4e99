"""Faults that only add noise to a quantized matrix, and quantizers that rightly add some."""

import gguf
import numpy as np
import pytest
import torch

import glucli
from tests.support import weights
from tests.support.headers import config
from tests.support.weights import assert_broken, assert_changed
from tests.weights.test_quantizers import compressed_tensors

DENSE = weights.dense(1, 256, 384)
SIZES = {"hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 1}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}


@pytest.fixture(params=["Q4_0", "Q4_1", "MXFP4", "act-order", "awq", "compressed-tensors"])
def quantize(request, tmp_path):
    def call(tensors):
        if request.param == "act-order":
            return weights.quantized(tensors, weights.gptq, act_order=True)
        if request.param == "awq":
            return weights.quantized(tensors, weights.awq)
        if request.param == "compressed-tensors":
            quantizer = compressed_tensors("pack-quantized", num_bits=4, group_size=64)
            return weights.quantized(tensors, quantizer)
        return weights.save_gguf(tmp_path / "a.gguf", tensors, request.param)

    return call


def mapped(change):
    return {key: change(weight) for key, weight in DENSE.items()}


def compared(folder, tensors, **settings):
    own = config(**SIZES, quantization_config=GPTQ | settings)
    sides = (folder / "a", DENSE, config(**SIZES)), (folder / "b", tensors, own)
    result = glucli.diff(*(weights.save(*side) for side in sides))
    return result.verdict, " ".join(result.weights.notes)


def test_rounding_passes_and_a_fine_tune_under_its_error_does_not(diff, quantize):
    assert diff(DENSE, quantize(DENSE)) == ("equal",)
    assert_changed(diff(DENSE, quantize(weights.trained(DENSE, 0.05))), "weights-changed")


def test_small_weights_that_were_dropped(diff, quantize):
    sparse = mapped(lambda weight: weight * (weight.abs() > 0.016))
    assert_broken(diff(DENSE, quantize(sparse)), "truncated or dropped")


@pytest.mark.parametrize("cut", [np.trunc, np.floor])
def test_a_quantizer_that_truncates(diff, tmp_path, cut):
    """Q4_0's scales have either sign, so its floor is off neither way on average."""

    def truncated(weight):
        blocks = weight.numpy().reshape(-1, 32)
        steps = gguf.quantize(blocks, gguf.GGMLQuantizationType.Q4_0)[:, :2].view(np.float16)
        return torch.from_numpy(cut((blocks / steps).round(2)) * steps).view_as(weight)

    candidate = weights.save_gguf(tmp_path / "a.gguf", mapped(truncated), "Q4_0")
    assert diff(DENSE, candidate)[0] == "broken"


def test_three_bits_stored_as_four(diff):
    coarse = mapped(lambda weight: weights.gptq(weight, 3)[1])
    assert diff(DENSE, weights.quantized(coarse, weights.awq))[0] in ("changed", "broken")


def test_two_quantizations_must_be_of_one_model(diff, tmp_path):
    fine = weights.save_gguf(tmp_path / "a.gguf", DENSE, "Q8_0")
    for tensors, verdict in ((DENSE, "equal"), (weights.trained(DENSE, 0.05), "changed")):
        assert diff(fine, weights.save_gguf(tmp_path / "b.gguf", tensors, "Q4_0"))[0] == verdict


def compensated(weight):
    """Return the weights as GPTQ meets them, each with its share of the earlier columns' errors."""
    generator, width = torch.Generator().manual_seed(0), weight.shape[1]
    inputs = torch.randn(width, width + 64, generator=generator)
    spread = torch.linalg.cholesky((inputs @ inputs.T).inverse(), upper=True)
    weight, steps = weight.clone(), weight.abs().amax(1) / 7
    for at, column in enumerate(weight.T):
        error = column - (column / steps).round().clamp(-7, 7) * steps
        weight[:, at:] -= error[:, None] * spread[at, at:] / spread[at, at]
    return weight, steps[:, None]


def packed(levels, steps):
    """Store whole levels from -8 to 7 as GPTQ does, with a scale for each row."""
    parts, _ = weights.gptq(torch.eye(*levels.shape), group_size=levels.shape[1])
    zeros = torch.full_like(parts["qzeros"], 0x77777777)
    own = {
        "qweight": weights.packed_words(levels + 8, 4).T,
        "qzeros": zeros,
        "scales": steps.T.half(),
    }
    return parts | own, None


def calibrated(weight):
    values, steps = compensated(weight)
    return packed((values / steps).round(), steps)


def test_gptq_passes_with_a_note_but_not_from_other_weights(tmp_path):
    verdict, notes = compared(tmp_path, weights.quantized(DENSE, calibrated), group_size=-1)
    assert (verdict, "seem calibrated" in notes) == ("equal", True)
    other = weights.quantized(weights.trained(DENSE, 0.1), calibrated)
    assert compared(tmp_path, other, group_size=-1)[0] == "changed"


@pytest.mark.parametrize(
    ("signed", "settings", "verdict"),
    [(False, {}, "changed"), (True, {}, "equal"), (False, {"autoround_version": "0.16"}, "equal")],
)
def test_tuned_rounding_passes_only_with_a_mark_of_autoround(tmp_path, signed, settings, verdict):
    def tuned(weight):
        steps = weight.abs().amax(1, keepdim=True) / 7
        steps[::2] *= -1 if signed else 1
        nudges = torch.rand(weight.shape, generator=torch.Generator().manual_seed(0)) - 0.5
        return packed((weight / steps + 0.8 * nudges).round(), steps)

    found, notes = compared(tmp_path, weights.quantized(DENSE, tuned), group_size=-1, **settings)
    assert (found, "seem calibrated" in notes) == (verdict, verdict == "equal")


def test_a_note_names_the_matrix_whose_groups_a_permutation_hides(tmp_path):
    order = torch.randperm(384, generator=torch.Generator().manual_seed(0))
    shuffled = {key: w[:, order] if "down" in key else w[order] for key, w in DENSE.items()}
    verdict, notes = compared(tmp_path, weights.quantized(shuffled, weights.gptq))
    assert (verdict, "only the size of the error was checked in down," in notes) == ("equal", True)


@pytest.mark.parametrize(
    ("imatrix", "stored", "matrix", "factor", "verdict"),
    [
        (True, "Q8_0", "down", 0.85, "equal"),
        (False, "Q8_0", "down", 0.85, "changed"),
        *((True, "Q4_0", m, factor, "changed") for m in ("down", "gate") for factor in (0.5, 1.5)),
    ],
)
def test_an_importance_matrix_may_clip_an_idle_input(
    diff, tmp_path, imatrix, stored, matrix, factor, verdict
):
    tensors = mapped(torch.clone)
    tensors[weights.name(0, matrix)][:, 21 if matrix == "gate" else 5] *= factor
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "llama")
    if imatrix:
        writer.add_uint32("quantize.imatrix.entries_count", 3)
    for each in weights.MATRICES:
        kind = gguf.GGMLQuantizationType[stored]
        blocks = gguf.quantize(tensors[weights.name(0, each)].numpy(), kind)
        writer.add_tensor(f"blk.0.ffn_{each}.weight", blocks, raw_dtype=kind)
    assert diff(DENSE, weights.finish_gguf(writer, tmp_path / "a.gguf"))[0] == verdict


def bitsandbytes(weight, **settings):
    from bitsandbytes.functional import quantize_4bit

    levels, state = quantize_4bit(weight, **settings)
    parts = {f"weight.{key}": part for key, part in state.as_dict(packed=True).items()}
    return {"weight": levels} | parts, None


def test_four_bit_floats_are_rightly_coarse_on_untrained_weights(diff, no_hub_kernels):
    uniform = mapped(lambda weight: (weight / 0.07).erf())
    assert diff(uniform, weights.quantized(uniform, bitsandbytes, quant_type="fp4")) == ("equal",)


def faded(tensors, channels, factor):
    factors = torch.ones(384)
    factors[channels] = factor
    return {k: w * (factors if "down" in k else factors[:, None]) for k, w in tensors.items()}


@pytest.mark.parametrize("channels", [slice(256), slice(128, 192), torch.arange(384) % 4 > 0])
@pytest.mark.parametrize("factor", [1e-3, 1e-5, 1e-12])
def test_faint_channels_lose_their_scales_harmlessly(
    diff, tmp_path, no_hub_kernels, channels, factor
):
    tensors = faded(DENSE, channels, factor)
    for kind in ("Q4_1", "Q5_0", "Q8_0"):
        assert diff(tensors, weights.save_gguf(tmp_path / "a.gguf", tensors, kind)) == ("equal",)
    nested = weights.quantized(tensors, bitsandbytes, quant_type="nf4", compress_statistics=True)
    assert diff(tensors, nested) == ("equal",)
    assert diff(tensors, weights.cast(tensors, torch.float16)) == ("equal",)


def test_a_unit_of_zeros_stays_equal(diff):
    tensors = weights.dense(2, 256, 384) | mapped(torch.zeros_like)
    assert diff(tensors, weights.quantized(tensors, weights.awq)) == ("equal",)


def test_a_dead_column_is_no_sign_of_calibration(diff):
    key = weights.name(0, "down")
    tuned = faded(DENSE | {key: weights.trained(DENSE, 0.1)[key]}, 7, 0)
    assert diff(faded(DENSE, 7, 0), weights.quantized(tuned, weights.awq))[0] == "changed"


@pytest.mark.parametrize("kind", ["TQ2_0", "Q4_0", "Q5_0"])
def test_ternary_weights(diff, tmp_path, kind):
    def verdict(tensors, step):
        levels = {key: (w / 0.04).round().clamp(-1, 1) * step for key, w in tensors.items()}
        return diff(reference, weights.save_gguf(tmp_path / "a.gguf", levels, kind))[0]

    master = weights.dense(1, 256, 256)
    reference = {key: (w / 0.04).round().clamp(-1, 1) * 0.04 for key, w in master.items()}
    assert verdict(master, 0.04) == "equal"
    assert verdict(weights.trained(master, 0.01), 0.04) == "changed"
    assert "equal" not in {verdict(master, 0.036), verdict(master, 0.044)}


def test_the_rescaled_side_may_be_the_reference(diff):
    factors = torch.rand(384, generator=torch.Generator().manual_seed(0)) + 0.5
    up, down = weights.name(0, "up"), weights.name(0, "down")
    rescaled = DENSE | {up: DENSE[up] / factors[:, None], down: DENSE[down] * factors}
    nested = weights.quantized(rescaled, weights.awq)
    assert diff(nested, DENSE) == diff(DENSE, nested) == ("equal",)


def test_noise_in_the_later_rows_alone(diff, quantize):
    key = weights.name(0, "gate")
    halves = DENSE[key][:192], weights.trained(DENSE, 0.12)[key][192:]
    assert_changed(diff(DENSE, quantize(DENSE | {key: torch.cat(halves)})), "weights-changed")
