"""Rules about routing, against what transformers' own routers do."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TINY = {"hidden_size": 16, "intermediate_size": 16, "moe_intermediate_size": 8, "vocab_size": 8}
TINY |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
GROUPED = TINY | {"first_k_dense_replace": 0, "n_routed_experts": 8, "num_experts_per_tok": 2}
V2 = GROUPED | {"model_type": "deepseek_v2", "topk_method": "group_limited_greedy"}
V3 = GROUPED | {"model_type": "deepseek_v3"}


def run(config):
    """Return the first layer's FFN and its output."""
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**config))
    ffn = model.layers[0].mlp
    return ffn, ffn(torch.randn(1, 5, 16))


@pytest.mark.parametrize("family", [V2, V3], ids=["v2", "v3"])
@pytest.mark.parametrize(("groups", "chosen"), [(1, 1), (1, 4), (3, 2), (4, 2), (4, 5), (8, 4)])
def test_groups_are_invalid_exactly_where_the_forward_pass_fails(findings, family, groups, chosen):
    config = family | {"n_group": groups, "topk_group": chosen}
    try:
        run(config)
    except RuntimeError:
        expected = ["expert-groups-invalid"]
    else:
        expected = []
    assert [finding.rule for finding in findings(config)] == expected


@pytest.mark.parametrize(
    ("top_k", "rules"), [(4, []), (5, ["expert-groups-invalid"]), (9, ["top-k-exceeds-experts"])]
)
def test_the_chosen_groups_must_hold_top_k(findings, top_k, rules):
    config = V3 | {"n_group": 4, "topk_group": 2, "num_experts_per_tok": top_k}
    assert [finding.rule for finding in findings(config)] == rules


@pytest.mark.parametrize("family", ["qwen3_moe", "mixtral"])
@pytest.mark.parametrize("top_k", [1, 2])
@pytest.mark.parametrize("renormalised", [True, False])
def test_a_router_is_untrainable_exactly_where_it_gets_no_gradient(
    findings, family, top_k, renormalised
):
    config = TINY | {"model_type": family, "num_experts": 4, "num_experts_per_tok": top_k}
    config |= {"norm_topk_prob": renormalised, "initializer_range": 0.5}
    ffn, output = run(config)
    output.square().sum().backward()
    frozen = bool(ffn.gate.weight.grad.abs().max() < 1e-2)
    assert any(finding.rule == "router-untrainable" for finding in findings(config)) == frozen
