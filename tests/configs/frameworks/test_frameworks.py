"""Each framework's rounding, and the lines that `glu size --framework` gives to paste."""

import ast
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glucli.configs.frameworks.registry import HOMES, framework_named
from glucli.errors import UsageError
from glucli.ffn.model import ALL_BIASES, NO_BIASES, Unit
from glucli.ffn.sizing import meta_keys, ratio_for
from glucli.ffn.variants import VARIANTS
from tests.support.trainer_configs import read

FRAMEWORKS = {name: framework_named(name) for name in HOMES}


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


@pytest.mark.parametrize("name", HOSTS)
@pytest.mark.parametrize(("d_model", "d_ff"), [(4096, 11008), (4096, 14336), (100, 267)])
def test_pasted_lines_read_back_as_the_unit(name, d_model, d_ff):
    file, complete = HOSTS[name]
    built = 0
    for variant in VARIANTS.values():
        for biases in (NO_BIASES, ALL_BIASES):
            for experts, top_k in ((None, None), (8, 3)):
                unit = Unit(variant.gated, variant.activation, d_model, d_ff, biases)
                try:
                    lines = FRAMEWORKS[name].lines(unit, 6, experts, top_k)
                except UsageError:
                    continue
                text = complete("\n".join(lines))
                if name == "transformers":  # Its model type is the user's to choose.
                    model_type = "mixtral" if experts else "llama" if unit.gated else "arcee"
                    text = _json_with(model_type=model_type)(text)
                reading = read(text, file)
                blocks = [(b.unit, b.count, b.top_k) for _, b in reading.model.blocks()]
                assert blocks == [(unit, 6 * (experts or 1), top_k)], lines
                assert reading.origin == name
                assert reading.certain
                assert all(remark.severity == "note" for remark in reading.problems)
                built += 1
    assert built


def test_widths_are_written_in_the_frameworks_convention():
    unit = Unit(True, "silu", 4096, 11008)
    assert '"intermediate_size": 33024,' in FRAMEWORKS["gpt-neox"].lines(unit)
    assert "  mlp_hidden_size: 22016" in FRAMEWORKS["olmo"].lines(unit)
    assert "    hidden_features=16512," in FRAMEWORKS["dinov2"].lines(unit)


@pytest.mark.parametrize("name", sorted(FRAMEWORKS.keys() - HOSTS.keys() - {"palm"}))
def test_a_librarys_lines_are_one_python_call(name):
    biases = ALL_BIASES if name == "x-transformers" else NO_BIASES
    call = ast.parse("\n".join(FRAMEWORKS[name].lines(Unit(True, "silu", 4096, 11008, biases))))
    assert 4096 in [getattr(k.value, "value", None) for k in call.body[0].value.keywords]


@pytest.mark.parametrize(
    ("name", "unit", "experts", "reason"),
    [
        ("llama", Unit(False, "gelu", 64, 256), None, "only swiglu"),
        ("mistral", Unit(True, "silu", 64, 256, ALL_BIASES), None, "FFN biases"),
        ("olmo", Unit(True, "silu", 64, 256), 8, "experts"),
        ("gpt-neox", Unit(True, "silu", 64, 256), 8, "gated or biased experts"),
    ],
)
def test_what_a_framework_cannot_build_is_refused(name, unit, experts, reason):
    with pytest.raises(UsageError, match=reason):
        FRAMEWORKS[name].lines(unit, 1, experts, 2)


def test_metas_keys_are_the_published_ones_where_it_can():
    assert meta_keys(4096, 11008) == (256, 1.0)
    assert meta_keys(4096, 14336, 1024) == (1024, 1.3)
    assert meta_keys(2048, 8192) == (256, 1.5)


@given(st.integers(1, 2**31 - 1), st.integers(1, 2**31 - 1))
def test_every_width_can_be_written(d_model, d_ff):
    multiple, scale = meta_keys(d_model, d_ff)
    assert -(-int(scale * int(2 * 4 * d_model / 3)) // multiple) * multiple == d_ff
    assert int(d_model * ratio_for(d_model, d_ff)) == d_ff
