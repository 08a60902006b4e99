"""Each framework's rounding, and the lines that `glu size --framework` gives to paste."""

import ast
import json
import re
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from glucli.configs.frameworks.registry import HOMES, framework_named
from glucli.configs.frameworks.writing import Extras
from glucli.errors import UsageError
from glucli.ffn.model import ALL_BIASES, NO_BIASES, Unit
from glucli.ffn.sizing import meta_keys, ratio_for
from glucli.ffn.variants import VARIANTS
from tests.support.trainer_configs import read

FRAMEWORKS = {name: framework_named(name) for name in HOMES}
NO_EXTRAS = Extras()


@pytest.mark.parametrize(
    ("name", "widths"),
    [
        ("llama", (2048, 5632, 11008, 13824, 22016)),
        ("torchtune", (2048, 5632, 11008, 13824, 22016)),
        ("fla", (2048, 5632, 11008, 13824, 22016)),
        ("megatron", (2048, 5440, 10880, 13632, 21824)),
        ("flash-attn", (2048, 5504, 11008, 13696, 21888)),
        ("dinov2", (2048, 5464, 10928, 13656, 21848)),
        ("timm", (2048, 5461, 10922, 13653, 21845)),
        ("palm", (3072, 8192, 16384, 20480, 32768)),
    ],
)
def test_gated_widths(name, widths):
    assert (
        tuple(FRAMEWORKS[name].rounding.width(d, True) for d in (768, 2048, 4096, 5120, 8192))
        == widths
    )


def test_a_multiple_keeps_the_frameworks_direction():
    assert FRAMEWORKS["megatron"].rounding.width(4096, True, 1024) == 10240
    assert FRAMEWORKS["llama"].rounding.width(4096, True, 1024) == 11264
    assert FRAMEWORKS["megatron"].rounding.width(8, True) == 64
    assert FRAMEWORKS["llama"].rounding.width(100, False) == 400


def _json_with(**others):
    return lambda text: json.dumps(json.loads(text) | others)


# What a real file holds besides the pasted lines.
HOSTS = {
    "llama": ("params.json", _json_with(n_heads=1)),
    "mistral": ("params.json", _json_with(n_heads=1, head_dim=1)),
    "transformers": ("config.json", _json_with(num_attention_heads=1)),
    "megatron": ("run.sh", "python pretrain_gpt.py --micro-batch-size 1 \\\n{}\n".format),
    "gpt-neox": ("a.yml", '{{\n"num_attention_heads": 1, "pipe_parallel_size": 1,\n{}\n}}'.format),
    "nemo": ("a.yaml", str),
    "litgpt": ("a.yaml", str),
    "nanotron": ("a.yaml", str),
    "olmo": ("a.yaml", str),
    "llm-foundry": ("a.yaml", str),
    "maxtext": ("a.yml", str),
    "lingua": ("a.yaml", "distributed: {{}}\noptim: {{}}\n{}\n  n_heads: 1".format),
}


MIXTURES = [
    (8, top_k, extras)
    for top_k in (1, 3)
    for extras in (Extras(), Extras(2), Extras(0, 2, 512), Extras(2, 2, 512))
]


def lines(name, unit, experts=None, top_k=None, extras=NO_EXTRAS):
    writer = FRAMEWORKS[name]
    return writer.write(writer.design(unit, 6, experts, top_k, extras))


def _expected(unit, experts, top_k, extras):
    if not experts:
        return {(unit, 6, None)}
    sparse = 6 - extras.dense_layers
    blocks = {(unit, sparse * experts, top_k)}
    if extras.shared_experts:
        blocks.add((replace(unit, d_ff=unit.d_ff * extras.shared_experts), sparse, None))
    if extras.dense_layers:
        blocks.add((replace(unit, d_ff=extras.dense_d_ff), extras.dense_layers, None))
    return blocks


@pytest.mark.parametrize("name", HOSTS)
@pytest.mark.parametrize(("d_model", "d_ff"), [(4096, 14336), (100, 267)])
def test_pasted_lines_read_back_as_the_design(name, d_model, d_ff):
    (file, complete), writer, built = HOSTS[name], FRAMEWORKS[name], 0
    for variant, biases, mixture in product(
        VARIANTS.values(), (NO_BIASES, ALL_BIASES), [(None, None, NO_EXTRAS), *MIXTURES]
    ):
        unit = Unit(variant.gated, variant.activation, d_model, d_ff, biases)
        try:
            design = writer.design(unit, 6, *mixture)
            text = complete("\n".join(writer.write(design)))
        except UsageError:
            continue
        if name == "transformers":  # Its model type is the user's to choose.
            text = _json_with(model_type=re.search(r": (\w+),", writer.host(design))[1])(text)
        reading = read(text, file)
        blocks = [block for _, block in reading.model.blocks()]
        assert {(b.unit, b.count, b.top_k) for b in blocks} == _expected(unit, *mixture), text
        assert not any(b.top_k == 1 and b.routing.renormalised for b in blocks), text
        assert reading.origin == name
        assert reading.certain, text
        assert all(remark.severity == "note" for remark in reading.problems)
        built += 1
    assert built


def _unit(variant, biases=NO_BIASES):
    return Unit(VARIANTS[variant].gated, VARIANTS[variant].activation, 64, 256, biases)


@pytest.mark.parametrize(
    ("name", "unit", "mixture", "needed"),
    [
        ("megatron", _unit("relu2", ALL_BIASES), (), "--no-bias-gelu-fusion"),
        ("megatron", _unit("quick_geglu", ALL_BIASES), (), "--no-bias-gelu-fusion"),
        ("megatron", _unit("relu2", ALL_BIASES), (8, 2), "--no-bias-gelu-fusion"),
        ("megatron", _unit("swiglu", ALL_BIASES), (8, 2), "--no-bias-swiglu-fusion"),
        ("megatron", _unit("swiglu", ALL_BIASES), (8, 2), "--no-bias-dropout-fusion"),
        ("megatron", _unit("gelu", ALL_BIASES), (8, 2), "--expert-tensor-parallel-size 1"),
        ("megatron", _unit("swiglu"), (8, 1), "--moe-router-pre-softmax"),
        ("megatron", _unit("swiglu"), (8, 2, Extras(0, 2, 512)), "freq '[0]*2+[1]*4'"),
        ("nemo", _unit("swiglu"), (), "bias_dropout_add_fusion: false"),
        ("llm-foundry", _unit("swiglu"), (8, 2), "moe_jitter_eps: null"),
        ("llm-foundry", _unit("swiglu"), (8, 2), "moe_normalize_expert_weights: 1"),
        ("llm-foundry", _unit("swiglu"), (8, 1), "moe_normalize_expert_weights: null"),
        ("llm-foundry", _unit("swiglu"), (8, 2), "uniform_expert_assignment: false"),
        ("maxtext", _unit("swiglu"), (8, 2, Extras(1, 1, 512)), "attention_type: mla"),
    ],
)
def test_lines_hold_what_the_framework_cannot_run_without(name, unit, mixture, needed):
    assert needed in "\n".join(lines(name, unit, *mixture))


@pytest.mark.parametrize(
    ("mixture", "builder", "arguments"),
    [
        ((None, None, NO_EXTRAS), "llama3", "hidden_dim=256,"),
        ((8, 2, NO_EXTRAS), "qwen3_moe", "moe_hidden_dim=256, num_experts=8, top_k=2,"),
        (
            (8, 1, Extras(2, 1, 512)),
            "dsv3",
            'moe_hidden_dim=256, num_experts=8, router_top_k=1, router_score_func="softmax", '
            "num_shared_experts=2, n_dense_layers=1, dense_hidden_dim=512,",
        ),
    ],
)
def test_torchtitan_gets_the_arguments_of_one_of_its_builders(mixture, builder, arguments):
    writer = FRAMEWORKS["torchtitan"]
    design = writer.design(_unit("swiglu"), 6, *mixture)
    assert " ".join(writer.write(design)) == f"n_layers=6, dim=64, {arguments}"
    assert f"_build_{builder}_layers" in writer.host(design)


def test_widths_are_written_in_the_frameworks_convention():
    unit = Unit(True, "silu", 4096, 11008)
    assert '"intermediate_size": 33024,' in lines("gpt-neox", unit)
    assert "  mlp_hidden_size: 22016" in lines("olmo", unit)
    assert "    hidden_features=16512," in lines("dinov2", unit)


@pytest.mark.parametrize("name", sorted(FRAMEWORKS.keys() - HOSTS.keys() - {"palm", "torchtitan"}))
def test_a_librarys_lines_are_one_python_call(name):
    biases = ALL_BIASES if name == "x-transformers" else NO_BIASES
    call = ast.parse("\n".join(lines(name, Unit(True, "silu", 4096, 11008, biases))))
    assert 4096 in [getattr(k.value, "value", None) for k in call.body[0].value.keywords]


@pytest.mark.parametrize(
    ("name", "unit", "mixture", "reason"),
    [
        ("llama", Unit(False, "gelu", 64, 256), (), "only swiglu"),
        ("mistral", Unit(True, "silu", 64, 256, ALL_BIASES), (), "FFN biases"),
        ("olmo", Unit(True, "silu", 64, 256), (8, 2), "experts"),
        ("gpt-neox", Unit(True, "silu", 64, 256), (8, 2), "gated or biased experts"),
        ("gpt-neox", _unit("gelu"), (), "a plain FFN without biases"),
        ("gpt-neox", _unit("gelu_tanh"), (8, 2), "tanh GELU in experts"),
        ("megatron", _unit("gelu_tanh", ALL_BIASES), (8, 2), "can't build this variant"),
        ("megatron", _unit("swiglu", ALL_BIASES), (8, 2, Extras(1)), "shared experts with biases"),
        ("litgpt", _unit("swiglu"), (8, 1), "top-1 router"),
        ("maxtext", _unit("swiglu"), (8, 2, Extras(1)), "only together"),
    ],
)
def test_what_a_framework_cannot_build_is_refused(name, unit, mixture, reason):
    with pytest.raises(UsageError, match=reason):
        lines(name, unit, *mixture)


def test_metas_keys_are_the_published_ones_where_it_can():
    assert meta_keys(4096, 11008) == (256, 1.0)
    assert meta_keys(4096, 14336, 1024) == (1024, 1.3)
    assert meta_keys(2048, 8192) == (256, 1.5)


@given(st.integers(1, 2**31 - 1), st.integers(1, 2**31 - 1))
def test_every_width_can_be_written(d_model, d_ff):
    multiple, scale = meta_keys(d_model, d_ff)
    assert -(-int(scale * int(2 * 4 * d_model / 3)) // multiple) * multiple == d_ff
    assert int(d_model * ratio_for(d_model, d_ff)) == d_ff
