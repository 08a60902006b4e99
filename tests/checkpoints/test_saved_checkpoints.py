"""Checkpoints as transformers saves them, against the FFNs that the referee finds in the model."""

import json
from collections import Counter

import pytest
import transformers

import glucli
from glucli.api.subjects import open_subject
from tests.support.headers import units
from tests.support.referee import load_config, referee

pytestmark = pytest.mark.filterwarnings("ignore")

TOKENS = {"vocab_size": 100, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}
LATENT = {"q_lora_rank": 8, "kv_lora_rank": 8, "n_group": 1, "topk_group": 1}


def usual(d_ff):
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    return {"hidden_size": 16, "intermediate_size": d_ff, "num_hidden_layers": 2, **heads}


def seq2seq(d_ff):
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": d_ff}
    sides = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()}
    return sides | {"d_model": 16, "decoder_layers": 3}


def models(f):
    t5 = {"d_model": 16, "d_ff": f, "num_layers": 2, "num_decoder_layers": 3}
    experts = {"moe_intermediate_size": f, "num_experts_per_tok": 2}
    return {
        "LlamaForCausalLM": usual(f) | {"mlp_bias": True},
        "Phi3ForCausalLM": usual(f),
        "ArceeForCausalLM": usual(f),
        "HrmTextForCausalLM": usual(f) | {"mlp_bias": True, "num_layers_per_stack": 2},
        "GPT2LMHeadModel": {"n_embd": 16, "n_inner": f, "n_layer": 2, "n_head": 2},
        "CTRLLMHeadModel": {"n_embd": 16, "dff": f, "n_layer": 2, "n_head": 2},
        "BertForMaskedLM": usual(f),
        "AlbertModel": usual(f) | {"num_hidden_groups": 2, "inner_group_num": 2},
        "ModernBertModel": usual(f) | {"cls_token_id": 1, "sep_token_id": 2},
        "T5ForConditionalGeneration": t5 | {"feed_forward_proj": "gated-gelu"},
        "SwitchTransformersModel": t5
        | {"num_experts": 3, "num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1},
        "BartForConditionalGeneration": seq2seq(f),
        "MixtralForCausalLM": usual(f) | EXPERTS,
        "GptOssForCausalLM": usual(f) | EXPERTS,
        "GraniteMoeSharedForCausalLM": usual(f) | EXPERTS | {"shared_intermediate_size": f},
        "Llama4ForCausalLM": usual(f) | EXPERTS | {"intermediate_size_mlp": 24},
        "AriaTextForCausalLM": usual(f) | {"moe_num_experts": 3},
        "DeepseekV3ForCausalLM": usual(24)
        | LATENT
        | experts
        | {"n_routed_experts": 4, "first_k_dense_replace": 1},
        "SwinModel": {"embed_dim": 8, "depths": [2, 1], "num_heads": [1, 1], "mlp_ratio": f / 16},
        "SiglipModel": {"text_config": usual(f) | TOKENS, "vision_config": usual(f)},
        "LlavaForConditionalGeneration": {
            "text_config": usual(f) | TOKENS,
            "vision_config": usual(24) | {"model_type": "clip_vision_model"},
        },
    }


def counted(reading):
    found = Counter()
    for *shape, count in units(reading):
        found[tuple(shape)] += count
    return found


# The last three make widths coincide: with d_model, with a fused half, and with its double.
@pytest.mark.parametrize("d_ff", [40, 16, 8, 32])
@pytest.mark.parametrize("name", models(1))
@pytest.mark.slow
def test_a_sound_checkpoint_is_read_exactly_with_and_without_its_config(tmp_path, name, d_ff):
    model_class = getattr(transformers, name)
    config = {"model_type": model_class.config_class.model_type, **TOKENS, **models(d_ff)[name]}
    model_class(load_config(config)).save_pretrained(tmp_path)
    truth = referee(json.loads((tmp_path / "config.json").read_text()))
    wanted = Counter()
    for shape, count in truth.units.items():
        wanted[shape[:3]] += count

    subject = open_subject(tmp_path)
    stored = subject.stored
    assert stored.certain
    assert [remark for remark in stored.problems if remark.severity != "note"] == []
    assert (counted(stored), stored.model.params) == (wanted, truth.params)
    assert stored.model.active_params == subject.declared.model.active_params
    assert stored.model.stored_bytes == 4 * truth.params
    assert stored.total_params == truth.total_params
    assert sum(1 for _ in stored.weights.units()) == wanted.total()

    (tmp_path / "config.json").unlink()
    bare = open_subject(tmp_path).stored
    assert (counted(bare), bare.model.params) == (wanted, truth.params)
    assert {block.unit.activation for _, block in bare.model.blocks()} == {None}


def test_a_model_without_an_ffn_has_none(tmp_path):
    config = transformers.MambaConfig(hidden_size=16, num_hidden_layers=2, vocab_size=100)
    transformers.MambaForCausalLM(config).save_pretrained(tmp_path)
    stored = open_subject(tmp_path).stored
    assert (stored.certain, stored.model.params) == (True, 0)


@pytest.mark.parametrize(
    ("repository", "ffn", "total"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", 79_626_240, 134_515_008),
        ("openai-community/gpt2", 56_669_184, 124_439_808),
        ("google/flan-t5-small", 25_165_824, 76_961_152),
        ("google-bert/bert-base-uncased", 56_669_184, 110_106_428),
    ],
)
def test_released_models_have_their_published_sizes(real_model, repository, ffn, total):
    (model,) = glucli.audit(real_model(repository)).models
    assert (model.certain, model.ffn.params, model.total.params) == (True, ffn, total)
    assert [finding for finding in model.findings if finding.severity != "note"] == []
