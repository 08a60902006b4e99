import io
import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from safetensors.numpy import save

from glucli.errors import InputError
from glucli.runtime.token_files import read_tokens
from tests.support.damage import damaged

X = np.ones((2, 4), np.float32)
np.save(_stream := io.BytesIO(), X)
NPY = _stream.getvalue()


@pytest.mark.parametrize("name", ["x.npy", "x.safetensors"])
def test_a_damaged_file_is_refused_or_has_the_width(tmp_path, name):
    @given(damaged(NPY if name == "x.npy" else save({"x": X})))
    def check(data):
        (tmp_path / name).write_bytes(data)
        with suppress(InputError):
            assert read_tokens(tmp_path / name, "x", 4).shape[1:] == (4,)

    check()


@pytest.mark.parametrize("shape", ["(2, 4", "(True, 4)", f"({10**20}, 4)", f"(2, {2**62}, 4)"])
def test_a_npy_header_with_no_real_shape(tmp_path, shape):
    (tmp_path / "x.npy").write_bytes(
        NPY.replace(b"(2, 4), }".ljust(40), f"{shape}}}".encode().ljust(40))
    )
    with pytest.raises(InputError, match=r"not a whole \.npy array"):
        read_tokens(tmp_path / "x.npy", "x", 4)


def test_a_vast_tensor_of_no_values(tmp_path):
    entry = {"dtype": "F32", "shape": [0, 2**62, 2**62], "data_offsets": [0, 0]}
    header = json.dumps({"x": entry}).encode()
    (tmp_path / "x").write_bytes(len(header).to_bytes(8, "little") + header)
    with pytest.raises(InputError, match="holds no values"):
        read_tokens(tmp_path / "x", "x", 4)
