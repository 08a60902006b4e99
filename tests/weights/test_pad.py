"""Padded models, loaded and run by transformers."""

import json
import subprocess
import sys

import pytest
import torch
import transformers

import glucli
from glucli.weights import pad as streaming
from tests.support.checkpoints import write_checkpoint
from tests.support.headers import config, gated, in_layers
from tests.support.runnable import tiny_model

IDS = torch.arange(3, 40)[None]
FAMILIES = ["llama", "phi3", "gpt2", "qwen2_moe", "gpt_oss", "mixtral", "llama4_text", "bert", "t5"]


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_same_logits(model, folder):
    eager = {"attn_implementation": "eager", "experts_implementation": "eager"}
    padded, info = type(model).from_pretrained(folder, output_loading_info=True, **eager)
    assert not any(info.values()), info
    more = {"decoder_input_ids": IDS} if model.config.is_encoder_decoder else {}
    torch.testing.assert_close(
        padded(IDS, **more).logits, model(IDS, **more).logits, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("piece", [64, 2**20])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_a_padded_model_loads_and_gives_the_same_logits(tmp_path, monkeypatch, family, piece):
    monkeypatch.setattr(streaming, "_PIECE_BYTES", piece)
    monkeypatch.setattr(streaming, "_PORTION_BYTES", 16 * piece)
    model = tiny_model(family, **({"mlp_bias": True} if family == "llama" else {}))
    model.save_pretrained(source := tmp_path / "m", max_shard_size="40KB")
    before = files_in(source)
    result = glucli.pad(source, tmp_path / "out", quant="q4_k")
    (report,) = glucli.audit(tmp_path / "out").models
    assert (
        {block.d_ff for block in report.blocks} == {each.after for each in result.widened} == {256}
    )
    assert_same_logits(model, tmp_path / "out")
    assert files_in(source) == before
    index = json.loads((tmp_path / "out/model.safetensors.index.json").read_text())
    assert index["metadata"]["total_parameters"] == report.total.params


def test_shared_experts_follow_the_key_of_the_routed_ones(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "moe_intermediate_size": 24, "head_dim": 8}
    keys = {
        "n_routed_experts": 8,
        "n_shared_experts": 2,
        "num_experts_per_tok": 2,
        "vocab_size": 64,
    }
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4, "num_hidden_layers": 2}
    model = transformers.Glm4MoeForCausalLM(
        transformers.Glm4MoeConfig(**sizes | keys | heads)
    ).eval()
    model.save_pretrained(tmp_path / "m")
    result = glucli.pad(tmp_path / "m", tmp_path / "out", d_ff=32)
    assert [(w.role, w.before, w.after) for w in result.widened] == [
        ("routed", 24, 32),
        ("shared", 48, 64),
    ]
    assert_same_logits(model, tmp_path / "out")


@pytest.fixture
def ragged(tmp_path):
    tensors = in_layers(gated(1200, 512), range(8))
    tensors = {name: shape for name, shape in tensors.items() if "mlp" in name}
    keys = config(hidden_size=512, intermediate_size=1200, num_hidden_layers=8)
    folder = write_checkpoint(tmp_path / "m", tensors, keys)
    for name in ("tokenizer.json", "pytorch_model.bin"):
        (folder / name).write_text("{}")
    return folder


def test_the_screen_says_what_was_gained(glu, ragged):
    # Down was F16, and is now half Q4_K and half Q6_K: 25 bits a channel become 14.53 × 16 / 15.
    done = glu("pad", ragged, "-o", ragged.parent / "out", "--quant", "q4_k_m")
    assert (done.status, "1200       1280" in done.out, "(-38" in done.out) == (0, True, True)
    assert sorted(files_in(ragged.parent / "out")) == [
        "config.json",
        "model.safetensors",
        "tokenizer.json",
    ]


def test_what_padding_cannot_mend_still_fails(ragged):
    result = glucli.pad(ragged, ragged.parent / "out", tp=8)  # It has 4 heads.
    assert (result.failed, result.widened[0].after) == (True, 1216)


def test_nothing_is_written_where_nothing_is_needed(ragged):
    assert glucli.pad(ragged, ragged.parent / "out", tp=2).output is None
    assert list(ragged.parent.iterdir()) == [ragged]


@pytest.mark.parametrize("output", ["m", "m/padded", "."])
def test_no_existing_folder_is_touched(glu, ragged, output):
    before = files_in(ragged)
    assert glu("pad", ragged, "-o", ragged.parent / output, "--d-ff", 1280).status == 2
    assert files_in(ragged) == before


@pytest.mark.parametrize("stop", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_copy_that_stops_leaves_nothing(ragged, stop):
    def progress(task, done, total):
        if task == "Padding" and done > total / 2:
            raise stop

    with pytest.raises((glucli.GluError, KeyboardInterrupt)):
        glucli.pad(ragged, ragged.parent / "out", d_ff=1280, progress=progress)
    assert list(ragged.parent.iterdir()) == [ragged]


def test_a_terminated_command_leaves_nothing(ragged):
    code = (
        "import signal, glucli.api.pad, glucli.__main__; "
        "glucli.api.pad._verify = lambda *_: signal.raise_signal(signal.SIGTERM); "
        "glucli.__main__.main()"
    )
    line = [sys.executable, "-c", code, "pad", ragged, "-o", ragged.parent / "out", "--d-ff=1280"]
    assert subprocess.run(line, check=False).returncode == 143
    assert list(ragged.parent.iterdir()) == [ragged]


def test_a_copy_that_differs_is_not_kept(tmp_path, monkeypatch):
    tiny_model("phi3").save_pretrained(tmp_path / "m")
    pieces = streaming._pieces
    monkeypatch.setattr(
        streaming, "_pieces", lambda *a: [bytes(b"".join(pieces(*a))[::-1])] if a[2] else pieces(*a)
    )
    with pytest.raises(glucli.GluError, match="was not kept"):
        glucli.pad(tmp_path / "m", tmp_path / "out", d_ff=64)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "keys", "reason"),
    [
        ("BitNet", {"intermediate_size": 48, "num_key_value_heads": 4}, "a norm sits"),
        ("Bloom", {}, "no key that can state"),
    ],
)
def test_it_refuses_with_the_reason(tmp_path, name, keys, reason):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "vocab_size": 60}
    tokens = {"bos_token_id": 1, "eos_token_id": 2}
    settings = getattr(transformers, f"{name}Config")(**sizes | keys | tokens)
    transformers.AutoModelForCausalLM.from_config(settings).save_pretrained(tmp_path / "m")
    with pytest.raises(glucli.GluError, match=reason):
        glucli.pad(tmp_path / "m", tmp_path / "out", d_ff=256)


def test_only_what_is_gone_is_called_mended(tmp_path):
    tiny_model("llama").save_pretrained(tmp_path / "m")
    result = glucli.pad(tmp_path / "m", tmp_path / "out", quant="q4_k")
    assert [message.split()[0] for message in result.mended] == ["intermediate_size"]
    assert [
        finding.message.split()[0] for finding in result.findings if finding.severity != "note"
    ] == ["d_model"]


def test_side_modules_are_kept_and_training_state_is_not(ragged):
    torch.save({"weight": torch.ones(512, 64)}, ragged / "mm_projector.bin")
    torch.save({"weight": torch.ones(512, 1200)}, ragged / "ema.pt")
    (ragged / "optimizer.pt").write_text("{}")
    (ragged / "checkpoint-500").mkdir()
    (ragged / "parent").symlink_to("..")
    result = glucli.pad(ragged, out := ragged.parent / "out", d_ff=1280)
    assert result.left_out == ["checkpoint-500", "ema.pt", "optimizer.pt", "pytorch_model.bin"]
    assert ((out / "mm_projector.bin").is_file(), (out / "parent").is_symlink()) == (True, True)


def test_an_adapter_that_would_no_longer_fit_is_not_dropped(ragged):
    lora = {"base_model.model.model.layers.0.mlp.up_proj.lora_B.weight": torch.ones(1200, 8)}
    torch.save(lora, ragged / "adapter_model.bin")
    with pytest.raises(glucli.GluError, match="merge it first"):
        glucli.pad(ragged, ragged.parent / "out", d_ff=1280)
