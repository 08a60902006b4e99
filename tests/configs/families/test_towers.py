"""What the seeded comparison does not reach: older spellings, classes, doubts and real models."""

import json

import pytest

from tests.configs.families.test_against_transformers import assert_agrees
from tests.support.family_configs import read
from tests.support.referee import referee

pytestmark = pytest.mark.filterwarnings("ignore")

SMALL = {"hidden_size": 96, "intermediate_size": 200, "num_hidden_layers": 3}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 4}
WHISPER = {"encoder_ffn_dim": 900, "encoder_layers": 3}
SWIN = {"model_type": "donut-swin", "embed_dim": 48, "depths": [1, 2], "num_heads": [3, 6]}
TAPPED = {"vit_config": {"num_hidden_layers": 27}, "adapter_config": {"vit_layers": [-5, -9]}}


def config_of(model_type, architecture, **keys):
    return {"model_type": model_type, "architectures": [architecture], **keys}


@pytest.mark.parametrize(
    "config",
    [
        config_of("t5", "T5Model", num_hidden_layers=2),
        config_of("t5", "T5Model", feed_forward_proj="gated-gelu", is_gated_act=False),
        config_of("t5", "T5Model", feed_forward_proj="gated-gelu", dense_act_fn="silu"),
        config_of("udop", "UdopModel", feed_forward_proj="gated-gelu", num_layers=2),
        config_of("switch_transformers", "SwitchTransformersModel", num_sparse_encoder_layers=0),
        config_of("clip", "CLIPModel", text_config={"hidden_size": 64}, text_config_dict=SMALL),
        config_of("qwen2_vl", "Qwen2VLModel", **SMALL, **HEADS, vision_config={"depth": 2}),
        config_of("voxtral", "VoxtralForConditionalGeneration", text_config={"hidden_size": 512}),
        config_of("molmo2", "Molmo2Model", **TAPPED),
        config_of("unlimited_ocr", "UnlimitedOcrModel", language_config={"num_hidden_layers": 2}),
        config_of("kimi_k25", "Kimi_K25Model", text_config={"model_type": "kimi_k2"}),
        config_of("llava", "LlavaModel", text_config={"model_type": "gemma", **SMALL}),
        config_of("dots3_note_audio_encoder", "Dots3NoteAudioModel", whisper_config=WHISPER),
        config_of("mimi", "MimiModel", decoder_config=None),
        config_of("blip-2", "Blip2Model", text_config={"model_type": "t5"}, vision_config={}),
        config_of(
            "vision-encoder-decoder",
            "VisionEncoderDecoderModel",
            encoder=SWIN,
            decoder={"model_type": "mbart", "encoder_layers": 5, "decoder_layers": 2},
        ),
    ],
    ids=lambda config: config["model_type"],
)
def test_rarer_spelling_is_read_as_transformers_builds_it(config):
    assert read(config).certain
    assert_agrees(config, referee(config))


@pytest.mark.parametrize(
    ("config", "stacks"),
    [
        (config_of("t5", "T5ForConditionalGeneration"), ["encoder", "decoder"]),
        (config_of("t5", "T5EncoderModel"), ["encoder"]),
        (config_of("bart", "BartForCausalLM"), ["decoder"]),
        ({"model_type": "whisper"}, ["encoder", "decoder"]),
        ({"model_type": "llava"}, ["text", "vision"]),
        (config_of("clip", "CLIPVisionModel"), ["vision"]),
        ({"model_type": "resnet"}, []),
    ],
)
def test_the_class_decides_which_stacks_exist(config, stacks):
    assert [stack.name for stack in read(config).model.stacks] == stacks


def test_albert_runs_one_stored_ffn_in_every_layer():
    [(_, block)] = read({"model_type": "albert", "num_hidden_layers": 24}).model.blocks()
    assert (block.count, block.uses) == (1, 24)


@pytest.mark.parametrize(
    ("activation", "variant", "d_ff"), [("swiglu", "swiglu", 2048), ("gelu", "gelu", 3072)]
)
def test_nomic_bert_is_read_in_its_own_codes_keys(activation, variant, d_ff):
    config = {"model_type": "nomic_bert", "n_embd": 768, "activation_function": activation}
    [(_, block)] = read(config | {"mlp_fc1_bias": False}).model.blocks()
    assert (block.unit.variant.name, block.unit.d_ff) == (variant, d_ff)
    assert block.unit.biases == {"down"}


@pytest.mark.parametrize(
    "config",
    [
        pytest.param({"model_type": "llava", **SMALL}, id="the original LLaVA's flat file"),
        pytest.param(config_of("gemma3", "Gemma3ForCausalLM", vision_config={}), id="text class"),
        pytest.param({"model_type": "llava", "text_config": {"model_type": "new"}}, id="new LM"),
        pytest.param({"model_type": "convbert", "num_groups": 2}, id="grouped matrices"),
        pytest.param({"model_type": "detr", "backbone": "swin_tiny"}, id="timm transformer"),
        pytest.param(
            {"model_type": "ovis2_5", "llm_config": SMALL, "auto_map": {"AutoModel": "m.Ovis2_5"}},
            id="custom code with keys of its own",
        ),
    ],
)
def test_what_is_not_exact_is_not_certain(config):
    assert not read(config).certain


def test_a_list_of_endless_stages_is_an_invalid_value():
    reading = read({"model_type": "swin", "depths": [1] * 5000})
    assert [remark.rule for remark in reading.problems] == ["invalid-value"]
    assert reading.model.params is None


@pytest.mark.parametrize(
    ("repository", "params"),
    [("google/flan-t5-small", 25_165_824), ("google-bert/bert-base-uncased", 56_669_184)],
)
def test_released_config_gives_the_ffn_parameters_of_its_weights(real_model, repository, params):
    reading = read(json.loads((real_model(repository) / "config.json").read_text()))
    assert (reading.certain, reading.model.params, reading.problems) == (True, params, ())
