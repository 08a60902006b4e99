"""Whatever a config holds, reading it gives a Reading or one InputError."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glucli.configs.transformers.registry import all_families
from glucli.errors import InputError
from tests.support.family_configs import read

FAMILIES = all_families()
JUNK = [None, True, 0, -1, 1, 3, 2.5, 1e-9, 2**31 - 1, "", "7", "x", [], [0], ["x", None], {}, [{}]]
COMMON_KEYS = ["architectures", "auto_map", "per_layer_config", "mlp_layer_types", "layer_types"]
COMMON_KEYS += ["quantization_config", "dtype", "vocab_size", "num_attention_heads", "mlp_bias"]


def keys_of(family):
    named = (getattr(ffn, field) for ffn in family.ffns for field in ffn.__struct_fields__)
    keys = {*family.defaults, *family.aliases, *(part.key for part in family.parts)}
    return sorted(keys | {key for key in named if isinstance(key, str)})


def survives(config):
    try:
        reading = read(config)
    except InputError as error:
        assert "limit" in error.cause  # noqa: PT017
        return
    for _, block in reading.model.blocks():
        assert block.unit.params is None or block.unit.params > 0, config
        assert block.params is not None or not reading.certain, config
        if (evidence := block.evidence.get("d_ff")) and evidence.rewrite:
            evidence.rewrite(1024)


@settings(max_examples=600)
@given(st.data())
def test_junk_values_never_crash_a_family(data):
    model_type = data.draw(st.sampled_from(sorted(FAMILIES)))
    keys = st.sampled_from(keys_of(FAMILIES[model_type]) + COMMON_KEYS)
    marks = dict.fromkeys(all_families()[model_type].marks[:1])
    survives(
        {"model_type": model_type} | marks | data.draw(st.dictionaries(keys, st.sampled_from(JUNK)))
    )


def nested(depth):
    inner = nested(depth - 1) if depth else {"model_type": "llama"}
    return {"model_type": "llava", "text_config": inner}


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "llama", "num_hidden_layers": 10**9},
        {"model_type": "zamba", "num_hidden_layers": 10**9},
        {"model_type": "llama", "intermediate_size": 2**40},
        {"model_type": "bloom", "hidden_size": 2**30},
        {"model_type": "mixtral", "num_local_experts": 10**9},
        {"model_type": "qwen3_moe", "mlp_only_layers": [0] * 20_000},
        nested(90),
    ],
    ids=lambda config: config["model_type"],
)
def test_sizes_past_a_limit_are_refused(config):
    with pytest.raises(InputError, match="limit"):
        read(config)


def test_an_unknown_activation_leaves_the_counts_certain():
    reading = read({"model_type": "llama", "hidden_act": "swiglu"})
    assert (reading.certain, reading.model.params) == (True, 4_328_521_728)
    assert [block.unit.activation for _, block in reading.model.blocks()] == [None]


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "t5", "feed_forward_proj": "swiglu"},
        {"model_type": "phi", "hidden_act": "swiglu", "auto_map": {"AutoModel": "own.PhiModel"}},
    ],
    ids=["t5", "custom code"],
)
def test_an_unknown_name_that_may_decide_the_gate_leaves_a_doubt(config):
    assert not read(config).certain
