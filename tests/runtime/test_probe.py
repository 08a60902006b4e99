"""What probe sees, against hooks placed by hand."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import glucli
from tests.support.runnable import DEVICES, byte_tokenizer, saved, tiny_model

TEXT = "The quick brown fox jumps over the lazy dog.\nPack my box with 5 dozen jugs!"


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    return tmp_path / "text.txt"


def probe(folder, text, **options):
    return glucli.probe(folder, text=text, **{"device": "cpu"} | options)


def hooked(model, folder, *modules):
    """Run a model on the text, and return each module's (first input, output, other inputs)."""
    seen = {}
    for module in modules:
        module.register_forward_hook(lambda m, ins, out: seen.update({m: (ins[0], out, ins[1:])}))
    ids = transformers.AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt").input_ids
    with torch.no_grad():
        model(input_ids=ids, labels=ids)
    return [seen[module] for module in modules]


def assert_agrees(layer, gate, hidden, output):
    sizes = hidden.abs()
    small = sizes <= 0.01 * sizes.amax(-1, keepdim=True)
    assert layer.tokens == hidden.shape[-2]
    assert layer.gates_open == pytest.approx((gate > 0).float().mean().item(), abs=1e-3)
    assert layer.sparsity == pytest.approx(small.float().mean().item(), abs=1e-3)
    assert layer.max_abs_hidden == pytest.approx(sizes.max().item(), rel=1e-4)
    assert layer.max_abs_output == pytest.approx(output.abs().max().item(), rel=1e-4)


@pytest.mark.parametrize(
    ("family", "position", "parent", "gate", "down"),
    [
        ("llama", 1, "model.layers.1", "mlp.gate_proj", "mlp.down_proj"),
        ("phi3", 1, "model.layers.1", "mlp.gate_up_proj", "mlp.down_proj"),
        ("gpt2", 1, "transformer.h.1", "mlp.c_fc", "mlp.c_proj"),
        ("falcon", 1, "transformer.h.1", "mlp.dense_h_to_4h", "mlp.dense_4h_to_h"),
        ("bert", 1, "bert.encoder.layer.1", "intermediate.dense", "output.dense"),
        ("t5", 1, "encoder.block.1.layer.1.DenseReluDense", "wi_0", "wo"),
        ("t5", 3, "decoder.block.1.layer.2.DenseReluDense", "wi_0", "wo"),
    ],
)
@pytest.mark.slow
def test_dense_layers_agree_with_hooks(tmp_path, text, family, position, parent, gate, down):
    model = tiny_model(family)
    if family == "falcon":  # It adds the residual to its MLP's output in place.
        model.get_submodule(f"{parent}.mlp").register_forward_hook(lambda *call: call[2].clone())
    folder = saved(model, tmp_path / "m")
    modules = (model.get_submodule(f"{parent}.{name}") for name in (gate, down))
    (_, gates, _), (hidden, output, _) = hooked(model, folder, *modules)
    layer = probe(folder, text).layers[position]
    assert layer.layer == 1
    assert_agrees(layer, gates[..., : hidden.shape[-1]], hidden, output)


def test_a_released_model_agrees_with_hooks(real_model, text):
    folder = real_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    mlps = [layer.mlp for layer in model.model.layers]
    seen = hooked(model, folder, *(each for mlp in mlps for each in (mlp.gate_proj, mlp.down_proj)))
    layers = probe(folder, text).layers
    for layer, (_, gates, _), (hidden, output, _) in zip(
        layers, seen[::2], seen[1::2], strict=True
    ):
        assert_agrees(layer, gates, hidden, output)
        assert layer.dead_channels == 0


@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
def test_experts_agree_with_hooks(tmp_path, text, family):
    model = tiny_model(family)
    folder, experts = saved(model, tmp_path / "m"), model.model.layers[1].mlp.experts
    [(x, _, (chosen, _))] = hooked(model, folder, experts)
    unweighted = [experts(x, chosen[:, [slot]], torch.ones(len(x), 1)) for slot in range(2)]
    layer = probe(folder, text).layers[1]
    assert layer.experts.load == chosen.flatten().bincount(minlength=4).tolist()
    assert layer.tokens == min(filter(None, layer.experts.load))
    assert layer.max_abs_output == pytest.approx(torch.cat(unweighted).abs().max().item(), rel=1e-4)


def test_experts_that_run_as_one_batch_count_only_their_own_tokens(tmp_path, text):
    model = tiny_model("llama4_text")
    folder = saved(model, tmp_path / "m")
    [(_, (_, logits), _)] = hooked(model, folder, model.model.layers[1].feed_forward.router)
    load = logits.topk(2).indices.flatten().bincount(minlength=4).tolist()
    assert probe(folder, text).layers[1].experts.load == load


def test_idle_experts_are_listed_and_not_called_dead(tmp_path, text):
    model = tiny_model("gpt_oss")
    model.model.layers[0].mlp.router.bias[3] = -1000
    layer = probe(saved(model, tmp_path / "m"), text).layers[0]
    assert (layer.experts.idle, layer.dead_channels, layer.channels) == ([3], 0, 3 * 48)


@pytest.mark.parametrize("planted", [[3, 17], list(range(40)), list(range(48))], ids=len)
@pytest.mark.parametrize("how", ["zero row", "negative bias"])
def test_planted_dead_gates_are_found(tmp_path, text, how, planted):
    model = tiny_model("llama", mlp_bias=True)
    gate = model.model.layers[1].mlp.gate_proj
    gate.bias[planted] = -30 if how == "negative bias" else 0
    if how == "zero row":
        gate.weight[planted] = 0
    first, second = probe(saved(model, tmp_path / "m"), text).layers
    assert (first.dead_channels, second.dead_channels) == (0, len(planted))
    assert second.dead[0].channels == planted


def test_one_huge_channel_does_not_make_the_others_dead(glu, tmp_path, text):
    model = tiny_model("llama")
    model.model.layers[1].mlp.up_proj.weight[5] *= 1e5
    outcome = glu("probe", saved(model, tmp_path / "m"), "--text", text)
    assert "All 96 channels fired" in outcome.out
    assert "float16 would overflow: text layer 1" in outcome.out


def test_a_nan_is_reported_as_null_and_never_as_dead(glu, tmp_path):
    model = tiny_model("llama")
    model.model.layers[1].mlp.up_proj.weight[5, 0] = torch.nan
    outcome = glu("probe", saved(model, tmp_path), "--format", "json")
    first, second = json.loads(outcome.out, parse_constant=pytest.fail)["layers"]
    assert first["max_abs_output"] > 0
    assert (second["max_abs_output"], second["dead_channels"]) == (None, 0)


def test_a_neuron_shows_its_contexts_and_the_token_that_it_promotes(tmp_path, text):
    model = tiny_model("llama")
    down = model.model.layers[1].mlp.down_proj
    down.weight[:, 7] = model.lm_head.weight[byte_tokenizer().convert_tokens_to_ids("Q")]
    folder = saved(model, tmp_path / "m")
    [(hidden, _, _)] = hooked(model, folder, down)
    strongest = hidden[0, :, 7].abs().topk(10).indices.tolist()
    neuron = probe(folder, text, neuron="1:7").neuron
    assert [context.position for context in neuron.contexts] == strongest
    assert [context.token for context in neuron.contexts] == [TEXT[at] for at in strongest]
    assert neuron.promoted[0].token == "Q"


def test_an_experts_neuron_sees_only_the_tokens_routed_to_it(tmp_path, text):
    model = tiny_model("mixtral")
    folder, experts = saved(model, tmp_path / "m"), model.model.layers[0].mlp.experts
    [(x, _, (chosen, _))] = hooked(model, folder, experts)
    gate, up = (x @ experts.gate_up_proj[2].T).chunk(2, dim=-1)
    values = (torch.nn.functional.silu(gate) * up)[:, 7] * (chosen == 2).any(1)
    top = probe(folder, text, neuron="0:7", expert=2).neuron.contexts[0]
    assert top.position == values.abs().argmax()
    assert top.value == pytest.approx(values[top.position].item(), rel=1e-4)


def test_a_long_text_is_cut_to_the_models_context(tmp_path, text):
    folder = saved(tiny_model("gpt2", n_positions=16), tmp_path / "m")
    whole, start = probe(folder, text, neuron="0:0"), probe(folder, text, max_tokens=20)
    assert (whole.tokens, whole.layers[0].tokens, whole.notes) == (len(TEXT), len(TEXT), [])
    assert all(TEXT[context.position] == context.token for context in whole.neuron.contexts)
    assert start.tokens == 20
    assert "first 20 tokens" in start.notes[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_text_saved_on_windows_gives_the_same_result(tmp_path, text, encoding):
    folder = saved(tiny_model("llama"), tmp_path / "m")
    clean = probe(folder, text).layers
    text.write_text(TEXT, encoding=encoding, newline="\r\n")
    assert probe(folder, text).layers == clean


@pytest.mark.parametrize("arguments", [[], ["--neuron", "1:3", "--expert", "1"]])
def test_screens_fit_80_columns_and_keep_text_as_text(glu, tmp_path, text, arguments):
    text.write_text("\x1b[31m[bold]\ufffd\n" * 9, encoding="utf-8")
    outcome = glu(
        "probe", saved(tiny_model("qwen2_moe"), tmp_path / "m"), "--text", text, *arguments
    )
    assert outcome.status == 0
    assert "\x1b" not in outcome.out
    assert max(map(len, outcome.out.splitlines())) <= 80


def test_a_models_own_code_is_never_run(glu, tmp_path):
    folder = saved(tiny_model("llama"), tmp_path / "m")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (folder / "config.json").write_text(json.dumps(config))
    assert glu("probe", folder).status == 0
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own"}))
    assert "needs its own Python code, which glu never runs" in glu("probe", folder).err
    assert not (tmp_path / "ran").exists()


def test_the_weights_that_are_named_are_the_ones_that_run(glu, tmp_path, text):
    model = tiny_model("llama")
    folder = saved(model, tmp_path / "m")
    model.model.layers[0].mlp.gate_proj.weight[3] = 0
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    save_file(model.state_dict(), folder / "other.safetensors")
    assert probe(folder / "model.safetensors", text).layers[0].dead_channels == 0
    assert probe(folder / "pytorch_model.bin", text).layers[0].dead_channels == 1
    assert "transformers loads only" in glu("probe", folder / "other.safetensors").err


def test_fp8_weights_are_dequantized(tmp_path, text):
    folder = saved(tiny_model("llama"), tmp_path / "m")
    exact = probe(folder, text).layers[1].max_abs_output
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        tensors[name] = (8 * tensors[name]).to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = torch.full([n // 16 for n in tensors[name].shape], 1 / 8)
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [16, 16]}
    (folder / "config.json").write_text(json.dumps(config))
    assert probe(folder, text).layers[1].max_abs_output == pytest.approx(exact, rel=0.15)


def drop_attention(folder):
    tensors = load_file(folder / "model.safetensors")
    del tensors["model.layers.1.self_attn.q_proj.weight"]
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (drop_attention, "1 tensor missing or of the wrong shape"),
        (lambda folder: (folder / "model.safetensors").unlink(), "holds no weights"),
        (lambda folder: (folder / "config.json").unlink(), "no transformers config.json"),
        (lambda folder: [file.unlink() for file in folder.glob("tokenizer*")], "tokenizer"),
        (lambda folder: (folder / "tokenizer.json").write_text("{"), "can't load its tokenizer"),
    ],
)
def test_a_model_that_cant_run_is_one_line(glu, tmp_path, damage, message):
    damage(saved(tiny_model("llama"), tmp_path))
    outcome = glu("probe", tmp_path)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert message in outcome.err


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (b" \n", "", "holds no text"),
        (b"\x89PNG\r\n\0\0", "", "a binary file"),
        ("café noir".encode("latin-1"), "", "save it as UTF-8"),
        (b"a", "--neuron 5", "takes LAYER:CHANNEL"),
        (b"a", "--neuron 2:0", "has layers 0-1"),
        (b"a", "--neuron 1:0", "say whose channel with --expert"),
        (b"a", "--neuron 1:48 --expert 0", "has channels 0-47"),
        (b"a", "--expert 0", "say where --neuron is"),
        (b"a", "--context 999999", "--context must be at most"),
    ],
)
def test_bad_usage_is_one_line(glu, tmp_path, text, content, arguments, message):
    text.write_bytes(content)
    folder = saved(tiny_model("mixtral"), tmp_path / "m")
    outcome = glu("probe", folder, "--text", text, *arguments.split())
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert message in outcome.err


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["llama", "gpt_oss"])
def test_a_gpu_sees_what_the_cpu_does(tmp_path, text, family, device):
    folder = saved(tiny_model(family), tmp_path / "m")
    cpu, gpu = (probe(folder, text, device=name).layers[1] for name in ("cpu", device))
    assert gpu.max_abs_output == pytest.approx(cpu.max_abs_output, rel=1e-3)
    assert (gpu.dead_channels, gpu.experts) == (cpu.dead_channels, cpu.experts)


def test_a_neuron_that_is_stored_but_never_loaded(glu, tmp_path):
    config = saved(tiny_model("llama"), tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 1}))
    outcome = glu("probe", tmp_path, "--neuron", "1:0")
    assert (outcome.status, "does not load layer 1" in outcome.err) == (2, True)
