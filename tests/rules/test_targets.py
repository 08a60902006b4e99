import pytest

import glucli
from tests.support.projects import SOUND, transformers_config, write


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write({"config.json": transformers_config()})


def rules(result):
    return [finding.rule for finding in result.findings if finding.severity != "note"]


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--tp 1,2 --quant gptq,q4_k", 0),
        ("--tp 1,4,2 --quant gptq", 1),
        ("--tp 4 --tp 2 --quant gptq", 1),
        ("--tp 4 --quant gptq --quant q4_k", 1),
        ("--tp 2,four", 2),
        ("--engine tgi", 2),
    ],
)
def test_every_combination_must_hold(glu, flags, status):
    assert glu("lint", *flags.split()).status == status


@pytest.mark.parametrize("tp", ["[4, 2]", '"4, 2"', "4"])
def test_settings_take_lists(tp):
    write({"glu.toml": f'tp = {tp}\nquant = ["gptq", "q4_k"]'})
    assert rules(glucli.lint()) == ["quant-indivisible"]


@pytest.mark.parametrize(("engine", "found"), [("vllm", []), ("megatron", ["quant-indivisible"])])
def test_the_engine_says_whether_experts_are_split(engine, found):
    write({"config.json": transformers_config("mixtral", intermediate_size=1408)})
    assert rules(glucli.lint(tp=16, ep=2, quant="te-fp8", engine=engine)) == found


def test_an_unknown_width_is_no_pass_for_a_target():
    write({"a.yaml": SOUND.replace("11008", "${oc.env:WIDTH}")})
    assert rules(glucli.lint("a.yaml")) == []
    result = glucli.lint("a.yaml", tp=8, quant="gptq")
    assert (rules(result), result.failed) == (["not-checked"], True)
    assert "--quant and --tp" in result.findings[0].message


def test_a_group_size_that_cannot_be_read_is_no_pass():
    section = {"quant_method": "gptq", "bits": 4, "group_size": "${GROUP}"}
    write({"config.json": transformers_config(quantization_config=section)})
    assert rules(glucli.lint(tp=2)) == ["not-checked"]
