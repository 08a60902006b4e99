"""What each trainer builds from its own config."""

import json

import pytest

from glucli.ffn.model import ALL_BIASES
from tests.support.trainer_configs import doubts, first_block, read, remarks, units


def params(**keys):
    return read(json.dumps({"n_heads": 32} | keys), "params.json")


@pytest.mark.parametrize(
    ("keys", "published"),
    [
        ({"dim": 4096}, 11008),
        ({"dim": 4096, "ffn_dim_multiplier": 1.3, "multiple_of": 1024}, 14336),
        ({"dim": 16384, "ffn_dim_multiplier": 1.2, "multiple_of": 4096}, 53248),
        ({"dim": 2048, "ffn_dim_multiplier": 1.5, "hidden_dim": 6400}, 6400),
    ],
)
def test_metas_widths(keys, published):
    reading = params(n_layers=2, **keys)
    assert units(reading) == [("swiglu", keys["dim"], published, 2)]
    assert (reading.certain, reading.origin) == (True, "llama")


def test_metas_rewrite_changes_only_what_it_must():
    block = first_block(params(dim=4096, n_layers=2, ffn_dim_multiplier=1.5))
    assert block.evidence["d_ff"].rewrite(11008) == {"ffn_dim_multiplier": 1.0}


def test_llama_4_maverick():
    moe = {"num_experts": 128, "interleave_moe_layer_step": 2}
    vision = {"dim": 1408, "n_layers": 34, "mlp_ratio": 4.0}
    sizing = {"ffn_dim_multiplier": 1.2, "ffn_exp": 4.0, "multiple_of": 2048}
    assert units(params(dim=5120, n_layers=48, moe_args=moe, vision_args=vision, **sizing)) == [
        ("swiglu", 5120, 16384, 24),
        ("swiglu", 5120, 8192, 24 * 128),
        ("swiglu", 5120, 8192, 24),
        ("gelu", 1408, 5632, 34),
    ]


def test_mixtral_8x7b():
    moe = {"num_experts": 8, "num_experts_per_tok": 2}
    reading = params(dim=4096, n_layers=32, head_dim=128, hidden_dim=14336, moe=moe)
    assert (reading.origin, reading.model.params) == ("mistral", 45_097_156_608)
    assert reading.model.active_params == 45_097_156_608 // 4


def test_a_quoted_number_is_read_and_reported():
    reading = params(dim="4096", n_layers=2)
    assert (units(reading)[0][2], remarks(reading)) == (11008, [("invalid-value", None)])


def neox(**keys):
    base = {"pipe-parallel-size": 1, "num-layers": 4, "hidden-size": 4096}
    return read(json.dumps(base | {"num-attention-heads": 32} | keys), "a.yml")


NOTE, WARNING = [("width-not-as-written", "note")], [("width-not-as-written", "warning")]
INVALID = [("invalid-value", None)]


@pytest.mark.parametrize(
    ("keys", "variant", "d_ff", "remarked"),
    [
        ({}, "gelu", 16384, []),
        ({"bias-gelu-fusion": True, "expansion_factor": 2.5}, "gelu_tanh", 10240, []),
        ({"activation": "swiglu", "intermediate_size": 33024}, "swiglu", 11008, NOTE),
        ({"activation": "swiglu", "intermediate_size": 14336}, "swiglu", 4778, WARNING),
        ({"activation": "swiglu", "mlp_multiple_of": 256}, "swiglu", 5632, WARNING),
        ({"activation": "silu", "mlp_type": "llama"}, "swiglu", 11008, []),
        ({"activation": "geglu", "mlp_type": "regular"}, "geglu", 8192, []),
        ({"activation": "geglu"}, "geglu", None, []),
        ({"intermediate_size": 16385}, "gelu", 16385, INVALID),
        ({"intermediate_size": 8192, "expansion_factor": 2}, "gelu", None, INVALID),
        ({"mlp_type": "regular", "intermediate_size": 64}, "gelu", 16384, [("ignored-key", None)]),
        ({"activation": "SwiGLU"}, "unknown structure", None, [("activation-unknown", None)]),
    ],
)
def test_neox(keys, variant, d_ff, remarked):
    reading = neox(**keys)
    assert (units(reading), remarks(reading)) == ([(variant, 4096, d_ff, 4)], remarked)


def test_neox_is_told_to_triple_the_width_that_was_meant():
    (remark,) = neox(activation="swiglu", intermediate_size=14336).problems
    assert (remark.at, remark.instead) == (("intermediate_size",), {"intermediate_size": 43008})


def test_neox_experts_have_no_biases():
    dense, routed = neox(moe_num_experts=8, moe_expert_interval=2).model.stacks[0].blocks
    assert (dense.layers, dense.unit.biases) == ((1, 3), ALL_BIASES - {"gate"})
    assert (routed.layers, routed.unit.biases, routed.per_layer) == ((0, 2), frozenset(), 8)


def test_neox_mamba_layers_hold_no_ffn():
    assert neox(attention_config=[[["mamba"], "all"]]).model is None
    assert first_block(neox(attention_config=[[["mamba", "flash"], 2]])).layers == (1, 3)


def megatron(flags):
    return read(f"python pretrain_gpt.py --micro-batch-size 1 --hidden-size 4096 {flags}", "a.sh")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--num-layers 2", [("gelu_tanh", 16384, 2)]),
        ("--num-layers 2 --disable-bias-linear", [("gelu", 16384, 2)]),
        ("--num-layers 2 --swiglu", [("swiglu", 10880, 2)]),
        ("--num-layers 2 --quick-geglu", [("quick_geglu", 16384, 2)]),
        ("--num-layers 2 --glu-activation swiglu", [("swiglu", 16384, 2)]),
        (
            "--encoder-num-layers 2 --decoder-num-layers 3",
            [("gelu_tanh", 16384, n) for n in (2, 3)],
        ),
        (
            "--num-layers 4 --swiglu --num-experts 8 --moe-layer-freq '([0]+[1]*3)' "
            "--moe-ffn-hidden-size 512 --moe-shared-expert-intermediate-size 1024",
            [("swiglu", 10880, 1), ("swiglu", 512, 24), ("swiglu", 1024, 3)],
        ),
        (
            "--squared-relu --num-experts 4 --hybrid-layer-pattern 'M-M*E|M-/ME'",
            [("relu2", 16384, 2), ("relu2", 16384, 4)],
        ),
    ],
)
def test_megatron(flags, expected):
    reading = megatron(flags)
    assert [(variant, d_ff, count) for variant, _, d_ff, count in units(reading)] == expected
    assert reading.certain


def test_megatron_declares_its_deployment():
    reading = megatron("--num-layers 2 --tensor-model-parallel-size 8 --bf16")
    assert (reading.target.tp, reading.dtype) == (8, "bfloat16")


def test_megatron_refuses_a_pattern_of_the_wrong_length():
    assert remarks(megatron("--num-layers 4 --num-experts 8 --moe-layer-freq [0,1]")) == INVALID


def test_a_stand_in_for_a_size_is_no_model():
    assert megatron("--hidden-size -1 --num-layers -1").model is None


def test_deepspeeds_experts_are_in_every_second_layer():
    moe = "--num-layers 4 --topk 1 --num-experts "
    assert [unit[3] for unit in units(megatron(moe + "8"))] == [2, 16]
    pyramid = megatron(moe + "32 64")
    assert ([unit[3] for unit in units(pyramid)], remarks(pyramid)) == ([2, None], [])


def test_megatron_as_yaml():
    flags = "MODEL_ARGS: {--num-layers: 2, --hidden-size: 512, --swiglu: true, --bf16: false}"
    own = "language_model: {num_layers: 2, hidden_size: 512, activation_func: swiglu}"
    assert units(read(flags)) == units(read(own)) == [("swiglu", 512, 1344, 2)]


def test_another_programs_hidden_size_is_not_megatrons():
    assert read("python lstm.py --hidden-size 200 --num-layers 2", "a.sh") is None


def nemo(width, extra=""):
    return read(
        "trainer: {precision: bf16-mixed}\nexp_manager: {}\nsizes: [3, 5]\nloop: ${loop}\n"
        f"model:\n  num_layers: 2\n  hidden_size: 768\n  ffn_hidden_size: {width}\n{extra}"
    )


@pytest.mark.parametrize(
    ("width", "d_ff"),
    [
        ("${multiply:4, ${.hidden_size}}", 3072),
        ("${divide_ceil:${multiply:${model.hidden_size},8},${sizes[1]}}", 1229),
        ("${multiply:${..sizes.0}, ${.hidden_size}}", 2304),
        ("null", 3072),
        ("${oc.env:WIDTH}", None),
        ("${eval:'4*768'}", None),
        ("${missing}", None),
        ("${loop}", None),
        ("${divide_floor:1,0}", None),
    ],
)
def test_nemo_interpolation(width, d_ff, monkeypatch):
    monkeypatch.setenv("WIDTH", "2048")
    reading = nemo(width)
    assert units(reading) == [("gelu_tanh", 768, d_ff, 2)]
    assert (reading.certain, remarks(reading), reading.dtype) == (bool(d_ff), [], "bfloat16")


def test_interpolation_that_doubles_at_each_step_ends():
    chain = "".join(f"k{n}: ${{k{n + 1}}}${{k{n + 1}}}\n" for n in range(30))
    assert units(nemo("${k0}", f"{chain}k30: 1"))[0][2] is None


@pytest.mark.parametrize(
    ("extra", "variant"),
    [
        ("  activation: fast-swiglu", "swiglu"),
        ("  activation: geglu\n  bias_activation_fusion: false", "geglu"),
        ("  activation: geglu\n  bias_activation_fusion: false\n  openai_gelu: true", "geglu_tanh"),
    ],
)
def test_nemo_activations(extra, variant):
    assert units(nemo(2048, extra))[0][0] == variant


def test_nemo_t5():
    reading = read("""
        trainer: {}
        exp_manager: {}
        model:
          encoder: {num_layers: 4, hidden_size: 64, ffn_hidden_size: 128, activation: reglu}
          decoder:
            num_layers: 2
            hidden_size: ${..encoder.hidden_size}
            ffn_hidden_size: 256
            activation: ${model.encoder.activation}
    """)
    assert units(reading) == [("reglu", 64, 128, 4), ("reglu", 64, 256, 2)]


def test_litgpt():
    reading = read("n_embd: 64\nn_layer: 2\nrotary_percentage: 1.0")
    assert reading.model.params == 2 * (2 * 64 * 256 + 256 + 64)
    assert remarks(read("n_embd: 64\nmlp_class_name: LLaMAMLP")) == INVALID
    moe = read("""
        model_config:
          {n_embd: 64, n_layer: 3, mlp_class_name: LLaMAMoE, n_expert: 4, n_expert_per_token: 2,
           moe_intermediate_size: 32, n_shared_expert: 2, first_k_dense_replace: 1}
    """)
    assert [unit[2:] for unit in units(moe)] == [(256, 1), (32, 8), (64, 2)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("mpt.yaml", "model: {name: mpt_causal_lm, d_model: 1536, ffn_config: {ffn_type: mptglu}}"),
        ("next.sh", "train --hidden-size 2048 --num-layers 48 --swiglu --num-experts 512"),
    ],
)
def test_sizes_name_no_family(name, text):
    reading = read(text, name)
    assert (reading.certain, reading.family) == (True, None)


def test_nanotron_experts_in_chosen_layers():
    reading = read("""
        parallelism: {tp: 2}
        model:
          model_config:
            is_qwen2_config: true
            num_hidden_layers: 4
            moe_config: {layers: [1, 3], enable_shared_expert: true}
    """)
    assert [unit[1:] for unit in units(reading)] == [
        (4096, 11008, 2),
        (4096, 1408, 16),
        (4096, 5632, 2),
    ]
    assert reading.target.tp == 2


@pytest.mark.parametrize(
    ("keys", "variant", "d_ff", "remarked"),
    [
        ("mlp_hidden_size: 22016", "swiglu", 11008, NOTE),
        ("mlp_hidden_size: 11008", "swiglu", 5504, WARNING),
        ("mlp_ratio: 4", "swiglu", 8192, NOTE),
        ("activation_type: gelu", "gelu", 16384, []),
        ("mlp_hidden_size: 11007", "swiglu", None, INVALID),
    ],
)
def test_olmo(keys, variant, d_ff, remarked):
    reading = read(f"model: {{d_model: 4096, n_layers: 2, block_type: sequential, {keys}}}")
    assert (units(reading), remarks(reading)) == ([(variant, 4096, d_ff, 2)], remarked)


def test_llm_foundry_in_a_job_file():
    reading = read("""
        parameters:
          variables: {width: 1024}
          model:
            name: mpt_causal_lm
            d_model: ${variables.width}
            ffn_config: {ffn_type: mptglu}
    """)
    assert units(reading) == [("geglu", 1024, 4096, 24)]
    assert first_block(reading).evidence["d_ff"].rewrite(2816) == {"expansion_ratio": 2.75}


def test_llm_foundry_refuses_a_fractional_width():
    text = "model: {name: mpt_causal_lm, d_model: 1024, expansion_ratio: 2.667}"
    assert remarks(read(text)) == INVALID


def test_lingua_and_its_other_blocks():
    text = "distributed: {{tp_size: 2}}\noptim: {{}}\nmodel: {{dim: 2048, n_heads: 16, {}}}"
    assert units(read(text.format("n_layers: 25"))) == [("swiglu", 2048, 5632, 25)]
    assert read(text.format("state_dim: 128")).model is None


@pytest.mark.parametrize(
    ("name", "text", "preset"),
    [
        ("a.toml", '[model]\nname = "llama3"\nflavor = "8B"', "8B"),
        ("a.yaml", "model: {_component_: torchtune.models.llama3.llama3_8b}", "llama3_8b"),
        ("a.yaml", "model_name: pythia-14m\nmodel_config:\nout_dir: out", "pythia-14m"),
    ],
)
def test_a_preset_holds_no_sizes(name, text, preset):
    reading = read(text, name)
    assert (reading.model, reading.certain) == (None, False)
    assert preset in doubts(reading)


@pytest.mark.parametrize(
    ("preset", "params"),
    [
        ("tiny-llama-1.1b", 761_266_176),
        ("meta-llama/Llama-2-7b-chat-hf", 4_328_521_728),
        ("Llama-27b", None),
        ("Mixtral-8x7B-v0.1", None),
    ],
)
def test_a_preset_named_after_a_dense_release_is_inferred(preset, params):
    reading = read(f"model_name: {preset}\nout_dir: out\n", "pretrain.yaml")
    assert (reading.model and reading.model.params, reading.certain) == (params, False)
