"""Configs that take values from other files."""

from pathlib import Path

import pytest

from glucli.configs.read import read_config
from glucli.configs.sniffing import may_be_config
from glucli.errors import InputError
from glucli.sources.local import open_relative, read_document
from tests.support.trainer_configs import doubts, first_block, units

BASE = "d_model: 64\nd_ff: 256\nn_layers: 2\nactivation: gelu\n"
GROUPS = {"model/base.yaml": BASE, "model/wide.yaml": "defaults: [/model/base@_here_]\nd_ff: 512"}


@pytest.fixture
def read(tmp_path):
    def read_first(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        document = read_document(str(tmp_path / next(iter(files))))
        return read_config(document, open_relative=open_relative)

    return read_first


@pytest.mark.parametrize(
    ("name", "text", "d_ff"),
    [
        ("model/a.yaml", "defaults: [base, _self_]\nd_ff: 128", 128),
        ("model/a.yaml", "defaults: [_self_, base]\nd_ff: 128", 256),
        ("model/a.yaml", "defaults: [/model/wide@_here_]", 512),
        ("a.yaml", "defaults: [{model: wide}, {optional local: mine}]", 512),
        ("a.yaml", "defaults: [{model: base}]\nmodel: {d_ff: 128}", 128),
        ("a.yaml", "defaults: [{model@net.body: base}]\nnet: {body: {d_ff: 128}}", 128),
        ("a.yaml", "defaults: [main, {override model: wide}]", 512),
        ("a.yaml", "defaults: [{model: base}, {runs: wider}]", 512),
        ("runs/a.yaml", "# @package _global_\ndefaults: [{override /model: wide}]", 512),
        ("a.yaml", "defaults: [{model: base}, {runs: narrow}]", 32),
        ("runs/a.yaml", "_base_: ../model/base.yaml\nd_ff: 128", 128),
        ("a.yaml", "extends: [model/base.yaml, model/wide.yaml]", 512),
        ("a.yaml", "base_config: model/wide.yaml", 512),
        ("a.json", '{"extends": "model/base.yaml", "d_ff": 128}', 128),
    ],
)
def test_the_layers_are_merged_in_order(read, name, text, d_ff):
    others = {
        "main.yaml": "defaults: [{model: base}]",
        "runs/wider.yaml": "# @package _global_\ndefaults: [{override /model: wide}]",
        "runs/narrow.yaml": "# @package _global_\nmodel: {d_ff: 32}",
    }
    reading = read({name: text} | GROUPS | others)
    assert units(reading) == [("gelu", 64, d_ff, 2)]
    assert "not there" not in doubts(reading)


def test_an_override_reaches_a_group_within_a_group(read):
    files = {"a.yaml": "defaults: [{model: gpt}, {override /model/size: l}]"}
    files |= {"model/gpt.yaml": "defaults: [{size: s}]"}
    files |= {"model/size/s.yaml": BASE, "model/size/l.yaml": BASE.replace("256", "512")}
    assert units(read(files)) == [("gelu", 64, 512, 2)]


def test_a_key_is_located_in_the_file_that_sets_it(read):
    locate = read({"a.yaml": "defaults: [{model: wide}]"} | GROUPS).document.locate
    files = [Path(locate(("model", key)).file).name for key in ("d_model", "d_ff")]
    assert files == ["base.yaml", "wide.yaml"]


def test_a_missing_parent_may_set_what_the_file_does_not(read):
    block = first_block(read({"a.yaml": "extends: gone.yaml\n" + BASE}))
    assert (block.guesses("d_ff"), block.guesses("biases")) == (False, True)
    assert first_block(read({"a.yaml": "defaults: [_self_, gone]\n" + BASE})).guesses("d_ff")


def test_a_missing_file_for_another_section_does_not_matter(read):
    assert "not there" not in doubts(read({"a.yaml": "defaults: [{optimizer: adam}]\n" + BASE}))


def test_a_circle_is_refused(read):
    with pytest.raises(InputError, match="inherits from itself"):
        read({"a.yaml": "extends: b.yaml\n" + BASE, "b.yaml": "extends: a.yaml"})


def test_files_that_each_name_the_next_twice_are_refused(read):
    with pytest.raises(InputError, match="more files"):
        read({f"f{n}.yaml": f"extends: [f{n + 1}, f{n + 1}]" for n in range(25)})


def test_a_child_is_worth_parsing_when_it_touches_the_model():
    assert may_be_config(b"defaults:\n  - base\nactivation: swiglu\n")
    assert not may_be_config(b"defaults:\n  - base\nlr: 0.1\n")
