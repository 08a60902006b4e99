"""A key about the FFN that a reader does not understand takes certainty away."""

import pytest

from glucli.configs.unread import is_about_ffn, misspelling_of
from tests.support.trainer_configs import doubts, first_block, read, remarks, units

SCRIPT = "python gpt.py --num-layers 4 --hidden-size 2048 --micro-batch-size 1 "
BRIDGE = """
model:
  _target_: megatron.bridge.models.gpt_provider.GPTModelProvider
  num_layers: 16
  hidden_size: 2048
  ffn_hidden_size: 8192
  gated_linear_unit: true
  add_bias_linear: false
  bias_activation_fusion: true
  activation_func: {_call_: false, _target_: torch.nn.functional.silu}
"""
NEOX = "num_layers: 2\nhidden_size: 64\nnum_attention_heads: 2\npipe_parallel_size: 1\n"
# Each ends where another key of the model's section may follow.
FILES = {
    "bridge": BRIDGE + "  ",
    "neox": NEOX,
    "nemo": "model:\n  mcore_gpt: true\n  num_layers: 2\n  hidden_size: 64\n"
    "  ffn_hidden_size: 256\n  ",
    "litgpt": "n_embd: 64\nn_layer: 2\nmlp_class_name: GptNeoxMLP\n",
    "olmo": "model:\n  d_model: 64\n  block_type: sequential\n  mlp_ratio: 8\n  ",
    "foundry": "model:\n  name: mpt_causal_lm\n  d_model: 64\n  ",
    "nanotron": "is_llama_config: true\nhidden_size: 64\n",
    "maxtext": "base_emb_dim: 64\nbase_mlp_dim: 256\n",
    "lingua": "optim: {}\ndistributed: {}\nmodel:\n  dim: 64\n  n_heads: 2\n  ",
    "megatron": "language_model:\n  hidden_size: 64\n  num_layers: 2\n  activation_func: gelu\n  ",
}


@pytest.mark.parametrize("trainer", FILES)
@pytest.mark.parametrize(
    ("line", "certain"),
    [
        ("lr: 0.1", True),
        ("ffn_dropout: 0.1", True),
        ("moe_aux_loss_coeff: 0.01", True),
        ("mlp_stacking: null", True),
        ("mlp_stacking: 2", False),
        ("sandwichFFN: true", False),
        ("n_tiny_experts: 64", False),
        ("vision_tower: {depth: 2}", False),
        ("n_refiner_layers: 2", False),
        ("use_gate: false", False),
        ("architectures: [AcmeNet]", False),
        ("class_path: acme.Model", False),
    ],
)
def test_every_trainer_doubts_what_it_does_not_understand(trainer, line, certain):
    reading = read(FILES[trainer] + line)
    assert reading.origin != "in-house"
    assert reading.certain is certain, doubts(reading)


@pytest.mark.parametrize(
    ("flags", "guessed"),
    [
        ("--swiglu --geglu", {"gated", "activation", "d_ff", "biases"}),
        ("--disable-bias-linear-fc", {"biases"}),
        ("--spec acme.layers get_spec", {"gated", "activation", "d_ff", "biases"}),
        ("--num-experts 8 --hybrid-layer-pattern M-M-", {"gated", "activation", "d_ff", "biases"}),
        ("--openai-gelu --disable-bias-linear", {"activation"}),
        ("--quick-geglu --glu-linear-offset 1", set()),
        ("--vision-model-type clip", set()),
    ],
)
def test_a_doubt_marks_the_facts_that_it_is_about(flags, guessed):
    reading = read(SCRIPT + flags, "run.sh")
    facts = ("gated", "activation", "d_ff", "biases")
    assert not reading.certain
    assert set(filter(first_block(reading).guesses, facts)) == guessed


def test_flags_that_change_no_unit_leave_a_script_certain():
    flags = "--swiglu --moe-router-topk 2 --moe-grouped-gemm --recompute-activations --add-qkv-bias"
    assert read(SCRIPT + flags, "run.sh").certain


def test_any_key_in_a_section_for_experts_is_about_the_ffn():
    text = '{"dim": 64, "n_layers": 2, "n_heads": 2, "moe": {"num_experts": 8, "every": 2}}'
    assert "every" in doubts(read(text, "params.json"))


def test_gpt_oss_in_megatron():
    flags = "--quick-geglu --glu-linear-offset 1.0 --activation-func-clamp-value 7.0"
    reading = read(SCRIPT + flags, "run.sh")
    assert (reading.certain, first_block(reading).unit.activation) == (True, "clamped_swiglu")


def test_a_repeated_prediction_layer_is_stored_once():
    reading = read(SCRIPT + "--mtp-num-layers 3 --mtp-use-repeated-layer", "run.sh")
    assert reading.model.stacks[1].blocks[0].count == 1


def test_groups_count_only_when_some_are_chosen():
    reading = read(SCRIPT + "--num-experts 8 --moe-router-num-groups 3", "run.sh")
    assert (reading.certain, first_block(reading).routing.groups) == (True, 1)


def test_whole_experts_are_a_target():
    assert read(SCRIPT + "--expert-tensor-parallel-size 1", "run.sh").target.expert_tp == 1


def test_deepspeed_splits_experts_only_when_told_to():
    moe = SCRIPT + "--num-experts 8 --topk 1 "
    assert read(moe, "run.sh").target.expert_tp == 1
    assert read(moe + "--enable-expert-tensor-parallelism", "run.sh").target.expert_tp is None


def test_null_depths_make_no_towers():
    text = "d_model: 64\nd_ff: 256\nnum_layers: 3\nencoder_num_layers: null\ndecoder_layers: null"
    assert [count for *_, count in units(read(text))] == [3]


def test_megatron_bridge():
    reading = read(BRIDGE)
    assert (units(reading), reading.model.params) == ([("swiglu", 2048, 8192, 16)], 805_306_368)
    assert not read(BRIDGE.replace("GPTModelProvider", "Gemma3VLModelProvider")).certain
    assert not read(BRIDGE.replace("functional.silu", "functional.mine")).certain


def test_a_misspelt_key_is_reported_with_the_right_one():
    reading = read(NEOX + "intermediate_szie: 512")
    assert remarks(reading) == [("ignored-key", None)]
    assert (reading.certain, reading.problems[0].instead) == (False, {"intermediate_size": 512})


@pytest.mark.parametrize("key", ["d_modle", "dmodel", "D-Model", "d_modell", "d_mobel"])
def test_one_slip_is_a_misspelling(key):
    assert misspelling_of(key, frozenset({"d_model", "n_layers"})) == "d_model"


def test_two_slips_are_another_key():
    assert misspelling_of("encoder_layers", frozenset({"decoder_layers"})) is None


@pytest.mark.parametrize("key", ["diff", "offset", "factor", "exact", "attention_bias", "effort"])
def test_a_word_inside_another_says_nothing(key):
    assert not is_about_ffn(key)


def test_a_diffusers_config_is_named_and_not_sized():
    text = '{"_class_name": "Z", "_diffusers_version": "1", "dim": 8, "n_layers": 3, "n_heads": 2}'
    reading = read(text, "config.json")
    assert (reading.origin, reading.model) == ("diffusers", None)
    assert "--build" in reading.doubts[0].how_to_know


def test_a_type_newer_than_the_tables_is_named():
    sizes = '"hidden_size": 64, "intermediate_size": 256'
    reading = read(f'{{"model_type": "llama9", "transformers_version": "9", {sizes}}}', "c.json")
    assert "not in glu's tables" in doubts(reading)
    assert "--build" in reading.doubts[0].how_to_know


@pytest.mark.parametrize(
    ("keys", "guessed"),
    [
        ("d_ff: 2048", False),
        ("d_ff: 2048\nffn_rescale: 0.5", True),
        ("mlp_ratio: 4\nactivation: gelu", False),
        ("mlp_ratio: 4\nactivation: swiglu", True),
        ("multiple_of: 256\nn_layers: 2\nn_heads: 2", True),
    ],
)
def test_an_in_house_width_is_firm_only_as_written(keys, guessed):
    assert first_block(read(f"d_model: 512\n{keys}")).guesses("d_ff") is guessed


@pytest.mark.parametrize(
    "tower", ["vision_config: {size: L}", "mm_vision_tower: clip", "prior: {layers: 2, heads: 2}"]
)
def test_an_inferred_figure_names_the_tower_that_it_leaves_out(tower):
    assert f"{tower.partition(':')[0]} describes" in doubts(read(f"dim: 8\nd_ff: 32\n{tower}"))


def test_a_known_type_inside_an_unknown_one_is_read_by_its_family():
    inner = "{model_type: qwen, hidden_size: 2048, intermediate_size: 11008, num_hidden_layers: 24}"
    reading = read(f"model_type: my_vlm\nllm_config: {inner}")
    assert (units(reading), reading.certain) == ([("swiglu", 2048, 5504, 24)], False)


@pytest.mark.parametrize("count", [20, 70, 1000])
def test_every_model_of_a_list_is_read(count):
    rows = (f"- {{d_model: 64, d_ff: {256 + n}, n_layers: 2}}\n" for n in range(count))
    assert len(read("models:\n" + "".join(rows)).model.stacks) == count


def test_a_model_under_two_keys_counts_once_but_an_equal_decoder_counts():
    sizes = "{d_model: 64, d_ff: 256, n_layers: 2}"
    assert len(read(f"model: &m {sizes}\neval: {{model: *m}}").model.stacks) == 1
    assert len(read(f"encoder: &m {sizes}\ndecoder: *m").model.stacks) == 2


@pytest.mark.parametrize(("ratio", "d_ff"), [("8/3", 2048), ("8 / 3", 2048), ("8/0", None)])
def test_a_ratio_may_be_a_fraction(ratio, d_ff):
    assert first_block(read(f'd_model: 768\nmlp_ratio: "{ratio}"')).unit.d_ff == d_ff
