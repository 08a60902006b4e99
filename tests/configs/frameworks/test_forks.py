"""What forks and look-alikes of a trainer write is no mistake, and no ground for certainty."""

import json

import pytest

import glucli
from tests.support.trainer_configs import doubts, first_block, read, remarks, units

SCRIPT = "python gpt.py --num-layers 4 --hidden-size 2048 --micro-batch-size 1 "


@pytest.mark.parametrize(("frequency", "layers"), [(-1, (0, 1, 2, 3)), (-2, (0, 2))])
def test_megatron_takes_a_negative_frequency_for_its_size(frequency, layers):
    reading = read(f"{SCRIPT} --num-experts 8 --moe-layer-freq {frequency}", "a.sh")
    assert [b.layers for _, b in reading.model.blocks() if b.role == "routed"] == [layers]
    assert not remarks(reading)


def test_a_frequency_of_zero_divides_by_zero():
    reading = read(f"{SCRIPT} --num-experts 8 --moe-layer-freq 0", "a.sh")
    assert remarks(reading) == [("invalid-value", None)]


@pytest.mark.parametrize(
    ("balancing", "renormalised"),
    [("aux_loss", True), ("none", True), ("softmax_topk", None), ("sinkhorn", None)],
)
def test_a_forks_own_router_is_unknown(balancing, renormalised):
    flags = f"--num-experts 8 --moe-router-topk 1 --moe-router-load-balancing-type {balancing}"
    assert first_block(read(SCRIPT + flags, "a.sh")).routing.renormalised is renormalised


def test_a_flag_cut_short_is_a_doubt_and_a_misspelt_one_a_warning():
    short = read(SCRIPT + "--ffn-hidden-siz 512", "a.sh")
    assert not remarks(short)
    assert "short for --ffn-hidden-size" in doubts(short)
    assert remarks(read(SCRIPT + "--ffn-hiden-size 512", "a.sh")) == [("ignored-key", None)]


def test_layers_that_do_nothing_take_certainty_away():
    assert read(SCRIPT, "a.sh").certain
    assert not read(SCRIPT + "--noop-layers 2,3", "a.sh").certain


@pytest.mark.parametrize(("ranks", "rules"), [(1, []), (8, ["tp-indivisible"])])
def test_one_models_ranks_are_not_anothers(tmp_path, ranks, rules):
    sizes = {"num_layers": 2, "hidden_size": 1536, "ffn_hidden_size": 8192}
    runs = {
        name: sizes | {"num_attention_heads": heads, "tensor_model_parallel_size": tp}
        for name, heads, tp in (("large", 32, 8), ("small", 12, ranks))
    }
    (file := tmp_path / "runs.json").write_text(json.dumps(runs))
    assert [finding.rule for finding in glucli.lint(str(file)).findings] == rules


def test_only_llm_foundrys_own_names_make_a_file_its_preset():
    text = "model:\n  name: {}\n  pretrained_model_name_or_path: /models/mine\n".format
    assert read(text("hf_causal_lm")).origin == "llm-foundry"
    assert read(text("flux")) is None


@pytest.mark.parametrize(
    ("others", "origin", "d_ff"),
    [
        ("num_layers: 24", "in-house", 2816),
        ("num_hidden_layers: 24\nswiglu: true", "in-house", 2816),
        ("num_hidden_layers: 24", "transformers", 1408),
    ],
)
def test_a_type_beside_a_trainers_keys_is_only_a_label(others, origin, d_ff):
    reading = read(f"model_type: qwen\nhidden_size: 1024\nffn_hidden_size: 2816\n{others}")
    assert (reading.origin, units(reading)[0][2]) == (origin, d_ff)


NEOX = "num_layers: {}\nhidden_size: {}\nnum_attention_heads: 1\npipe_parallel_size: 1\n".format


@pytest.mark.parametrize(
    ("word", "rules"), [("short_hyena", []), ("doublegate_llama", []), ("Lama", ["invalid-value"])]
)
def test_a_forks_own_layer_is_unknown_and_a_misspelt_one_an_error(word, rules):
    reading = read(f"{NEOX(2, 64)}mlp_type: {word}")
    assert [problem.rule for problem in reading.problems] == rules
    assert first_block(reading).unit.d_ff is None


def test_sizes_that_only_stand_in_are_no_model():
    reading = read(NEOX(0, 1))
    assert (reading.model, remarks(reading)) == (None, [])


def test_an_empty_parent_sets_nothing_but_an_empty_config_is_broken(tmp_path):
    (empty := tmp_path / "envs.yaml").touch()
    (file := tmp_path / "run.yaml").write_text("defaults: [envs]\nd_model: 64\nd_ff: 256\n")
    report = glucli.lint(str(file))
    assert (len(report.checked), list(report.findings)) == (1, [])
    assert "empty" in glucli.lint(str(empty)).errors[0].message


@pytest.mark.parametrize(
    ("key", "counts"),
    [("mlp_blocks", [(2048, 2), (1024, 1)]), ("models", [(2048, 3), (1024, 3), (2048, 3)])],
)
def test_a_list_with_an_entry_for_each_layer_is_one_tower(key, counts):
    entries = [{"activation": "swiglu", "intermediate_size": f} for f in (2048, 1024, 2048)]
    reading = read(json.dumps({"hidden_size": 512, "num_layers": 3, key: entries}), "a.json")
    assert [unit[2:] for unit in units(reading)] == counts


@pytest.mark.parametrize(("block", "d_ff"), [("moe", None), ("sequential", 1024)])
def test_a_forks_own_block_has_no_width_to_warn_of(block, d_ff):
    reading = read(f"model:\n  d_model: 2048\n  mlp_ratio: 1\n  block_type: {block}")
    assert first_block(reading).unit.d_ff == d_ff
    assert bool(remarks(reading)) == bool(d_ff)


@pytest.mark.parametrize(("heads", "d_model"), [(999, None), (9, 999)])
def test_one_number_for_every_size_is_a_placeholder(heads, d_model):
    reading = read(f"num_layers: 999\nhidden_size: 999\nnum_attention_heads: {heads}")
    assert first_block(reading).unit.d_model == d_model
