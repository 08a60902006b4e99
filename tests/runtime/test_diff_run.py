"""`diff --run`, against the output errors of transformers' own modules."""

import copy
import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import glucli
from tests.support import weights
from tests.support.runnable import byte_tokenizer, saved, tiny_model

WORDS = "Seven tall ships left the harbour at dawn, and by noon only 3 could be seen. " * 2
FAMILIES = ["llama", "phi3", "apertus", "gpt2", "falcon", "mixtral", "gpt_oss", "llama4_text"]
FAMILIES += ["qwen2_moe", "deepseek_v3"]


@pytest.fixture
def run(tmp_path):
    (text := tmp_path / "text.txt").write_text(WORDS)

    def call(reference, candidate):
        paths = [
            saved(side, tmp_path / label) if isinstance(side, torch.nn.Module) else side
            for label, side in (("reference", reference), ("candidate", candidate))
        ]
        return glucli.diff(*paths, run=True, text=text, device="cpu")

    return call


def errors(result):
    return [layer.output_error for layer in result.weights.layers]


def rules(result):
    return {finding.rule for finding in result.findings}


def ffns(model):
    return [m for name, m in model.named_modules() if name.endswith((".mlp", ".feed_forward"))]


def first(result):
    return result[0] if isinstance(result, tuple) else result


def true_errors(reference, candidate):
    seen = []
    hooks = [
        module.register_forward_hook(lambda _, args, y: seen.append((args[0], first(y).clone())))
        for module in ffns(reference)
    ]
    reference(torch.tensor([byte_tokenizer()(WORDS)["input_ids"]]))
    for hook in hooks:
        hook.remove()
    pairs = zip(ffns(candidate), seen, strict=True)
    return [float((first(module(x)) - y).norm() / y.norm()) for module, (x, y) in pairs]


def shaken(model, amount):
    other = copy.deepcopy(model)
    for tensor in (tensor for module in ffns(other) for tensor in module.parameters()):
        tensor += amount * 0.3 * torch.randn_like(tensor)
    return other


def rewritten(folder, change):
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def as_gguf(model, path, kind="Q8_0"):
    import gguf

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(2)
    writer.add_embedding_length(model.config.hidden_size)
    writer.add_feed_forward_length(model.config.intermediate_size)
    for key, tensor in model.state_dict().items():
        stored = gguf.GGMLQuantizationType[kind if tensor.ndim == 2 else "F32"]
        data = gguf.quantize(tensor.numpy(), stored)
        writer.add_tensor(names.get_name(key, (".weight",)), data, raw_dtype=stored)
    return weights.finish_gguf(writer, path)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_the_error_is_that_of_the_models_own_code(run, family):
    reference = tiny_model(family)
    candidate = shaken(reference, 0.05)
    result = run(reference, candidate)
    assert errors(result) == pytest.approx(true_errors(reference, candidate), rel=1e-2)
    assert "output-damaged" in rules(result)


@pytest.mark.parametrize(("family", "layers"), [("bert", 2), ("t5", 4), ("granite", 2)])
def test_ffns_that_are_not_one_module_are_run(run, family, layers):
    result = run(tiny_model(family), tiny_model(family))
    assert (result.verdict, errors(result)) == ("identical", [0] * layers)


@pytest.mark.parametrize(
    ("family", "setting"),
    [
        ("llama", {"hidden_act": "gelu"}),
        ("mixtral", {"num_experts_per_tok": 1}),
        ("qwen2_moe", {"norm_topk_prob": True}),
        ("deepseek_v3", {"routed_scaling_factor": 1.0}),
        ("deepseek_v3", {"topk_group": 2}),
    ],
)
def test_the_candidate_runs_under_its_own_settings(run, family, setting):
    reference, candidate = tiny_model(family), tiny_model(family, **setting)
    expected = true_errors(reference, candidate)
    assert min(expected) > 0.02
    assert errors(run(reference, candidate)) == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize(
    ("family", "norm", "readers"),
    [
        ("llama", "post_attention_layernorm", ("mlp.gate_proj", "mlp.up_proj")),
        ("apertus", "feedforward_layernorm", ("mlp.up_proj",)),  # glu doesn't know its norms.
    ],
)
def test_smoothing_does_no_harm_unless_the_norm_is_left_out(run, family, norm, readers):
    reference, candidate = tiny_model(family), tiny_model(family)
    factors, layer = torch.rand(32) * 3 + 0.5, candidate.model.layers[1]
    for name in readers:
        layer.get_submodule(name).weight *= factors
    assert errors(run(reference, candidate))[1] > 1
    layer.get_submodule(norm).weight /= factors
    result = run(reference, candidate)
    assert (result.verdict, errors(result)) == ("equal", pytest.approx([0, 0], abs=1e-5))


def test_a_norms_bias_reaches_the_output(run):
    reference, candidate = tiny_model("gpt2"), tiny_model("gpt2")
    candidate.transformer.h[1].ln_2.bias += 0.5
    assert [layer.output_damaged for layer in run(reference, candidate).weights.layers] == [0, 1]


def test_padded_and_permuted_channels_give_the_same_output(run):
    reference, candidate = tiny_model("llama"), tiny_model("llama", intermediate_size=64)
    order = torch.randperm(64)
    for key, tensor in reference.state_dict().items():
        if "down_proj" in key:
            tensor = torch.nn.functional.pad(tensor, (0, 16))[:, order]
        elif "mlp" in key:
            tensor = torch.nn.functional.pad(tensor, (0, 0, 0, 16))[order]
        candidate.state_dict()[key].copy_(tensor)
    result = run(reference, candidate)
    assert "output-damaged" not in rules(result)
    assert errors(result) == pytest.approx([0, 0], abs=1e-5)


@pytest.fixture
def spiky():
    """In layer 1 a few large weights carry much of the output, as in trained models."""
    model = tiny_model("llama", hidden_size=128, intermediate_size=512, initializer_range=0.1)
    mlp = model.model.layers[1].mlp
    mlp.gate_proj.weight[0, 0] = mlp.up_proj.weight[0, 0] = mlp.down_proj.weight[0, 0] = 1.5
    model.model.layers[1].post_attention_layernorm.weight[0] = 12
    return model


@pytest.mark.parametrize("kind", ["Q8_0", "Q5_0"])
def test_quantization_passes_and_clipping_does_not(run, spiky, tmp_path, kind):
    sound = run(spiky, as_gguf(spiky, tmp_path / "sound.gguf", kind))
    assert (sound.verdict, sound.failed) == ("equal", False)
    clipped = copy.deepcopy(spiky)
    for tensor in clipped.model.layers[1].mlp.parameters():
        tensor.clamp_(-1, 1)
    result = run(spiky, as_gguf(clipped, tmp_path / "clipped.gguf", kind))
    assert (result.verdict, result.failed) == ("broken", True)
    assert [layer.output_damaged for layer in result.weights.layers] == [False, True]


def test_tokens_that_rounding_sends_to_other_experts_are_no_damage(run):
    reference = tiny_model("mixtral")
    router = reference.model.layers[0].mlp.gate.weight
    router[1:] = router[0] + 0.01 * router[1:]
    result = run(reference, copy.deepcopy(reference).bfloat16())
    assert errors(result)[0] > result.weights.layers[0].output_limit
    assert "output-damaged" not in rules(result)
    assert "sends to other experts" in result.weights.notes[-1]


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_a_reference_too_large_for_float32_runs_in_bfloat16(run, monkeypatch, family):
    monkeypatch.setattr("glucli.runtime.probe.loading.free_bytes", lambda device: 0)
    reference = tiny_model(family)
    candidate = shaken(reference, 0.05)
    result = run(reference, candidate)
    assert result.weights.run.dtype == "bfloat16"
    assert errors(result) == pytest.approx(true_errors(reference, candidate), rel=0.3)


def test_an_output_that_is_not_finite_is_damage(run):
    candidate = tiny_model("llama")
    candidate.model.layers[0].mlp.up_proj.weight[3, 3] = torch.nan
    result = run(tiny_model("llama"), candidate)
    assert errors(result) == [None, 0]
    assert any("layer 0, the output holds NaN" in f.message for f in result.findings)


def test_an_ffn_that_glu_cannot_reproduce_is_not_checked(run):
    result = run(tiny_model("bitnet"), tiny_model("bitnet"))  # It has a norm before down.
    assert (result.verdict, result.failed, errors(result)) == ("unknown", True, [None, None])
    assert "the output of layers 0-1" in result.findings[0].message


def test_a_layer_without_its_router_is_not_checked(run, tmp_path):
    key = "model.layers.1.block_sparse_moe.gate.weight"
    candidate = rewritten(saved(tiny_model("mixtral"), tmp_path / "cut"), lambda t: t.pop(key))
    result = run(tiny_model("mixtral"), candidate)
    assert errors(result) == [0, None]
    assert any("the output of layer 1" in f.message for f in result.findings)


def test_experts_that_the_text_missed_are_noted(tmp_path):
    (text := tmp_path / "text.txt").write_text("a")
    model = saved(tiny_model("mixtral"), tmp_path / "model")
    assert "missed up to 50%" in glucli.diff(model, model, run=True, text=text).weights.notes[0]


def test_the_screen(glu, spiky, tmp_path, monkeypatch, snapshot):
    monkeypatch.chdir(tmp_path)
    saved(spiky, tmp_path / "model")
    spiky.model.layers[1].mlp.down_proj.weight.clamp_(-1, 1)
    as_gguf(spiky, tmp_path / "clipped.gguf")
    outcome = glu("diff", "model", "clipped.gguf", "--run", "--device", "cpu")
    assert outcome.status == 1
    assert outcome.out == snapshot


def test_what_cannot_be_run_is_refused(glu, tmp_path):
    model = saved(tiny_model("llama", intermediate_size=64), tmp_path / "model")
    gguf = as_gguf(tiny_model("llama", intermediate_size=64), tmp_path / "model.gguf")
    for arguments, cause in [
        ((model, model, "--text", "notes.txt"), "needs --run"),
        ((model, model, "--run", "--text", tmp_path / "absent.txt"), "absent.txt"),
        ((gguf, model, "--run"), "can't run GGUF"),
        ((model / "config.json", model / "config.json", "--run"), "holds no weights"),
    ]:
        outcome = glu("diff", *arguments)
        assert (outcome.status, cause in outcome.err) == (2, True), outcome.err


@pytest.mark.slow
@pytest.mark.parametrize(("clip", "damaged"), [(torch.inf, False), (3.5, True)])
def test_smollm2_in_fp8(tmp_path, clip, damaged):
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "model.safetensors"]
    source = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns)
    tensors = load_file(f"{source}/model.safetensors")
    for key in [key for key in tensors if ".mlp." in key]:
        exact = tensors[key].float().clamp(-clip, clip)
        tensors[f"{key}_scale"] = scale = exact.abs().amax(1, keepdim=True) / 448
        tensors[key] = (exact / scale).to(torch.float8_e4m3fn)
    save_file(tensors, tmp_path / "model.safetensors")
    config = json.loads(Path(source, "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    result = glucli.diff(source, tmp_path, run=True)
    assert (result.failed, result.weights.layers[11].output_damaged) == (damaged, damaged)
