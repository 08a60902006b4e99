"""A byte that is not text is refused wherever the file's own loader refuses it."""

import json

import pytest

from glucli import lint
from glucli.api.text_runs import read_text
from glucli.errors import InputError, ParseError
from glucli.formats.text.parsing import parse_document
from tests.support.projects import SOUND

CONFIG = json.dumps(
    {"model_type": "llama", "_name_or_path": "modèle"}, indent=1, ensure_ascii=False
)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_a_latin_1_config_is_a_syntax_error_at_its_byte(glu, tmp_path, newline, mark):
    config = tmp_path / "config.json"
    config.write_bytes(mark + CONFIG.replace("\n", newline).encode("latin-1"))
    [finding] = lint(tmp_path).findings
    assert (finding.rule, finding.message[:9]) == ("syntax-error", "byte 0xe8")
    outcome = glu("audit", config)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert "config.json:3:23: byte 0xe8 is not valid UTF-8" in outcome.err


@pytest.mark.parametrize("name", ["a.yaml", "a.toml"])
def test_a_latin_1_comment_is_refused(name):
    with pytest.raises(ParseError, match=":2:6: byte 0xe9"):
        parse_document(name, "\n# café\n".encode("latin-1"))


def test_a_shell_takes_any_byte():
    script = "# café\ntrain --name é --hidden-size 8".encode("latin-1")
    assert parse_document("a.sh", script).data["--hidden-size"] == 8


def test_a_walk_passes_over_latin_1_that_is_no_model(tmp_path):
    (tmp_path / "model.yaml").write_text(SOUND)
    (tmp_path / "fr.json").write_bytes('{"coffee": "café"}'.encode("latin-1"))
    result = lint(tmp_path)
    assert result.checked
    assert not result.findings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_probe_may_stop_reading_inside_a_character(tmp_path, encoding):
    path = tmp_path / "a.txt"
    path.write_text("ab" + "🙂" * 50_000, encoding=encoding)
    assert set(read_text(path, 1)) == set("ab🙂")
    path.write_bytes("café".encode("latin-1"))
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_text(path, 1)
