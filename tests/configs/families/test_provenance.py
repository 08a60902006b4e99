"""Files that have a `model_type`, and may or may not be transformers' own."""

import json

import pytest

from glucli.configs.read import read_config
from glucli.formats.text.json_text import parse_json
from glucli.formats.text.yaml_text import parse_yaml

IN_HOUSE = {"d_model": 512, "d_ff": 2048, "n_layers": 8, "activation": "swiglu"}
SAVED = {"architectures": ["LlamaForCausalLM"], "intermediate_size": 2048}


def reading_of(config, name="config.json"):
    return read_config(parse_json(name, json.dumps(config)))


@pytest.mark.parametrize("model_type", ["llama", "gpt2", "Llama", "falcon"])
@pytest.mark.parametrize("keys", [IN_HOUSE, {"model": IN_HOUSE}], ids=["flat", "nested"])
def test_an_in_house_config_keeps_its_own_sizes(model_type, keys):
    reading = reading_of({"model_type": model_type} | keys)
    assert (reading.origin, reading.model.params) == ("in-house", 8 * 3 * 512 * 2048)
    assert not reading.problems


@pytest.mark.parametrize(
    ("keys", "origin", "gated"),
    [
        ("d_ff: 4096\nactivation: swiglu", "in-house", True),
        ("n_inner: 4096", "transformers", False),
    ],
)
def test_yaml_is_in_house_when_it_has_keys_that_the_family_lacks(keys, origin, gated):
    reading = read_config(parse_yaml("a.yaml", f"model_type: gpt2\nn_embd: 1024\n{keys}"))
    assert reading.origin == origin
    assert [(b.unit.gated, b.unit.d_ff) for _, b in reading.model.blocks()] == [(gated, 4096)]


def test_training_arguments_are_no_model():
    assert reading_of({"model_type": "gpt2", "learning_rate": 0.1}, "args.json") is None


def test_a_partial_config_takes_the_classes_defaults():
    reading = reading_of({"model_type": "llama", "num_hidden_layers": 2}, "tiny.json")
    assert (reading.certain, reading.model.params) == (True, 2 * 3 * 4096 * 11008)


def test_another_familys_key_for_d_model_is_ignored_by_transformers():
    (remark,) = reading_of(SAVED | {"model_type": "llama", "d_model": 512}).problems
    assert (remark.rule, remark.instead) == ("ignored-key", {"hidden_size": 512})


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Llama", "llama"),
        ("llama ", "llama"),
        ("gpt-neox", "gpt_neox"),
        ("XLM_RoBERTa", "xlm-roberta"),
    ],
)
def test_a_misspelt_type_is_read_as_meant_and_reported(written, meant):
    reading = reading_of(SAVED | {"model_type": written})
    assert reading.family == meant
    assert [(r.rule, r.instead) for r in reading.problems] == [
        ("invalid-value", {"model_type": meant})
    ]


def test_custom_code_may_spell_its_type_as_it_likes():
    own = {"auto_map": {"AutoModel": "modeling.Mine"}, "hidden_size": 512}
    reading = reading_of(SAVED | own | {"model_type": "Llama"})
    assert (reading.origin, reading.problems) == ("in-house", ())
