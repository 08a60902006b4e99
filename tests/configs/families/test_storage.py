"""The dtype, the quantization and the routing groups that a config declares."""

import json

import pytest

from glucli.api.subjects import open_subject
from glucli.ffn.schemes import SCHEMES

SIZES = {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 2}


@pytest.fixture
def read(tmp_path):
    def declared(config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return open_subject(tmp_path / "config.json").declared

    return declared


def compressed(**weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "config_groups": groups}


@pytest.mark.parametrize(
    ("section", "quant", "group_size"),
    [
        ({"quant_method": "gptq", "bits": 4, "group_size": 32}, "gptq", 32),
        ({"quant_method": "gptq", "bits": 4, "group_size": -1}, "gptq", -1),
        ({"quant_method": "gptq", "format": "gptq_v2", "group_size": "64"}, "gptq", 64),
        ({"quant_method": "AWQ", "q_group_size": 64}, "awq", 64),
        ({"quant_method": "awq", "group_size": "wide"}, None, None),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, "fp8-block", None),
        ({"quant_method": "fp8", "activation_scheme": "static"}, None, None),
        ({"quant_method": "fbgemm_fp8"}, None, None),
        ({"quant_method": "mxfp4"}, "mxfp4", None),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "nvfp4", None),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "nf4", None),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, None, None),
        ({"group_size": 64, "bits": 4}, "mlx-4bit", 64),
        ({"group_size": 32, "bits": 4, "mode": "mxfp4"}, "mxfp4", None),
        (compressed(type="int", num_bits=4, group_size=128), "ct-int", 128),
        (compressed(type="int", num_bits=8, group_size=None), None, None),
        (compressed(type="float", num_bits=4, group_size=16), "nvfp4", None),
        (compressed(type="float", num_bits=8, block_structure=[128, 128]), "ct-fp8-block", None),
    ],
)
@pytest.mark.parametrize("named", [{"model_type": "llama"}, {"model_type": "acme_lm"}, {}])
def test_a_scheme_is_named_only_where_its_constraints_apply(
    read, named, section, quant, group_size
):
    reading = read({**named, **SIZES, "torch_dtype": "float16", "quantization_config": section})
    assert (reading.quantized, reading.dtype) == (True, "float16")
    assert (reading.target.quant, reading.target.group_size) == (quant, group_size)
    assert quant is None or quant in SCHEMES


def test_a_reading_says_where_values_are_written(read):
    section = {"quant_method": "awq", "modules_to_not_convert": ["visual"]}
    text = {"model_type": "deepseek_v3", "torch_dtype": "float16"}
    reading = read({"model_type": "llava", "text_config": text, "quantization_config": section})
    assert (reading.family, reading.dtype) == ("deepseek_v3", "float16")
    assert reading.dtype_key == ("text_config", "torch_dtype")
    assert reading.quantizer.skips == ("visual",)
    assert reading.class_defaults


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "llama", "intermediate_size": 16384, "quantization_config": None},
        {**SIZES, "quantization": {"enabled": False, "bits": 4}},
    ],
)
def test_what_is_not_in_effect_is_no_quantization(read, config):
    reading = read(config)
    assert not reading.quantized
