"""Whatever bytes and shapes a checkpoint holds, the answer is valid JSON or one line."""

import json
import warnings

import numpy as np
import pytest
import torch

from tests.support import weights


def mxfp4(weight):
    rows, columns = weight.shape
    values = torch.randint(256, (rows, columns // 2), dtype=torch.uint8)
    scales = torch.full((rows, columns // 32), 120, dtype=torch.uint8)
    return {"weight_packed": values, "weight_scale": scales}, None


def made_up(**parts):
    """Each part is a type and its columns for 64 inputs, or else a whole tensor."""

    def one(part):
        return part if torch.is_tensor(part) else torch.randint(1, 99, (64, part[1])).to(part[0])

    def quantizer(weight):
        return {suffix: one(part) for suffix, part in parts.items()}, None

    return lambda: weights.quantized(weights.dense(1, 64, 64), quantizer)


NF4_STATE = b'{"shape": [64, 64], "blocksize": 64, "nested_blocksize": 256}'
BUILDERS = {
    "ct-int": made_up(
        weight_packed=(torch.int32, 8),
        weight_scale=(torch.float16, 2),
        weight_zero_point=torch.ones(8, 2, dtype=torch.int32),
        weight_g_idx=torch.arange(64, dtype=torch.int32) % 2,
        weight_shape=torch.tensor([64, 64]),
    ),
    "int8": made_up(
        weight=(torch.int8, 64), weight_scale=(torch.float16, 2), weight_zero_point=(torch.int8, 2)
    ),
    "nvfp4": made_up(
        weight_packed=(torch.uint8, 32),
        weight_scale=(torch.float8_e4m3fn, 4),
        weight_global_scale=torch.ones(1),
    ),
    "nf4": made_up(
        **{
            "weight": torch.ones(2048, 1, dtype=torch.uint8),
            "weight.absmax": torch.ones(64, dtype=torch.uint8),
            "weight.quant_map": torch.ones(16),
            "weight.nested_absmax": torch.ones(1),
            "weight.nested_quant_map": torch.ones(256),
            "weight.quant_state.bitsandbytes__nf4": torch.tensor([*NF4_STATE], dtype=torch.uint8),
        }
    ),
    "biased": lambda: weights.cast(weights.dense(2, 32, 64, biases=True), torch.bfloat16),
    "fused": lambda: weights.fused(weights.dense(2, 32, 64)),
    "experts": lambda: weights.cast(weights.sparse(1, 3, 32, 32), torch.float16),
    "gptq": lambda: weights.quantized(weights.dense(1, 64, 64), weights.gptq),
    "awq": lambda: weights.quantized(weights.dense(1, 64, 64), weights.awq),
    "fp8": lambda: weights.quantized(weights.dense(1, 64, 64), weights.fp8, block=(32, 32)),
    "mxfp4": lambda: weights.quantized(weights.dense(1, 64, 64), mxfp4),
}


def spoiled(tensor, random):
    noise = random.integers(0, 256, tensor.nbytes, np.uint8)
    return [
        lambda: torch.from_numpy(noise).view(tensor.dtype).reshape(tensor.shape),
        lambda: torch.zeros_like(tensor),
        lambda: tensor[: random.integers(len(tensor))],
        lambda: tensor[..., : random.integers(tensor.shape[-1])],
        lambda: tensor[None],
        lambda: tensor.flatten(),
        lambda: tensor.flatten()[0],
        lambda: tensor.transpose(0, -1),
        lambda: tensor.float().to(torch.int32),
        lambda: tensor.double() * 1e300,
        lambda: tensor.float() > 0,
    ][random.integers(11)]()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", BUILDERS)
@pytest.mark.slow
def test_spoiled_checkpoints(glu, tmp_path, kind, seed):
    tensors, random = BUILDERS[kind](), np.random.default_rng([seed, *kind.encode()])
    sound = weights.save(tmp_path / "sound", tensors)
    for key in random.choice(sorted(tensors), 1 + seed % 3, replace=False):
        tensors[key] = spoiled(tensors[key], random)
    other = weights.save(tmp_path / "other", tensors)
    for command in (("audit", "--deep", other), ("diff", sound, other), ("diff", other, sound)):
        with warnings.catch_warnings(action="error"):
            outcome, screen = glu(*command, "--format", "json"), glu(*command)
        assert outcome.status == screen.status
        if outcome.status == 2:
            assert len(outcome.err.splitlines()) == 1
        else:
            assert json.loads(outcome.out, parse_constant=pytest.fail)["schema_version"] == 1


def test_nested_scales_that_were_cast_to_floats_are_refused(glu, tmp_path):
    tensors = {k: t.half() if k.endswith(".absmax") else t for k, t in BUILDERS["nf4"]().items()}
    outcome = glu("audit", "--deep", weights.save(tmp_path / "cast", tensors))
    assert outcome.status == 2
    assert "a nested absmax holds bytes, not F16" in outcome.err
