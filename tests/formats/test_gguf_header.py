import struct
from contextlib import suppress

import gguf
import numpy as np
import pytest
from hypothesis import given, settings

from glucli.errors import InputError
from glucli.ffn.ggml import GGML_TYPES
from glucli.formats.binary.checkpoint import read_header
from glucli.sources.local import LocalFile
from glucli.sources.resolve import open_source
from tests.support.damage import Bytes, damaged

Type = gguf.GGMLQuantizationType


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def text(value):
    return struct.pack("<Q", len(value)) + value


def key(name, kind, value):
    return text(name) + struct.pack("<I", kind) + value


def tensor(name, dimensions, kind=0, offset=0):
    rank = len(dimensions)
    return text(name) + struct.pack(f"<I{rank}QIQ", rank, *dimensions, kind, offset)


def by_hand(keys=(), tensors=(), data_bytes=0, version=3):
    header = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(keys))
    header += b"".join((*keys, *tensors))
    return header + bytes(-len(header) % 32 + data_bytes)


SOUND = by_hand(
    [
        key(b"general.architecture", 8, text(b"llama")),
        key(b"tokenizer.ggml.tokens", 9, struct.pack("<IQ", 8, 2) + text(b"a") + text(b"bc")),
        key(b"llama.feed_forward_length", 9, struct.pack("<IQII", 4, 2, 32, 64)),
    ],
    [tensor(b"up", [32, 1], 8), tensor(b"down", [2, 2], 0, 64)],
    80,
)


@pytest.mark.parametrize("alignment", [32, 256])
def test_agrees_with_the_library_on_every_type(tmp_path, alignment):
    path = tmp_path / "model.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_custom_alignment(alignment)
    # The package gives Q8_1, which no file holds, 40 bytes where ggml has 36.
    for kind in sorted(set(Type) - {Type.Q8_1}):
        blocks = np.zeros((3, 2 * gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
        writer.add_tensor(kind.name, blocks, raw_dtype=kind)
    finish(writer)

    shard = read_header(LocalFile(path)).shard

    assert {
        name: (t.dtype, t.shape, shard.data_start + t.data_offsets[0], t.stored_bytes)
        for name, t in shard.tensors.items()
    } == {
        t.name: (t.tensor_type.name, tuple(t.shape[::-1]), t.data_offset, t.n_bytes)
        for t in gguf.GGUFReader(path).tensors
    }
    assert set(Type) <= set(GGML_TYPES)


def test_keeps_the_keys_around_a_vocabulary_that_spans_many_reads(tmp_path):
    path = tmp_path / "model.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(2)
    writer.add_token_list([b"\0\xff" * (n % 7 + 1) for n in range(60_000)] + [b"x" * 3_000_000])
    writer.add_token_scores([0.5] * 60_001)
    writer.add_chat_template("{{ x }}")
    writer.add_feed_forward_length([96, 128])
    writer.add_bool("llama.flag", True)
    writer.add_float64("llama.scale", 0.25)
    writer.add_int8("llama.shift", -3)
    writer.add_tensor("blk.0.ffn_up.weight", np.ones((96, 8), np.float32))
    finish(writer)

    index = open_source(path).tensors

    assert index.metadata == {
        "general.architecture": "llama",
        "llama.block_count": 2,
        "llama.feed_forward_length": [96, 128],
        "llama.flag": True,
        "llama.scale": 0.25,
        "llama.shift": -3,
    }
    assert index.read("blk.0.ffn_up.weight") == np.ones((96, 8), np.float32).tobytes()


def test_an_unknown_type_keeps_its_shape_and_fills_its_room():
    data = by_hand([], [tensor(b"a", [64, 2], 201), tensor(b"b", [64], 202, 96)], 128)
    tensors = read_header(Bytes(data)).shard.tensors
    assert [(t.dtype, t.shape, t.stored_bytes) for t in tensors.values()] == [
        ("GGML_201", (2, 64), 96),
        ("GGML_202", (64,), 32),
    ]


@pytest.fixture
def parts(tmp_path):
    writer = gguf.GGUFWriter(
        tmp_path / "m.gguf", "llama", split_max_tensors=2, small_first_shard=True
    )
    for layer in range(4):
        writer.add_tensor(f"blk.{layer}.ffn_up.weight", np.ones((4, 2), np.float32))
    finish(writer)
    return sorted(tmp_path.iterdir())


def test_any_part_of_a_split_file_stands_for_all(parts):
    for name in (*parts, parts[0].parent):
        source = open_source(name)
        assert [len(shard.tensors) for shard in source.tensors.shards] == [0, 2, 2]
        assert source.tensors.metadata["general.architecture"] == "llama"
        assert source.notes == ()


def test_a_renamed_part_is_not_taken_for_the_model(parts):
    with pytest.raises(InputError, match="one of 3 parts"):
        open_source(parts[1].rename(parts[1].with_name("alone.gguf")))


def test_a_part_from_another_split_is_noticed(parts):
    parts[2].write_bytes(by_hand([], [tensor(b"other", [8])], 32))
    with pytest.raises(InputError, match="hold 3 tensors, not 4"):
        open_source(parts[0])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (SOUND[:-1], "truncated"),
        (SOUND[:110], "truncated"),
        (by_hand(version=1), "GGUF version 1"),
        (by_hand(version=3 << 24), "big-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0), "claims 1,152,921,504,606,846,976 tensors"),
        (by_hand([key(b"k", 9, struct.pack("<IQ", 8, 2**60))]), "past the limit"),
        (by_hand([key(b"k", 9, struct.pack("<IQ", 0, 2**60))]), "past the limit"),
        (by_hand([key(b"k", 9, struct.pack("<IQQ", 8, 2, 2**64 - 1))], [], 64), "past the limit"),
        (by_hand([key(b"k", 9, struct.pack("<IQQ", 8, 1, 2**40))]), "past the limit"),
        (by_hand([key(b"k", 8, struct.pack("<Q", 2**40))]), "past the limit"),
        (by_hand([key(b"k", 9, struct.pack("<IQ", 9, 1))]), "an array of arrays"),
        (by_hand([key(b"k", 9, struct.pack("<IQ", 0, 9999) + bytes(9999))] * 101), "1,000,000 num"),
        (by_hand([key(b"k", 13, b"")]), "unknown type 13"),
        (by_hand([key(b"general.alignment", 4, bytes(4))]), "general.alignment"),
        (by_hand([], [tensor(b"a", [1] * 5)], 32), "a claims 5 dimensions"),
        (by_hand([], [tensor(b"a", [40], 8)], 64), "not whole Q8_0 blocks of 32"),
        (by_hand([], [tensor(b"a", [8]), tensor(b"a", [8], 0, 32)], 64), "a is listed twice"),
        (by_hand([], [tensor(b"a", [16]), tensor(b"b", [8], 0, 32)], 64), "b overlaps"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_names_the_fault(data, cause):
    with pytest.raises(InputError, match=cause):
        read_header(Bytes(data))


@settings(max_examples=400)
@given(damaged(SOUND))
def test_a_damaged_file_is_refused_or_stays_within_itself(data):
    with suppress(InputError):
        shard = read_header(Bytes(data)).shard
        assert all(
            shard.data_start + t.data_offsets[1] <= len(data) for t in shard.tensors.values()
        )
