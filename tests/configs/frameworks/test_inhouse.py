"""Configs of nobody's known make."""

import json

import pytest

import glucli
from glucli.configs.sniffing import may_be_config
from glucli.configs.vocabulary import NAMES
from glucli.errors import InputError
from tests.support.trainer_configs import doubts, first_block, read, remarks, units

SWIGLU = [("swiglu", 512, 1408, 6)]
FORMS = [
    ("a.yaml", "d_model: 512\nd_ff: 1408\nlayers: 6\nactivation: swiglu"),
    ("a.json", '{"a": {"b": {"dModel": "512", "D_FF": 1408.0, "nLayers": 6, "Act": "SwiGLU"}}}'),
    ("a.toml", "[m]\nn-embd = 512\nffn-dim = 1408\ndepth = 6\nact = 'swish'\ngated = true"),
    ("a.toml", "[model]\nwidth = 512\nlayers = 6\n[ffn]\ndim = 1408\ntype = 'swiglu'"),
    ("a.yaml", "dim: 512\ndepth: 6\nmlp: {ratio: 2.75, act: {_target_: nn.SiLU}, glu: true}"),
    ("a.yaml", "hidden_size: 512\nnum_layers: 6\nintermediate_size: 1408\nuse_swiglu: yes"),
    ("a.yaml", "embed_dim: 512\nhidden_dim: 1408\nlayers: 6\nffn_layer: SwiGLUFFN"),
    ("a.yaml", "dim: 512\nlayers: 6\nmlp_ratio: 2.667\nmultiple_of: 64\nact: gated-silu"),
    ("a.yaml", "net: {dim: 512, n_layers: 6, n_heads: 8, multiple_of: 64}"),
    ("a.yaml", "d: 512\nm:\n  d_model: ${d}\n  d_ff: 1408\n  depth: 6\n  act: swiglu"),
    ("a.yaml", "d_model: 512\nblock: {d_ff: 1408, layers: 6, mlp_type: glu, act: silu}"),
    ("a.yaml", "dim: 512\ndepth: 6\nffn: {_target_: src.layers.SwiGLU, hidden_dim: 1408}"),
    ("a.yaml", "m: {init_args: {dim: 512, d_ff: 1408, depth: 6, act: {class_path: my.SwiGLU}}}"),
    ("a.yaml", "model.d_model: 512\nmodel.ffn.dim: 1408\nmodel.layers: 6\nmodel.act: swiglu"),
    (
        "wandb.yaml",
        "d_model: {desc: null, value: 512}\nd_ff: {value: 1408}\n"
        "layers: {value: 6}\nact: {value: swiglu}",
    ),
    ("a.toml", "layers = 6\n[embedding]\nd_model = 512\n[ffn]\nd_ff = 1408\nact = 'swiglu'"),
    ("a.yaml", "dim: 512\nd_ff: 1408\ndepth: 6\nmlp_class: GatedMLP\nact: silu"),
    ("a.yaml", "dim: 512\nd_ff: 1408\ndepth: 6\nact: swiglu\nuse_moe: false\nnum_experts: 8"),
    ("a.yaml", "dim: 512\nd_ff: 1408\ndepth: 6\nact: swiglu\nhead: {dim: 512, mlp_dim: 100}"),
    ("a.sh", "python t.py --hidden-size 512 --intermediate-size 1408 --layers 6 --act swiglu"),
    ("a.yaml", "model: {d_model: 512, n_layers: 6, mlp_ratio: 2.75, activation: swiglu}"),
    ("a.json", '{"dim": 512, "n_layers": 6, "n_heads": 8, "d_ff": 1408, "act": "swiglu"}'),
]


@pytest.mark.parametrize(("name", "text"), FORMS)
def test_the_ways_to_write_one_model(name, text):
    reading = read(text, name)
    assert (reading.origin, units(reading), reading.certain) == ("in-house", SWIGLU, False)
    assert remarks(reading) == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "text"), FORMS)
def test_the_quick_test_lets_each_through(name, text, encoding):
    assert may_be_config(text.encode(encoding))


@pytest.mark.parametrize("d_model", NAMES["d_model"])
def test_the_quick_test_knows_every_name(d_model):
    assert all(may_be_config(f"{d_model}: 8\n{d_ff}: 32".encode()) for d_ff in NAMES["d_ff"])


def test_the_quick_test_stops_other_files():
    vocabulary = {f"word{n}": n for n in range(20_000)} | {"dim": 1, "layers": 2}
    assert not may_be_config(json.dumps(vocabulary).encode())
    assert not may_be_config(b'{"name": "site", "width": 640}')
    assert not may_be_config(b'{"batch": SIZE, "routing": {"model_type": "encoder"}}')
    assert may_be_config(b'{"text_config": {"model_type": "llama"}, "model_type": "llava"}')
    assert not may_be_config(b"breadth: 512\ninner: 2048")
    assert may_be_config(b"breadth: 512\ninner: 2048", ["net.inner"])


@pytest.mark.parametrize(
    "text",
    [
        "name: site\nversion: 1.0.0\ndependencies: {dim: ^2.0, mlp_ratio: ^1.0}",
        "on: push\njobs: {test: {env: {D_MODEL: 64, D_FF: 256}}}",
        "method: grid\nparameters: {d_model: 512, d_ff: 2048}",
        "d_model: {values: [256, 512]}\nd_ff: {values: [1024, 2048]}",
        "d_model: 512\nd_ff: [1024, 2048]",
        "optimizer: {name: shampoo, dim: 128, layers: 2}",
        "d_model: Model width\nd_ff: Inner width",
        "embedding_size: 64\nmlp_hidden_size: 100",
        "hidden_size: 200\nnum_layers: 2\nactivation: tanh",
        "policy: {hidden_size: 64, mlp_dim: 100, activation: tanh}",
        "hidden_dim: 300\nffn_hidden_size: 300\ndepth: 3\nactivation: ReLU",
        "d_model: 768\nd_inner: 1536\nd_state: 16\nn_layer: 24",
        "results: [{d_model: 512, d_ff: 2048, loss: 2.5}]",
        "rows: " + json.dumps([{"d_model": 512, "d_ff": 2048, "val_loss": 2.5}] * 100),
        json.dumps({f"word{n}": n for n in range(3000)} | {"dim": 7, "layers": 50_000, "heads": 9}),
        "base_config: configs/other.yaml\nlr: 0.1",
    ],
    ids=lambda text: text[:24],
)
def test_other_files_are_not_models(text):
    assert read(text) is None


@pytest.mark.parametrize(
    ("keys", "gated", "activation"),
    [
        ("activation: silu", None, "silu"),
        ("activation: silu\ngated: false", False, "silu"),
        ("activation: gelu", False, "gelu"),
        ("activation: gelu_new\ngated_mlp: true", True, "gelu_tanh"),
        ("activation: GEGLU", True, "gelu"),
        ("activation: squared-relu", False, "relu2"),
        ("gated: true", True, None),
        ("", None, None),
    ],
)
def test_gating_is_only_what_the_file_says(keys, gated, activation):
    unit = first_block(read(f"d_model: 512\nd_ff: 2048\n{keys}")).unit
    assert (unit.gated, unit.activation) == (gated, activation)


@pytest.mark.parametrize("named", ["model_type: llama", "_target_: transformers.LlamaConfig"])
def test_a_transformers_config_within_a_run_has_its_familys_gate(named):
    sizes = "hidden_size: 512, intermediate_size: 2048, num_hidden_layers: 2"
    reading = read(f"net: {{{named}, {sizes}, hidden_act: silu}}")
    assert (reading.family, units(reading)) == ("llama", [("swiglu", 512, 2048, 2)])


def test_a_guessed_trainer_yields_to_an_activation_that_it_lacks():
    text = '{"dim": 768, "n_layers": 4, "n_heads": 8, "hidden_dim": 3072, "act_fn": "relu"}'
    reading = read(text, "model.json")
    assert (units(reading), remarks(reading)) == ([("relu", 768, 3072, 4)], [])
    assert remarks(read(text, "params.json")) == [("activation-unknown", None)]


def test_a_guessed_trainer_yields_to_the_users_keys(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "model: {d_model: 512, n_layers: 6, mlp_hidden_size: 1408, activation_type: swiglu}"
    )
    halved = glucli.lint(tmp_path)
    assert [finding.rule for finding in halved.findings] == ["width-not-as-written"]
    assert "[tool.glu.keys]" in halved.findings[0].help
    (tmp_path / "glu.toml").write_text('keys.d_ff = "mlp_hidden_size"')
    assert glucli.lint(tmp_path).findings == []


def test_keys_that_disagree_on_the_gate_are_doubted():
    assert "disagree" in doubts(read("d_model: 512\nd_ff: 2048\nact: swiglu\ngated: false"))


def test_an_unknown_activation_is_a_note():
    reading = read("d_model: 512\nd_ff: 2048\nactivation: swigloo")
    assert remarks(reading) == [("activation-unknown", "note")]
    assert first_block(reading).unit.activation is None


@pytest.mark.parametrize("width", ["1365.33", "0", "-2048", "wide", "true", "2,048"])
def test_a_senseless_width_is_invalid(width):
    assert remarks(read(f"d_model: 512\nd_ff: {width}")) == [("invalid-value", None)]


@pytest.mark.parametrize(
    "width",
    ["null", "auto", "-1", "???", "${oc.env:F}", "4*d_model", "${all}", "!ref <f>", '"{{ f }}"'],
)
def test_a_width_left_to_the_code_is_unknown(width, monkeypatch):
    monkeypatch.setenv("F", "2048")
    reading = read(f"d_model: 512\nd_ff: {width}\nactivation: gelu\nall: [8, 16]")
    assert (units(reading), remarks(reading)) == ([("gelu", 512, None, None)], [])


def test_evidence_names_each_key_and_rewrites_a_ratio():
    block = first_block(read("net:\n  Dim: 4096\n  ffn: {mult: 4, kind: swiglu}"))
    assert block.evidence["d_model"].key == ("net", "Dim")
    assert block.evidence["gated"].key == ("net", "ffn", "kind")
    assert block.evidence["d_ff"].rewrite(11008) == {"mult": 2.6875}


@pytest.mark.parametrize(
    "text",
    [
        "d_model: 64\nact: relu\nencoder: {d_ff: 256, layers: 4}\ndecoder: {d_ff: 128, layers: 2}",
        "d_model: 64\nd_ff: 256\nact: relu\nencoder: {layers: 4}\ndecoder: {d_ff: 128, layers: 2}",
        "d_model: 64\nact: relu\nencoder_ffn_dim: 256\ndecoder_ffn_dim: 128\n"
        "num_encoder_layers: 4\nnum_decoder_layers: 2",
    ],
)
def test_an_encoder_and_a_decoder(text):
    reading = read(text)
    assert [stack.name for stack in reading.model.stacks] == ["encoder", "decoder"]
    assert units(reading) == [("relu", 64, 256, 4), ("relu", 64, 128, 2)]


def test_the_language_model_comes_first():
    reading = read("""
        vision_config: {width: 96, mlp_ratio: 4, depth: 2, act: gelu}
        text_config: {d_model: 512, d_ff: 1408, layers: 6, act: swiglu}
    """)
    assert [(s.name, s.kind) for s in reading.model.stacks] == [("text",) * 2, ("vision",) * 2]
    assert units(reading) == [*SWIGLU, ("gelu", 96, 384, 2)]


def test_experts_shared_experts_and_leading_dense_layers():
    reading = read("""
        model:
          dim: 512
          n_layers: 6
          inter_dim: 1408
          activation: swiglu
          moe: {num_experts: 8, top_k: 2, d_ff: 256, n_shared_experts: 2, n_dense_layers: 1}
        parallel: {tp: 4, ep: 2}
    """)
    assert [unit[2:] for unit in units(reading)] == [(1408, 1), (256, 40), (512, 5)]
    assert reading.model.active_params == 3 * 512 * (1408 + 5 * (2 * 256 + 512))
    assert (reading.target.tp, reading.target.ep) == (4, 2)


def test_a_samplers_top_k_is_not_the_routers():
    text = "d_model: 64\nd_ff: 256\nnum_experts: 8\ntop_k: 50\ntemperature: 0.7"
    assert first_block(read(text)).top_k is None


def test_a_width_for_each_layer():
    reading = read("d_model: 64\nlayers: 3\nd_ff: [128, 256, 128]\nact: relu")
    assert units(reading) == [("relu", 64, 128, 2), ("relu", 64, 256, 1)]


@pytest.mark.parametrize(
    "key_names",
    [
        {"d_model": "net.breadth", "d_ff": "net.block.inner", "activation": "net.block.fn"},
        {"d_model": "breadth", "d_ff": "inner", "activation": "fn"},
    ],
)
def test_the_users_own_keys(key_names):
    text = "net: {breadth: 512, layers: 6, block: {inner: 1408, fn: swiglu}}"
    assert read(text) is None
    assert units(read(text, key_names=key_names)) == SWIGLU


def test_a_narrow_network_is_a_model_if_the_user_names_its_keys():
    reading = read("dim: 512\ninner: 768\nact: relu", key_names={"d_ff": "inner"})
    assert units(reading) == [("relu", 512, 768, None)]


def _unknown_type(**changes):
    config = {"model_type": "novel", "architectures": ["NovelForCausalLM"], "hidden_size": 512}
    config |= {"intermediate_size": 1408, "num_hidden_layers": 6, "hidden_act": "silu"}
    return read(json.dumps(config | {"rms_norm_eps": 1e-6} | changes), "config.json")


def test_an_unknown_model_type_is_inferred():
    reading = _unknown_type()
    assert (units(reading), reading.certain, reading.family) == (SWIGLU, False, None)
    assert "novel" in doubts(reading)


def test_an_unknown_model_type_raises_no_alarm():
    assert first_block(_unknown_type(intermediate_size=2048)).unit.gated is None
    assert remarks(_unknown_type(intermediate_size=0)) == [("invalid-value", "note")]


def test_a_billion_layers_are_refused():
    with pytest.raises(InputError, match="limit"):
        read("d_model: 64\nd_ff: 256\nlayers: 1000000000")


def test_transformers_names_for_activations_are_known_under_any_type():
    reading = _unknown_type(hidden_act="gelu_accurate")
    assert (first_block(reading).unit.activation, remarks(reading)) == ("gelu_tanh", [])
