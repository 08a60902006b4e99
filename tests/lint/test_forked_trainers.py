"""A project that holds a trainer's FFN code may have changed it."""

import pytest

import glucli
from tests.support.projects import commit, found, write

SCRIPT = (
    "python pretrain_gpt.py --num-layers 4 --hidden-size 1152 --num-attention-heads 9 "
    "--ffn-hidden-size 3072 --swiglu --micro-batch-size 1"
)
CODE = """class ParallelMLP(Module):
    def __init__(
        self, config
):
        self.width = config.ffn_hidden_size

class Attention(Module):
    heads = 9
"""


@pytest.mark.parametrize(
    ("file", "code", "certain"),
    [
        ("megatron/model/transformer.py", CODE, False),
        ("third_party/fork/ours/model/transformer.py", CODE, False),
        ("megatron/core/transformer/mlp.py", "class MLP(MegatronModule): ...", False),
        ("megatron/model/transformer.py", "class Attention: ...", True),
        ("env/lib/python3/site-packages/megatron/model/transformer.py", CODE, True),
    ],
)
def test_a_copy_of_the_ffns_code_is_named(file, code, certain):
    commit({"run.sh": SCRIPT, file: code})
    [report] = glucli.audit("run.sh").models
    assert (report.certain, file in str(report.unknowns)) == (certain, not certain)
    assert report.ffn.params == 4 * (3 * 1152 * 3072 + 2 * 3072 + 1152)
    assert [rule for _, rule in found(glucli.lint(tp=2))] == ["tp-indivisible"]


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("ffn_hidden_size", "ffn_hidden_size * 2 // 3", True),
        ("        self.width", "        # As given.\n        self.width", False),
        ("heads = 9", "heads = 12", False),
    ],
)
def test_an_edit_to_that_code_is_not_passed_over(old, new, changed):
    commit({"a.sh": SCRIPT, "b.sh": SCRIPT, "megatron/model/transformer.py": CODE})
    write({"megatron/model/transformer.py": CODE.replace(old, new)})
    result = glucli.lint(base="HEAD")
    assert found(result) == [("a.sh", "not-checked")] * changed
    assert result.uncompared == ["a.sh", "b.sh"] * changed


@pytest.mark.parametrize(("old", "new", "gaps"), [("silu", "relu", 1), ("halves", "parts", 0)])
def test_an_activations_code_counts_and_its_docstring_does_not(old, new, gaps):
    code = CODE + 'class SwiGLU(Module):\n    """Gate two halves."""\n    act = F.silu\n'
    commit({"run.sh": SCRIPT, "megatron/model/transformer.py": code})
    write({"megatron/model/transformer.py": code.replace(old, new)})
    assert found(glucli.lint(base="HEAD")) == [("run.sh", "not-checked")] * gaps
