"""What `glu diff` calls the same, and what it calls broken."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

import glucli
from tests.support import weights
from tests.support.runnable import tiny_model
from tests.support.weights import MATRICES, assert_broken, assert_changed, name, trained


def alternate(gate, up, run):
    return torch.stack([gate.unflatten(0, (-1, run)), up.unflatten(0, (-1, run))], 1).flatten(0, 2)


def take_turns(gate, up, run):
    return [
        part.flatten(0, 1) for part in torch.cat([gate, up]).unflatten(0, (-1, 2, run)).unbind(1)
    ]


def per_rank(gate, up, ranks):
    pairs = zip(gate.chunk(ranks), up.chunk(ranks), strict=True)
    return torch.cat([half for pair in pairs for half in pair]).chunk(2)


MIX_UPS = {
    "are exchanged": lambda g, u: (u, g),
    "fused as alternating rows but read as halves": lambda g, u: alternate(g, u, 1).chunk(2),
    "fused as alternating rows, up first but read": lambda g, u: alternate(u, g, 1).chunk(2),
    "fused as halves but read as alternating rows": lambda g, u: take_turns(g, u, 1),
    "fused as alternating blocks of 32 but": lambda g, u: alternate(g, u, 32).chunk(2),
    "read as alternating blocks of 32": lambda g, u: take_turns(g, u, 32),
    "fused as halves on each of 2 ranks": lambda g, u: per_rank(g, u, 2),
    "fused as halves on each of 4 ranks": lambda g, u: per_rank(g, u, 4),
    "fused as halves on each of 8 ranks": lambda g, u: per_rank(g, u, 8),
    "read as halves on each of 4 ranks": lambda g, u: take_turns(g, u, len(g) // 4),
}


def mixed(tensors, gate, up, mix_up):
    return tensors | dict(zip((gate, up), mix_up(tensors[gate], tensors[up]), strict=True))


def permuted(tensors, layer, matrices, order):
    tensors = dict(tensors)
    for matrix in matrices:
        weight, bias = name(layer, matrix), name(layer, matrix, "bias")
        tensors[weight] = tensors[weight].index_select(int(matrix == "down"), order)
        if bias in tensors and matrix != "down":
            tensors[bias] = tensors[bias][order]
    return tensors


def shuffle(count):
    return torch.randperm(count, generator=torch.Generator().manual_seed(1))


@pytest.fixture(scope="module")
def base():
    return weights.dense()


@pytest.fixture(
    scope="module", params=["HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"]
)
def released(request, real_model):
    """The first three layers of each stack, and the names of one layer's gate and up."""
    tensors = load_file(real_model(request.param) / "model.safetensors")
    kept = {
        key: tensor
        for key, tensor in tensors.items()
        if (".mlp." in key or "DenseReluDense" in key) and int(key.split(".")[2]) < 3
    }
    if "t5" in request.param:
        prefix = "decoder.block.1.layer.2.DenseReluDense"
        return kept, f"{prefix}.wi_0.weight", f"{prefix}.wi_1.weight"
    return kept, name(1, "gate"), name(1, "up")


def test_faithful_copies_of_released_models_are_silent(diff, released, tmp_path):
    tensors = released[0]
    torch.save(tensors, tmp_path / "model.bin")
    assert diff(tensors, tmp_path / "model.bin") == ("identical",)
    assert diff(tensors, weights.fused(tensors)) == ("identical",)
    assert diff(tensors, weights.meta_names(tensors)) == ("identical",)
    assert diff(tensors, weights.cast(tensors, torch.float16)) == ("equal",)
    for kind in ("Q8_0", "Q4_0"):
        assert diff(tensors, weights.save_gguf(tmp_path / "a.gguf", tensors, kind)) == ("equal",)


@pytest.mark.parametrize("words", MIX_UPS)
def test_a_mix_up_in_one_layer_of_a_quantized_released_model(diff, released, tmp_path, words):
    candidate = weights.save_gguf(tmp_path / "a.gguf", mixed(*released, MIX_UPS[words]), "Q4_0")
    assert_broken(diff(released[0], candidate), "gate-up-swapped: in ", "layer 1,", words)


def test_a_reshape_for_a_transpose_in_a_released_model(diff, released):
    tensors, gate, _ = released
    candidate = tensors | {gate: tensors[gate].T.reshape(tensors[gate].shape)}
    assert_broken(diff(tensors, candidate), "matrix-transposed", "layer 1, gate is")


@pytest.mark.parametrize("words", MIX_UPS)
@pytest.mark.parametrize("suffixes", [("weight", "bias"), ("weight",), ("bias",)], ids="+".join)
@pytest.mark.slow
def test_a_mix_up_of_weights_or_biases_in_every_layer(diff, words, suffixes):
    reference = candidate = weights.dense(biases=True)
    for layer in range(4):
        for suffix in suffixes:
            keys = name(layer, "gate", suffix), name(layer, "up", suffix)
            candidate = mixed(candidate, *keys, MIX_UPS[words])
    result = diff(reference, weights.fused(trained(candidate, 0.1)))
    assert_broken(result, "gate-up-swapped: in layers 0-3", words)
    assert ("biases" in result[1]) == (len(suffixes) == 1)


@pytest.mark.parametrize(
    ("quantizer", "settings"),
    [
        (weights.gptq, {"bits": 2}),
        (weights.gptq, {"bits": 3, "act_order": True}),
        (weights.gptq, {"bits": 8}),
        (weights.awq, {}),
        (weights.fp8, {}),
    ],
)
def test_quantized_copies_are_equal_either_way_round(diff, quantizer, settings):
    tensors = weights.dense(2, 128, 256)
    copy = weights.quantized(tensors, quantizer, **settings)
    assert diff(tensors, copy) == diff(copy, tensors) == ("equal",)


def test_the_error_is_the_relative_norm_of_the_difference(base, tmp_path):
    copy = weights.cast(base, torch.bfloat16)
    before, after = (torch.cat([t.double().flatten() for t in s.values()]) for s in (base, copy))
    result = glucli.diff(weights.save(tmp_path / "a", base), weights.save(tmp_path / "b", copy))
    assert result.weights.likeness == "equal"
    assert result.weights.error == pytest.approx(
        float((after - before).norm() / before.norm()), rel=1e-4
    )


@pytest.mark.parametrize("amount", [0.001, 0.05, 0.5, 1.5])
def test_fine_tuned(diff, amount):
    tensors = weights.cast(weights.dense(biases=True), torch.bfloat16)
    candidate = weights.cast(trained(tensors, amount), torch.bfloat16)
    assert_changed(diff(tensors, candidate), "weights-changed")


def test_long_training_may_replace_a_bias_and_move_a_channel_onto_its_twin(diff):
    tensors = weights.dense(biases=True)
    candidate = trained(tensors, 0.6)
    candidate[name(3, "down", "bias")] = torch.randn(128)
    candidate[name(3, "up")] = trained(tensors, 1.5)[name(3, "up")]
    candidate[name(3, "up")][[4, 5]] = tensors[name(3, "up")][[5, 4]]
    assert_changed(diff(tensors, candidate), "weights-changed")


def test_a_nan_that_the_reference_has_too_is_a_note(glu, base, tmp_path):
    path = weights.save(
        tmp_path, base | {name(0, "up"): rows_set(base[name(0, "up")], [3], torch.nan)}
    )
    outcome = glu("diff", path, path)
    assert outcome.out.startswith("Unknown: the weights agree")
    assert "layer 0: the reference holds NaN or infinity" in outcome.out


def test_one_fine_tuned_layer(diff, base):
    candidate = base | trained({name(2, "up"): base[name(2, "up")]}, 0.1)
    assert_changed(diff(base, candidate), "weights-changed", "up in layer 2")


@pytest.mark.parametrize(
    "other",
    [
        lambda: weights.dense(seed=1),
        lambda: weights.dense(6, d_ff=256, seed=1),
        lambda: weights.dense(d_model=64, seed=1),
        lambda: weights.sparse(seed=1),
    ],
)
def test_unrelated(diff, base, other):
    verdict, finding = diff(base, other())
    assert (verdict, finding.partition(":")[0]) == ("unrelated", "weights-unrelated")


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize(
    ("d_ff", "turn"),
    [
        (128, lambda w: w.T),
        (320, lambda w: w.T),
        (320, lambda w: w.T.reshape(w.shape)),
        (320, lambda w: w.reshape(w.shape[::-1]).T),
    ],
    ids=["square", "new-shape", "then-reshaped", "reshaped-first"],
)
def test_a_transposed_matrix(diff, matrix, d_ff, turn):
    tensors, key = weights.dense(d_ff=d_ff), name(2, matrix)
    result = diff(tensors, tensors | {key: turn(tensors[key])})
    assert_broken(result, "matrix-transposed: in layer 2", f"{matrix} is transposed")


@pytest.mark.parametrize("matrices", [["down"], MATRICES])
def test_matrices_transposed_in_every_layer(diff, base, matrices):
    keys = [name(layer, matrix) for layer in range(4) for matrix in matrices]
    assert_broken(
        diff(base, base | {key: base[key].T for key in keys}), "transposed: in layers 0-3"
    )


@pytest.mark.parametrize("layers", [[1], range(4)])
@pytest.mark.parametrize("matrices", [["gate"], ["down"], MATRICES])
def test_a_transposed_shape_under_other_names(diff, base, tmp_path, layers, matrices):
    keys = [name(layer, matrix) for layer in layers for matrix in matrices]
    candidate = base | {key: base[key].T for key in keys}
    for converted in (
        weights.save_gguf(tmp_path / "a.gguf", candidate),
        weights.meta_names(candidate),
        weights.quantized(candidate, weights.fp8),
    ):
        assert_broken(diff(base, converted), "matrix-transposed", matrices[0])


def test_a_transposed_shape_beside_a_config(diff, tmp_path):
    model = tiny_model("llama")
    tensors, config = model.state_dict(), model.config.to_dict()
    turned = {key: tensor.T if "down_proj" in key else tensor for key, tensor in tensors.items()}
    paths = (
        weights.save(tmp_path / "a", tensors, config),
        weights.save(tmp_path / "b", turned, config),
    )
    assert_broken(diff(*paths), "in layers 0-1, the shape of down is transposed")


def test_a_square_fused_matrix_transposed(diff):
    tensors, key = weights.fused(weights.dense(d_ff=64)), name(0, "gate_up")
    assert_broken(
        diff(tensors, tensors | {key: tensors[key].T}), "fused gate/up matrix is transposed"
    )


@pytest.mark.parametrize(
    "order", [shuffle(512), torch.tensor([1, 0, *range(2, 512)])], ids=["all", "two"]
)
def test_a_permutation_is_harmless_only_in_all_three_matrices(diff, order):
    tensors = weights.dense(biases=True)
    tensors[name(1, "up")][7] = 0
    assert diff(tensors, permuted(tensors, 1, MATRICES, order)) == ("equal",)
    for matrices, words in (
        (["down"], "down but not in gate and up"),
        (["gate", "up"], "not in down"),
    ):
        result = diff(tensors, permuted(tensors, 1, matrices, order))
        assert_broken(result, "channels-misaligned: in layer 1", words)


def test_a_permuted_and_quantized_released_model(diff, released, tmp_path):
    tensors, gate, up = released
    down = gate.replace("gate_proj", "down_proj").replace("wi_0", "wo")
    order = shuffle(len(tensors[gate]))
    changed = {gate: tensors[gate][order], up: tensors[up][order], down: tensors[down][:, order]}
    assert diff(tensors, weights.save_gguf(tmp_path / "a.gguf", tensors | changed, "Q4_0")) == (
        "equal",
    )


def rows_set(weight, rows, value):
    return weight.index_fill(0, torch.tensor(rows), value)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (torch.zeros_like, "up is all zero"),
        (lambda w: rows_set(w, [3], float("nan")), "up holds NaN or infinity"),
        (lambda w: rows_set(w, [3], 3e38), "up is unrelated"),
        (lambda w: rows_set(w, [3], 0.05), "some channels of up are unrelated"),
        (lambda w: w.flip(0, 1), "up is unrelated"),
        (lambda w: -w, "up is negated"),
        (lambda w: 2 * w, "up is multiplied by 2"),
        (lambda w: rows_set(w, [3], 0), "some channels of up are zero"),
        (lambda w: rows_set(w.T, range(64), 0).T, "some columns of up are zero"),
        (lambda w: w * (1 + 3 * torch.rand(512, 1)), "up changed far more"),
    ],
)
@pytest.mark.parametrize("amount", [0, 0.02])
@pytest.mark.slow
def test_damage_to_one_matrix(diff, base, spoil, words, amount):
    candidate = trained(base, amount)
    candidate[name(3, "up")] = spoil(candidate[name(3, "up")])
    assert_broken(diff(base, candidate), f"weights-damaged: in layer 3, {words}")


def test_a_model_of_zeros_is_broken_and_not_unrelated(diff, base):
    zeros = {key: torch.zeros_like(tensor) for key, tensor in base.items()}
    assert_broken(diff(base, zeros), "in layers 0-3, gate is all zero; up is all zero")
    assert diff(zeros, zeros) == ("identical",)


def test_lost_biases_are_damage_but_placeholders_are_not(diff):
    biased = weights.dense(biases=True)
    bare = {key: tensor for key, tensor in biased.items() if "bias" not in key}
    assert_broken(diff(biased, bare), "the bias of gate is missing or zero")
    assert diff(bare, {k: t * ("bias" not in k) for k, t in biased.items()}) == ("identical",)


@pytest.mark.parametrize("lost", ["layers.1.", "layers.2.mlp.gate"])
def test_a_missing_layer_or_matrix(diff, base, lost):
    candidate = {key: tensor for key, tensor in base.items() if lost not in key}
    assert_broken(diff(base, candidate), f"structure-changed: in layer {lost[7]}")


def test_one_slice_of_a_model(diff, base):
    half = {key: tensor.chunk(2, int("down" in key))[1] for key, tensor in base.items()}
    assert_changed(diff(base, half), "structure-changed", "layers 0-3, 256 of 512 channels kept")


@pytest.mark.parametrize("at", [512, 100])
def test_zero_padding_is_harmless(diff, base, at):
    def padded(key, weight):
        rows = weight.T if "down" in key else weight
        rows = torch.cat([rows[:at], torch.zeros(64, 128), rows[at:]])
        return rows.T if "down" in key else rows

    wide = {key: padded(key, tensor) for key, tensor in base.items()}
    assert diff(base, wide) == diff(wide, base) == ("equal",)
    next(tensor for key, tensor in wide.items() if "gate" in key)[at] = torch.nan
    assert diff(base, wide)[0] != "equal"


def test_awq_rescaling_is_harmless_and_hides_no_swap(diff):
    tensors, generator = weights.dense(2, 128, 256), torch.Generator().manual_seed(2)
    scaled = {}
    for layer in range(2):
        inputs, channels = (torch.randn(n, generator=generator).mul(0.6).exp() for n in (128, 256))
        norm = f"model.layers.{layer}.post_attention_layernorm.weight"
        tensors[norm], scaled[norm] = torch.ones(128), 1 / inputs
        scaled[name(layer, "gate")] = tensors[name(layer, "gate")] * inputs
        scaled[name(layer, "up")] = tensors[name(layer, "up")] * inputs / channels[:, None]
        scaled[name(layer, "down")] = tensors[name(layer, "down")] * channels
    assert (
        diff(tensors, scaled) == diff(tensors, weights.quantized(scaled, weights.awq)) == ("equal",)
    )
    swapped = mixed(scaled, name(1, "gate"), name(1, "up"), MIX_UPS["are exchanged"])
    assert_broken(
        diff(tensors, weights.quantized(swapped, weights.awq)), "layer 1, gate and up are"
    )


def test_a_stack_that_one_side_lacks_is_not_checked(glu, tmp_path):
    tensors = tiny_model("t5").state_dict()
    encoder = {key: tensor for key, tensor in tensors.items() if key.startswith("encoder")}
    outcome = glu(
        "diff", weights.save(tmp_path / "a", tensors), weights.save(tmp_path / "b", encoder)
    )
    assert outcome.status == 1
    assert "could not check the decoder stack: only the reference has it" in " ".join(
        outcome.out.split()
    )


def test_a_changed_activation(diff, tmp_path):
    model = tiny_model("llama")
    tensors, config = model.state_dict(), model.config.to_dict()
    paths = (
        weights.save(tmp_path / act, tensors, config | {"hidden_act": act})
        for act in ("silu", "gelu")
    )
    assert_broken(diff(*paths), "structure-changed", "the activation was silu and is gelu")


@settings(max_examples=25)
@given(st.integers(8, 40), st.integers(8, 90), st.integers(0, 999), st.sampled_from([0, 0.01, 0.2]))
def test_at_any_small_size_only_a_swap_is_a_swap(tmp_path_factory, d_model, d_ff, seed, amount):
    folder, tensors = tmp_path_factory.mktemp("sizes"), weights.dense(3, d_model, d_ff, seed=seed)
    reference, copy = weights.save(folder / "reference", tensors), trained(tensors, amount)

    def rules(candidate):
        findings = glucli.diff(reference, weights.save(folder / "b", candidate)).findings
        return [f.rule for f in findings if f.rule not in ("not-checked", "weights-changed")]

    assert rules(copy) == []
    assert rules(mixed(copy, name(0, "gate"), name(0, "up"), MIX_UPS["are exchanged"])) == [
        "gate-up-swapped"
    ]
    assert rules(weights.dense(3, d_model, d_ff, seed=seed + 1)) == ["weights-unrelated"]


def test_two_configs_are_compared_in_structure_and_cost(glu, tmp_path):
    for activation in ("gelu", "swiglu"):
        text = f"d_model: 4096\nd_ff: 16384\nn_layers: 32\nactivation: {activation}\n"
        (tmp_path / f"{activation}.yaml").write_text(text)
    outcome = glu("diff", tmp_path / "gelu.yaml", tmp_path / "swiglu.yaml")
    assert outcome.status == 0
    assert outcome.out.startswith("GELU to SwiGLU at the same width: +2.15B parameters, +50%")
    assert "6,442,450,944" in outcome.out
    assert glucli.diff(tmp_path / "gelu.yaml", tmp_path / "gelu.yaml").verdict == "same-structure"


def test_the_screen_leads_with_the_verdict_and_marks_the_layer(glu, base, tmp_path):
    candidate = mixed(trained(base, 0.01), name(2, "gate"), name(2, "up"), MIX_UPS["are exchanged"])
    out = glu(
        "diff", weights.save(tmp_path / "a", base), weights.save(tmp_path / "b", candidate)
    ).out
    assert out.startswith("Broken: gate-up-swapped\n")
    assert "changed layers 0-1, 3 broken layer 2" in " ".join(out.split())
    assert "help: exchange gate and up" in out


@pytest.mark.parametrize("alternating", [False, True])
def test_a_mix_up_is_named_under_a_harmless_permutation(diff, alternating):
    reference = weights.dense(biases=True)
    order = torch.randperm(512, generator=torch.Generator().manual_seed(0))
    candidate = reference | {name(1, "down"): reference[name(1, "down")][:, order]}
    for suffix in ("weight", "bias"):
        gate, up = (reference[name(1, matrix, suffix)][order] for matrix in ("gate", "up"))
        mixed = torch.stack([gate, up], 1).flatten(0, 1).chunk(2) if alternating else (up, gate)
        candidate[name(1, "gate", suffix)], candidate[name(1, "up", suffix)] = mixed
    what = "fused as alternating rows" if alternating else "exchanged; exchange gate and up"
    weights.assert_broken(diff(reference, candidate), "gate-up-swapped: in layer 1", what)


def test_an_expanded_tensor_is_not_written_over(tmp_path):
    tensors, key = weights.dense(1, 512, 2048), weights.name(0, "up")
    tensors[key] = tensors[key][:1].expand_as(tensors[key])
    torch.save(tensors, tmp_path / "model.pt")
    candidate = weights.save(tmp_path / "candidate", weights.trained(tensors, 0.03))
    errors = [
        glucli.diff(reference, candidate).weights.error
        for reference in (tmp_path / "model.pt", weights.save(tmp_path / "copy", tensors))
    ]
    assert errors[0] == pytest.approx(errors[1], rel=1e-5)
