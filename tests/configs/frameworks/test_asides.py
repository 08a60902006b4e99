"""Routing and attention heads, as each trainer's keys and defaults give them."""

import pytest

from glucli.ffn.model import Routing
from tests.support.trainer_configs import read

SCRIPT = "python pretrain_gpt.py --num-layers 2 --hidden-size 64 --micro-batch-size 1 "
MOE = SCRIPT + "--num-experts 8 "
LITGPT = "{n_embd: 64, n_layer: 2, mlp_class_name: LLaMAMoE, n_expert: 8, n_expert_per_token: 2"
MAXTEXT = "{base_emb_dim: 64, num_experts: 8, decoder_block: "
OWN = "{d_model: 64, d_ff: 256, n_layers: 2, activation: swiglu, "
MIXTRAL = Routing("softmax", True, 1.0, 1, 1, False)


def reading(text):
    return read(text, "run.sh" if text.startswith(SCRIPT) else "config.yaml")


def routed(text):
    return next(block for _, block in reading(text).model.blocks() if block.role == "routed")


@pytest.mark.parametrize(
    ("text", "routing"),
    [
        (MOE, MIXTRAL),
        (MOE + "--moe-router-pre-softmax", Routing("softmax", False, 1.0, 1, 1, False)),
        (MOE + "--moe-router-score-function $1", Routing(None, None, 1.0, 1, 1, False)),
        (
            MOE + "--moe-router-score-function sigmoid --moe-router-pre-softmax"
            " --moe-router-enable-expert-bias --moe-router-topk-scaling-factor 2.5"
            " --moe-router-num-groups 4 --moe-router-group-topk 2",
            Routing("sigmoid", True, 2.5, 4, 2, True),
        ),
        (LITGPT + "}", MIXTRAL),
        (
            LITGPT + ", n_expert_groups: 4, n_topk_groups: 2, norm_topk_prob: true}",
            Routing("sigmoid", True, 1.0, 4, 2, True),
        ),
        (MAXTEXT + "mixtral, n_routing_groups: -1}", MIXTRAL),
        (
            MAXTEXT + "deepseek, routed_score_func: sigmoid, routed_bias: true}",
            Routing("sigmoid", True, 1.0, 1, 1, True),
        ),
        (OWN + "n_experts: 8}", Routing()),
        (OWN + "moe: {n_experts: 8, route_scale: 2.5, n_group: 4}}", Routing(scale=2.5, groups=4)),
    ],
)
def test_routing(text, routing):
    assert routed(text).routing == routing


def test_a_routing_fact_knows_its_key():
    block = routed(MOE + "--moe-router-num-groups 4 --moe-router-group-topk 2")
    assert block.key_of("groups") == ("--moe-router-num-groups",)
    assert block.evidence["scoring"].defaulted


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        (SCRIPT + "--num-attention-heads 8 --num-query-groups 2", (8, 8)),
        (SCRIPT + "--num-attention-heads 8 --num-query-groups 2 --group-query-attention", (8, 2)),
        (LITGPT + ", n_query_groups: 8}", (32, 8)),
        (MAXTEXT + "mixtral, base_num_kv_heads: 4, global_parameter_scale: 2}", (32, 8)),
        ("model: {name: mpt_causal_lm, attn_config: {attn_type: multiquery_attention}}", (16, 1)),
        ("model: {d_model: 64, block_type: sequential, n_kv_heads: 4}", (12, 4)),
        (OWN + "nHeads: 8, n_kv_heads: 2}", (8, 2)),
        (OWN + "n_heads: 8}", (8, None)),
    ],
)
def test_heads(text, counts):
    stack = reading(text).model.stacks[0]
    assert tuple(heads and heads.count for heads in (stack.heads, stack.kv_heads)) == counts


@pytest.mark.parametrize("value", ["$1", "${HEADS:-8}", "many", "0", "1e99"])
def test_an_unusable_head_count_is_only_unknown(value):
    result = reading(f"{SCRIPT} --num-attention-heads {value}")
    assert (result.model.stacks[0].heads, result.doubts, result.problems) == (None, (), ())
