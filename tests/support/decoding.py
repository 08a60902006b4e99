"""Hold the values that glu reads against those that were stored."""

import numpy as np
import torch

from glucli.api.subjects import open_subject
from glucli.runtime.networks import load_bias, load_matrix
from glucli.weights.values import open_matrix
from tests.support.weights import MATRICES, name


def assert_reads(index, projection, expected, rtol=0):
    whole = load_matrix(index, projection)
    torch.testing.assert_close(whole, expected, rtol=rtol, atol=rtol / 10, equal_nan=True)
    window = open_matrix(index, projection).read(range(5, 42, 2), range(33, 71))
    np.testing.assert_array_equal(window, whole[5:42:2, 33:71])


def assert_holds(path, tensors, rtol=0):
    """Check that a checkpoint of two layers holds these values."""
    stored = open_subject(path).reading.weights
    units = list(stored.units())
    assert [unit.layer for unit in units] == [0, 1]
    for unit in units:
        for matrix in MATRICES:
            projection = getattr(unit, matrix)
            assert_reads(stored.index, projection, tensors[name(unit.layer, matrix)].float(), rtol)
            if (bias := tensors.get(name(unit.layer, matrix, "bias"))) is not None:
                assert torch.equal(load_bias(stored.index, projection), bias.float())
