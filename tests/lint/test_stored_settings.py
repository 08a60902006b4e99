"""What the first release accepted in settings still opens."""

import pytest

import glucli
from glucli.settings.globs import Glob
from tests.support.projects import GATED_RULE, NAIVE, files_checked, found, write


@pytest.mark.parametrize(
    "settings",
    [
        'ignore = ["weights-not-compared"]',
        'extend-select = ["*-compared"]',
        f'select = ["weights-not-compared", "{GATED_RULE}"]',
        '[per-file-ignores]\n"*.yaml" = ["weights-not-compared"]',
        "group-size = 64",
    ],
)
def test_they_open_and_hide_nothing(settings):
    write({"glu.toml": settings, "a.yaml": NAIVE})
    assert ("a.yaml", GATED_RULE) in found(glucli.lint())


def test_a_pattern_may_cross_folders_many_times():
    pattern = 'exclude = ["a/**/b/**/c/**/d/**/*.yaml"]'
    write({"glu.toml": pattern, "a/x/b/c/b/y/d/m.yaml": NAIVE, "a/c/b/d/m.yaml": NAIVE})
    assert files_checked(glucli.lint()) == ["a/c/b/d/m.yaml"]
    assert not Glob.under("/", "/a/**" * 40 + "/b").matches("/a" * 100)
