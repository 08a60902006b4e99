"""The vocabulary of words agrees with the table of namings, and with itself."""

import pytest

from glucli.checkpoints.namings import NAMINGS, names_router
from glucli.checkpoints.towers import kind_of
from glucli.ffn import words
from glucli.ffn.words import mentions

MATRICES = sorted({name for naming in NAMINGS for name in naming.names.values()})


def test_no_word_hides_a_matrix_that_a_naming_lists():
    assert [name for name in MATRICES if mentions(name, words.NOT_FFN)] == []
    assert [name for name in MATRICES if f"{name}.bias".endswith(words.SELECTION_BIASES)] == []


def test_only_a_bare_gate_can_be_a_router_or_a_matrix():
    assert list(filter(names_router, MATRICES)) == ["gate"]


@pytest.mark.parametrize("name", words.FFN_MODULES)
def test_a_whole_name_is_an_ffn(name):
    assert mentions(name, words.FFN)


@pytest.mark.parametrize("key", words.TOWER_KEYS)
def test_configs_and_tensors_give_a_tower_the_same_kind(key):
    kinds = [kind for kind, marks in words.TOWER_SECTIONS.items() if mentions(key, marks)]
    assert kinds == [kind_of(key)]
