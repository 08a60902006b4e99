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


BUILDERS = {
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
