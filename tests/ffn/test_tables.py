"""The tables, held against one another and against transformers: a missing entry fails here."""

import re
from pathlib import Path
from typing import get_args

import pytest
import torch
from transformers.activations import ACT2CLS, ACT2FN

from glucli import nn
from glucli.checkpoints import gguf
from glucli.configs.transformers.registry import all_families
from glucli.ffn.activations import ACTIVATIONS, IN_TRANSFORMERS, SPELLINGS
from glucli.ffn.released import RELEASED
from glucli.ffn.traits import TRAITS, traits_of
from glucli.ffn.variants import VARIANTS, kind_named, variant_named
from glucli.reading.problems import ReaderRule
from glucli.rules.catalogue import all_rules

Z = torch.linspace(-12, 12, 97)


def assert_follows_curve(function, name):
    expected = torch.tensor([float(ACTIVATIONS[name](z)) for z in Z.tolist()])
    torch.testing.assert_close(function(Z).float(), expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_has_a_module_with_its_curve(name):
    assert_follows_curve(nn.ACTIVATIONS[name](), name)


@pytest.mark.parametrize("word", sorted(set(ACT2CLS) - {"xielu"}))  # Its α start in bfloat16.
def test_each_name_of_transformers_runs_the_curve_that_glu_gives_it(word):
    assert_follows_curve(ACT2FN[word], IN_TRANSFORMERS[word])


@pytest.mark.parametrize("word", SPELLINGS)
def test_a_name_means_one_activation_everywhere(word):
    name = SPELLINGS[word]
    assert kind_named(word) == (None, name)
    assert kind_named(f"gated-{word}") == (True, name)
    assert nn.ACTIVATIONS[word] is nn.ACTIVATIONS[name]


def test_swish_is_silu_as_a_variant_too():
    assert variant_named("swish").activation == SPELLINGS["swish"] == "silu"


def test_every_activation_that_a_table_names_is_known():
    named = {variant.activation for variant in VARIANTS.values()} | set(gguf._ARCHITECTURES)
    # What is more than a curve, such as a cap on both halves, has its name in the manual.
    manual = (Path(__file__).parents[2] / "docs/families.md").read_text()
    assert named <= {*ACTIVATIONS, *re.findall(r"(?m)^\| `(\w+)`", manual)}


def test_every_family_that_a_table_names_is_known():
    named = {*TRAITS, *gguf._FAMILIES.values(), *(model.family for model in RELEASED)}
    assert named <= all_families().keys()


@pytest.mark.parametrize(
    ("family", "like"),
    [("gemma3_text", "gemma3"), ("sam3_tracker_video", "sam3"), ("gemma3n", ""), ("speecht5", "")],
)
def test_traits_pass_only_to_whole_words(family, like):
    assert traits_of(family) == traits_of(like)
    assert (traits_of(family) == traits_of(None)) == (not like)


def test_every_rule_that_a_reader_can_name_has_its_page():
    assert set(get_args(ReaderRule)) <= all_rules().keys()
