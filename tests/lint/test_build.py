import sys
from importlib.util import spec_from_file_location
from pathlib import Path
from types import SimpleNamespace

import pytest

import glucli
from tests.support.model_code import BUILDERS, CODE, CONFIG, GATED_FFN, MODEL, MODELS, PLAIN_FFN
from tests.support.projects import (
    GATED_RULE,
    SOUND,
    commit,
    files_checked,
    found,
    git,
    transformers_config,
    write,
)

GATE_ADDED = [("parts/ffn.py", GATED_RULE)]


@pytest.mark.parametrize(
    "command",
    [
        ["lint"],
        ["lint", "--base", "HEAD"],
        ["lint", "--show-files"],
        ["lint", "--show-settings"],
        *(
            [*job, source]
            for job in (["lint"], ["audit"], ["size"], ["forward"], ["diff", "configs/a.yaml"])
            for source in ("model.py:GPT()", "model:GPT", "small", "configs/a.yaml", "model.py")
        ),
    ],
    ids=" ".join,
)
def test_nothing_is_run_without_the_flag(glu, monkeypatch, command):
    trace = f"open({str(Path('ran').absolute())!r}, 'w').close()\n"
    commit(CODE | {"model.py": trace + MODEL, "glu.toml": MODELS + BUILDERS})
    write({"configs/a.yaml": CONFIG})
    for name in ("GLU_BUILD", "GLU_LINT_BUILD", "BUILD"):
        monkeypatch.setenv(name, "1")
    glu(*command)
    assert not Path("ran").exists()
    glu("lint", "--build")
    assert Path("ran").exists()


def test_settings_cannot_ask_for_a_build():
    write(CODE | {"glu.toml": "build = true\n" + MODELS})
    with pytest.raises(glucli.GluError, match="unknown setting 'build'"):
        glucli.lint()


def test_models_that_are_not_built_are_not_checked():
    write(CODE | {"glu.toml": MODELS + BUILDERS, "configs/a.yaml": SOUND})
    result = glucli.lint()
    assert found(result) == [("configs/a.yaml", "not-checked"), ("glu.toml", "not-checked")]
    assert (result.failed, result.findings[1].line) == (True, 2)
    assert not glucli.lint(ignore=["not-checked"]).failed


def test_models_and_builders_meet_every_rule_and_target():
    odd = CONFIG.replace("1536", "1370")
    settings = 'budget = "3M"\n' + MODELS + BUILDERS
    write(CODE | {"glu.toml": settings, "configs/a.yaml": odd, "configs/b.cfg": odd})
    result = glucli.lint(build=True)
    assert files_checked(result) == ["model.py:GPT()", "configs/a.yaml", "configs/b.cfg"]
    assert sorted(found(result)) == [
        ("configs/a.yaml", "width-unaligned"),
        ("parts/ffn.py", "budget-exceeded"),
        ("parts/ffn.py", "width-unaligned"),
    ]
    assert "tp-indivisible" in {f.rule for f in glucli.lint("small", build=True, tp=7).findings}


def test_the_heads_in_a_builders_config_must_divide():
    code = CODE | {"model.py": MODEL.replace("n_layers=2", "n_layers=2, n_heads=1")}
    write(code | {"glu.toml": BUILDERS, "configs/a.yaml": CONFIG + "n_heads: 4\n"})
    assert not glucli.lint(build=True, tp=4).findings
    [finding] = glucli.lint(build=True, tp=8).findings
    assert (finding.rule, finding.line) == ("tp-indivisible", 4)


def test_an_entry_runs_beside_its_settings_and_is_named_from_here():
    files = CODE | {"glu.toml": MODELS + BUILDERS, "configs/a.yaml": CONFIG}
    commit({f"lm/{name}": text for name, text in files.items()})
    write({"lm/parts/ffn.py": GATED_FFN})
    result = glucli.lint(build=True, base="HEAD")
    assert found(result) == [("lm/configs/a.yaml", GATED_RULE), ("lm/parts/ffn.py", GATED_RULE)]


@pytest.mark.parametrize("named", [(), ("small",), ("model.py:GPT()",), ("model:GPT",)], ids=str)
def test_a_gate_added_in_python_fails_and_leaves_no_trace(named):
    commit(CODE | {"glu.toml": MODELS})
    assert not glucli.lint(*named, build=True, base="HEAD").changes
    write({"parts/ffn.py": GATED_FFN})
    result = glucli.lint(*named, build=True, base="HEAD")
    assert found(result) == GATE_ADDED
    assert result.findings[0].message.endswith("+50% parameters; use 1024")
    assert result.changes[0].change.before.params == 2 * 2 * 512 * 1536
    assert git("status", "--porcelain", "--ignored") == "M parts/ffn.py"
    assert "parts" not in sys.modules


@pytest.mark.parametrize("install", ["path", "finder"])
def test_an_editable_install_does_not_stand_in_for_the_base(monkeypatch, install):
    commit({"glu.toml": MODELS, "model.py": MODEL})
    commit({"lib/parts/__init__.py": "", "lib/parts/ffn.py": PLAIN_FFN})
    write({"lib/parts/ffn.py": GATED_FFN})
    package = Path("lib/parts/__init__.py").absolute()

    def find_spec(name, path=None, target=None):
        return spec_from_file_location(name, package) if name == "parts" else None

    if install == "path":
        monkeypatch.syspath_prepend(package.parents[1])
    else:
        monkeypatch.setattr(
            sys, "meta_path", [*sys.meta_path, SimpleNamespace(find_spec=find_spec)]
        )
    assert found(glucli.lint(build=True, base="HEAD")) == [("lib/parts/ffn.py", GATED_RULE)]


@pytest.mark.parametrize(
    ("edited", "installed", "is_hidden"),
    [
        ("lib/parts/ffn.py", GATED_FFN, True),
        ("lib/parts/ffn.py", PLAIN_FFN, True),
        ("lib/parts/ffn.py", PLAIN_FFN + "# As released.", True),
        ("renamed/ffn.py", GATED_FFN, True),
        ("lib/parts/sizes/small.txt", PLAIN_FFN, True),
        ("lib/parts/unused.py", PLAIN_FFN, False),
        ("lib/parts/torch/__init__.py", PLAIN_FFN, False),
        ("tools/random.py", PLAIN_FFN, False),
        ("tools/pytest.py", PLAIN_FFN, False),
    ],
    ids=["fresh", "stale", "older", "renamed", "data", "unused", "inner", "python's", "namesake"],
)
def test_a_fixed_install_does_not_hide_a_change(
    monkeypatch, tmp_path_factory, edited, installed, is_hidden
):
    package = {"parts/__init__.py": "", "parts/sizes/small.txt": "", "parts/unused.py": ""}
    sources = {f"lib/{name}": text for name, text in package.items()}
    commit({"glu.toml": MODELS, "model.py": MODEL, **sources, edited: PLAIN_FFN})
    write({edited: GATED_FFN})
    site = tmp_path_factory.mktemp("venv") / "site-packages"
    package["parts/ffn.py"] = installed
    write({str(site / name): text for name, text in package.items()})
    monkeypatch.syspath_prepend(site)
    try:
        findings = glucli.lint(build=True, base="HEAD").findings
    finally:
        for name in ("parts", "parts.ffn"):
            sys.modules.pop(name, None)
    unchecked = [each.message for each in findings if each.rule == "not-checked"]
    assert [edited in each for each in unchecked] == [True] * is_hidden


def test_the_base_is_built_by_its_own_settings():
    commit(CODE | {"glu.toml": MODELS + 'gone = "model.py:GPT(256)"\n'})
    git("mv", "model.py", "lm.py")
    write({"glu.toml": '[models]\nsmall = "lm.py:GPT(d_ff=3072)"\nnew = "lm.py:GPT(1024)"\n'})
    changes = glucli.lint(build=True, base="HEAD").changes
    assert [(c.change.before.params, c.change.after.params) for c in changes] == [
        (4 * 512 * 1536, 4 * 512 * 3072),
        (0, 4 * 1024 * 1536),
        (4 * 256 * 1536, 0),
    ]


def test_new_settings_are_compared_with_the_code_that_was_there():
    commit(CODE)
    write({"ci/glu.toml": MODELS.replace("model.py", "../model.py"), "parts/ffn.py": GATED_FFN})
    assert found(glucli.lint(build=True, base="HEAD")) == GATE_ADDED


def test_a_builders_config_is_followed_through_a_rename_and_a_deletion():
    commit(CODE | {"glu.toml": BUILDERS, "configs/a.yaml": CONFIG, "configs/z.yaml": "d_ff: 64"})
    git("mv", "configs/a.yaml", "configs/b.yaml")
    git("rm", "configs/z.yaml")
    write({"parts/ffn.py": GATED_FFN})
    result = glucli.lint(build=True, base="HEAD")
    assert found(result) == [("configs/b.yaml", GATED_RULE)]
    assert result.findings[0].fix == ("d_ff: 1024",)
    assert [(c.renamed, c.deleted) for c in result.changes] == [(True, False), (False, True)]


MIXTURE = (
    PLAIN_FFN.replace("FFN", "Expert")
    + """
def scored(logits):
    return logits.softmax(-1)

class FFN(nn.Module):
    def __init__(self, d, d_ff, route_scale=1.0):
        super().__init__()
        self.router, self.scale = nn.Linear(d, 4), route_scale
        self.experts = nn.ModuleList(Expert(d, d_ff) for _ in range(4))

    def forward(self, x):
        weights, chosen = scored(self.router(x)).topk(2)
        shares = [(weights * (chosen == i)).sum(-1, keepdim=True) for i in range(4)]
        return self.scale * sum(s * expert(x) for s, expert in zip(shares, self.experts))
"""
)


@pytest.mark.parametrize(
    ("old", "new", "rules"),
    [
        ("softmax(-1)", "sigmoid()", ["not-checked"]),
        ("route_scale=1.0", "route_scale=2.5", ["not-checked"]),
        ("logits.softmax", "(logits / 2).softmax", ["not-checked"]),
        ("(weights *", "(weights / weights.sum(-1, keepdim=True) *", ["not-checked"]),
        ("Expert(d, d_ff)", "Expert(d, 2 * d_ff)", []),
        ("topk(2)", "topk(3)", []),
        ("topk(2)", "topk(2)  # Two of four.", []),
    ],
)
def test_an_edit_to_a_router_is_not_passed_over(old, new, rules):
    commit(CODE | {"glu.toml": MODELS, "parts/ffn.py": MIXTURE})
    write({"parts/ffn.py": MIXTURE.replace(old, new)})
    assert [finding.rule for finding in glucli.lint(build=True, base="HEAD").findings] == rules


def test_a_large_file_that_a_partial_clone_lacks_is_left_out():
    commit(CODE | {"glu.toml": MODELS, "a.gif": "GIF"})
    blob = git("rev-parse", "HEAD:a.gif")
    Path(".git/objects", blob[:2], blob[2:]).unlink()
    write({"parts/ffn.py": GATED_FFN})
    assert found(glucli.lint(build=True, base="HEAD")) == GATE_ADDED


def test_the_base_has_its_submodules_and_generated_modules(monkeypatch):
    write({"parts/ffn.py": PLAIN_FFN})
    with monkeypatch.context() as inside:
        inside.chdir("parts")
        commit({"__init__.py": ""})
    files = {
        "model.py": "import _version\n" + MODEL,
        "_version.py": "",
        ".gitignore": "_version.py",
    }
    commit(files | {"glu.toml": MODELS})
    write({"parts/ffn.py": GATED_FFN})
    assert found(glucli.lint(build=True, base="HEAD")) == GATE_ADDED


@pytest.mark.parametrize(
    "definition",
    [
        'torch.library.define("acme::op", "(Tensor x) -> Tensor")',
        '(library := torch.library.Library("acme", "DEF")).define("op(Tensor x) -> Tensor")',
        'torch.library.custom_op("acme::op", abs, mutates_args=(), schema="(Tensor x) -> Tensor")',
    ],
)
def test_both_revisions_may_define_the_same_operator(definition):
    commit(CODE | {"glu.toml": MODELS, "model.py": f"import torch\n{definition}\n{MODEL}"})
    write({"parts/ffn.py": GATED_FFN})
    assert found(glucli.lint(build=True, base="HEAD")) == GATE_ADDED


def test_a_base_that_does_not_build_is_not_a_pass():
    commit(CODE | {"glu.toml": MODELS, "parts/ffn.py": "1 / 0"})
    write(CODE)
    result = glucli.lint(build=True, base="HEAD")
    assert found(result) == [("model.py", "not-checked")]
    assert "there: parts/ffn.py:1: building small: ZeroDivisionError" in result.findings[0].message


def test_one_broken_model_does_not_hide_the_others():
    write(CODE | {"glu.toml": MODELS + 'bad = "model.py:GPT(d_model=None)"\n'})
    result = glucli.lint(build=True)
    assert files_checked(result) == ["model.py:GPT()"]
    assert [error.file for error in result.errors] == ["model.py:16"]


@pytest.mark.parametrize("settings", [BUILDERS, '[models]\nnone = "model.py:nn.Linear(8, 8)"'])
def test_an_entry_that_gives_nothing_to_check_is_not_a_pass(settings):
    write(CODE | {"glu.toml": settings})
    assert [f.rule for f in glucli.lint(build=True).findings] == ["not-checked"]


def test_a_config_that_its_library_cannot_build_is_still_read():
    write({"config.json": transformers_config("acme_lm", intermediate_size=10922)})
    rules = {finding.rule for finding in glucli.lint(build=True).findings}
    assert rules == {"not-checked", "width-unaligned"}
