"""Each stack's heads, against transformers' config classes."""

import pytest
from huggingface_hub.errors import StrictDataclassError
from transformers import CONFIG_MAPPING, PreTrainedConfig

from glucli.configs.transformers.head_table import HEADS, KV_HEADS, ROWS
from glucli.configs.transformers.heads import head_keys
from glucli.configs.transformers.registry import all_families
from glucli.configs.transformers.totals import count
from tests.configs.families.gaps import NEEDS
from tests.support.family_configs import read
from tests.support.referee import load_config

pytestmark = pytest.mark.filterwarnings("ignore")
FAMILIES = {name: family for name, family in all_families().items() if name in CONFIG_MAPPING}
# They vary by layer, are worked out in the class, or do not exist.
NO_HEADS = """dots3_note_text fnet funnel inkling2_loop_text inkling2_text inkling_text jetmoe
laguna perceiver rwkv step3p5 xlstm"""


def counts(config):
    stack = read(config).model.stacks[0]
    return stack.heads and stack.heads.count, stack.kv_heads and stack.kv_heads.count


def loadable(config):
    try:
        return load_config(config)
    except (ImportError, OSError, ValueError, StrictDataclassError):
        return None


def nested(config):
    yield config
    for value in vars(config).values():
        if isinstance(value, PreTrainedConfig):
            yield from nested(value)


def assert_agrees(config, loaded):
    """Each count is held, under the key that is its evidence, by the config or a nested one."""
    for stack in read(config).model.stacks:
        for heads in filter(None, (stack.heads, stack.kv_heads)):
            key = heads.evidence.text.split()[0].rpartition(".")[2]
            held = [vars(each).get(each.attribute_map.get(key, key)) for each in nested(loaded)]
            assert "head" not in key or heads.count in held, stack.name


@pytest.mark.parametrize("name", sorted(FAMILIES))
@pytest.mark.slow
def test_defaults_are_those_of_the_config_class(name):
    family, base = FAMILIES[name], {"model_type": name, **NEEDS.get(name, {})}
    if (loaded := loadable(base)) is None:
        assert not family.ffns
        pytest.skip("its class needs more than a model_type")
    assert_agrees(base, loaded)
    for ffn in family.ffns:
        defaults, aliases = head_keys(name, ffn.stack or ffn.kind)
        assert all(type(loaded).attribute_map[alias] == key for alias, key in aliases.items())
        assert all(getattr(type(loaded), key) == count for key, count in defaults.items())
    if family.ffns and family.ffns[0].kind == "text":
        assert (counts(base)[0] is None) == (name in NO_HEADS.split())
    for part in family.parts:
        if isinstance(part.family, str) and "." not in part.key and part.key not in base:
            config = base | {part.key: {"model_type": part.family}}
            if (loaded := loadable(config)) is not None:
                assert_agrees(config, loaded)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"model_type": "llama", "num_attention_heads": 16}, (16, 16)),
        ({"model_type": "mistral", "num_attention_heads": "16"}, (16, 8)),
        ({"model_type": "deepseek_v3", "num_key_value_heads": 128}, (128, None)),
        ({"model_type": "falcon", "num_kv_heads": 71}, (71, 1)),
        ({"model_type": "falcon", "new_decoder_architecture": True, "num_kv_heads": 8}, (71, 8)),
        ({"model_type": "gpt_bigcode", "num_attention_heads": 48}, (48, 1)),
        ({"model_type": "gpt2", "n_head": 25, "num_key_value_heads": 5}, (25, None)),
        ({"model_type": "internlm2", "num_attention_heads": 32}, (32, None)),
        ({"model_type": "dbrx", "n_heads": 48, "attn_config": {"kv_n_heads": 8}}, (48, 8)),
        ({"model_type": "mimo_v2_flash"}, (64, None)),
        ({"model_type": "gemma4_text", "num_key_value_heads": 4}, (8, None)),
        ({"model_type": "llava"}, (None, None)),
        (
            {"model_type": "llama", "per_layer_config": {"1": {"num_key_value_heads": 2}}},
            (32, None),
        ),
    ],
)
def test_counts(config, expected):
    assert counts(config) == expected


@pytest.mark.parametrize("value", [0, -1, "many", [8], 10**30, None])
def test_a_senseless_count_is_unknown_and_no_doubt(value):
    config = {"model_type": "llama", "num_attention_heads": value}
    assert counts(config) == (None, None)
    assert (read(config).doubts, read(config).problems) == ((), ())


def test_every_name_in_the_table_is_a_family():
    names = {word for text in ROWS.values() for word in text.split() if not word[0].isdigit()}
    assert names <= all_families().keys()


def test_no_total_has_defaults_of_its_own_for_heads():
    bodies = (each for table in count.tables() for each in table.items())
    assert [name for name, body in bodies if body.defaults.keys() & {HEADS, KV_HEADS}] == []
