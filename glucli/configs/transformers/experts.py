"""Patterns and formulas for mixtures of experts."""

from collections.abc import Callable

from glucli.configs.transformers.config import Config
from glucli.configs.transformers.family import Family, Switch, is_on
from glucli.configs.transformers.formulas import after, product
from glucli.configs.transformers.patterns import GATED
from glucli.ffn.activations import ACTIVATIONS

MTP_LAYERS = "num_nextn_predict_layers"
AFTER_FIRST_K = after("first_k_dense_replace")


def typed(otherwise: Switch) -> Callable[[Config], bool]:
    """The layers that `mlp_layer_types` calls sparse, or `otherwise` when that is null."""

    def is_sparse(c: Config) -> bool:
        if c.has("mlp_layer_types"):
            return c.text(c.at("mlp_layer_types")) == "sparse"
        return is_on(otherwise, c)

    return is_sparse


def from_layer(first: int) -> Callable[[Config], bool]:
    return lambda c: c.layer >= first


def narrow_experts(where: Switch = True, experts: str = "num_experts") -> Family:
    """Gated experts with a width of their own, in place of the dense FFN `where` it says."""
    return GATED.routed(experts, "num_experts_per_tok", where, d_ff="moe_intermediate_size")


def deepseek(
    where: Switch = AFTER_FIRST_K,
    experts: str = "n_routed_experts",
    alias: str = "num_local_experts",
) -> Family:
    """DeepSeek's keys: narrow experts chosen by groups, beside one wide shared FFN."""
    return (
        narrow_experts(where, experts)
        .shared(product("moe_intermediate_size", "n_shared_experts"))
        .given(n_shared_experts=1, first_k_dense_replace=1)
        .aliased(**{alias: experts})
    )


def biased_when_empty(family: Family, shared_experts: str) -> Family:
    """For a class that builds its shared FFN even with no width."""
    what = "with no shared experts, an empty FFN still holds a bias, which is not counted"
    return family.doubting(what, lambda c: c.flag("mlp_bias") and not c.count(shared_experts))


def with_mtp(family: Family, *, dense: bool = False, appended: bool = True) -> Family:
    """Add the prediction layers that the usual key declares."""
    predicting = family.predicting(MTP_LAYERS, dense=dense, appended=appended)
    return predicting.aliased(num_mtp_layers=MTP_LAYERS)


def _qwen_is_sparse(c: Config) -> bool:
    step = c["decoder_sparse_step"]
    due = step == 1 or (c.layer + 1) % step == 0
    return due and c.count("num_experts") > 0 and not c.lists_layer("mlp_only_layers")


def clamped_swiglu(c: Config) -> str:
    """gpt-oss's gate."""
    constants = c.number("swiglu_alpha"), c.number("swiglu_limit")
    if constants != ACTIVATIONS["clamped_swiglu"].constants:
        c.trace.constants = constants
    return "clamped_swiglu"


MIXTRAL = GATED.routed("num_local_experts", "num_experts_per_tok")
QWEN_MOE = narrow_experts(_qwen_is_sparse).given(decoder_sparse_step=1)
QWEN_SHARED = QWEN_MOE.shared("shared_expert_intermediate_size")
DEEPSEEK = deepseek()
