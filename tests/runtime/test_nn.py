import pickle

import pytest
import torch
from transformers.activations import ACT2FN

from glucli import GluError
from glucli.ffn.variants import VARIANTS
from glucli.nn import ACTIVATIONS, FeedForward, Swish

Z = torch.linspace(-15, 15, 3001)


@pytest.mark.parametrize("name", ACT2FN)
def test_every_activation_that_transformers_names_has_its_values(name):
    theirs = ACT2FN[name]
    if name == "xielu":
        theirs = type(theirs)(dtype=torch.float32)
    torch.testing.assert_close(ACTIVATIONS[name]()(Z), theirs(Z), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_each_variant_computes_its_formula(variant):
    names = {"gelu_tanh": "gelu_new", "identity": "linear", "swish_beta": "swish"}
    act = ACT2FN[names.get(variant.activation, variant.activation)]
    ffn, x = FeedForward(8, 20, variant.name), torch.randn(2, 3, 8)
    up = x @ ffn.up.weight.T
    hidden = act(x @ ffn.gate.weight.T) * up if variant.gated else act(up)
    torch.testing.assert_close(ffn(x), hidden @ ffn.down.weight.T)


@pytest.mark.parametrize(
    ("variant", "params"), [("swiglu", 135_266_304), ("gelu", 134_217_728)], ids=["llama", "gpt"]
)
def test_default_widths_are_the_published_ones(variant, params):
    ffn = FeedForward(4096, variant=variant, device="meta")
    assert sum(tensor.numel() for tensor in ffn.parameters()) == params


def test_beta_runs_from_a_line_through_silu_to_relu():
    torch.testing.assert_close(Swish(0)(Z), Z / 2)
    torch.testing.assert_close(Swish(1)(Z), torch.nn.functional.silu(Z))
    torch.testing.assert_close(Swish(1e4)(Z), Z.relu())


def test_beta_is_a_parameter_only_when_learnt():
    assert not list(FeedForward(8, beta=2).activation.parameters())
    ffn = FeedForward(8, beta=2, learn_beta=True)
    ffn(torch.randn(4, 8)).sum().backward()
    assert ffn.state_dict()["activation.beta"] == 2
    assert ffn.activation.beta.grad != 0


def test_depth_shrinks_only_the_down_projection():
    torch.manual_seed(0)
    ffn = FeedForward(256, 1024, layers=32)
    assert ffn.up.weight.std().item() == pytest.approx(1 / 16, rel=0.01)
    assert ffn.down.weight.std().item() == pytest.approx(1 / 32 / 8, rel=0.01)


def test_a_gate_bias_opens_gates_and_adds_no_other_bias():
    torch.manual_seed(0)
    ffn = FeedForward(64, gate_bias=1.0)
    opened = (ffn.gate(torch.randn(256, 64)) > 0).float().mean().item()
    assert opened == pytest.approx(0.841, abs=0.01)  # Φ(1)
    assert (ffn.up.bias, ffn.down.bias) == (None, None)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_network_survives_pickling(activation):
    ffn, x = FeedForward(4, 6, activation=activation), torch.randn(3, 4)
    assert torch.equal(pickle.loads(pickle.dumps(ffn))(x), ffn(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "gelu", "gate_bias": 0.1}, "needs a gate"),
        ({"variant": "geglu", "beta": 2}, "belongs to Swish"),
        ({"variant": "gelu", "activation": "clamped_swiglu"}, "needs a gated variant"),
        ({"variant": "swigloo"}, "did you mean swiglu"),
        ({"activation": "mush"}, "did you mean mish"),
        ({"bias": "up"}, "a list of gate, up and down"),
        ({"d_ff": 0}, "d_ff must be at least 1"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(GluError, match=message):
        FeedForward(8, **options)
