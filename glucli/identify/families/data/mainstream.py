"""The families that most audits need, which are loaded first."""

from glucli.identify.families.formulas import after
from glucli.identify.families.patterns import GATED, GPT2, LLAMA

FAMILIES = {
    "llama": LLAMA.sized(4096, 11008, 32),
    "mistral": GATED.sized(4096, 14336, 32),
    "qwen2": GATED.sized(4096, 22016, 32),
    "qwen3": GATED.sized(4096, 22016, 32),
    "gpt2": GPT2.sized(768, None, 12),
    "mixtral": GATED.sized(4096, 14336, 32)
    .routed("num_local_experts", "num_experts_per_tok")
    .given(num_local_experts=8, num_experts_per_tok=2)
    .aliased(num_experts="num_local_experts"),
    "deepseek_v3": GATED.sized(7168, 18432, 61)
    .routed(
        "n_routed_experts",
        "num_experts_per_tok",
        after("first_k_dense_replace"),
        d_ff="moe_intermediate_size",
    )
    .shared(lambda c: c["moe_intermediate_size"] * c.count("n_shared_experts"))
    .predicting("num_nextn_predict_layers"),
}
