"""Tiny transformers models that really run, saved with a tokenizer."""

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

DEVICES = [
    pytest.param(name, marks=pytest.mark.skipif(not present, reason=f"needs a {name} device"))
    for name, present in {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
    }.items()
]

_COMMON = {"vocab_size": 260, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_LLAMA = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 8,
    "initializer_range": 0.3,
}
_MOE = _LLAMA | {"num_local_experts": 4, "num_experts_per_tok": 2}
_GPT2 = {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.3}
_FAMILIES = {
    "llama": ("LlamaForCausalLM", _LLAMA),
    "phi3": ("Phi3ForCausalLM", _LLAMA),
    "apertus": ("ApertusForCausalLM", _LLAMA),
    "gpt2": ("GPT2LMHeadModel", _GPT2),
    "falcon": (
        "FalconForCausalLM",
        {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "bias": True},
    ),
    "bert": ("BertForMaskedLM", _LLAMA),
    "t5": (
        "T5ForConditionalGeneration",
        {"d_model": 32, "d_ff": 48, "num_layers": 2, "decoder_start_token_id": 0}
        | {"feed_forward_proj": "gated-gelu"},
    ),
    "mixtral": ("MixtralForCausalLM", _MOE),
    "gpt_oss": ("GptOssForCausalLM", _MOE),
    "llama4_text": ("Llama4ForCausalLM", _MOE | {"intermediate_size_mlp": 40}),
    "granite": ("GraniteMoeSharedForCausalLM", _MOE | {"shared_intermediate_size": 40}),
    "bitnet": ("BitNetForCausalLM", _LLAMA),
    "deepseek_v3": (
        "DeepseekV3ForCausalLM",
        _LLAMA
        | {"n_routed_experts": 8, "num_experts_per_tok": 2, "n_group": 2, "topk_group": 1}
        | {"moe_intermediate_size": 24, "first_k_dense_replace": 0}
        | {"q_lora_rank": 8, "kv_lora_rank": 8, "qk_rope_head_dim": 8},
    ),
    "qwen2_moe": (
        "Qwen2MoeForCausalLM",
        _LLAMA
        | {"num_experts": 4, "num_experts_per_tok": 2}
        | {"moe_intermediate_size": 24, "shared_expert_intermediate_size": 40},
    ),
}


def tiny_model(family, **changes):
    """Build a seeded model whose biases, unlike a fresh one's, are not zero."""
    name, sizes = _FAMILIES[family]
    model_class = getattr(transformers, name)
    config = model_class.config_class(**_COMMON | sizes | changes)
    config._attn_implementation = config._experts_implementation = "eager"
    torch.manual_seed(0)
    model = model_class(config).eval().requires_grad_(False)
    for key, tensor in model.named_parameters():
        if key.endswith("bias") or "alpha" in key:
            tensor.normal_(std=0.5)
    return model


def byte_tokenizer():
    """One token for each byte."""
    alphabet = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({token: number for number, token in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", bos_token="<s>", eos_token="</s>"
    )


def saved(model, folder):
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder
