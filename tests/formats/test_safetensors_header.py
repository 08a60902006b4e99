import json
from contextlib import suppress

import pytest
import safetensors
import torch
from hypothesis import given, settings
from safetensors.torch import save, save_file

from glucli.errors import InputError
from glucli.formats.binary.checkpoint import read_header
from glucli.sources.local import LocalFile
from tests.support.checkpoints import write_header, write_safetensors
from tests.support.damage import Bytes, damaged

DTYPES = [
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.complex64, torch.bool),
    *(torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu, torch.float4_e2m1fn_x2),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.uint32),
]
SOUND = save({"up": torch.ones(3, 2), "down": torch.ones(2, 3).half()}, {"format": "pt"})


def entry(shape, start, end, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def test_agrees_with_the_library_on_every_dtype(tmp_path):
    noise = torch.arange(48, dtype=torch.uint8).reshape(3, 16) % 2
    tensors = {str(dtype): noise.clone().view(dtype) for dtype in DTYPES}
    tensors |= {"scalar": torch.tensor(1.0), "empty": torch.ones(0, 3), 'é"{': torch.ones(1)}
    path = tmp_path / "model.safetensors"
    save_file(tensors, path, {"shape": "round", "note": '"__metadata__": {'})

    header = read_header(LocalFile(path))

    data = path.read_bytes()[header.shard.data_start :]
    ours = {
        name: {"dtype": t.dtype, "shape": list(t.shape), "data": data[slice(*t.data_offsets)]}
        for name, t in header.shard.tensors.items()
    }
    assert ours == dict(safetensors.deserialize(path.read_bytes()))
    assert header.metadata == {"shape": "round", "note": '"__metadata__": {'}


@pytest.mark.parametrize(
    "header",
    [
        {"b": entry([2], 2, 4), "a": entry([2], 0, 2)},
        {"a": entry([2], 0, 2), "__metadata__": None, "b": entry([2], 2, 4)},
        {"a": entry([2], 0, 2), "b": entry([2], 2, 4) | {"more": 1}, "__metadata__": {}},
        b' \n{"a": %s,\r\n"b": %s}'
        % tuple(json.dumps(entry([2], n, n + 2)).encode() for n in (0, 2)),
    ],
)
def test_takes_what_the_library_takes(tmp_path, header):
    path = write_header(tmp_path / "model.safetensors", header, 4)
    assert set(read_header(LocalFile(path)).shard.tensors) == {"a", "b"}
    assert set(dict(safetensors.deserialize(path.read_bytes()))) == {"a", "b"}


def test_a_header_length_that_reads_as_a_pickle_is_still_safetensors(tmp_path):
    text = json.dumps({"a": entry([2], 0, 2)}).encode().ljust(0x0280)
    path = write_header(tmp_path / "model.safetensors", text, 2)
    assert path.read_bytes().startswith(b"\x80\x02")
    assert read_header(LocalFile(path)).format == "safetensors"


@pytest.mark.parametrize(
    ("header", "data_bytes", "cause"),
    [
        ({"a": entry([4], 0, 4)}, 3, "truncated: it has 75 bytes of at least 76"),
        ({"a": entry([4], 0, 4)}, 5, "1 byte after its last tensor"),
        ({"a": entry([2, 3], 0, 6, "F16")}, 6, r"a is F16 \[2, 3\], which takes 12 bytes, not 6"),
        ({"a": entry([4], 0, 4), "b": entry([4], 2, 6)}, 6, "b overlaps"),
        ({"a": entry([4], 0, 4), "b": entry([4], 6, 10)}, 10, "b follows 2 bytes that no tensor"),
        ({"a": entry([4], 0, 4, "F7")}, 4, "a has the unknown dtype F7"),
        ({"a": entry([-2, -2], 0, 4)}, 4, "a has a shape that no U8 tensor can have"),
        ({"a": entry([3], 0, 1, "F4")}, 1, "a has a shape that no F4 tensor can have"),
        ({"a": entry([2**64] * 100_000, 0, 4)}, 4, "a has a shape that no"),
        ({"a": entry(["4"], 0, 4)}, 4, "tensor a: Expected `int`, got `str`"),
        ({"a": {"dtype": "U8", "shape": [4]}}, 4, "tensor a: .* `data_offsets`"),
        ({"__metadata__": {"step": 3}}, 0, "must map strings to strings"),
        (b'{"a": ', 0, "the header is damaged"),
        (b'{"\xff": 1}', 0, "the header is damaged"),
        pytest.param(b'{"a":{"more":' + b"[" * 100_000, 0, "nested too deeply", id="deep"),
    ],
)
def test_names_the_fault_in_what_the_library_refuses(tmp_path, header, data_bytes, cause):
    path = write_header(tmp_path / "model.safetensors", header, data_bytes)
    with pytest.raises(safetensors.SafetensorError):
        safetensors.deserialize(path.read_bytes())
    with pytest.raises(InputError, match=cause):
        read_header(LocalFile(path))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (SOUND[:5], "truncated"),
        (SOUND[:40], "truncated"),
        (bytes(4096), "unfinished download"),
        ((2**40).to_bytes(8, "little") + b"{}", "claims 1,099,511,627,776 bytes"),
        ((2**63).to_bytes(8, "little") + b"{}", "claims 9,223,372,036,854,775,808 bytes"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "LFS pointer"),
        (b"\xef\xbb\xbf<!DOCTYPE html><html>", "HTML"),
        (b"Entry not found", "it begins 'Entry not found'"),
    ],
)
def test_says_what_a_failed_download_is(data, cause):
    with pytest.raises(InputError, match=cause):
        read_header(Bytes(data, "model.safetensors"))


def test_sparse_test_files_are_real_ones(tmp_path):
    tensors = {"a": (2, 3), "b": ("I32", [2]), "c": ()}
    path = write_safetensors(tmp_path / "m.safetensors", tensors, data={"b": b"\7\0\0\0\1\0\0\0"})
    assert safetensors.torch.load_file(path)["b"].tolist() == [7, 1]


@settings(max_examples=400)
@given(damaged(SOUND))
def test_a_damaged_file_passes_only_if_the_library_loads_it(data):
    ours = theirs = None
    with suppress(InputError):
        ours = {name: list(t.shape) for name, t in read_header(Bytes(data)).shard.tensors.items()}
    with suppress(safetensors.SafetensorError):
        theirs = {name: tensor["shape"] for name, tensor in safetensors.deserialize(data)}
    assert ours == theirs
