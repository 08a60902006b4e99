"""The arms of an ablation, refereed by the models that transformers builds from them."""

import json

import pytest
import torch
import transformers

import glucli
from glucli.configs.transformers.twins import TWINS, twin_keys
from tests.support.referee import load_config, referee

TINY = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "vocab_size": 32}
TINY |= {"num_attention_heads": 4, "num_key_value_heads": 2}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192}


def config(model_type, prefix=None, **keys):
    classes = [f"{prefix or model_type.title()}ForCausalLM"]
    return {"model_type": model_type, "architectures": classes, **TINY, **keys}


def arm_of(tmp_path, own, variant):
    (tmp_path / "config.json").write_text(json.dumps(own))
    return glucli.size(source=tmp_path, match=variant).matches[0]


def logits_without_ffns(keys):
    """Give both classes the same weights: they list them in the same order."""
    model = transformers.AutoModelForCausalLM.from_config(load_config(keys))
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.state_dict().items():
        weight.zero_() if ".mlp." in name else weight.normal_(0, 0.3, generator=generator)
    return model(torch.arange(32)[None]).logits


@pytest.mark.parametrize(
    "own",
    [
        config("llama"),
        config("arcee"),
        config("mistral", sliding_window=None),
        config("qwen3"),
        config("qwen3", rope_theta=1e6, rope_scaling=None, head_dim=32, sliding_window=4),
        config("qwen3", rope_theta=1e6, rope_scaling=YARN),
        config("qwen3", rope_parameters=YARN, attention_bias=True, tie_word_embeddings=True),
        config("qwen3", rope_parameters={"rope_type": "default", "rope_theta": 5e5}),
    ],
)
def test_an_arm_with_the_other_gating_differs_in_its_ffns_alone(tmp_path, own):
    gated = own["model_type"] == "arcee"
    arm = arm_of(tmp_path, own | {"intermediate_size": 192}, "swiglu" if gated else "relu2")
    changed = own | arm.changes
    built = referee(changed)
    assert ([shape.gated for shape in built.units], built.params) == ([gated], arm.params)
    torch.testing.assert_close(logits_without_ffns(changed), logits_without_ffns(own))


@pytest.mark.parametrize("model_type", TWINS)
def test_a_twin_is_given_every_default_that_it_does_not_share(model_type):
    own = {"model_type": model_type, **dict.fromkeys(TWINS[model_type].lacks.keys(), None)}
    own |= {key: False for key in own if key.startswith("use_")}
    first, twin = (load_config(keys).to_dict() for keys in (own, own | twin_keys(own)))
    differing = {key for key in first.keys() & twin.keys() if first[key] != twin[key]}
    assert differing <= {"model_type", "hidden_act", "intermediate_size", "head_dim"}


@pytest.mark.parametrize(
    ("own", "width"),
    [
        (config("qwen2"), "intermediate_size"),
        (config("mistral"), "intermediate_size"),  # Arcee has no sliding window.
        (config("qwen3", use_sliding_window=True), "intermediate_size"),
        (config("qwen3_moe", "Qwen3Moe", moe_intermediate_size=128), "moe_intermediate_size"),
    ],
)
def test_an_arm_that_needs_code_gets_lines_in_my_keys_but_no_changes(tmp_path, own, width):
    arm = arm_of(tmp_path, own, "relu2")
    assert (arm.changes, arm.config_lines) == (None, ['"hidden_act": "relu2"', f'"{width}": 192'])
    assert "remove the gate" in arm.cautions[0]


def test_an_activation_left_to_its_default_can_be_changed(tmp_path):
    own = {"model_type": "gemma3", "text_config": {"model_type": "gemma3_text", **TINY}}
    assert arm_of(tmp_path, own, "swiglu").changes == {"text_config.hidden_activation": "silu"}
