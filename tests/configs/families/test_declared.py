"""Classes and keys that transformers does not have."""

import pytest

from glucli.configs.transformers.declared import FILE
from tests.configs.families.declare import declarations
from tests.support.family_configs import read

LLAMA = {"model_type": "llama", "hidden_size": 4096, "intermediate_size": 11008}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_list_is_that_of_the_installed_transformers():
    assert FILE.read_text() == declarations(), "run python -m tests.configs.families.declare"


@pytest.mark.parametrize(
    ("model_type", "name", "certain"),
    [
        ("llama", "LlamaForQuestionAnswering", True),
        ("llama", "LLaMAForCausalLM", True),
        ("roberta", "BertModel", True),
        ("llama", "LlamaForCausalLMEagle3", False),
        ("llama", "LlavaLlamaForCausalLM", False),
        ("llama", "MixtralForCausalLM", False),
        ("clip", "StableDiffusionSafetyChecker", False),
    ],
)
def test_only_a_known_class_is_certain(model_type, name, certain):
    assert read({"model_type": model_type, "architectures": [name]}).certain is certain


@pytest.mark.parametrize(
    ("keys", "certain"),
    [
        ({"num_local_experts": 8}, False),
        ({"ffn_type": "relu-mlp-mine"}, False),
        ({"sandwich_mlp": True}, False),
        ({"sandwich_mlp": False}, True),
        ({"use_swiglu": True}, True),
        ({"activation_limit": 7}, True),
        ({"activation_limit": 7, "transformers_version": "99.0.0"}, False),
        ({"activation_limit": 7, "model_type": "baichuan", "num_hidden_layers": 2}, False),
    ],
)
def test_a_key_for_other_code_takes_certainty_away(keys, certain):
    assert read(LLAMA | keys).certain is certain


def test_an_unknown_class_may_add_a_tower():
    reading = read(LLAMA | {"architectures": ["LlavaLlamaForCausalLM"], "mm_vision_tower": "clip"})
    assert "mm_vision_tower describes is not counted" in reading.doubts[1].what


@pytest.mark.parametrize(
    ("key", "value", "meant"),
    [
        ("intermediate_sise", 14336, "intermediate_size"),
        ("intermediateSize", 14336, "intermediate_size"),
        ("num_hidden_layer", 8, "num_hidden_layers"),
        ("num_layers", 8, "num_hidden_layers"),
        ("hidden_sise", 2048, "hidden_size"),
        ("hiden_act", "gelu", "hidden_act"),
    ],
)
def test_a_misspelt_key_is_one_finding(key, value, meant):
    reading = read({"model_type": "llama", "hidden_size": 4096, key: value})
    assert [(p.rule, p.instead) for p in reading.problems] == [("ignored-key", {meant: value})]


def test_a_misspelt_key_that_agrees_with_the_default_is_harmless():
    assert not read({"model_type": "llama", "intermediate_sise": 11008}).problems


def test_a_stage_needs_a_depth():
    reading = read({"model_type": "swin", "depths": [2, 2, None, 2]})
    assert (reading.certain, reading.problems[0].rule) == (False, "invalid-value")
