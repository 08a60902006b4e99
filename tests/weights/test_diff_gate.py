"""`glu diff` passes a whole model only if all that decides its FFN's output agrees."""

import json
from types import SimpleNamespace

import gguf
import pytest
import torch
from safetensors.torch import load_file
from transformers import Gemma2Config, Gemma2ForCausalLM

from tests.support import weights
from tests.support.runnable import tiny_model
from tests.support.weights import assert_broken, assert_changed, name

NORM = "model.layers.1.post_attention_layernorm"
FEEDERS = {
    "llama": f"{NORM}.weight",
    "mixtral": f"{NORM}.weight",
    "gpt_oss": f"{NORM}.weight",
    "qwen2_moe": f"{NORM}.weight",
    "apertus": "model.layers.1.feedforward_layernorm.weight",
    "gpt2": "transformer.h.1.ln_2.bias",
    "falcon": "transformer.h.1.input_layernorm.weight",
    "bert": "bert.encoder.layer.1.attention.output.LayerNorm.weight",
    "t5": "decoder.block.1.layer.2.layer_norm.weight",
}


class Pair:
    """A tiny model on disk, to be compared with edited copies of itself."""

    def __init__(self, diff, folder, family, **sizes):
        model = tiny_model(family, **sizes)
        for key, tensor in model.named_parameters():
            if "norm" in key.lower() or ".ln_" in key:
                tensor.uniform_(0.5, 1.5)
        model.save_pretrained(folder / "a")
        self.tensors = load_file(folder / "a" / "model.safetensors")
        self.config = json.loads((folder / "a" / "config.json").read_text())
        self.diff, self.folder = diff, folder

    def against(self, tensors=None, **keys):
        copy = weights.save(self.folder / "b", tensors or self.tensors, self.config | keys)
        return self.diff(self.folder / "a", copy)

    def edited(self, key, change, **keys):
        return self.against(self.tensors | {key: change(self.tensors[key])}, **keys)

    def without(self, word):
        return self.against({key: t for key, t in self.tensors.items() if word not in key})


@pytest.fixture
def pair(diff, tmp_path):
    return lambda family, **sizes: Pair(diff, tmp_path, family, **sizes)


@pytest.mark.parametrize("family", FEEDERS)
def test_a_sound_copy_passes_and_one_with_another_norm_does_not(pair, family):
    model = pair(family)
    assert model.against() == ("identical",)
    assert model.against(weights.cast(model.tensors, torch.bfloat16)) == ("equal",)
    assert_changed(model.edited(FEEDERS[family], lambda t: 1.1 * t), "weights-changed", "the norm")
    assert_broken(model.edited(FEEDERS[family], torch.zeros_like), "norm", "missing or zero")
    assert_broken(model.edited(FEEDERS[family], lambda t: t + 1), "is off by one")
    assert model.without(FEEDERS[family])[0] == "broken"


def test_attentions_norm_is_not_the_ffns(pair):
    key = "model.layers.1.input_layernorm.weight"
    assert pair("llama").edited(key, lambda t: 2 * t) == ("identical",)


@pytest.mark.parametrize("family", ["llama", "mixtral", "qwen2_moe"])
def test_smoothing_must_reach_the_norm_and_all_that_reads_it(pair, family):
    model = pair(family)
    factors = torch.randn(32, generator=torch.Generator().manual_seed(0)).mul(0.7).exp()
    ends = ("gate_proj.weight", "up_proj.weight", "w1.weight", "w3.weight", "gate.weight")
    readers = [key for key in model.tensors if ".layers.1." in key and key.endswith(ends)]
    smoothed = {key: model.tensors[key] * factors for key in readers}
    norm = {f"{NORM}.weight": model.tensors[f"{NORM}.weight"] / factors}
    assert model.against(model.tensors | smoothed | norm) == ("equal",)
    assert model.against(model.tensors | smoothed)[0] == "broken"
    for forgotten in (key for key in readers if "experts." not in key or "experts.2" in key):
        partly = model.tensors | smoothed | norm | {forgotten: model.tensors[forgotten]}
        assert model.against(partly)[0] in ("changed", "broken"), forgotten


@pytest.mark.parametrize("family", ["mixtral", "gpt_oss", "qwen2_moe", "llama4_text"])
def test_the_router_and_its_settings(pair, family):
    model = pair(family)
    router = next(k for k in model.tensors if k.endswith((".gate.weight", "router.weight")))
    assert_broken(model.edited(router, lambda t: 8 * t), "the router is multiplied by 8")
    assert_changed(model.edited(router, lambda t: 1.1 * t), "weights-changed", "the router")
    assert model.without(router)[0] == "broken"
    top_k = {key: 1 for key in model.config if key.endswith("experts_per_tok")}
    assert_broken(model.against(**top_k), "structure-changed", "top-k was 2 and is 1")


def test_the_rest_of_what_a_mixture_computes_with(pair):
    qwen = pair("qwen2_moe")
    assert_broken(qwen.against(norm_topk_prob=True), "weights was off and is on")
    assert_broken(qwen.against(rms_norm_eps=0.01), "epsilon was 1e-06 and is 0.01")
    key = "model.layers.0.mlp.shared_expert_gate.weight"
    assert qwen.edited(key, torch.neg)[0] == "changed"
    assert qwen.without(key)[0] == "broken"
    oss = pair("gpt_oss")
    assert oss.edited("model.layers.0.mlp.router.bias", torch.neg)[0] == "changed"
    assert_broken(oss.against(swiglu_limit=3.0), "the activation was")


def test_learnt_constants_of_an_activation_are_compared(pair):
    model = pair("apertus")
    assert model.edited("model.layers.0.mlp.act_fn.alpha_p", lambda t: t + 0.3)[0] == "changed"


def test_a_config_that_would_not_load_the_tensors_is_no_pass(pair):
    model = pair("llama", mlp_bias=True)
    assert_broken(model.against(num_hidden_layers=1), "layer-count-mismatch")
    assert model.against(mlp_bias=False)[0] == "broken"


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ([0, 2, 3], "layer 1 dropped, 2-3 moved to 1-2"),
        ([0, 1, 2], "layer 3 dropped"),
        ([0, 1, 2, 1, 2, 3], "layers 1-2 repeated as 3-4, 3 moved to 5"),
        ([0, 2, 1, 3], "layer 2 moved to 1, 1 moved to 2"),
    ],
)
def test_a_restacked_model_is_described(diff, layers, words):
    tensors = weights.dense()
    restacked = {
        name(new, matrix): tensors[name(old, matrix)]
        for new, old in enumerate(layers)
        for matrix in weights.MATRICES
    }
    assert_changed(diff(tensors, restacked), "structure-changed", words)
    assert_changed(diff(tensors, weights.quantized(restacked, weights.fp8)), "structure-changed")


def test_pruning_is_described_and_hides_no_damage(diff):
    tensors = weights.dense()
    kept = torch.randperm(512, generator=torch.Generator().manual_seed(0))[:400]
    pruned = {k: t.index_select(int("down" in k), kept) for k, t in tensors.items()}
    assert_changed(diff(tensors, pruned), "structure-changed", "400 of 512 channels kept")
    mask = torch.zeros(512).index_fill(0, kept, 1)
    masked = {k: t * (mask if "down" in k else mask[:, None]) for k, t in tensors.items()}
    assert_changed(diff(tensors, masked), "structure-changed", "400 of 512 channels kept, and")
    shorter = {k.replace(".2.", ".1.").replace(".3.", ".2."): t for k, t in pruned.items()}
    verdict, layers, channels = diff(tensors, shorter)
    assert (verdict, "layer 1 dropped" in layers, "400 of 512" in channels) == ("changed", 1, 1)
    verdict, *findings = diff(tensors, pruned | {name(2, "up"): pruned[name(2, "up")] * 0})
    assert verdict == "broken"
    assert "up is all zero" in " ".join(findings)


def test_pruned_experts_are_described(diff):
    tensors, kept = weights.sparse(layers=1), [0, 1, 3, 4, 7, 8, 9, 11]
    pruned = {weights.router_name(0): tensors[weights.router_name(0)][kept]} | {
        weights.expert_name(0, new, matrix): tensors[weights.expert_name(0, old, matrix)]
        for new, old in enumerate(kept)
        for matrix in weights.MATRICES
    }
    assert_changed(diff(tensors, pruned), "structure-changed", "8 of 12 experts kept")


@pytest.mark.parametrize("bits", [3, 4, 8])
@pytest.mark.parametrize("group_size", [32, 128])
@pytest.mark.parametrize("matrix", ["gate", "down"])
@pytest.mark.slow
def test_faults_that_hide_within_a_formats_error(diff, bits, group_size, matrix):
    tensors = weights.dense(1, 256, 384)
    sound = weights.quantized(tensors, weights.gptq, bits=bits, group_size=group_size)
    key = name(0, matrix, "scales")
    assert diff(tensors, sound) == ("equal",)
    zeroed = sound[key].index_fill(1, torch.tensor([200]), 0)
    assert_broken(diff(tensors, sound | {key: zeroed}), f"of {matrix} are zero")
    assert diff(tensors, sound | {key: sound[key] * 1.25})[0] in ("broken", "changed")
    other = weights.quantized(tensors, weights.gptq, bits=bits, group_size=group_size, version=2)
    verdict, *findings = diff(tensors, other)
    assert verdict == "broken"
    assert "of the other GPTQ version" in findings[0]
    if bits > 3:
        assert diff(tensors, sound | {key: sound[key].roll(1, 1)})[0] in ("broken", "changed")


def _wrapped(weight):
    weight[weight > 0.17] *= -1


def _other_scales(weight):
    factors = torch.rand(len(weight), 8, 1, generator=torch.Generator().manual_seed(0))
    weight.view(len(weight), 8, -1).mul_(0.8 + 0.4 * factors)


@pytest.mark.parametrize("matrix", ["up", "down"])
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda weight: weight[64:96, 64:96].zero_(), "are zero"),
        (lambda weight: weight[40, 64:96].mul_(8), "wrong sign or size"),
        (_wrapped, "wrong sign or size"),
        (_other_scales, "the scales don't belong"),
    ],
)
def test_damage_that_barely_moves_the_error_of_four_bits(diff, tmp_path, matrix, spoil, words):
    tensors, key = weights.dense(1, 1024, 1024), name(0, matrix)
    spoil(spoilt := tensors[key].clone())
    copy = weights.save_gguf(tmp_path / "b.gguf", tensors | {key: spoilt}, "Q4_0")
    assert_broken(diff(tensors, copy), words)


def test_outliers_that_coarsen_a_row_are_no_fault(diff):
    tensors = weights.dense(1, 256, 512)
    for tensor in tensors.values():
        tensor[:, 7] *= 25
    copy = weights.quantized(tensors, weights.gptq, bits=8, group_size=256)
    assert diff(tensors, copy) == ("equal",)


def test_calibration_may_bury_a_few_channels_in_noise_but_not_replace_them(diff):
    tensors, key = weights.dense(1, 256, 512), name(0, "down")
    noise = torch.randn(256, 4, generator=torch.Generator().manual_seed(3)) * 0.06
    for kept, verdict in ((1, "equal"), (0, "broken")):
        down = tensors[key].clone()
        down[:, 8:12] = kept * down[:, 8:12] + noise
        assert diff(tensors, weights.quantized(tensors | {key: down}, weights.gptq))[0] == verdict


def to_gguf(model, path, architecture, **metadata):
    kind = getattr(gguf.MODEL_ARCH, architecture.upper())
    writer, names = gguf.GGUFWriter(path, architecture), gguf.get_tensor_name_map(kind, 2)
    writer.add_block_count(2)
    for key, value in metadata.items():
        getattr(writer, f"add_{key}")(value)
    for key, tensor in model.tensors.items():
        new = names.get_name(key.removeprefix("bert."), try_suffixes=[".weight", ".bias"])
        turned = architecture == "gpt2" and ".c_" in key and tensor.ndim == 2
        if new:
            writer.add_tensor(new, (tensor.T if turned else tensor).contiguous().numpy())
    return weights.finish_gguf(writer, path)


@pytest.mark.parametrize("family", ["llama", "gpt2", "bert", "t5", "falcon"])
def test_norms_are_found_under_llama_cpps_names(pair, diff, tmp_path, family):
    model = pair(family)
    assert diff(tmp_path / "a", to_gguf(model, tmp_path / "b.gguf", family)) == ("identical",)
    model.tensors[FEEDERS[family]] *= 1.2
    result = diff(tmp_path / "a", to_gguf(model, tmp_path / "b.gguf", family))
    assert_changed(result, "weights-changed", "the norm")


def test_gemmas_norms_gain_one_in_a_gguf(diff, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 64}
    config = Gemma2Config(head_dim=8, **sizes)
    Gemma2ForCausalLM(config).save_pretrained(tmp_path / "a")
    stored = load_file(tmp_path / "a" / "model.safetensors")
    for forgotten in ("nothing", "pre_feedforward", "post_feedforward"):
        summed = {k: t + ("norm" in k and forgotten not in k) for k, t in stored.items()}
        converted = to_gguf(SimpleNamespace(tensors=summed), tmp_path / "b.gguf", "gemma2")
        verdict = "identical" if forgotten == "nothing" else "broken"
        assert diff(tmp_path / "a", converted)[0] == verdict


def test_a_shared_experts_gate_is_read_when_mlx_packs_it(pair):
    model, stem = pair("qwen2_moe", moe_intermediate_size=32), "model.layers.0.mlp"
    packed = dict(model.tensors)
    for module in (f"{stem}.gate", f"{stem}.shared_expert_gate"):
        weight = packed[f"{module}.weight"]
        low, high = weight.aminmax(dim=1, keepdim=True)
        levels = ((weight - low) / (high - low) * 255).round().to(torch.uint8)
        parts = {"weight": levels.view(torch.uint32), "scales": (high - low) / 255, "biases": low}
        packed |= {f"{module}.{end}": tensor for end, tensor in parts.items()}
    settings = {"quantization": {"bits": 8, "group_size": 32}}
    assert model.against(packed, **settings) == ("equal",)
    packed[f"{stem}.shared_expert_gate.scales"] *= 2
    assert model.against(packed, **settings)[0] == "changed"


def test_llama_cpp_runs_its_own_activation(pair, diff, tmp_path):
    converted = to_gguf(pair("llama", hidden_act="gelu"), tmp_path / "b.gguf", "llama")
    assert_broken(diff(tmp_path / "a", converted), "was gelu and is silu", "llama.cpp")


def test_what_was_not_compared_is_no_pass(glu, pair, diff, tmp_path):
    model, empty = pair("llama"), tmp_path / "empty"
    empty.mkdir()
    (empty / "config.json").write_text(json.dumps(model.config))
    for other in (empty, weights.save(tmp_path / "bare", model.tensors)):
        for sides in ((tmp_path / "a", other), (other, tmp_path / "a")):
            verdict, finding = diff(*sides)
            assert (verdict, finding.partition(":")[0]) == ("unknown", "not-checked")
    for side in "ab":
        text = f"d_model: 64\nd_ff: ${{oc.env:{side}}}\nn_layers: 2\nactivation: swiglu\n"
        (tmp_path / f"{side}.yaml").write_text(text)
    outcome = glu("diff", tmp_path / "a.yaml", tmp_path / "b.yaml")
    assert (outcome.status, outcome.out.partition(":")[0]) == (1, "Unknown")
