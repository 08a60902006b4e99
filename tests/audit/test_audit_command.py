import json
from pathlib import Path

import pytest

import glucli
from tests.support import weights
from tests.support.checkpoints import write_safetensors

SAMPLES = Path(__file__).parents[2] / "sample_configs"
LLAMA, NAIVE = SAMPLES / "swiglu-llama.json", SAMPLES / "naive-4d.yaml"


def test_llama_2_7b_from_its_config(glu):
    (model,) = glu("audit", LLAMA, "--format", "json").json["models"]
    assert (model["certain"], model["total"]["params"]) == (True, 6_738_415_616)
    assert (model["ffn"]["params"], model["ffn"]["bytes"]) == (4_328_521_728, 8_657_043_456)
    assert [(block["variant"], block["count"]) for block in model["blocks"]] == [("swiglu", 32)]


def test_mixtrals_active_parameters(tmp_path):
    config = {"model_type": "mixtral", "architectures": ["MixtralForCausalLM"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    total = glucli.audit(tmp_path).models[0].total
    assert (total.params, total.active_params) == (46_702_792_704, 12_879_925_248)


def test_an_inferred_figure_is_never_shown_as_exact(glu):
    assert "~6,442,450,944" in glu("audit", NAIVE).out
    assert "~" not in glu("audit", LLAMA).out


def test_an_unknown_total_says_where_to_find_it(glu):
    (row,) = (row for row in glu("audit", NAIVE).out.splitlines() if "Total param" in row)
    assert row.split()[2:] == ["unknown", "the", "checkpoint", "would", "tell"]


def test_an_unreadable_source_keeps_its_place_and_exits_with_2(glu, tmp_path):
    (page := tmp_path / "config.json").write_text("<!DOCTYPE html><title>403</title>")
    outcome = glu("audit", page, LLAMA, "--format", "json")
    assert [bool(model["error"]) for model in outcome.json["models"]] == [True, False]
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert "HTML" in outcome.err


def test_several_sources_make_one_table(glu):
    rows = glu("audit", LLAMA, SAMPLES / "gelu-classic.json").out.splitlines()[2:]
    assert [row.split()[:2] for row in rows] == [
        ["swiglu-llama.json", "SwiGLU"],
        ["gelu-classic.json", "GELU"],
    ]


@pytest.mark.parametrize(("flags", "status"), [((), 1), (("--fail-on", "error"), 0)])
def test_a_warning_fails_unless_told_otherwise(glu, flags, status):
    assert glu("audit", NAIVE, *flags).status == status


def test_settings_apply_as_in_lint(glu, tmp_path):
    (config := tmp_path / "model.yaml").write_text(NAIVE.read_text())
    (tmp_path / "glu.toml").write_text('ignore = ["gated-width-not-reduced"]')
    assert (glu("audit", config).status, glu("audit", config, "--isolated").status) == (0, 1)


def test_the_layers_add_up_to_the_total():
    model = glucli.audit(SAMPLES / "moe.json", layers=True).models[0]
    assert [row.layer for row in model.layers[:4]] == [0, 0, 1, 1]
    assert sum(row.params for row in model.layers) == model.ffn.params == 3_623_878_656
    assert sum(row.bytes for row in model.layers) == model.ffn.bytes


def test_the_deployment_grid_gives_the_padding_that_qwen_72b_needed(tmp_path):
    config = {"model_type": "qwen2", "hidden_size": 8192, "intermediate_size": 29568}
    (tmp_path / "config.json").write_text(json.dumps(config))
    grid = {(cell.quant, cell.tp): cell for cell in glucli.audit(tmp_path).models[0].deployment}
    assert (grid["gptq", 1].status, grid[None, 8].status) == ("ok", "ok")
    assert (grid["gptq", 8].status, grid["gptq", 8].pad_to) == ("refused", {"29568": 29696})


@pytest.mark.parametrize("output_format", ["text", "markdown"])
def test_names_from_an_input_stay_text(glu, tmp_path, output_format):
    prefix = "[red]\x1b[2J\n::error ::<img>|"
    shapes = {"up_proj": (256, 64), "down_proj": (64, 256)}
    tensors = {f"{prefix}.layers.0.mlp.{name}.weight": shape for name, shape in shapes.items()}
    write_safetensors(path := tmp_path / "[red]::error <b>.safetensors", tensors)
    screen = glu("audit", path, "--layers", "--format", output_format).out
    assert "32,768" in screen
    assert "[red]" in screen.replace("\n", "")
    assert "\x1b" not in screen
    assert "::error" not in screen


def test_a_width_that_varies_by_layer_is_named_as_a_range(glu, tmp_path):
    config = {"model_type": "gemma3n_text", "num_hidden_layers": 3, "hidden_size": 512}
    config |= {"intermediate_size": [1280, 2048, 1536], "activation_sparsity_pattern": [0, 0, 0]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert glu("audit", tmp_path).out.startswith("GeGLU (tanh), 512 → 1280-2048, 3 layers")
    assert "512→1280-2048" in glu("audit", tmp_path, LLAMA).out


def test_markdown_holds_the_scan(glu, tmp_path):
    tensors = weights.dense()
    tensors[weights.name(2, "gate")] *= 10
    tensors[weights.name(0, "up")][7] = 0
    weights.save(tmp_path / "model", tensors)
    page = glu("audit", tmp_path / "model", "--deep", "--format", "markdown").out
    assert "786,432 values read" in page
    assert "- dead: 1 of 2,048 channels" in page
    (marked,) = (row for row in page.splitlines() if "outlying" in row)
    assert marked.startswith("| text | 2 | 0.50")


def test_a_checkpoints_unknown_total_says_how_to_find_out(glu, tmp_path):
    shapes = {"up_proj.weight": (256, 64), "down_proj.weight": (64, 256), "expert_bias": (4,)}
    tensors = {f"layers.0.mlp.{name}": shape for name, shape in shapes.items()}
    screen = glu("audit", write_safetensors(tmp_path / "model.safetensors", tensors)).out
    (total,) = (row for row in screen.splitlines() if "Total parameters" in row)
    assert "unknown" in total
    assert "the loaded model would tell" in total
