"""Tensor-parallel slices add up, and a missing last one never reads as a narrower model."""

import json
from argparse import Namespace

import pytest
import torch
from safetensors.torch import save_file

import glucli
from glucli.errors import InputError
from glucli.sources.resolve import open_source
from tests.support.checkpoints import write_safetensors
from tests.support.headers import config, gated, in_layers

D, F, V = 64, 192, 100


def meta(ranks, *, llama=3, inner=D):
    """Llama 2 cuts its embedding along D, and Llama 3 along the vocabulary."""
    table = (V // ranks, D) if llama == 3 else (V, D // ranks)
    layer = {"attention.wo": (D, inner // ranks), "ffn_norm": (D,)}
    layer |= {f"feed_forward.{name}": (F // ranks, D) for name in ("w1", "w3")}
    layer |= {"feed_forward.w2": (D, F // ranks)}
    shapes = {f"layers.0.{name}": shape for name, shape in layer.items()}
    shapes["tok_embeddings"] = table
    return {f"{name}.weight": torch.zeros(shape) for name, shape in shapes.items()}


def megatron(ranks):
    layer = {"self_attention.linear_proj": (D, D // ranks)}
    layer |= {"mlp.linear_fc1": (2 * F // ranks, D), "mlp.linear_fc2": (D, F // ranks)}
    return {f"decoder.layers.0.{name}.weight": torch.zeros(s) for name, s in layer.items()}


def save(folder, saved, count, name="consolidated.{:02}.pth"):
    for rank in range(count):
        path = folder / name.format(rank)
        path.parent.mkdir(exist_ok=True)
        torch.save(saved, path)
    return folder


def audited(folder):
    (report,) = glucli.audit(folder).models
    return report, [f.severity for f in report.findings if f.rule == "missing-tensor"]


@pytest.mark.parametrize("llama", [2, 3])
@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_all_the_slices_add_up(tmp_path, ranks, llama):
    report, missing = audited(save(tmp_path, meta(ranks, llama=llama), ranks))
    assert (report.certain, missing, report.blocks[0].d_ff) == (True, [], F)
    assert (report.total.params, report.ffn.bytes) == (3 * D * F + D * D + D + V * D, 12 * D * F)


@pytest.mark.parametrize("found", [1, 2, 3])
@pytest.mark.parametrize(
    ("tensors", "severity"),
    [(meta(4, llama=2), "error"), (meta(4), "warning"), (megatron(4), "warning")],
)
def test_the_tensors_show_that_the_last_slice_is_missing(tmp_path, tensors, severity, found):
    report, missing = audited(save(tmp_path, tensors, found))
    assert (report.certain, missing, report.total.params) == (False, [severity], None)


def test_slices_that_nothing_counts_are_not_certain_without_a_config(tmp_path):
    report, missing = audited(save(tmp_path, meta(2, inner=96), 2))
    assert (report.certain, missing) == (False, [])
    sizes = {"dim": D, "n_layers": 1, "n_heads": 4, "multiple_of": 64, "norm_eps": 1e-5}
    (tmp_path / "params.json").write_text(json.dumps(sizes | {"vocab_size": V}))
    assert audited(tmp_path)[0].certain


@pytest.mark.parametrize(
    ("name", "record"),
    [
        ("mp_rank_{:02}/model_optim_rng.pt", {"args": Namespace(tensor_model_parallel_size=2)}),
        ("mp_rank_{:02}_model_states.pt", {"mp_world_size": 2}),
    ],
)
def test_a_trainers_own_record_counts_its_slices(tmp_path, name, record):
    saved = record | {"model": megatron(2)}
    with pytest.raises(InputError, match="saved as 2 tensor-parallel slices, and only 1 found"):
        open_source(save(tmp_path, saved, 1, name))
    assert audited(save(tmp_path, saved, 2, name))[0].certain

    assert audited(save(tmp_path / "renamed", saved, 1, "model.pt"))[1] == ["warning"]
    merged = record | {"model": megatron(1)}
    assert audited(save(tmp_path / "merged", merged, 1, "model.pt"))[0].certain


def test_a_record_of_absurdly_many_slices_gets_a_message(tmp_path):
    saved = {"mp_world_size": 1 << 20_000, "model": megatron(1)}
    with pytest.raises(InputError, match="and only 1 found"):
        open_source(save(tmp_path, saved, 1, "mp_rank_{:02}_model_states.pt"))


def test_deepseeks_names_count_its_slices(tmp_path):
    save_file(meta(2), tmp_path / "model0-mp2.safetensors")
    with pytest.raises(InputError, match=r"missing: model1-mp2\.safetensors"):
        open_source(tmp_path)


@pytest.mark.parametrize("name", ["weights.{:02}.safetensors", "model-{:05}-of-00002.safetensors"])
def test_shards_that_nothing_counts_may_lack_the_last_layers(tmp_path, name):
    for shard in range(2):
        write_safetensors(tmp_path / name.format(shard), in_layers(gated(), [shard]))
    report, _ = audited(tmp_path)
    assert (report.certain, report.total.params) == (False, None)
    (tmp_path / "config.json").write_text(json.dumps(config()))
    assert audited(tmp_path)[0].certain
