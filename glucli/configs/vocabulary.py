"""The names under which people keep an FFN's facts in configs.

Names are compared in lower case and without separators. Each list puts the surest first.
"""

from collections.abc import Mapping

from glucli.ffn.model import SizeFact
from glucli.wording import bare


def _names(text: str) -> tuple[str, ...]:
    return tuple(map(bare, text.split()))


NAMES: Mapping[str, tuple[str, ...]] = {
    "d_model": _names("""
        d_model hidden_size n_embd n_embed model_dim dim_model model_size model_width dim
        embed_dim embedding_dim emb_dim d_embed dim_emb embed_size embedding_size emb_size
        embed_dims attention_dim hidden_dim d_hidden width"""),
    "d_ff": _names("""
        d_ff intermediate_size ffn_dim ff_dim mlp_dim d_ffn d_mlp dim_ff dim_ffn dim_mlp n_ff
        ffn_hidden_size ffn_hidden_dim ffn_hidden ff_hidden_size ff_hidden_dim ffn_size ff_size
        ffn_width ff_width dim_feedforward d_feedforward feedforward_dim feedforward_size
        feedforward_channels ffn_embed_dim ffn_inner_dim ffn_intermediate_size
        mlp_intermediate_size inter_dim n_inner linear_units ffn_hidden_units ffn_units
        transformer_ff ff_inner_dim"""),
    "ratio": _names("""
        mlp_ratio ffn_ratio ff_ratio ff_mult ffn_mult mlp_mult ffn_multiplier ff_multiplier
        mlp_multiplier ffn_factor ff_factor mlp_factor ffn_expansion mlp_expansion
        ffn_expansion_factor ff_expansion_factor mlp_expansion_factor ffn_expansion_ratio
        mlp_expansion_ratio hidden_ratio ffn_hidden_multiplier ffn_hidden_mult ffn_hidden_ratio
        d_ff_mult d_ff_multiplier d_ff_ratio feedforward_mult feedforward_multiplier"""),
    "multiple_of": _names("multiple_of ffn_multiple_of mlp_multiple_of"),
    "multiplier": _names("ffn_dim_multiplier"),
    "activation": _names("""
        ffn_activation mlp_activation ff_activation ffn_act mlp_act ffn_act_fn feed_forward_proj
        ffn_activation_fn pos_ffn_activation_fn mlp_activation_fn hidden_activation hidden_act
        activation activation_function activation_fn activation_func activation_type activation_name
        act_fn act_func act_layer act_type act nonlinearity"""),
    "variant": _names("""
        ffn_type mlp_type ff_type feed_forward_type ffn_variant mlp_variant glu_variant glu_type
        glu_activation ffn_class mlp_class ffn_layer mlp_layer ffn mlp feed_forward"""),
    "gated": _names("""
        gated is_gated use_gated gated_mlp gated_ffn mlp_gated ffn_gated use_gated_mlp
        use_gated_ffn is_gated_act gated_linear_unit glu use_glu ff_glu ffn_glu mlp_glu"""),
    "swiglu": _names("swiglu use_swiglu use_swiglu_ffn"),
    "quick_gelu": _names("quick_gelu"),
    "geglu": _names("geglu use_geglu"),
    "biases": _names("mlp_bias ffn_bias ff_bias use_mlp_bias bias use_bias include_bias"),
    "layers": _names("""
        num_hidden_layers n_layers num_layers n_layer num_layer layers depth num_blocks n_blocks
        layer_count"""),
    "heads": _names("""
        num_attention_heads n_heads num_heads n_head num_head nhead nheads heads
        attention_heads n_query_heads num_query_heads n_q_heads num_q_heads n_attention_heads
        n_attn_heads num_attn_heads"""),
    "experts": _names("""
        n_routed_experts num_routed_experts num_local_experts num_experts n_experts n_expert
        moe_num_experts num_moe_experts"""),
    "moe": _names("moe use_moe is_moe enable_moe moe_enabled"),
    "top_k": _names("""
        num_experts_per_tok num_experts_per_token experts_per_token n_expert_per_token
        n_activated_experts num_active_experts moe_top_k router_top_k moe_router_topk moe_k
        top_k"""),
    "expert_d_ff": _names("""
        moe_intermediate_size moe_inter_dim moe_ffn_hidden_size moe_d_ff moe_ffn_dim expert_d_ff
        expert_dim expert_ffn_dim expert_hidden_size expert_hidden_dim expert_intermediate_size
        d_expert"""),
    "shared_experts": _names("n_shared_experts num_shared_experts shared_experts"),
    "shared_d_ff": _names("""
        shared_expert_intermediate_size shared_intermediate_size shared_d_ff
        moe_shared_expert_intermediate_size"""),
    "dense_layers": _names("first_k_dense_replace n_dense_layers num_dense_layers"),
    "layer_types": _names("mlp_layer_types"),
    "tp": _names("""
        tensor_parallel_size tensor_model_parallel_size tensor_parallel_degree tensor_parallel
        tp_size tp"""),
    "ep": _names("""
        expert_parallel_size expert_model_parallel_size expert_parallel_degree expert_parallel
        ep_size ep"""),
    "dtype": _names("dtype torch_dtype"),
}

# Other networks use these too, so they count only beside attention heads, a gated activation or
# one of TRANSFORMER_WIDTHS.
TRANSFORMER_WIDTHS = _names("d_model n_embd n_embed model_dim dim_model")
LOOSE_NAMES: Mapping[str, tuple[str, ...]] = {
    "d_ff": _names("""
        mlp_hidden_size mlp_hidden_dim mlp_hidden mlp_size mlp_width intermediate_dim hidden_dim
        d_hidden d_inner inner_dim inner_size filter_size hidden_size"""),
    "ratio": _names("expansion_factor expansion_ratio expansion"),
}

# A mapping under one of these keys describes its parent's FFN, or its experts, in short names.
FFN_SECTIONS = _names("ffn mlp ff feed_forward ffn_config mlp_config feed_forward_config")
MOE_SECTIONS = _names("moe moe_config moe_args experts")
# The keys that name a layer's class: Hydra's, Lightning's and plain ones.
CLASS_NAMES = _names("type kind variant name _target_ class_path class")
CLASS_KEYS = ("_target_", "_class_name", "_component_", "class_path")
_INNER_WIDTH = _names("hidden_size hidden_dim hidden_features hidden inner_dim dim size width")
FFN_NAMES: Mapping[str, tuple[str, ...]] = {
    "d_ff": _INNER_WIDTH,
    "ratio": (*LOOSE_NAMES["ratio"], *_names("ratio mult multiplier factor")),
    "variant": CLASS_NAMES,
}
MOE_NAMES: Mapping[str, tuple[str, ...]] = {
    "expert_d_ff": (*NAMES["d_ff"], *_INNER_WIDTH),
    "experts": _names("experts count num n"),
    "top_k": _names("k"),
}

# These count only beside the heads, or beside the number of experts.
KV_HEADS = _names("""
    num_key_value_heads n_kv_heads num_kv_heads n_kv_head kv_heads kv_n_heads n_heads_kv n_head_kv
    num_heads_kv n_query_groups num_query_groups""")
ROUTING_NAMES: Mapping[str, tuple[str, ...]] = {
    "scoring": _names("""
        scoring_func score_func score_function router_score_function moe_router_score_function"""),
    "renormalised": _names("norm_topk_prob route_norm"),
    "scale": _names("routed_scaling_factor route_scale moe_router_topk_scaling_factor"),
    "groups": _names("n_group n_expert_groups num_expert_groups num_expert_group"),
    "groups_chosen": _names("topk_group n_limited_groups num_limited_groups n_topk_groups"),
    "selection_bias": _names("use_expert_bias moe_router_enable_expert_bias"),
}

# The keys that name a file to inherit from. All but the first two need the file's suffix.
BASE_KEYS: tuple[str, ...] = (
    "extends",
    "_base_",
    "_BASE_",
    "__base__",
    "base",
    "base_config",
    "parent",
)
BASE_KEYS += ("inherit", "inherits", "inherit_from", "include", "includes", "__include__")

TOWER_PREFIXES = _names("encoder decoder enc dec text vision audio")


_FACTS = {name: fact for fact, names in NAMES.items() for name in names}
_FACTS |= dict.fromkeys(LOOSE_NAMES["ratio"], "ratio")


def fact_named(key: str) -> str | None:
    """Return the fact that a key holds by its usual meaning."""
    return _FACTS.get(bare(key))


_SETS: Mapping[str | None, tuple[SizeFact, ...]] = {
    "activation": ("gated", "activation"),
    "biases": ("biases",),
    "layers": ("layers",),
    "top_k": ("top_k",),
}


def facts_set_by(key: str) -> tuple[SizeFact, ...] | None:
    """Return the facts that a wrong value under this key would spoil, or None if it may be any."""
    return _SETS.get(fact_named(key))
