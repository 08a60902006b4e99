"""Whatever a file holds, the readers answer or refuse in one line."""

import json
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from glucli.errors import InputError
from tests.support.trainer_configs import read

SEEDS = [
    {"dim": 64, "n_layers": 2, "n_heads": 2, "multiple_of": 8, "ffn_dim_multiplier": 1.3}
    | {"ffn_exp": 4, "moe_args": {"num_experts": 4, "capacity_factor": 1, "top_k": 1}}
    | {"vision_args": {"dim": 8, "n_layers": 1, "mlp_ratio": 4}},
    {"dim": 64, "n_layers": 2, "n_heads": 2, "hidden_dim": 8, "act_fn": "silu"}
    | {"moe": {"num_experts": 4, "num_shared_experts": 1, "first_k_dense_replace": 1}},
    {"num_layers": 2, "hidden_size": 64, "num_attention_heads": 2, "pipe_parallel_size": 1}
    | {"activation": "swiglu", "intermediate_size": 512, "mlp_multiple_of": 8, "pos_emb": "rotary"}
    | {"attention_config": [[["flash"], 2]], "moe_num_experts": 2, "moe_expert_interval": 2},
    {"num_layers": 2, "hidden_size": 64, "num_attention_heads": 2, "pipe_parallel_size": 1}
    | {"mlp_type": "regular", "activation": "geglu", "intermediate_size": 8, "precision": "fp16"},
    {
        "MODEL_ARGS": {"--hidden-size": 64, "--num-layers": 2, "--swiglu": True}
        | {"--num-experts": 4, "--moe-layer-freq": "[0,1]", "--mtp-num-layers": 1}
    },
    {"MODEL_ARGS": {"--hidden-size": 64, "--hybrid-layer-pattern": "M-E", "--swiglu": True}},
    {"language_model": {"hidden_size": 64, "num_layers": 2, "activation_func": "gelu"}},
    {
        "defaults": ["_self_"],
        "model": {"hidden_size": 64, "num_layers": 2, "mcore_gpt": False, "num_moe_experts": 2}
        | {"ffn_hidden_size": "${multiply:4,${.hidden_size}}", "moe_frequency": 2, "arch": "a"},
    },
    {"n_embd": 64, "mlp_class_name": "LLaMAMoE", "n_expert": 4, "n_shared_expert": 1},
    {"model": {"model_config": {"is_qwen2_config": True, "moe_config": {"layers": [1]}}}},
    {"model": {"d_model": 64, "block_type": "a", "mlp_ratio": 2, "activation_type": "swiglu"}},
    {
        "models": [
            {
                "model": {"name": "mpt_causal_lm", "d_model": 64, "expansion_ratio": 4}
                | {"ffn_config": {"ffn_type": "mb_moe", "ffn_act_fn": {"name": "gelu"}}}
            }
        ]
    },
    {"base_emb_dim": 64, "decoder_block": "deepseek", "num_experts": 4, "model_name": "default"}
    | {"mlp_activations": ["silu", "linear"], "global_parameter_scale": 2, "shared_experts": 2},
    {"distributed": {"tp_size": 2}, "optim": {}, "model": {"dim": 64, "n_heads": 2}},
    {"d_model": 64, "layers": 2, "d_ff": [8, 16], "act": "swiglu", "tp": 2, "dtype": "bf16"},
    {"dim": 64, "heads": 2, "ffn": {"ratio": 4, "multiple_of": 8}, "moe": {"experts": 4, "k": 2}},
    {"net": {"dim": 64, "layers": 2, "heads": 2, "multiple_of": 8, "ffn_dim_multiplier": 1.5}},
]
ODD_VALUES = st.sampled_from(
    [
        *(None, True, False, 0, 1, 2, 3, -1, 0.5, 1e-9, 1e300, 2**31 - 1, 10**400, float("nan")),
        *(
            "",
            "x",
            "8",
            "²",
            "${",
            "${.}",
            "${}",
            "${...a}",
            "${model}",
            "${sum:1e308,1e308}",
            "???",
        ),
        *([], [[]], [1, "a"], [[[], "all"]], [{}], {}, {"a": {}}, {"name": []}),
    ]
)


@st.composite
def damaged(draw, value):
    if isinstance(value, dict | list) and value and draw(st.integers(0, 9)):
        changed = value.copy()
        key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        changed[key] = draw(damaged(value[key]))
        return changed
    return draw(ODD_VALUES)


def exercise(text, name):
    with suppress(InputError):
        reading = read(text, name)
        for _, block in reading.model.blocks() if reading and reading.model else ():
            assert block.params is None or block.params > 0
            for evidence in block.evidence.values():
                assert not evidence.key or reading.document.locate(evidence.key)
                assert not evidence.rewrite or evidence.rewrite(1408) is not None


@settings(max_examples=600)
@given(st.sampled_from(SEEDS).flatmap(damaged).flatmap(lambda v: st.just(v) | damaged(v)))
def test_any_value_under_any_key(config):
    exercise(json.dumps(config), "params.json")


FRAGMENTS = [
    *("if ", "then ", "elif ", "else ", "fi", "case ", " in ", "esac", "for ", "do ", "done"),
    *("function ", "f", "()", "export ", "exit", "read ", "[ ", " ]", "<<E", "\nE\n", "A=", "A+="),
    *("$A", "${A:-", "${A[@]}", "$((", "$(", "--swiglu", " --hidden-size ", "--num-layers=", "64"),
    *"\n\n  ;;&|(){}<>'\"`\\#$=*\0\r",
]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=30), st.booleans())
def test_any_script(fragments, launch_first):
    parts = ["t --micro-batch-size 1 --hidden-size 64 $A ", "".join(fragments)]
    exercise("".join(parts if launch_first else parts[::-1]), "run.sh")
