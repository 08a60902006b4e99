import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import glucli
from glucli.errors import UsageError
from glucli.ffn.schemes import SCHEMES
from tests.support.referee import referee


def test_llama_7b(glu):
    report = glu("size", "--d", 4096, "--format", "json").json
    assert (report["variant"], report["d_ff"], report["params"]) == ("swiglu", 11008, 135_266_304)
    assert (report["baseline"]["d_ff"], report["baseline"]["params"]) == (16384, 134_217_728)
    assert report["gated_at_4d"]["params"] == 201_326_592


def test_the_screen_shows_how_the_width_follows(glu):
    screen = glu("size", "--d", 4096).out
    assert all(part in screen for part in ("11008", "3df = 8d²", "10922.67", "+0.78%", "+50%"))
    assert max(map(len, screen.splitlines())) <= 80


@pytest.mark.parametrize(
    ("framework", "d_ff"),
    [("megatron", 10880), ("dinov2", 10928), ("timm", 10922), ("palm", 16384), ("Lingua", 11008)],
)
def test_each_framework_rounds_its_own_way(framework, d_ff):
    assert glucli.size(4096, framework=framework).d_ff == d_ff


def test_mixtral():
    size = glucli.size(4096, d_ff=14336, layers=32, experts=8, top_k=2)
    assert (size.params, size.chosen.active_params) == (45_097_156_608, 11_274_289_152)


def test_gpt2_with_biases():
    assert glucli.size(768, variant="GELU", bias=True, layers=12).params == 56_669_184


@pytest.mark.parametrize(("dtype", "each"), [("bf16", 16), ("float32", 16), ("fp8", 15)])
def test_adamw_training_takes_the_usual_bytes_a_parameter(dtype, each):
    size = glucli.size(4096, dtype=dtype)
    training = size.chosen.training
    assert training.total - training.activations == each * size.params


def test_eager_swiglu_saves_a_third_more_hidden_values_than_gelu():
    size = glucli.size(3072, tokens=1, dtype="fp32")
    hidden = [option.training.activations / 4 - 3072 for option in (size.chosen, size.baseline)]
    assert hidden == [32768, 24576]


def test_the_decoding_floor_reads_only_the_active_experts():
    size = glucli.size(4096, d_ff=14336, layers=32, experts=8, top_k=2, device="H100")
    assert size.chosen.decode_seconds == pytest.approx(22_548_578_304 / 3350e9)


def test_the_inverse_names_the_rule_and_the_models():
    size = glucli.size(4096, d_ff=14336)
    assert size.parity == 0.3125
    assert any("1.3" in rule and "1024" in rule for rule in size.derivation)
    assert {"Llama 3 8B", "Mistral 7B"} <= set(size.released)


def test_a_small_width_drifts_and_gets_closer_offers():
    size = glucli.size(128)
    assert (size.d_ff, size.recommended) == (512, 352)
    assert "4d" in size.cautions[0]
    assert all(abs(other.parity) < 0.13 for other in size.alternatives)
    assert '  "intermediate_size": 352,' in size.config_lines


def test_a_target_moves_the_width_to_the_nearest_that_works():
    size = glucli.size(5120, tp=8, quant="gptq")
    assert (size.d_ff, [other.d_ff for other in size.alternatives]) == (13312, [14336])
    assert glucli.size(4096, tp=2, quant="gptq").d_ff == 11008


def test_a_list_of_targets_must_all_hold():
    size = glucli.size(4096, tp=[2, 3], quant="gptq")
    assert size.d_ff % (6 * 128) == 0
    assert (size.target.tp, size.parallelism.tp) == (2, 2)


def test_the_engine_decides_whether_experts_are_cut():
    flags = {"d_ff": 768, "experts": 64, "tp": 8, "ep": 8, "quant": "nvfp4"}
    assert not glucli.size(2048, **flags | {"d_ff": 704}).cautions
    assert glucli.size(2048, engine="megatron", **flags | {"d_ff": 704}).cautions


def test_the_experts_that_run_add_up_to_parity():
    size = glucli.size(3072, layers=10, experts=128, top_k=7, shared_experts=1, dense_layers=2)
    assert (size.d_ff, size.parity, size.equal_compute.d_ff) == (1024, 0, 8192)
    assert size.params == 3 * 3072 * (8 * 129 * 1024 + 2 * 8192)
    assert size.chosen.flops == size.equal_compute.flops == size.baseline.flops


def test_a_mixtures_lines_build_it():
    size = glucli.size(256, layers=4, experts=16, top_k=3, shared_experts=2, dense_layers=1)
    host = {"model_type": "glm4_moe", "architectures": ["Glm4MoeForCausalLM"]}
    built = referee(host | {"num_attention_heads": 8} | json.loads("".join(size.config_lines)))
    assert (built.params, built.active_params) == (size.params, size.chosen.active_params)


@pytest.mark.parametrize("framework", [None, "megatron", "llama", "olmo", "litgpt"])
def test_the_lines_hold_nothing_that_was_not_given(framework):
    lines = "".join(glucli.size(4096, framework=framework).config_lines)
    assert "layer" not in lines
    assert "model_type" not in lines
    assert "layer" in "".join(glucli.size(4096, framework=framework, layers=1).config_lines)


@pytest.mark.parametrize(
    ("flags", "bits"),
    [
        ({"quant": "gptq"}, 4 + 20 / 128),
        ({"quant": "gptq", "group_size": 32}, 4 + 20 / 32),
        ({"quant": "q4_k_m", "layers": 8}, 4.5 + (6.5625 - 4.5) / 6),  # Half the downs are Q6_K.
        ({"quant": "q8_0"}, 8.5),
        ({"quant": "q6_k", "d_ff": 11040}, (2 * 6.5625 + 8.5) / 3),  # Down falls back to Q8_0.
    ],
)
def test_quant_sets_the_bytes_and_the_floor(flags, bits):
    chosen = glucli.size(4096, bandwidth=1, **flags).chosen
    assert chosen.bytes == pytest.approx(chosen.params * bits / 8)
    assert chosen.decode_seconds == pytest.approx(chosen.bytes / 1e9)


def test_the_target_can_come_from_settings(tmp_path, monkeypatch):
    (tmp_path / "glu.toml").write_text('tp = 8\nquant = "gptq"\n')
    monkeypatch.chdir(tmp_path)
    assert (glucli.size(5120).d_ff, glucli.size(5120, isolated=True).d_ff) == (13312, 13824)


@given(
    d=st.integers(1, 200).map(lambda n: 64 * n) | st.integers(8, 5000),
    variant=st.sampled_from(["swiglu", "gelu"]),
    tp=st.none() | st.integers(1, 16),
    quant=st.none() | st.sampled_from(list(SCHEMES)),
    experts=st.sampled_from([None, 8]),
    multiple_of=st.sampled_from([None, 1, 24, 1024]),
)
def test_whatever_size_proposes_passes_lint(
    tmp_path_factory, d, variant, tp, quant, experts, multiple_of
):
    target = {"tp": tp, "quant": quant}
    try:
        size = glucli.size(d, variant=variant, experts=experts, multiple_of=multiple_of, **target)
    except UsageError as error:
        assert "d_model" in str(error)  # noqa: PT017
        return
    proposed = {size.recommended, *(other.d_ff for other in size.alternatives)}
    folder = tmp_path_factory.mktemp("proposed")
    for d_ff in proposed | ({size.d_ff} if tp or quant else set()):
        config = {"d_model": d, "d_ff": d_ff, "activation": variant}
        config |= {"num_experts": experts, "top_k": 2} if experts else {}
        (folder / f"{d_ff}.json").write_text(json.dumps(config))
    result = glucli.lint(folder, **target)
    assert len(result.checked) >= len(proposed)
    assert [finding for finding in result.findings if finding.severity != "note"] == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--d 0", "--d must be at least 1"),
        ("--d 4096 --layers 1000000000", "--layers must be at most"),
        ("--d 4096 --variant swigl", "did you mean swiglu?"),
        ("--d 4096 --experts 4 --top-k 5", "--top-k must be at most 4"),
        ("--d 4096 --top-k 2", "needs --experts"),
        ("--d 4096 --experts 60 --ep 8", "does not divide 60"),
        ("--d 4096 --bandwidth nan", "--bandwidth"),
        ("", "give --d 4096, or a config"),
        ("--d 4096 --total 7B", "need a config"),
        ("--d 4096 --shared-experts 1", "needs --experts"),
        ("--d 4096 --experts 8 --dense-layers 1", "needs --layers"),
        ("--d 4096 --experts 8 --layers 2 --dense-layers 2", "--dense-layers must be at most 1"),
        ("--d 4096 --d-ff 64 --multiple-of 8", "no width to round"),
        ("--d 4096 --zero 3", "needs --gpus"),
        ("--d 4096 --gpus 8 --zero 4", "--zero must be at most 3"),
        ("--d 4096 --layers 8 --gpus 12 --tp 4 --pp 2", "a multiple of 8 for tp 4, pp 2"),
        ("--d 4096 --pp 2", "more stages than"),
        ("--d 4096 --kernel fast", "unknown kernel"),
        ("--d 4096 --match relu3", "did you mean relu"),
        ("--d 4096 --quant gptq --group-size 256", "groups of 256"),
        ("4096", "write --d 4096"),
        ("--d 576 --quant gptq", "use --d 512 or 640"),
    ],
)
def test_bad_arguments_get_one_line(glu, arguments, cause):
    outcome = glu("size", *arguments.split())
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert cause in outcome.err


def test_a_group_size_with_no_quantization_is_refused():
    with pytest.raises(UsageError, match="needs a quantization with groups"):
        glucli.size(4096, group_size=48)
