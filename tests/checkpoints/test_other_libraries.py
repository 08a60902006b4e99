"""The layouts of libraries other than transformers, with no config."""

# The table reads best with one case a line.
# ruff: noqa: E501

import numpy as np
import pytest
from safetensors.numpy import save_file

from glucli.api.subjects import open_subject
from tests.support.headers import D, F, gated, in_layers, read, units

ROUTER = {"moe.router.gate.weight": (4, D)}
UNET = {"proj_in.weight": (D, D, 1, 1), "proj_out.weight": (D, D, 1, 1), "transformer_blocks.0.ff.net.0.proj.weight": (2 * F, D), "transformer_blocks.0.ff.net.2.weight": (D, F)}  # fmt: skip


@pytest.mark.parametrize(
    ("layer", "is_gated", "count"),
    [
        pytest.param({"feed_forward.w13.weight": (2, F, D), "feed_forward.w2.weight": (D, F)}, True, 1, id="torchtitan"),
        pytest.param(ROUTER | {"moe.routed_experts.w13.weight": (4, 2, F, D), "moe.routed_experts.w2.weight": (4, D, F)}, True, 4, id="torchtitan's experts"),
        pytest.param(ROUTER | {"moe.experts.w1_EFD": (4, F, D), "moe.experts.w3_EFD": (4, F, D), "moe.experts.w2_EDF": (4, D, F)}, True, 4, id="torchtitan's letters"),
        pytest.param(ROUTER | {"moe.experts.mlp.w1": (4 * F, D), "moe.experts.mlp.w2": (4 * F, D)}, False, 4, id="megablocks"),
        pytest.param({"1.ff.0.0.weight": (F, D), "1.ff.2.weight": (D, F)}, False, 1, id="x-transformers"),
        pytest.param({"1.ff.0.proj.weight": (2 * F, D), "1.ff.2.weight": (D, F)}, True, 1, id="x-transformers, gated"),
        pytest.param({f"attentions.0.{name}": shape for name, shape in UNET.items()}, True, 1, id="unet"),
        pytest.param(ROUTER | {name.replace("weight", f"{n}.weight"): shape for n in range(4) for name, shape in gated(under="moe.experts").items()}, True, 4, id="numbers last"),
    ],
)  # fmt: skip
def test_a_layout_is_read_without_doubt_or_fault(tmp_path, layer, is_gated, count):
    reading = read(tmp_path, in_layers(layer))
    assert (units(reading), reading.problems) == ([(is_gated, D, F, 2 * count)], ())
    assert reading.certain


def test_torchvision_joins_a_layers_number_to_its_name(tmp_path):
    shapes = {"mlp.0.weight": (F, D), "mlp.3.weight": (D, F)}
    tensors = {f"layers.encoder_layer_{n}.{name}": s for n in (0, 1) for name, s in shapes.items()}
    assert units(read(tmp_path, tensors)) == [(False, D, F, 2)]


def test_flux_shares_down_with_the_attention(tmp_path, glu):
    rng = np.random.default_rng(0)
    up, down = rng.normal(size=(F, D)).astype("f"), rng.normal(size=(D, D + F)).astype("f")
    for name, matrix in {"sound": down, "zero": down * (np.arange(D + F) < D)}.items():
        save_file({"blocks.0.proj_mlp.weight": up, "blocks.0.proj_out.weight": matrix}, tmp_path / f"{name}.safetensors")  # fmt: skip
        assert ("zero-weights" in glu("audit", tmp_path / f"{name}.safetensors", "--deep").out) == (name == "zero")  # fmt: skip
    reading = open_subject(tmp_path / "sound.safetensors").stored
    assert (units(reading), reading.model.stored_bytes) == ([(False, D, F, 1)], 8 * D * F)


def test_torchtitans_first_slab_is_the_gate(tmp_path, glu):
    gate, up, down = np.random.default_rng(0).normal(size=(3, F, D)).astype("f")
    apart = {"w1": gate, "w3": up, "w2": down.T.copy()}
    for name, ffn in {"apart": apart, "joined": {"w13": np.stack([gate, up]), "w2": apart["w2"]}}.items():  # fmt: skip
        save_file({f"layers.0.feed_forward.{k}.weight": v for k, v in ffn.items()}, tmp_path / f"{name}.safetensors")  # fmt: skip
    assert "weights agree" in glu("diff", tmp_path / "apart.safetensors", tmp_path / "joined.safetensors").out  # fmt: skip


def test_figures_that_leave_out_a_tower_say_so(tmp_path):
    unread = in_layers({"a.weight": (F, D), "b.weight": (D, F + D)}, prefix="single_blocks")
    reading = read(tmp_path, in_layers(gated()) | unread)
    assert not reading.certain
    assert any("leave out layers 0-1 of single_blocks" in doubt.what for doubt in reading.doubts)
