"""MaxText, whose configs inherit from each other."""

import pytest

from glucli.configs.read import read_config
from glucli.errors import InputError
from glucli.sources.local import open_relative, read_document
from tests.support.trainer_configs import doubts, read, remarks, units

BASE = "model_name: default\nbase_emb_dim: 64\nbase_mlp_dim: 192\nbase_num_decoder_layers: 4\n"


@pytest.fixture
def configs(tmp_path):
    def read_first(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return read_config(read_document(tmp_path / next(iter(files))), open_relative=open_relative)

    return read_first


def test_the_child_wins_and_each_key_is_located_where_it_is_set(configs, tmp_path):
    reading = configs({"gpu/a.yml": "base_config: base.yml\nbase_mlp_dim: 256", "base.yml": BASE})
    assert (units(reading), reading.certain) == ([("swiglu", 64, 256, 4)], True)
    assert reading.document.locate(("base_mlp_dim",)).file == str(tmp_path / "gpu/a.yml")
    assert reading.document.locate(("base_emb_dim",)).file == str(tmp_path / "base.yml")


def test_the_model_file_overrides_the_file_itself(configs, tmp_path):
    own = "base_config: base.yml\nmodel_name: big\nbase_num_decoder_layers: 5"
    files = {"a.yml": own, "base.yml": BASE, "models/big.yml": "base_num_decoder_layers: 32"}
    reading = configs(files)
    assert (units(reading)[0][3], remarks(reading)) == (32, [("ignored-key", None)])
    span = reading.document.locate(reading.problems[0].at)
    assert (span.file, span.line) == (str(tmp_path / "a.yml"), 3)


def test_a_missing_model_file_leaves_the_sizes_unknown(configs):
    reading = configs({"a.yml": "base_config: base.yml\nmodel_name: big", "base.yml": BASE})
    assert reading.model is None
    assert "models/big.yml" in doubts(reading)


def test_a_missing_parent_is_not_replaced_by_defaults(configs):
    reading = configs({"a.yml": "base_config: ours.yml\nbase_emb_dim: 64"})
    assert (units(reading)[0][1:], reading.certain) == ((64, None, None), False)


def test_a_cycle_is_refused(configs):
    with pytest.raises(InputError, match="inherits from itself"):
        configs({"a.yml": "base_config: b.yml", "b.yml": "base_config: ./a.yml"})


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("global_parameter_scale: 2", [("swiglu", 64, 384, 4)]),
        ("global_parameter_scale: 32", [("swiglu", 256, 768, 8)]),
        ("decoder_block: gemma2\nmlp_activations: [gelu, linear]", [("geglu_tanh", 64, 192, 8)]),
        ("mlp_activations: [relu]", [("relu", 64, 192, 4)]),
        ("num_experts: 8", [("swiglu", 64, 192, 4)]),  # The Llama block has none.
        (
            "decoder_block: deepseek\nnum_experts: 8\nbase_moe_mlp_dim: 32\n"
            "first_num_dense_layers: 1\nshared_experts: 2",
            [("swiglu", 64, 192, 1), ("swiglu", 64, 32, 24), ("swiglu", 64, 64, 3)],
        ),
    ],
)
def test_what_is_built(keys, expected):
    assert units(read(BASE + keys)) == expected


def test_swiglu_is_not_a_flax_activation():
    assert remarks(read(BASE + "mlp_activations: [swiglu]")) == [("activation-unknown", None)]
