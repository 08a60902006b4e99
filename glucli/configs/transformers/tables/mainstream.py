"""The decoders that most audits need."""

from glucli.configs.transformers.config import Config
from glucli.configs.transformers.experts import (
    DEEPSEEK,
    MIXTRAL,
    QWEN_MOE,
    QWEN_SHARED,
    biased_when_empty,
    clamped_swiglu,
    deepseek,
    with_mtp,
)
from glucli.configs.transformers.family import Family
from glucli.configs.transformers.formulas import either, times
from glucli.configs.transformers.gemma import FIRST_GEMMA, GEMMA
from glucli.configs.transformers.patterns import CLASSIC, GATED, GPT2, LLAMA, PLAIN


def _spaced_by_own_code(c: Config) -> bool:
    return c.has("auto_map") and c.raw("moe_layer_freq") not in (None, 1)


def _released_with_code(family: Family) -> Family:
    what = "the model's own code obeys moe_layer_freq, which transformers ignores"
    return family.doubting(what, _spaced_by_own_code)


DEEPSEEK_V2 = (
    biased_when_empty(_released_with_code(deepseek(alias="num_experts")), "n_shared_experts")
    .sized(4096, 11008, 32)
    .with_experts(64, None, 1407)
    .but("dense", biases="mlp_bias")
    .but("shared", biases="mlp_bias")
    .given(n_shared_experts=2, first_k_dense_replace=0)
)
DEEPSEEK_V3 = (
    _released_with_code(with_mtp(DEEPSEEK))
    .sized(7168, 18432, 61)
    .with_experts(256, 8, 2048, first_k_dense_replace=3)
)
GPT_OSS = (
    MIXTRAL.but(activation=clamped_swiglu, biases=True)
    .sized(2880, 2880, 36)
    .with_experts(128, 4, swiglu_alpha=1.702, swiglu_limit=7.0)
    .aliased(num_experts="num_local_experts")
)

FAMILIES = {
    "llama": LLAMA.sized(4096, 11008, 32),
    "mistral": GATED.sized(4096, 14336, 32),
    "mixtral": MIXTRAL.sized(4096, 14336, 32)
    .with_experts(8, 2)
    .aliased(num_experts="num_local_experts"),
    "qwen2": GATED.sized(4096, 22016, 32),
    "qwen3": GATED.sized(4096, 22016, 32),
    "qwen2_moe": QWEN_SHARED.sized(2048, 5632, 24).with_experts(
        60, 4, 1408, shared_expert_intermediate_size=5632
    ),
    "qwen3_moe": QWEN_MOE.sized(2048, 6144, 24)
    .with_experts(128, 8, 768)
    .aliased(num_local_experts="num_experts"),
    "gemma": FIRST_GEMMA.sized(3072, 24576, 28),
    "gemma2": GEMMA.sized(2304, 9216, 26),
    "gemma3_text": GEMMA.sized(2304, 9216, 26),
    "phi": PLAIN.sized(2048, 8192, 24, hidden_act="gelu_new"),
    "phi3": GATED.sized(3072, 8192, 32),
    "deepseek_v2": DEEPSEEK_V2,
    "deepseek_v3": DEEPSEEK_V3,
    "gpt2": GPT2.sized(768, None, 12),
    "gpt_neox": PLAIN.sized(6144, 24576, 44),
    "gpt_oss": GPT_OSS,
    "falcon": CLASSIC.but(activation="activation", biases="bias")
    .but(d_ff=either("ffn_hidden_size", times(4)))
    .sized(4544, None, 32, activation="gelu", bias=False)
    .aliased(n_embed="hidden_size"),
}
