"""A row of values for each token, from a safetensors or .npy file that any program may write."""

from pathlib import Path
from tokenize import TokenError
from warnings import catch_warnings

import numpy as np
import torch
from torch import Tensor

from glucli.errors import InputError, reading
from glucli.formats.binary.safetensors_header import read_safetensors
from glucli.formats.binary.tensors import TensorIndex
from glucli.sources.local import LocalFile
from glucli.wording import listed

_FLOATS = {"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


def read_tokens(path: Path, name: str, width: int) -> Tensor:
    """Return the tensor of this name, or a file's only one, as [tokens, width]."""
    file = LocalFile(path)
    values = _from_npy(path, name) if path.suffix.lower() == ".npy" else _named(file, name)
    if values.ndim < 2 or values.shape[-1] != width or not values.numel():
        raise InputError(path, f"{name} has shape {list(values.shape)}, not [tokens, {width}]")
    return values.reshape(-1, width)


def _named(file: LocalFile, name: str) -> Tensor:
    shard = read_safetensors(file).shard
    # A lone x given for y, or the reverse, is a mix-up of the two files.
    lone = [*shard.tensors.keys() - {"x", "y"}] if len(shard.tensors) == 1 else []
    key = name if name in shard.tensors else next(iter(lone), None)
    if key is None:
        holds = listed(shard.tensors) or "nothing"
        raise InputError(file.name, f"has no tensor {name}; it holds {holds}")
    tensor = shard.tensors[key]
    if tensor.dtype not in _FLOATS:
        raise InputError(file.name, f"{name} is {tensor.dtype}, not {listed(_FLOATS, 'or')}")
    data = bytearray(TensorIndex(file.name, "safetensors", (shard,)).read(key))
    if not data:
        raise InputError(file.name, f"{name} holds no values")
    return torch.frombuffer(data, dtype=_FLOATS[tensor.dtype]).view(tensor.shape)


def _from_npy(path: Path, name: str) -> Tensor:
    try:
        with reading(path), catch_warnings(action="ignore"):
            array = np.lib.format.open_memmap(path, mode="r")
    # The header is a Python literal, and NumPy lets its parser's complaints through.
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError) as error:
        raise InputError(path, f"not a whole .npy array of numbers: {error}") from None
    if array.dtype == np.dtype("V2"):  # How JAX and MLX save bfloat16, which NumPy lacks.
        return torch.from_numpy(np.array(array.view("<i2"))).view(torch.bfloat16)
    if array.dtype.kind != "f" or array.itemsize > 8:
        raise InputError(path, f"{name} is {array.dtype}, not float16, float32 or float64")
    return torch.from_numpy(np.array(array, array.dtype.newbyteorder("=")))
