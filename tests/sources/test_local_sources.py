import json
import os
from contextlib import suppress

import pytest
import torch
from hypothesis import given

from glucli.errors import InputError
from glucli.sources.resolve import open_source
from tests.support.checkpoints import write_checkpoint, write_safetensors
from tests.support.damage import damaged

TENSORS = {f"layers.{layer}.up.weight": (4, 2) for layer in range(6)}
CONFIG = {"hidden_size": 2}
INDEX = "model.safetensors.index.json"


def names_in(source):
    return sorted(name for shard in source.tensors.shards for name in shard.tensors)


def files_of(source):
    return [os.path.basename(shard.source.name) for shard in source.tensors.shards]


def lay_out(folder, *files):
    """Write each file: weights with one tensor named after the file, or an empty mapping."""
    for file in files:
        path = folder / file
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".safetensors":
            write_safetensors(path, {file: (2, 2)})
        elif path.suffix in (".bin", ".pt", ".pth"):
            torch.save({"w": torch.ones(2, 2)}, path)
        elif path.suffix == ".gguf":
            path.write_bytes(b"GGUF\3" + bytes(19))
        else:
            path.write_text("{}")
    return folder


def write_index(folder, *files):
    (folder / INDEX).write_text(json.dumps({"weight_map": dict(enumerate(files))}))


@pytest.fixture
def sharded(tmp_path):
    return write_checkpoint(tmp_path / "model", TENSORS, CONFIG, shards=3)


@pytest.mark.parametrize("entry", ["", INDEX, "model-00002-of-00003.safetensors"])
def test_a_folder_its_index_and_any_shard_mean_the_same(sharded, entry):
    steps = []
    source = open_source(sharded / entry, progress=lambda *step: steps.append(step[1:]))
    assert names_in(source) == sorted(TENSORS)
    assert (source.config.data, source.has_weights, source.notes) == (CONFIG, True, ())
    assert steps == [(0, 3), (1, 3), (2, 3), (3, 3)]


def test_a_bare_name_is_read_from_the_working_folder(sharded, monkeypatch):
    monkeypatch.chdir(sharded)
    for name in (".", INDEX):
        assert open_source(name).config.file == "config.json"


@pytest.mark.parametrize(
    "files",
    [
        ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"],
        [f"model-0000{n}-of-00002.safetensors" for n in range(3)],
        [f"model-0000{n}-of-00002.safetensors" for n in range(2)],
        ["model-00001-of-000002.safetensors", "model-00002-of-000002.safetensors"],
        [f"model-{n}-of-11.safetensors" for n in range(1, 12)],
        [f"model.safetensors-0000{n}-of-00002.safetensors" for n in (1, 2)],
    ],
)
def test_a_shard_needs_no_index(tmp_path, files):
    lay_out(tmp_path, *files)
    assert files_of(open_source(tmp_path / files[-1])) == files_of(open_source(tmp_path)) == files
    assert open_source(tmp_path).notes == ()


def test_the_index_knows_better_than_the_numbers(tmp_path):
    files = ["model-00001-of-00009.safetensors", "mtp.safetensors", "vision/tower.safetensors"]
    write_index(lay_out(tmp_path, *files), *files)
    assert names_in(open_source(tmp_path / files[0])) == files


def test_an_index_left_over_from_before_a_conversion_is_set_aside(sharded):
    write_index(sharded, *(f"model-0000{n}-of-00005.safetensors" for n in range(1, 6)))
    source = open_source(sharded)
    assert names_in(source) == sorted(TENSORS)
    assert source.notes == (f"{INDEX} is out of date: none of its shards is there",)


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("number", [1, 3])
def test_a_missing_shard_is_named(sharded, indexed, number):
    (sharded / f"model-0000{number}-of-00003.safetensors").unlink()
    if not indexed:
        (sharded / INDEX).unlink()
    for entry in ("", "model-00002-of-00003.safetensors"):
        with pytest.raises(InputError, match=f"1 of 3 shards is missing: model-0000{number}-of"):
            open_source(sharded / entry)


def test_a_billion_shards_are_refused(tmp_path):
    with pytest.raises(InputError, match="shard 1 of 999,999,999"):
        open_source(lay_out(tmp_path, "model-1-of-999999999.safetensors"))


def test_a_tensor_in_two_shards_counts_once(sharded):
    extra = {
        "layers.2.up.weight": (4, 2),
        "layers.5.up.weight": (4, 2),
        "layers.0.up.weight": (4, 2),
    }
    write_safetensors(sharded / "model-00003-of-00003.safetensors", extra)
    source = open_source(sharded)
    assert names_in(source) == sorted(TENSORS)
    assert "layers.0.up.weight once" in source.notes[0]


def test_copies_named_as_shards_are_refused(tmp_path):
    for number in (1, 2):
        write_safetensors(tmp_path / f"model-{number}-of-2.safetensors", TENSORS)
    with pytest.raises(InputError, match="a copy or a slice, not a shard"):
        open_source(tmp_path)


def test_numbered_files_are_parts_if_their_tensors_differ_and_else_snapshots(tmp_path):
    parts = lay_out(tmp_path / "parts", "weights.00.safetensors", "weights.01.safetensors")
    assert len(names_in(open_source(parts))) == 2
    for step in (900, 1000):
        write_safetensors(tmp_path / f"step{step}.safetensors", TENSORS)
    assert files_of(open_source(tmp_path)) == ["step1000.safetensors"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_may_be_saved_by_any_editor(sharded, encoding):
    (sharded / INDEX).write_text((sharded / INDEX).read_text(), encoding, newline="\r\n")
    assert names_in(open_source(sharded)) == sorted(TENSORS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<html>", "HTML"),
        ('{"weight_map": {"a": "x"', "truncated"),
        ("{}", "weight_map"),
        ('{"weight_map": {"a": 1}}', "Expected `str`"),
        ('{"weight_map": {}}', "lists 0 shards"),
        ('{"weight_map": {"a": "a\\u0000"}}', "a file that can't exist"),
        pytest.param('{"metadata":' + "[" * 100_000, "not a valid index", id="deep"),
    ],
)
def test_a_faulty_index_is_named(sharded, text, cause):
    (sharded / INDEX).write_text(text)
    with pytest.raises(InputError, match=f"{INDEX}: .*{cause}"):
        open_source(sharded)


def test_a_damaged_index_is_refused_or_finds_only_its_own_tensors(sharded):
    @given(damaged((sharded / INDEX).read_bytes()))
    def check(data):
        (sharded / INDEX).write_bytes(data)
        with suppress(InputError):
            assert set(names_in(open_source(sharded))) <= set(TENSORS)

    check()


@pytest.mark.parametrize("way", ["../{}", "sub/../../{}", "..\\{}", "C:{}", "ABSOLUTE", "link/{}"])
def test_an_index_can_not_lead_outside_its_folder(sharded, way):
    outside = write_safetensors(sharded.parent / "outside.safetensors", TENSORS)
    (sharded / "link").symlink_to(sharded.parent)
    write_index(sharded, str(outside) if way == "ABSOLUTE" else way.format(outside.name))
    with pytest.raises(InputError, match=r"outside its own folder|missing: link/"):
        open_source(sharded)


def test_the_links_of_the_hub_cache_are_followed(sharded, tmp_path):
    snapshot, blobs = tmp_path / "cache/snapshots/abc", tmp_path / "cache/blobs"
    snapshot.mkdir(parents=True)
    sharded.rename(blobs)
    for number, file in enumerate(sorted(blobs.iterdir())):
        file.rename(blobs / str(number))
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    for name in (snapshot / "model-00001-of-00003.safetensors", snapshot, tmp_path / "cache"):
        assert (names_in(open_source(name)), open_source(name).config.data) == (
            sorted(TENSORS),
            CONFIG,
        )
    assert open_source(blobs / "1").tensors.format == "safetensors"


@pytest.mark.parametrize(
    ("chosen", "others"),
    [
        ("model.safetensors", ["pytorch_model.bin", "consolidated.safetensors", "a.gguf"]),
        ("model.safetensors", ["model.fp16.safetensors", "adapter_model.safetensors"]),
        ("model.safetensors", ["model-1-of-1.safetensors"]),
        ("model-1-of-1.safetensors", ["consolidated.safetensors", "pytorch_model.bin"]),
        ("pytorch_model.bin", ["extra_head.safetensors"]),
        ("tiny-f16.gguf", ["mmproj-f16.gguf", "tiny-q8_0.gguf"]),
    ],
)
def test_one_copy_is_read_and_the_others_are_named(tmp_path, chosen, others):
    source = open_source(lay_out(tmp_path, chosen, *others))
    assert files_of(source) == [chosen]
    assert source.notes[0].startswith(f"read {chosen}, and not ")
    assert all(other in source.notes[0] for other in others)
    assert files_of(open_source(tmp_path / others[0])) == others[:1]


def test_a_trainers_other_files_are_no_copies(tmp_path):
    rest = (
        "optimizer.pt",
        "scheduler.pt",
        "rng_state_0.pth",
        "training_args.bin",
        "._m.safetensors",
    )
    source = open_source(lay_out(tmp_path, "weights.pt", *rest))
    assert (files_of(source), source.notes) == (["weights.pt"], ())


def test_the_config_can_name_the_weights(tmp_path):
    lay_out(tmp_path, "model.safetensors", "best.safetensors")
    (tmp_path / "config.json").write_text('{"transformers_weights": "best.safetensors"}')
    assert files_of(open_source(tmp_path)) == ["best.safetensors"]
    (tmp_path / "config.json").write_text('{"transformers_weights": "../best.safetensors"}')
    with pytest.raises(InputError, match="outside its own folder"):
        open_source(tmp_path)


@pytest.mark.parametrize(
    ("weights", "beside", "config"),
    [
        ("model.safetensors", ["params.json", "config.json"], "config.json"),
        ("consolidated.safetensors", ["params.json", "config.json"], "params.json"),
        ("lit_model.pth", ["model_config.yaml", "config.json"], "model_config.yaml"),
        ("model.pt", ["config.yaml", "tokenizer.json"], "config.yaml"),
        ("tiny.safetensors", ["tiny.json", "other.json"], "tiny.json"),
        ("tiny.safetensors", ["other.json"], None),
        ("tiny.gguf", ["config.json"], None),
    ],
)
def test_weights_pick_up_their_own_config(tmp_path, weights, beside, config):
    source = open_source(lay_out(tmp_path, weights, *beside) / weights)
    assert (source.config and source.config.file) == (config and str(tmp_path / config))


@pytest.mark.parametrize(
    ("config", "beside", "has_weights"),
    [
        ("config.json", "model.safetensors", True),
        ("config.json", "model.onnx", True),
        ("tiny.yaml", "tiny.pt", True),
        ("config.json", "training_args.bin", False),
        ("next_run.yaml", "model.safetensors", False),
    ],
)
def test_a_named_config_is_read_alone(tmp_path, config, beside, has_weights):
    source = open_source(lay_out(tmp_path, config, beside) / config)
    assert (source.tensors, source.has_weights) == (None, has_weights)


def test_a_config_can_open_the_one_that_it_inherits_from(tmp_path):
    source = open_source(lay_out(tmp_path, "runs/config.yaml", "base.yaml") / "runs")
    assert source.open_relative(source.config, "../base.yaml").file == str(tmp_path / "base.yaml")
    assert source.open_relative(source.config, "absent.yaml") is None


def test_side_files_go_with_their_weights(tmp_path):
    lay_out(tmp_path, "model.safetensors", "quantize_config.json")
    lay_out(tmp_path, "adapter_model.safetensors", "adapter_config.json")
    model, adapter = open_source(tmp_path), open_source(tmp_path / "adapter_config.json")
    assert model.quantization_config.file.endswith("quantize_config.json")
    assert model.adapter_config is None
    assert adapter.adapter_config.file.endswith("adapter_config.json")
    assert files_of(adapter) == ["adapter_model.safetensors"]


@pytest.mark.parametrize(
    "slice_name",
    ["consolidated.{:02}.pth", "mp_rank_{:02}/model_optim_rng.pt", "mp_rank_{:02}_model_states.pt"],
)
def test_tensor_parallel_slices_come_in_rank_order(tmp_path, slice_name):
    files = [slice_name.format(rank) for rank in range(3)]
    lay_out(tmp_path, *files)
    for name in (tmp_path, tmp_path / files[1], (tmp_path / files[1]).parent):
        source = open_source(name)
        assert (source.tensors.sliced, source.notes) == (True, ())
        assert [shard.source.name for shard, _ in source.tensors.find("w")] == [
            str(tmp_path / file) for file in files
        ]
    torch.save({"other": torch.ones(1)}, tmp_path / files[1])
    with pytest.raises(InputError, match="only one of them has other"):
        open_source(tmp_path)
    (tmp_path / files[1]).unlink()
    with pytest.raises(InputError, match=f"1 of 3 slices is missing: {files[1]}"):
        open_source(tmp_path)


def test_metas_checklist_shows_that_the_last_slice_is_missing(tmp_path):
    assert not open_source(lay_out(tmp_path, "consolidated.00.pth")).tensors.sliced
    (tmp_path / "checklist.chk").write_text("0a  consolidated.00.pth\n1b  consolidated.01.pth\n")
    with pytest.raises(InputError, match=r"missing: consolidated\.01\.pth"):
        open_source(tmp_path)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([], "holds no config.json and no weights"),
        (["a.yaml", "b.yaml"], "name what to read: a.yaml or b.yaml"),
        (["one/config.json", "two/model.safetensors"], "name what to read: one/ or two/"),
        (
            ["model_index.json", "all.safetensors", "unet/config.json", "vae/config.json"],
            "a diffusers pipeline; name one of its parts: unet/ or vae/",
        ),
        (["__0_0.distcp"], "one with no .metadata, which glu"),
        (["mp_rank_00_000/model_optim_rng.pt"], "split by pipeline stage"),
        (["layer_02-model_00-model_states.pt"], "split by pipeline stage"),
        (["adapter_config.json"], "holds no config.json and no weights"),
    ],
)
def test_a_folder_with_no_one_model_says_what_it_holds(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        open_source(lay_out(tmp_path, *files))


def test_the_only_model_below_a_folder_is_read(tmp_path):
    source = open_source(lay_out(tmp_path, "out/step-9/model.safetensors", "logs/a.txt"))
    assert source.notes == ("read out/step-9/, the only model below",)


def test_weights_in_another_format_leave_the_config(tmp_path):
    source = open_source(lay_out(tmp_path, "config.json", "tf_model.h5"))
    assert (source.tensors, source.has_weights) == (None, True)
    assert "tf_model.h5 is a Keras checkpoint" in source.notes[0]


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", INDEX])
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: os.mkfifo(path), "a named pipe"),
        (lambda path: path.symlink_to(path.name), "too many levels of symbolic links"),
        (lambda path: path.symlink_to("gone"), "a symbolic link to a file that is not there"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "LFS pointer"),
        (lambda path: path.touch(), "empty"),
    ],
)
def test_what_only_stands_in_for_a_file_is_named(tmp_path, file, make, cause):
    make(tmp_path / file)
    for name in (tmp_path / file, tmp_path):
        with pytest.raises(InputError, match=f"{file}.*: .*{cause}"):
            open_source(name)


def test_any_other_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="neither a config"):
        open_source(lay_out(tmp_path, "notes.txt") / "notes.txt")
