import os

import pytest

from glucli.errors import InputError, UsageError
from glucli.sources.local import write_whole


def test_output_replaces_a_file_and_keeps_its_mode(tmp_path):
    path = tmp_path / "report"
    path.touch(0o600)
    write_whole(path, "é")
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
        write_whole(old, b"new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


def test_output_does_not_replace_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"):
        write_whole(tmp_path / "pipe", b"x")
