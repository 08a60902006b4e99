import argparse
import io
import os
import pickle
import subprocess
import sys
import zipfile
from contextlib import suppress

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import deserialize
from safetensors.torch import save

from glucli.errors import InputError
from glucli.formats.binary.checkpoint import read_header
from glucli.formats.binary.inert_pickle import read_pickle
from glucli.limits import MAX_PICKLE_BYTES
from glucli.sources.local import LocalFile
from tests.support.damage import Bytes, damaged

both_forms = pytest.mark.parametrize("as_zip", [True, False], ids=["zip", "old"])


def saved(value, as_zip=True, **options):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=as_zip, **options)
    return file.getvalue()


def rezipped(data, pickled=None, compression=zipfile.ZIP_STORED, without=None):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w", compression) as new:
        for name in old.namelist():
            if name != without:
                new.writestr(name, pickled if pickled and name.endswith(".pkl") else old.read(name))
    return file.getvalue()


def contents(data):
    """Return what we read, in the form that the safetensors library gives."""
    tensors = read_header(Bytes(data)).shard.tensors
    return {
        name: {"dtype": t.dtype, "shape": list(t.shape), "data": data[slice(*t.data_offsets)]}
        for name, t in tensors.items()
    }


def expected(tensors):
    return dict(deserialize(save({name: t.detach().clone() for name, t in tensors.items()})))


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.ReLU(), torch.nn.Linear(3, 2))


WEIGHTS = network().state_dict()
SOUND = saved(WEIGHTS)
SOUND_PICKLE = zipfile.ZipFile(io.BytesIO(SOUND)).read("archive/data.pkl")


@both_forms
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_finds_the_very_bytes_of_every_dtype(as_zip, protocol):
    dtypes = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.bool, torch.int64]
    dtypes += [torch.int32, torch.int16, torch.int8, torch.uint8, torch.uint16, torch.complex64]
    dtypes += [torch.float8_e4m3fn, torch.float8_e5m2]
    tensors = {str(dtype): (torch.rand(3, 5) * 100).to(dtype) for dtype in dtypes}
    tensors |= {"scalar": torch.tensor(2.0), "empty": torch.ones(0, 3), "void": torch.ones(0, 3)}
    tensors["parameter"] = torch.nn.Parameter(torch.rand(2))
    tensors["tagged"], tensors["tagged parameter"] = (
        torch.rand(2),
        torch.nn.Parameter(torch.rand(2)),
    )
    tensors["tagged"].tensor_model_parallel = tensors["tagged parameter"].partition_dim = 1
    assert contents(saved(tensors, as_zip, pickle_protocol=protocol)) == expected(tensors)


def test_finds_the_bytes_in_an_archive_that_another_tool_zipped():
    assert contents(rezipped(SOUND)) == expected(WEIGHTS)


def test_finds_the_bytes_beyond_four_gigabytes(tmp_path):
    path = tmp_path / "large.pt"
    sizes = {"before": 8, "large": 2**32 + 24, "after": 40, "last": 8}
    with torch.serialization.skip_data():
        torch.save(
            {name: torch.empty(size, dtype=torch.uint8) for name, size in sizes.items()}, path
        )
    archive = torch._C.PyTorchFileReader(str(path))
    tensors = read_header(LocalFile(path)).shard.tensors
    assert [tensors[name].data_offsets[0] for name in sizes] == [
        archive.get_record_offset(f"data/{number}") for number in range(len(sizes))
    ]


@both_forms
def test_tied_names_count_once_and_views_keep_their_place(as_zip):
    whole = torch.rand(4, 3)
    tensors = {"embed": whole, "head": whole.detach(), "half": whole[2:], "turned": whole.T}
    data = saved(tensors | {"row": whole[:1].expand(1, 3)}, as_zip)
    shard = read_header(Bytes(data)).shard
    assert shard.aliases == {"head": "embed"}
    assert shard.strides == {"turned": (1, 3)}
    assert contents(data)["half"] == expected(tensors | {"turned": whole})["half"]


def training_checkpoints():
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    state, rng = optimizer.state_dict(), torch.get_rng_state()
    arguments = argparse.Namespace(width=3, buffer=io.BytesIO(b"x"), kinds={1, 2}, dtype=torch.half)
    return {
        "nanogpt": {"model": WEIGHTS, "optimizer": state, "iter_num": 9},
        "lightning": {"optimizer_states": [state], "state_dict": WEIGHTS, "epoch": 1},
        "megatron": {"args": arguments, "model": WEIGHTS, "rng_state": [{"torch": rng}]},
        "composer": {"state": {"model": WEIGHTS, "optimizers": {"AdamW": state}}, "rng": [rng]},
        "any optimizer name": {**WEIGHTS, "adam": state},
        "whole module": network(),
        "nested levels": {"0": network()[0].state_dict(), "2": network()[2].state_dict()},
    }


@both_forms
@pytest.mark.parametrize(("kind", "checkpoint"), training_checkpoints().items())
def test_takes_only_the_model_from_a_training_checkpoint(kind, checkpoint, as_zip):
    data = saved(checkpoint, as_zip)
    assert contents(data) == expected(WEIGHTS), kind
    assert read_header(Bytes(data)).notes == ()


def test_says_which_copy_of_the_weights_it_took():
    data = saved({"ema": {name: 2 * t for name, t in WEIGHTS.items()}, "model": WEIGHTS})
    assert contents(data) == expected(WEIGHTS)
    assert read_header(Bytes(data)).notes == ("read the weights under model, and not ema",)


def test_a_pickled_module_keeps_a_child_called_model():
    module = torch.nn.ModuleDict({"model": torch.nn.Linear(1, 1), "head": torch.nn.Linear(1, 1)})
    assert contents(saved(module)) == expected(module.state_dict())


def test_reads_old_pickles_longer_than_the_first_read():
    assert contents(saved({"words": "x" * 600_000, **WEIGHTS}, False)) == expected(WEIGHTS)


@both_forms
def test_runs_nothing(tmp_path, as_zip):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert contents(saved({"trap": Trap(), **WEIGHTS}, as_zip)) == expected(WEIGHTS)
    assert not (tmp_path / "ran").exists()


def test_needs_no_torch(tmp_path):
    (tmp_path / "pytorch_model.bin").write_bytes(SOUND)
    script = (
        "import sys; from glucli.sources.resolve import open_source; open_source(sys.argv[1]); "
        "assert not {'torch', 'numpy', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


DOUBLING = b"q\0" + b"h\0\x86q\0" * 200


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (SOUND[:-30], "truncated"),
        (saved(WEIGHTS, False)[:-1], "truncated"),
        (saved(WEIGHTS, False)[:200], "truncated"),
        (rezipped(SOUND, without="archive/data/0"), "not hold all the values of 0.weight"),
        (rezipped(SOUND, without="archive/data.pkl"), "not one that torch.save wrote"),
        (rezipped(SOUND, compression=zipfile.ZIP_DEFLATED), "compression"),
        (pickle.dumps({"a": 1}), "not one that torch.save wrote"),
        (saved(argparse.Namespace(lr=0.1)), "no model weights"),
        (saved({"w": torch.eye(2).to_sparse()}), "w is not a plain tensor"),
        (saved({"w": torch.empty(2, device="meta")}), "w is not a plain tensor"),
        (saved({"w" * 2000: torch.ones(1)}), "name is longer"),
        (saved([torch.ones(1)] * 100_001), "limit of 100,000 tensors"),
        (rezipped(SOUND, b"\x80\2Nr\xff\xff\xff\x7f."), "no model weights"),
        (rezipped(SOUND, b"\x80\4\x8e" + (2**60).to_bytes(8, "little")), "can't be read"),
        (rezipped(SOUND, b"\x80\2)" + b"\x85" * 200_000 + b"."), "nested more than 100 deep"),
        (rezipped(SOUND, b"\x80\2N" + b")R" * 100_000 + b"."), "no model weights"),
        (rezipped(SOUND, b"\x80\2})" + DOUBLING + b"Ns."), "no model weights"),
        (rezipped(SOUND, b"\x80\2]q\0h\0a."), "no model weights"),
        (rezipped(SOUND, b"\x80\2(ios\nsystem\n."), "never writes the opcode INST"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_names_the_fault(data, cause):
    with pytest.raises(InputError, match=cause):
        read_header(Bytes(data))


def test_refuses_a_pickle_past_the_limits(monkeypatch):
    with pytest.raises(InputError, match="larger than the limit"):
        read_header(Bytes(rezipped(SOUND, b"N" * (MAX_PICKLE_BYTES + 1))))
    monkeypatch.setattr("glucli.formats.binary.inert_pickle.MAX_PICKLE_STEPS", 50)
    with pytest.raises(InputError, match="limit of 50 steps"):
        read_header(Bytes(SOUND))


PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.floats(allow_nan=False),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@given(PLAIN, st.integers(2, 5))
def test_plain_data_reads_as_python_reads_it(value, protocol):
    assert read_pickle(io.BytesIO(pickle.dumps(value, protocol))).value == value


@pytest.mark.filterwarnings("error")
def test_a_bad_escape_is_refused_without_a_warning():
    with pytest.raises(ValueError, match="never writes the opcode STRING"):
        read_pickle(io.BytesIO(b"S'\\q'\n."))


@settings(max_examples=600)
@given(
    damaged(SOUND)
    | damaged(saved(WEIGHTS, False))
    | damaged(SOUND_PICKLE).map(lambda pickled: rezipped(SOUND, pickled))
)
def test_a_damaged_file_is_refused_or_stays_within_itself(data):
    with suppress(InputError):
        shard = read_header(Bytes(data)).shard
        plain = [t for name, t in shard.tensors.items() if name not in shard.strides]
        assert all(
            0 <= t.data_offsets[0] <= t.data_offsets[1] <= len(data)
            for t in plain
            if t.stored_bytes
        )
