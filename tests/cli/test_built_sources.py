"""`size`, `forward` and `diff` on what `--build` builds."""

from pathlib import Path

import pytest

import glucli
from tests.support.model_code import BUILDERS, CODE, CONFIG, GATED_FFN, MODELS
from tests.support.projects import transformers_config, write


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(CODE | {"glu.toml": MODELS + BUILDERS, "configs/a.yaml": CONFIG})


def test_size_fits_a_builders_config_to_a_total():
    total = 1000 * 512 + 2 * 2 * 512 * 2048
    best = glucli.size(source="configs/a.yaml", build=True, total=total).designs[0]
    assert (best.changes, best.total_params) == ({"d_ff": 2048}, total)
    deeper = glucli.size(source="configs/a.yaml", build=True, layers=3).designs[0]
    assert deeper.changes == {"n_layers": 3}
    assert Path("configs/a.yaml").read_text() == CONFIG


def test_size_solves_against_the_total_that_the_library_builds():
    sizes = {"hidden_size": 512, "num_hidden_layers": 2, "num_attention_heads": 8}
    write({"config.json": transformers_config("xglm", d_model=512, ffn_dim=1024, **sizes)})
    total = glucli.audit("config.json", build=True).models[0].total.params + 2 * 1025 * 1024
    best = glucli.size(source="config.json", build=True, total=total).designs[0]
    assert (best.changes, best.total_params) == ({"ffn_dim": 2048}, total)


def test_size_costs_an_expression_but_does_not_change_it():
    assert glucli.size(source="small", build=True, match="swiglu").matches[0].d_ff == 1024
    with pytest.raises(glucli.GluError, match="can't change an expression"):
        glucli.size(source="model.py:GPT()", build=True, total="10M")


def test_forward_runs_the_unit_that_the_code_builds():
    write({"parts/ffn.py": GATED_FFN})
    result = glucli.forward("model.py:GPT(256, 640)", build=True, device="cpu")
    assert (result.variant, result.d_model, result.d_ff) == ("swiglu", 256, 640)
    assert result.agrees


def test_diff_prices_the_step_between_two_built_models():
    assert glucli.diff("small", "configs/a.yaml", build=True).verdict == "same-structure"
    wider = glucli.diff("small", "model.py:GPT(d_ff=3072)", build=True)
    assert (wider.verdict, wider.structure.after.params) == ("different-structure", 4 * 512 * 3072)


def test_diff_does_not_pass_what_could_not_be_run():
    write({"parts/ffn.py": GATED_FFN.replace("return", "raise OSError #")})
    assert glucli.diff("small", "small", build=True).verdict == "unknown"
