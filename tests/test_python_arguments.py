import pickle
from pathlib import Path

import numpy as np
import pytest

import glucli

NAIVE = Path(__file__).parents[1] / "sample_configs" / "naive-4d.yaml"


@pytest.mark.parametrize(
    ("job", "args", "flags", "name"),
    [
        ("size", ["4096"], {}, "d"),
        ("size", [4096.5], {}, "d"),
        ("size", [True], {}, "d"),
        ("size", [64], {"variant": 3}, "variant"),
        ("audit", [None], {}, "sources"),
        ("audit", [[NAIVE]], {}, "sources"),
        ("audit", [NAIVE], {"fail_on": "never"}, "fail_on"),
        ("audit", [NAIVE], {"progress": None}, "progress"),
        ("lint", ["a\0"], {}, "paths"),
        ("lint", [NAIVE], {"ignore": "width-unaligned"}, "ignore"),
        ("explain", [None], {}, "topic"),
        ("diff", [NAIVE, 3], {}, "candidate"),
        ("bench", [64], {"widths": "128,256"}, "widths"),
        ("forward", [], {"d": 8, "output": 1}, "output"),
        ("probe", [NAIVE], {"neuron": (5, 120)}, "neuron"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(job, args, flags, name):
    with pytest.raises(glucli.GluError, match=rf"^bad {name} for {job}\(\)"):
        getattr(glucli, job)(*args, **flags)


def test_numpys_numbers_and_any_iterable_are_taken():
    assert glucli.size(np.int64(4096), bandwidth=np.float32(2)) == glucli.size(4096, bandwidth=2)
    assert not glucli.lint(NAIVE, ignore={"gated-width-not-reduced"}).findings


def test_a_job_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(glucli.audit)) is glucli.audit


def test_an_audit_of_nothing_is_no_pass():
    with pytest.raises(glucli.GluError, match="name a config"):
        glucli.audit()
