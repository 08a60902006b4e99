"""Each family's Routing, against the weights that transformers' own block gives its experts."""

import importlib
import inspect
import itertools
import re

import pytest
import torch
import transformers
from transformers.activations import ACT2FN

from glucli.configs.transformers.registry import all_families
from glucli.ffn.model import Routing
from tests.configs.families.gaps import NEEDS
from tests.support.family_configs import read
from tests.support.referee import load_config

pytestmark = pytest.mark.filterwarnings("ignore")
EXPERTS, TOP_K, WIDTH = 16, 3, 384
ROUTED = {
    name: ffn for name, f in all_families().items() for ffn in f.ffns[::-1] if ffn.role == "routed"
}
NOT_RUN = {
    **dict.fromkeys(("kimi_k2", "minicpm", "minimax_m3"), "its code is remote"),
    "phimoe": "sparsemixer is no function of one logit",
    "zaya": "its router is a network with a state",
    "inkling_text": "the shared experts take part in its weights",
    "jetmoe": "its router hands over sorted tokens",
    "llama4_text": "it weighs the experts' input",
    **dict.fromkeys(("kolibri1", "kolibri1_1"), "the bias is added to the logits"),
    **dict.fromkeys(("nllb-moe", "switch_transformers"), "experts have a capacity"),
    **dict.fromkeys(("gemma4_text", "diffusion_gemma_text"), "the router is part of the layer"),
}
BLOCKS = {
    "dots3_note_vision_encoder": "Vision",
    "qwen3_omni_moe_talker_text": "Talker",
    "qwen3_omni_moe_text": "Thinker",
}
SCALES = """routed_scaling_factor route_scale router_scaling_factor moe_routed_scaling_factor
moe_router_scaling_factor"""
GROUPS = {"n_group": 4, "topk_group": 2, "topk_method": "group_limited_greedy"}
CHANGES = [
    {},
    {"norm_topk_prob": True, "scoring_func": "sigmoid", "expert_selection_fn": "sigmoid"} | GROUPS,
    {"norm_topk_prob": False, "use_expert_bias": False, "expert_selection_fn": "sigmoid"},
    {"moe_renormalize": False, "n_group": 4, "topk_group": 2},
    *({key: 1.75} for key in SCALES.split()),
]


class Experts(torch.nn.Module):
    """Expert number e outputs the e-th unit vector, so a block's output lists the weights."""

    def forward(self, hidden_states, top_k_index, top_k_weights):
        flat = torch.zeros(len(top_k_index), WIDTH).scatter(1, top_k_index, top_k_weights)
        return flat.view_as(hidden_states)


def block_of(config):
    name, loaded = config["model_type"], load_config(config)
    home = transformers.MODEL_MAPPING.get(type(loaded), type(loaded)).__module__
    module = importlib.import_module(home.replace("configuration_", "modeling_"))
    classes = [
        c
        for c in vars(module).values()
        if inspect.isclass(c)
        and c.__module__ == module.__name__
        and issubclass(c, torch.nn.Module)
        and "experts" in getattr(c.__init__, "__code__", block_of.__code__).co_names
        and (BLOCKS[name] in c.__name__ if name in BLOCKS else "Vision" not in c.__name__)
    ]
    extra = {"layer_idx": loaded.num_hidden_layers - 1, "intermediate_size": 8}
    wanted = inspect.signature(classes[0]).parameters
    with torch.device("meta"):
        block = classes[0](loaded, **{key: extra[key] for key in extra if key in wanted})
    block.experts = Experts()
    for key, child in block.named_children():
        if key.startswith("shared") or re.search("norm|_proj", key):
            child.forward = torch.zeros_like if key.startswith("shared") else torch.clone
    return block.to_empty(device="cpu").float().eval(), loaded


def predicted(routing, logits, bias, loaded):
    functions = {
        "softmax": lambda x: x.softmax(-1),
        "scaled_sigmoid": lambda x: (x * loaded.output_multiplier).sigmoid(),
    }
    scores = (functions.get(routing.scoring) or ACT2FN[routing.scoring])(logits)
    # Only DeepSeek-V4 leaves this unknown, and its last layer has one.
    choice = scores + bias * (routing.selection_bias is not False)
    grouped = choice.view(len(choice), routing.groups, -1)
    by_best = getattr(loaded, "topk_method", "") and not routing.selection_bias
    ranks = grouped.topk(1 if by_best and "mistral" not in loaded.model_type else 2)[0].sum(-1)
    dropped = ranks < ranks.topk(routing.groups_chosen)[0][:, -1:]
    chosen = grouped.masked_fill(dropped[..., None], -1).flatten(1).topk(TOP_K)[1]
    weights = torch.zeros_like(scores).scatter(1, chosen, scores.gather(1, chosen))
    return weights / (weights.sum(-1, keepdim=True) if routing.renormalised else 1) * routing.scale


def tiny(name):
    ffn = ROUTED[name]
    sizes = {ffn.per_layer: EXPERTS, ffn.top_k: TOP_K, "hidden_size": WIDTH, ffn.d_model: WIDTH}
    own = {
        "dbrx": {"ffn_config": {"moe_num_experts": EXPERTS, "moe_top_k": TOP_K}},
        "dots3_note_vision_encoder": {
            "pyramid_num_routed": [EXPERTS] * 42,
            "adapter_in_dim": WIDTH,
            "capacity_factor": TOP_K,
        },
        "qwen3_omni_moe_talker_text": {"shared_expert_intermediate_size": 8},
        "unlimited_ocr_text": {"num_attention_heads": 4},
        "hunyuan_v1_moe": {"num_experts": EXPERTS, "moe_topk": TOP_K},
        "longcat_flash": {"zero_expert_num": 0},
    }
    keyed = {key: size for key, size in sizes.items() if isinstance(key, str)}
    return {"model_type": name} | NEEDS.get(name, {}) | keyed | own.get(name, {})


def routed_block(config):
    return next(block for _, block in read(config).model.blocks() if block.role == "routed")


@pytest.mark.parametrize("name", sorted(ROUTED.keys() - NOT_RUN.keys()))
@torch.no_grad()
@pytest.mark.slow
def test_routing_predicts_the_weights_of_the_experts(name):
    torch.manual_seed(0)
    x, router = torch.randn(1, 24, WIDTH), torch.randn(EXPERTS, WIDTH) / WIDTH**0.5
    bias = torch.rand(EXPERTS) / 4
    for changes in CHANGES:
        config = tiny(name) | changes
        block, loaded = block_of(config)
        for key, tensor in itertools.chain(block.named_parameters(), block.named_buffers()):
            if key.endswith(("correction_bias", "expert_bias")):
                tensor.copy_(bias)
            elif "shared" not in key:
                tensor.copy_(router if tensor.shape == router.shape else 0)
        output = block(x)
        output = (output[0] if isinstance(output, tuple) else output).view(-1, WIDTH)
        expected = predicted(routed_block(config).routing, x[0] @ router.T, bias, loaded)
        assert torch.allclose(output[:, :EXPERTS], expected, atol=1e-4), changes


@pytest.mark.parametrize("name", NOT_RUN)
def test_a_family_that_is_not_run_still_has_an_entry(name):
    switches = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2}
    switches |= {"scoring_func": "sigmoid"}
    routing = routed_block({"model_type": name, "moe_intermediate_size": 8} | switches).routing
    assert routing != Routing()


KIMI_K3 = {"num_experts": 896, "moe_router_activation_func": "sigmoid", "moe_renormalize": True}
KIMI_K3 |= {"num_expert_group": 1, "topk_group": 1, "routed_scaling_factor": 1.0}
KIMI_K3 |= {"num_hidden_layers": 2, "first_k_dense_replace": 1}
MINIMAX = {"model_type": "minimax_m3", "num_local_experts": 128}
MINIMAX |= {"num_hidden_layers": 2, "first_k_dense_replace": 1}


@pytest.mark.parametrize(
    ("config", "routing"),
    [
        ({"model_type": "minicpm", "num_experts": 8}, Routing("softmax", True, 1.0, 1, 1, False)),
        (
            {"model_type": "kimi_k3", "text_config": KIMI_K3},
            Routing("sigmoid", True, 1, 1, 1, True),
        ),
        (MINIMAX, Routing("sigmoid", True, None, 1, 1, None)),
        (
            MINIMAX | {"routed_scaling_factor": 2.0, "use_routing_bias": True},
            Routing("sigmoid", True, 2.0, 1, 1, True),
        ),
    ],
)
def test_remote_routers_are_as_their_public_code_has_them(config, routing):
    assert routed_block(config).routing == routing


def test_evidence_says_where_groups_are_written():
    text = {"model_type": "deepseek_v3", "n_group": 4}
    block = routed_block({"model_type": "llava", "text_config": text})
    assert block.routing == Routing("sigmoid", True, 2.5, 4, 4, selection_bias=True)
    assert block.key_of("groups") == ("text_config", "n_group")
    assert block.evidence["groups_chosen"].defaulted


def test_custom_code_may_obey_a_key_that_transformers_does_not():
    config = {"model_type": "deepseek_v2", "norm_topk_prob": True, "num_experts_per_tok": 2}
    assert routed_block(config).routing.renormalised is False
    code = {"auto_map": {"AutoModel": "modeling.DeepseekV2Model"}}
    assert routed_block(config | code).routing.renormalised is None


def test_of_unseen_code_only_what_is_written_is_known():
    config = {"model_type": "deepseek_v3", "scoring_func": "sigmoid", "n_group": 1}
    config |= {"auto_map": {"AutoModel": "modeling.OwnModel"}}
    assert routed_block(config).routing == Routing("sigmoid", groups=1)


@pytest.mark.parametrize("value", [0, "many", [8], 10**30, None])
def test_a_senseless_number_of_groups_is_unknown(value):
    assert routed_block({"model_type": "deepseek_v3", "n_group": value}).routing.groups is None
