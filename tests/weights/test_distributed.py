"""Folders that torch.distributed.checkpoint wrote, and weights that glu can only name."""

import json
import pickle
from contextlib import suppress
from itertools import product
from math import prod

import pytest
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import given
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    MetadataIndex,
    TensorProperties,
)
from torch.distributed.checkpoint.planner import SavePlan, TensorWriteData, WriteItem, WriteItemType

from glucli.errors import InputError
from glucli.sources.resolve import open_source
from tests.support import weights
from tests.support.damage import damaged
from tests.support.decoding import assert_holds
from tests.support.headers import config
from tests.support.weights import name

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")
TENSORS = weights.cast(weights.dense(2, 96, 160, biases=True), torch.bfloat16)


class Ranks(DefaultSavePlanner):
    """Cut each tensor as so many ranks would along each axis, in one process."""

    def __init__(self, cuts):
        super().__init__()
        self.cuts, self.pieces = cuts, {}

    def create_local_plan(self):
        plan = super().create_local_plan()
        items = [each for item in plan.items for each in self._cut(item)]
        return SavePlan(items, planner_data=plan.planner_data)

    def _cut(self, item):
        key = item.index.fqn
        if not torch.is_tensor(whole := self.state_dict[key]):
            yield item
            return
        steps = [-(-size // cuts) for size, cuts in zip(whole.shape, self.cuts, strict=False)]
        for corner in product(*map(range, [0] * 3, whole.shape, steps)):
            piece = whole[tuple(slice(at, at + n) for at, n in zip(corner, steps, strict=True))]
            index = MetadataIndex(key, corner)
            self.pieces[index] = piece.clone()
            chunk = ChunkStorageMetadata(torch.Size(corner), piece.shape)
            data = TensorWriteData(chunk, TensorProperties(whole.dtype), whole.shape)
            yield WriteItem(index, WriteItemType.SHARD, tensor_data=data)

    def lookup_object(self, index):
        return self.pieces[index] if index in self.pieces else super().lookup_object(index)


def save(folder, state, cuts=(2, 1)):
    writer = dcp.FileSystemWriter(folder, thread_count=2)
    dcp.save(state, storage_writer=writer, planner=Ranks(cuts), no_dist=True)
    return folder


@pytest.mark.parametrize("cuts", [(1, 1), (7, 1), (1, 3), (3, 2)])
def test_chunks_along_any_axis(tmp_path, cuts):
    assert_holds(save(tmp_path, TENSORS, cuts), TENSORS)


MOMENTS = {"state": {key: {"exp_avg": -tensor} for key, tensor in TENSORS.items()}}


@pytest.mark.parametrize(
    "state",
    [
        {"model": TENSORS, "optimizer": MOMENTS, "step": 3},
        {"app": {"model": TENSORS, "optim": MOMENTS}},
        {**TENSORS, "optimizer": MOMENTS, "dataloader": "epoch 1"},
    ],
    ids=["nested", "tutorial", "torchtitan"],
)
def test_only_the_model_is_read(tmp_path, state):
    assert open_source(save(tmp_path, state)).tensors.shards[0].tensors.keys() == TENSORS.keys()


@pytest.mark.parametrize("named", ["", "pytorch_model_fsdp_0", "pytorch_model_fsdp_0/__0_1.distcp"])
def test_a_trainers_folder_or_any_file_in_it(tmp_path, named):
    save(tmp_path / "pytorch_model_fsdp_0", {"model": TENSORS})
    (tmp_path / "config.json").write_text(json.dumps(config()))
    assert open_source(tmp_path / named).tensors.shards[0].tensors.keys() == TENSORS.keys()


def rewritten(change):
    def damage(folder):
        table = pickle.loads((folder / ".metadata").read_bytes())
        change(table)
        (folder / ".metadata").write_bytes(pickle.dumps(table))

    return damage


def leave_folder(table):
    next(iter(table.storage_data.values())).relative_path = "../other.distcp"


def overlap(table):
    key = name(0, "up")
    chunk = table.state_dict_metadata[key].chunks[1]
    place = table.storage_data[MetadataIndex(key, chunk.offsets)]
    chunk.offsets = torch.Size([1, 0])
    table.storage_data[MetadataIndex(key, chunk.offsets)] = place


def repeat_chunks(table):
    entry = table.state_dict_metadata[name(0, "up")]
    entry.chunks *= 500
    table.state_dict_metadata |= dict.fromkeys(map(str, range(500)), entry)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "__0_1.distcp").unlink(), "__0_1.distcp is missing"),
        (lambda folder: (folder / "__0_1.distcp").write_bytes(b"PK"), "truncated"),
        (lambda folder: (folder / ".metadata").unlink(), "copy that hidden file"),
        (lambda folder: (folder / ".metadata").write_bytes(b"\x80\x04K\x01."), "no table"),
        (lambda folder: (folder / "metadata.json").write_text("{}"), "Megatron's layout"),
        (rewritten(lambda t: t.state_dict_metadata[name(0, "up")].chunks.pop()), "7,680 of its"),
        (rewritten(leave_folder), "outside its own folder"),
        (rewritten(overlap), "overlap, and so leave a gap"),
        (rewritten(repeat_chunks), "over and over"),
        (rewritten(lambda t: t.planner_data.update({name(0, "up"): ()})), "0 levels"),
    ],
)
def test_a_folder_that_is_not_whole(tmp_path, damage, cause):
    damage(save(tmp_path, TENSORS))
    with pytest.raises(InputError, match=cause):
        open_source(tmp_path)


def test_a_damaged_table_is_read_or_refused(tmp_path):
    table = save(tmp_path, {"model": {"up": torch.ones(4, 4)}}) / ".metadata"

    @given(damaged(table.read_bytes()))
    def check(data):
        table.write_bytes(data)
        with suppress(InputError):
            shard = open_source(tmp_path).tensors.shards[0]
            for key, tensor in shard.tensors.items():
                assert sum(prod(chunk.shape) for chunk in shard.chunks[key]) >= prod(tensor.shape)

    check()


def test_the_table_is_never_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    rewritten(lambda table: setattr(table, "storage_meta", Touch()))(save(tmp_path, TENSORS))
    assert_holds(tmp_path, TENSORS)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("model.onnx", "ONNX graph, which glu doesn't read; give glu the checkpoint"),
        ("global_step9/bf16_zero_pp_rank_0_mp_rank_00_model_states.pt", "zero_to_fp32.py"),
        ("model.safetensors.incomplete", "unfinished download"),
    ],
)
def test_an_unread_format_is_named_with_the_way_on(tmp_path, file, words):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_bytes(b"PK")
    for path in (tmp_path, tmp_path / file):
        with pytest.raises(InputError, match=words):
            open_source(path)
    (tmp_path / "config.json").write_text(json.dumps(config()))
    assert words in open_source(tmp_path).unread
