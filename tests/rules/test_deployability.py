import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import glucli
from glucli.ffn.ggml import PRESETS
from tests.support.checkpoints import write_checkpoint
from tests.support.headers import gated, in_layers

FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
MEGATRON = """torchrun pretrain_gpt.py --num-layers 8 --hidden-size 2048 --swiglu \\
  --ffn-hidden-size 6144 --tensor-model-parallel-size 8"""
NEOX = {"num_layers": 2, "hidden_size": 1024, "num_attention_heads": 16, "pos_emb": "rotary"}
NEOX |= {"pipe_parallel_size": 0, "model_parallel_size": 4}


def llama(d_model=4096, d_ff=14336, heads=32, kv_heads=8, **keys):
    sizes = {"hidden_size": d_model, "intermediate_size": d_ff}
    attention = {"num_attention_heads": heads, "num_key_value_heads": kv_heads}
    return {"model_type": "llama", **sizes, **attention, **keys}


def experts(d_ff, d_model=4096, **keys):
    return llama(d_model, model_type="qwen3_moe", moe_intermediate_size=d_ff, **keys)


def compressed(**weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "config_groups": groups}


SMOLLM2 = llama(576, 1536, 9, 3)
CT_FP8 = compressed(type="float", num_bits=8, block_structure=[128, 128])
CT_INT = compressed(type="int", num_bits=4, group_size=128)


def graded(found):
    return [f"{f.rule} {f.severity}" for f in found if f.rule != "width-unaligned"]


@pytest.mark.parametrize(
    ("config", "target", "expected"),
    [
        (SMOLLM2, {"tp": 2}, ["tp-indivisible error"]),
        (SMOLLM2, {"tp": 3}, ["not-checked warning"]),
        (SMOLLM2 | {"vocab_size": 49152}, {"tp": 3}, []),
        (SMOLLM2 | {"vocab_size": 32000}, {"tp": 3}, ["tp-indivisible error"]),
        (SMOLLM2 | {"vocab_size": 32000}, {"tp": 3, "engine": "megatron"}, []),
        (llama(heads=24, kv_heads=6), {"tp": 4}, ["tp-indivisible error"]),
        (llama(kv_heads=2), {"tp": 8}, []),
        (llama(kv_heads=2), {"tp": 8, "engine": "nanotron"}, ["tp-indivisible error"]),
        (llama(), {"tp": 3}, ["tp-indivisible error"] * 2),
        (llama(576, 1200), {"quant": "gptq"}, ["quant-indivisible error"] * 2),
        (
            llama(4096, 13696, 24, 24),
            {"tp": 3, "quant": "q4_k"},
            ["quant-fallback warning", "tp-indivisible error"],
        ),
        (llama(), {"quant": "gptq", "group_size": 256}, ["quant-indivisible error"]),
        (llama(), {"quant": "awq", "group_size": 256}, ["quant-fallback warning"]),
        (llama(), {"quant": "gptq", "group_size": -1, "tp": 2}, []),
        (llama(), {"quant": "awq", "group_size": -1, "tp": 2}, ["quant-indivisible error"]),
        (llama(), {"quant": "awq", "group_size": -1}, []),
        (llama(), {"quant": "mlx-4bit", "group_size": 16}, ["quant-indivisible error"]),
        ({"model_type": "gpt2", "n_inner": 3136}, {"quant": "fp8-block"}, []),
        (llama(d_ff=10944, quantization_config=FP8), {}, ["quant-indivisible note"]),
        (llama(d_ff=10944, quantization_config=FP8), {"tp": 1}, ["quant-indivisible warning"]),
        (experts(1536, quantization_config=FP8), {"tp": 8}, ["quant-fallback note"]),
        (experts(768, quantization_config=FP8), {"tp": 16}, ["quant-indivisible error"]),
        (experts(1536, quantization_config=CT_FP8), {"tp": 8}, ["quant-indivisible error"]),
        (experts(1536, quantization_config=CT_INT), {"tp": 8}, ["quant-indivisible error"]),
        (experts(1536), {"tp": 8, "quant": "gptq"}, ["quant-fallback warning"]),
        (experts(1536), {"tp": 16, "quant": "gptq", "group_size": 32}, []),
        (experts(1536), {"tp": 8, "ep": 8, "quant": "ct-fp8-block"}, []),
        (experts(1472), {"quant": "fp8-block"}, ["quant-fallback warning"]),
        (experts(1472), {"quant": "fp8-block", "engine": "sglang"}, ["quant-indivisible error"]),
        (experts(1536), {"tp": 4, "ep": 8, "engine": "sglang"}, ["ep-indivisible error"]),
        (NEOX | {"moe_num_experts": 6}, {}, ["tp-indivisible error"]),
        (NEOX | {"moe_num_experts": 8}, {}, []),
        (NEOX | {"num_kv_heads": 2}, {}, ["tp-indivisible error"]),
        (NEOX | {"num_kv_heads": 2}, {"engine": "vllm"}, []),
    ],
)
def test_each_engine_and_loader_has_its_own_rules(findings, config, target, expected):
    assert sorted(graded(findings(config, **target))) == expected


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--expert-model-parallel-size 2", ["tp-indivisible error"]),
        ("--expert-tensor-parallel-size 1", []),
        (
            "--tensor-model-parallel-size 1 --expert-tensor-parallel-size 8",
            ["tp-indivisible error"],
        ),
    ],
)
def test_megatron_cuts_experts_by_their_own_size(tmp_path, flags, expected):
    sparse = "--num-attention-heads 16 --num-experts 16 --moe-ffn-hidden-size 1412"
    (tmp_path / "run.sh").write_text(f"{MEGATRON} {sparse} {flags}")
    assert graded(glucli.lint(tmp_path).findings) == expected


@pytest.mark.parametrize(
    ("heads", "failed"),
    [
        ("", False),
        ("n_heads: ${oc.env:HEADS}", True),
        ("n_heads: 16\nn_kv_heads: ${oc.env:KV}", True),
    ],
)
def test_unknown_heads_are_never_silent(tmp_path, heads, failed):
    (tmp_path / "a.yaml").write_text(f"d_model: 2048\nd_ff: 6144\nactivation: swiglu\n{heads}")
    assert glucli.lint(tmp_path).findings == []
    result = glucli.lint(tmp_path, tp=8)
    (finding,) = result.findings
    assert ("heads" in finding.message, result.failed) == (True, failed)


def test_advice_names_only_ranks_that_the_heads_allow(findings):
    found = findings(llama(896, 4864, 14, 2), tp=3)
    assert [re.findall(r"use tp [^;]*", each.help) for each in found] == [["use tp 1 or 2"]] * 2


@given(
    d_ff=st.integers(600, 9000),
    tp=st.lists(st.sampled_from([1, 2, 4, 8, 16]), min_size=1, max_size=3),
    quant=st.lists(st.sampled_from(["awq", "ct-int", "fp8-block", "q4_k_m", "nf4"]), max_size=2),
    engine=st.sampled_from(["vllm", "sglang", "megatron"]),
    ep=st.sampled_from([None, 1]),
)
def test_a_proposed_width_holds_under_every_combination(
    tmp_path_factory, d_ff, tp, quant, engine, ep
):
    file = tmp_path_factory.mktemp("advice") / "config.json"

    def problems(width):  # One key sizes both the routed and the shared experts.
        config = llama(model_type="glm4_moe", moe_intermediate_size=width, n_shared_experts=1)
        file.write_text(json.dumps(config | {"intermediate_size": 16 * 768}))
        result = glucli.lint(file, tp=tp, quant=quant, engine=engine, ep=ep)
        return [finding for finding in result.findings if finding.severity != "note"]

    for line in {line for finding in problems(d_ff) for line in finding.fix}:
        assert problems(int(line.rpartition(" ")[2])) == []


def test_each_side_is_blamed_for_its_own_fallback(findings):
    found = findings(llama(576, 1200, 9, 3, num_hidden_layers=4), quant="q4_k")
    assert [each.message for each in found] == [
        # One more bit for 8 matrices of 576 × 1200, and 11.5 more for 4 of them.
        "d_model 576 is not a multiple of 256 for q4_k: "
        "llama.cpp stores gate and up as Q5_0 (+675 KiB)",
        "intermediate_size 1200 is not a multiple of 256 for q4_k: "
        "llama.cpp stores down as F16 (+3.79 MiB)",
    ]


def test_a_preset_falls_back_from_downs_own_type(findings):
    assert [i for i in range(8) if PRESETS["Q4_K_M"].down(i, 8) == "Q6_K"] == [0, 3, 6, 7]
    (finding,) = findings(llama(5120, 13696, num_hidden_layers=8), quant="Q4_K_M")
    # Four matrices of 5120 × 13696 go from 6.5625 bits to 8.5, and four from 4.5 to 5.5.
    assert finding.message.endswith("stores down as Q8_0 and Q5_0 (+98.2 MiB)")


def grid(path, **target):
    cells = glucli.audit(path, **target).models[0].deployment
    return {(cell.quant, cell.tp): (cell.status, *cell.causes) for cell in cells}


def test_the_grid_refuses_ranks_that_the_heads_do(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SMOLLM2))
    cells = grid(tmp_path, tp=3)
    assert [tp for (quant, tp), cell in cells.items() if not quant and cell == ("ok",)] == [1, 3]
    assert cells[None, 8] == ("refused", "heads")


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("d_model: 512\nd_ff: 2048\nactivation: gelu", ("unknown", "heads")),
        ("hidden_size: 512\nnum_heads: 8\nexpansion: 4", ("unknown", "d_ff")),
        ("d_model: 512\nn_heads: 8\nd_ff: 2048\nactivation: gelu", ("ok",)),
    ],
)
def test_the_grid_is_firm_only_about_known_sizes(tmp_path, text, cell):
    (tmp_path / "a.yaml").write_text(text)
    assert grid(tmp_path / "a.yaml")["awq", 2] == cell


def test_quantized_weights_are_tried_only_in_their_own_scheme(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(llama(quantization_config=FP8)))
    assert {quant for quant, _ in grid(tmp_path)} == {"fp8-block"}


@pytest.mark.parametrize(
    ("embedding", "for_text"),
    [("x_embedder", False), ("pos_embed.proj", False), ("conv_in", False), ("embed_tokens", True)],
)
def test_only_a_language_model_is_tried_in_the_usual_schemes(tmp_path, embedding, for_text):
    tensors = in_layers(gated(), prefix="blocks") | {f"{embedding}.weight": (64, 64)}
    assert (("awq", 1) in grid(write_checkpoint(tmp_path, tensors))) is for_text


def test_a_gguf_gets_no_ranks(tmp_path):
    gguf, np = pytest.importorskip("gguf"), pytest.importorskip("numpy")
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "llama")
    for name, shape in {"gate": (512, 288), "up": (512, 288), "down": (288, 512)}.items():
        writer.add_tensor(f"blk.0.ffn_{name}.weight", np.zeros(shape, np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    expected = {(None, 1): ("ok",), ("q8_0", 1): ("ok",), ("q4_k", 1): ("fallback", "d_model")}
    assert grid(tmp_path / "a.gguf") == expected


def test_a_vision_tower_is_not_resized_for_a_quantizer_that_skips_it(findings):
    found = findings({"model_type": "qwen2_5_vl"}, tp=8, quant="awq", trained=True)
    (tower,) = (each for each in found if each.rule == "tp-indivisible")
    assert "zero channels to 3456" in tower.help
