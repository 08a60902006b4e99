import os

import pytest

from glucli.errors import InputError, UsageError
from glucli.sources.output import write_whole
from tests.support.checkpoints import write_checkpoint
from tests.support.headers import config, gated, in_layers


def test_output_replaces_a_file_and_keeps_its_mode(tmp_path):
    path = tmp_path / "report"
    path.touch(0o600)
    write_whole(path, "é", [])
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == ("é".encode(), 0o600)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_output_never_goes_over_an_input(tmp_path, link):
    (config := tmp_path / "config.json").write_text("{}")
    link(config, tmp_path / "out")
    with pytest.raises(UsageError, match="is an input"):
        write_whole(tmp_path / "out", b"x", ["org/name", config])
    assert config.read_text() == "{}"


def test_output_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def half_written(path, data):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (old := tmp_path / "out.json").write_text("{}")
    monkeypatch.setattr("pathlib.Path.write_bytes", half_written)
    with pytest.raises(InputError, match="no space left"):
        write_whole(old, b"new", [])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


def test_output_goes_through_a_pipe_and_leaves_it_there(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_whole(pipe, b"x", [])
        assert (reader.read(), pipe.is_fifo()) == (b"x", True)


@pytest.fixture
def model(tmp_path):
    folder = write_checkpoint(tmp_path / "m", in_layers(gated()), config(), shards=2)
    for name in ("tokenizer.json", "merges.txt", "pytorch_model.bin", "quantize_config.json"):
        (folder / name).write_text("{}")
    return folder


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("lint", "m"),
        ("lint", "."),
        ("lint", "m/config.json"),
        ("lint", "m/model-00001-of-00002.safetensors"),
        ("forward", "m"),
        ("forward", "m/config.json"),
    ],
)
def test_no_command_writes_over_any_file_of_a_model(glu, model, command, named, link):
    for number, file in enumerate(sorted(model.iterdir())):
        before, output = file.read_bytes(), model.parent / f"out{number}" if link else file
        if link:
            link(file, output)
        done = glu(command, model.parent / named, "--output", output)
        assert (done.status, file.read_bytes()) == (2, before), file.name
        assert "an input" in done.err


def test_a_checkpoint_that_cannot_be_read_is_kept_too(glu, model):
    (shard := model / "model-00002-of-00002.safetensors").write_bytes(b"cut short")
    assert glu("lint", model, "-o", shard).status == 2
    assert shard.read_bytes() == b"cut short"


@pytest.mark.parametrize(
    ("command", "name"), [("lint", "report.json"), ("forward", "y.safetensors")]
)
def test_an_earlier_output_beside_the_model_is_replaced(glu, model, command, name):
    for _ in range(2):
        assert glu(command, model, "--format", "json", "--output", model / name).status == 0
