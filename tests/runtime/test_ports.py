"""`forward --expect`, with transformers' own modules, sound and sabotaged, as the ports."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

import glucli
from tests.support.runnable import tiny_model

X = torch.randn(12, 32, generator=torch.Generator().manual_seed(1))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    tiny_model("llama", mlp_bias=True).save_pretrained(folder := tmp_path_factory.mktemp("llama"))
    return folder


def judged(folder, tmp_path, y, x=X, **options):
    np.save(tmp_path / "x.npy", x.float().numpy())
    np.save(tmp_path / "y.npy", y.detach().float().numpy())
    files = {"input": tmp_path / "x.npy", "expect": tmp_path / "y.npy"}
    return glucli.forward(folder, **files, **options).expected


def swap(m):
    m.gate_proj, m.up_proj = m.up_proj, m.gate_proj


def interleave(m):
    for part in ("weight", "bias"):
        fused = torch.cat([getattr(m.gate_proj, part), getattr(m.up_proj, part)])
        getattr(m.gate_proj, part).copy_(fused[0::2])
        getattr(m.up_proj, part).copy_(fused[1::2])


def rewire(hidden):
    return lambda m: setattr(
        m, "forward", lambda x: m.down_proj(hidden(m.gate_proj(x), m.up_proj(x)))
    )


SABOTAGES = [
    (None, lambda m: None),
    ("gate-up-swapped", swap),
    ("interleaved", interleave),
    ("activation", lambda m: setattr(m, "act_fn", torch.nn.GELU())),
    ("activation-on-product", rewire(lambda gate, up: functional.silu(gate * up))),
    ("ungated", rewire(lambda gate, up: functional.silu(up))),
    ("bias-dropped", lambda m: m.up_proj.bias.zero_()),
    ("transposed", lambda m: m.up_proj.weight.copy_(m.up_proj.weight.T.reshape(48, 32))),
    ("scaled", lambda m: m.down_proj.weight.mul_(0.5)),
    ("scaled", lambda m: m.gate_proj.weight.mul_(3)),
    ("other-layer", lambda m: m.load_state_dict(mlp(1).state_dict())),
    ("unknown", lambda m: m.down_proj.weight[:, -4:].zero_()),
]


def mlp(layer=0):
    return tiny_model("llama", mlp_bias=True).model.layers[layer].mlp


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("cause", "sabotage"), SABOTAGES, ids=[str(c) for c, _ in SABOTAGES])
@pytest.mark.slow
def test_each_mistake_is_named_in_each_precision(llama, tmp_path, cause, sabotage, dtype):
    sabotage(port := mlp())
    expected = judged(llama, tmp_path, port.to(dtype)(X.to(dtype)))
    assert (expected.matches, expected.cause) == (cause is None, cause)
    assert expected.precision == str(dtype).removeprefix("torch.")


def test_one_wrong_value_among_many_is_no_match(llama, tmp_path):
    x = torch.randn(4096, 32, generator=torch.Generator().manual_seed(2))
    y = mlp().bfloat16()(x.bfloat16())
    y[7, 3] += 8
    assert judged(llama, tmp_path, y, x).cause == "unknown"


def test_narrow_arithmetic_with_a_wide_output_must_be_stated(llama, tmp_path):
    port = mlp()
    for tensor in port.parameters():
        tensor.copy_(tensor.bfloat16())
    assert "--dtype bfloat16" in judged(llama, tmp_path, port(X)).explanation
    assert judged(llama, tmp_path, port(X), dtype="bfloat16").matches


def test_a_clamp_is_seen_only_where_it_is_reached(tmp_path):
    (model := tiny_model("gpt_oss")).save_pretrained(tmp_path / "m")
    experts = model.model.layers[0].mlp.experts
    experts.limit = float("inf")

    def unclamped(x):
        y = experts(x, torch.zeros(len(x), 1, dtype=torch.long), torch.ones(len(x), 1))
        return judged(tmp_path / "m", tmp_path, y, x, expert=0)

    assert unclamped(4 * X).cause == "clamp-dropped"
    quiet = unclamped(X / 4)
    assert (quiet.matches, "clamp-dropped" in quiet.unseen) == (True, True)


@pytest.mark.parametrize("repository", ["openai-community/gpt2", "google/flan-t5-small"])
def test_the_wrong_gelu_shows_on_released_weights(real_model, tmp_path, repository):
    from transformers import AutoModel

    model = AutoModel.from_pretrained(folder := real_model(repository)).eval()
    port = (
        model.h[2].mlp if "gpt2" in repository else model.encoder.block[2].layer[1].DenseReluDense
    )
    x = torch.randn(16, model.config.hidden_size, generator=torch.Generator().manual_seed(0))
    assert judged(folder, tmp_path, port(x), x, layer=2).matches
    port.act = torch.nn.GELU()
    assert judged(folder, tmp_path, port(x), x, layer=2).cause == "activation"
    assert judged(folder, tmp_path, port.bfloat16()(x.bfloat16()), x, layer=2).unseen == [
        "activation"
    ]


@pytest.mark.parametrize(
    ("x", "y", "words"),
    [
        (X, X[:5], "y has 5 tokens, but x has 12"),
        (X, X[:, :8], "y has shape [12, 8]"),
        (0 * X, X, "all zero"),
    ],
)
def test_files_that_prove_nothing_are_refused(llama, tmp_path, x, y, words):
    with pytest.raises(glucli.GluError) as refusal:
        judged(llama, tmp_path, y, x)
    assert words in str(refusal.value)


def test_a_pickled_array_is_not_loaded(glu, llama, tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], dtype=object))
    done = glu("forward", llama, "--input", tmp_path / "x.npy")
    assert (done.status, "not a whole .npy array" in done.err) == (2, True)


def test_the_headline_says_what_was_not_verified(glu, llama, tmp_path):
    tensors = load_file(llama / "model.safetensors")
    tensors["model.layers.0.mlp.down_proj.weight"] *= 1e8
    tensors["model.layers.1.mlp.down_proj.weight"][0, 0] = float("nan")
    save_file(tensors, file := tmp_path / "model.safetensors")
    huge, ruined = (glu("forward", file, "--variant", "swiglu", "--layer", n) for n in (0, 1))
    assert "values not verified" in huge.out
    assert "likely damaged" in huge.out
    assert (ruined.status, "not finite" in ruined.out.splitlines()[0]) == (1, True)


def test_a_massive_activation_hides_no_mistake_in_the_other_tokens(llama, tmp_path):
    x, port = torch.cat([100 * X[:1], X[1:]]).bfloat16(), mlp().bfloat16()
    assert judged(llama, tmp_path, port(x), x).matches
    port.act_fn = torch.nn.GELU()
    assert judged(llama, tmp_path, port(x), x).explanation == "it runs gelu, not silu"


def test_a_mistake_is_named_in_a_port_that_saves_more_digits_than_it_has(llama, tmp_path):
    swap(port := mlp())
    assert judged(llama, tmp_path, port(X.bfloat16().float())).cause == "gate-up-swapped"


def test_arrays_in_the_other_memory_order_are_named(llama, tmp_path):
    assert "of x are" in judged(llama, tmp_path, mlp()(X.T.reshape(X.shape))).explanation
    assert "of y are" in judged(llama, tmp_path, mlp()(X).T.reshape(X.shape)).explanation
    assert judged(llama, tmp_path, 0 * X).explanation == "y is all zero"


def test_no_port_is_judged_where_the_matrices_are_not_the_whole_ffn(tmp_path):
    tensors = tiny_model("llama").state_dict()
    tensors["model.layers.0.mlp.ffn_sub_norm.weight"] = torch.ones(48)
    tiny_model("llama").save_pretrained(tmp_path / "m", state_dict=tensors)
    with pytest.raises(glucli.GluError, match="can't judge a port"):
        judged(tmp_path / "m", tmp_path, X)
