"""Real layers, against transformers' own modules."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import glucli
from glucli.runtime import networks
from tests.support.runnable import saved, tiny_model


@pytest.fixture
def matches(tmp_path):
    """Check that `glu forward` on a folder computes what `module` does."""

    def check(folder, d_model, module, **options):
        x = torch.randn(7, d_model, generator=torch.Generator().manual_seed(0))
        files = {"input": tmp_path / "x.safetensors", "output": tmp_path / "y.safetensors"}
        save_file({"x": x}, files["input"])
        result = glucli.forward(folder, backward=True, device="cpu", **files, **options)
        with torch.no_grad():
            expected = module(x)
        torch.testing.assert_close(load_file(files["output"])["y"], expected, atol=1e-4, rtol=0)
        assert result.agrees
        return result

    return check


def bert_ffn(layer):
    return lambda x: layer.output.dense(layer.intermediate(x))


def one_expert(experts, number):
    return lambda x: experts(x, torch.full((len(x), 1), number), torch.ones(len(x), 1))


@pytest.mark.parametrize(
    ("repository", "options", "pick"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", {"layer": 11}, lambda m: m.layers[11].mlp),
        ("openai-community/gpt2", {"layer": 3}, lambda m: m.h[3].mlp),
        (
            "google/flan-t5-small",
            {"layer": 2},
            lambda m: m.encoder.block[2].layer[1].DenseReluDense,
        ),
        (
            "google/flan-t5-small",
            {"layer": 7, "stack": "decoder"},
            lambda m: m.decoder.block[7].layer[2].DenseReluDense,
        ),
        ("google-bert/bert-base-uncased", {"layer": 5}, lambda m: bert_ffn(m.encoder.layer[5])),
    ],
    ids=["smollm2", "gpt2", "t5-encoder", "t5-decoder", "bert"],
)
def test_released_models(real_model, matches, repository, options, pick):
    folder = real_model(repository)
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)
    result = matches(folder, model.config.hidden_size, pick(model), **options)
    assert result.certain
    assert result.predicted == result.measured


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("llama", {"mlp_bias": True}),
        ("llama", {"hidden_act": "mish"}),
        ("phi3", {}),
        ("apertus", {"dtype": "float32"}),
    ],
)
def test_dense_layers(tmp_path, matches, family, changes):
    model = tiny_model(family, **changes)
    matches(saved(model, tmp_path / "m"), 32, model.model.layers[1].mlp, layer=1)


@pytest.mark.parametrize(
    ("family", "changes"),
    [("mixtral", {}), ("gpt_oss", {}), ("gpt_oss", {"swiglu_limit": 1.5, "swiglu_alpha": 1.1})],
)
def test_routed_experts(tmp_path, matches, family, changes):
    model = tiny_model(family, **changes)
    expert = one_expert(model.model.layers[1].mlp.experts, 2)
    result = matches(saved(model, tmp_path / "m"), 32, expert, layer=1, expert=2)
    assert result.predicted == result.measured


@pytest.mark.parametrize(("name", "value"), [("beta", 2.0), ("eps", -0.5)])
def test_xielu_takes_its_stored_constants(tmp_path, matches, name, value):
    model = tiny_model("apertus", dtype="float32")
    mlp = model.model.layers[1].mlp
    getattr(mlp.act_fn, name).fill_(value)
    matches(saved(model, tmp_path / "m"), 32, mlp, layer=1)


def test_a_shared_expert(tmp_path, matches):
    model = tiny_model("qwen2_moe")
    shared = model.model.layers[0].mlp.shared_expert
    matches(saved(model, tmp_path / "m"), 32, shared, role="shared")


def test_weights_without_a_config_need_a_variant(glu, tmp_path, matches):
    model = tiny_model("llama")
    folder = saved(model, tmp_path / "m")
    (folder / "config.json").unlink()
    assert "such as --variant swiglu" in glu("forward", folder).err
    assert "a layer with a gate" in glu("forward", folder, "--variant", "gelu").err
    matches(folder, 32, model.model.layers[0].mlp, variant="swiglu")


def test_another_activation_than_the_models_own_is_stated(glu, tmp_path):
    outcome = glu("forward", saved(tiny_model("llama"), tmp_path), "--variant", "geglu")
    assert "May differ from the model: the model's own FFN is SwiGLU" in outcome.out


def test_a_norm_inside_the_ffn_is_stated(tmp_path):
    folder = saved(tiny_model("llama"), tmp_path)
    tensors = load_file(folder / "model.safetensors")
    norms = {f"model.layers.{n}.mlp.ffn_sub_norm.weight": torch.ones(48) for n in range(2)}
    save_file(tensors | norms, folder / "model.safetensors")
    result = glucli.forward(folder)
    assert not result.certain
    assert "norm" in " ".join(result.caveats)


def test_a_config_that_predicts_other_tensors_exits_1(glu, tmp_path):
    config = saved(tiny_model("llama"), tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"intermediate_size": 96}))
    outcome = glu("forward", tmp_path, "--format", "json")
    assert outcome.status == 1
    assert outcome.json["predicted"]["params"] == 2 * outcome.json["measured"]["params"]


def test_the_copy_of_the_weights_that_ran_is_named(tmp_path):
    model = tiny_model("llama")
    torch.save(model.state_dict(), saved(model, tmp_path) / "pytorch_model.bin")
    assert "and not pytorch_model.bin" in glucli.forward(tmp_path).notes[0]


def test_only_the_chosen_unit_is_read(tmp_path, monkeypatch):
    read, load = [], networks.load_matrix
    monkeypatch.setattr(networks, "load_matrix", lambda i, p: read.append(p.weight) or load(i, p))
    glucli.forward(saved(tiny_model("llama"), tmp_path), layer=1)
    assert read == [f"model.layers.1.mlp.{name}_proj.weight" for name in ("gate", "up", "down")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--layer 2", "the text stack has layers 0-1"),
        ("--expert 4", "routed FFNs 0-3"),
        ("--role shared", "no shared FFN, only routed"),
        ("--stack vision", "choose from text"),
        ("--gate-bias 1", "can't be used with trained weights"),
        ("--output model.safetensors", "is an input"),
        ("--output config.json", "is an input"),
        ("--output absent/y.safetensors", "no such file"),
    ],
)
def test_what_a_checkpoint_lacks_is_one_line(glu, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(saved(tiny_model("mixtral"), tmp_path))
    outcome = glu("forward", ".", *arguments.split())
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert message in outcome.err
