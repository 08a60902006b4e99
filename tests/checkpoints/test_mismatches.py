"""A config against its checkpoint: one cause is one finding, on the key that it contradicts."""

# The tables read best with one case a line.
# ruff: noqa: E501

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import glucli
from glucli.checkpoints.namings import NAMINGS
from glucli.checkpoints.packing import READERS
from tests.support.checkpoints import write_checkpoint
from tests.support.headers import D, F, config, gated, in_layers, routed, without

RULES = ("-mismatch", "-tensor")
LLAMA, MOE = in_layers(gated()), in_layers(routed(range(4)))
MIXTRAL = config("mixtral", num_local_experts=4, num_experts_per_tok=2)
BIASES = {"mlp.gate_proj.bias": (F,), "mlp.up_proj.bias": (F,), "mlp.down_proj.bias": (D,)}
DOWN = "model.layers.1.mlp.down_proj.weight"
DEEPSEEK = config(
    "deepseek_v3",
    moe_intermediate_size=32,
    n_routed_experts=2,
    n_shared_experts=1,
    num_experts_per_tok=1,
    n_group=1,
    topk_group=1,
    first_k_dense_replace=1,
    num_nextn_predict_layers=1,
)


def stacked(experts):
    shapes = {"gate_up_proj": (experts, 2 * F, D), "down_proj": (experts, D, F)}
    return in_layers(
        {f"mlp.experts.{n}": s for n, s in shapes.items()} | {"mlp.gate.weight": (4, D)}
    )


def deepseek(width=32, sparse=(1, 2)):
    ffn = {"mlp.gate.weight": (2, D), "mlp.gate.e_score_correction_bias": (2,)}
    for under in ("mlp.experts.0", "mlp.experts.1", "mlp.shared_experts"):
        ffn |= gated(width, under=under)
    return in_layers(gated(), [0]) | in_layers(ffn, sparse)


def t5(names, sides=("encoder", "decoder")):
    ffn = gated(names=("wi_0", "wi_1", "wo"), under="layer.1.DenseReluDense")
    if names == "plain":
        ffn = {name.replace("wi_1", "wi"): shape for name, shape in without(ffn, "wi_0").items()}
    return {n: s for side in sides for n, s in in_layers(ffn, prefix=f"{side}.block").items()}


def t5_config(kind):
    return {"model_type": "t5", "d_model": D, "d_ff": F, "num_layers": 2, "feed_forward_proj": kind}


def findings(folder, tensors, declared):
    (model,) = glucli.audit(write_checkpoint(folder, tensors, declared)).models
    assert model.error is None
    return [finding for finding in model.findings if finding.rule.endswith(RULES)]


def case(name, tensors, declared, rule, key, words):
    return pytest.param(tensors, declared, rule, key, words, id=name)


@pytest.mark.parametrize(
    ("tensors", "declared", "rule", "key", "words"),
    [
        case("fused width", LLAMA, config(intermediate_size=2 * F), "shape-mismatch", "intermediate_size", "gate and up together"),
        case("neox width", LLAMA, config(intermediate_size=3 * F), "shape-mismatch", "intermediate_size", "GPT-NeoX"),
        case("unreduced width", LLAMA, config(intermediate_size=240), "shape-mismatch", "intermediate_size", "two-thirds"),
        case("one slice", LLAMA, config(intermediate_size=8 * F), "shape-mismatch", "intermediate_size", "one of 8 tensor-parallel"),
        case("default width", LLAMA, without(config(), "intermediate"), "shape-mismatch", None, "class's default"),
        case("other model", LLAMA, config(hidden_size=128), "shape-mismatch", "hidden_size", "another model's"),
        case("transposed", LLAMA | {DOWN: (F, D)}, config(), "shape-mismatch", "intermediate_size", "transposed"),
        case("one pruned matrix", LLAMA | {DOWN: (D, 96)}, config(), "shape-mismatch", "intermediate_size", "in layer 1"),
        case("zero-3", LLAMA | {DOWN: (0,)}, None, "shape-mismatch", None, "ZeRO-3"),
        case("short bias", in_layers(gated() | BIASES | {"mlp.up_proj.bias": (D,)}), config(mlp_bias=True), "shape-mismatch", None, "has 64 values"),
        case("routed and shared", deepseek(48), DEEPSEEK, "shape-mismatch", "moe_intermediate_size", "the weights have 48"),
        case("one odd expert", MOE | in_layers(routed([3], 96, router=4)), MIXTRAL, "shape-mismatch", "intermediate_size", "experts.3"),
        case("router", in_layers(routed(range(4), router=8)), MIXTRAL, "shape-mismatch", "num_local_experts", "scores 8 experts"),
        case("expert axis", stacked(2), MIXTRAL, "shape-mismatch", "num_local_experts", "holds 2"),
        case("gated weights", t5("gated"), t5_config("relu"), "variant-mismatch", "feed_forward_proj", "and decoder layers 0-1"),
        case("plain weights", t5("plain"), t5_config("gated-gelu"), "variant-mismatch", "feed_forward_proj", "weights are plain"),
        case("dense weights", LLAMA, MIXTRAL, "variant-mismatch", "", "weights are dense"),
        case("sparse weights", MOE, config(), "variant-mismatch", "", "weights are experts"),
        case("no down", without(LLAMA, DOWN), config(), "missing-tensor", None, "mlp has no down_proj, in layer 1"),
        case("one gate", without(LLAMA, "1.mlp.gate"), config(), "missing-tensor", None, "no gate_proj"),
        case("one gate, no config", without(LLAMA, "1.mlp.gate"), None, "missing-tensor", None, "no gate_proj"),
        case("one ffn", without(LLAMA, "1.mlp"), config(), "missing-tensor", None, "in layer 1"),
        case("every ffn", without(LLAMA, "mlp"), config(), "missing-tensor", None, "no FFN"),
        case("biases", LLAMA, config(mlp_bias=True), "missing-tensor", "mlp_bias", "none is stored"),
        case("half the experts", in_layers(routed(range(2), router=4)), MIXTRAL, "missing-tensor", "num_local_experts", "have experts 0-1"),
        case("every expert", without(MOE, "experts"), MIXTRAL, "missing-tensor", None, "no FFN"),
        case("an expert's matrix", without(MOE, "experts.2.w3"), MIXTRAL, "missing-tensor", None, "expert 2 has no w3"),
        case("no router", without(MOE, "gate"), MIXTRAL, "missing-tensor", "num_local_experts", "no router"),
        case("no selection bias", without(deepseek(), "correction"), DEEPSEEK, "missing-tensor", None, "no selection bias"),
        case("no shared expert", without(deepseek(), "shared"), DEEPSEEK, "missing-tensor", "", "shared expert"),
        case("extra biases", in_layers(gated() | BIASES), config(mlp_bias=False), "unexpected-tensor", "mlp_bias", "builds none"),
        case("extra experts", in_layers(routed(range(6))), MIXTRAL, "unexpected-tensor", "num_local_experts", "experts 0-5"),
        case("extra matrix", in_layers(gated() | {"mlp.aux.weight": (F, D)}), config(), "unexpected-tensor", None, "mlp.aux"),
        case("fewer layers", LLAMA, config(num_hidden_layers=3), "layer-count-mismatch", "num_hidden_layers", "has layers 0-1"),
        case("more layers", LLAMA, config(num_hidden_layers=1), "layer-count-mismatch", "num_hidden_layers", "drops the extra"),
        case("from 1", in_layers(gated(), [1, 2]), config(), "layer-count-mismatch", "num_hidden_layers", "from 0"),
        case("short decoder", without(t5("plain"), "decoder.block.1"), t5_config("relu"), "layer-count-mismatch", "", "decoder.block has layer 0"),
    ],
)  # fmt: skip
def test_one_cause_gives_one_finding(tmp_path, tensors, declared, rule, key, words):
    (finding,) = findings(tmp_path, tensors, declared)
    assert (finding.rule, finding.severity != "note") == (rule, True)
    assert words in f"{finding.message} {finding.help}"
    if key is None:
        assert finding.line is None
    elif key:
        assert f'"{key}"' in (tmp_path / "config.json").read_text().splitlines()[finding.line - 1]


@pytest.mark.parametrize(
    ("tensors", "declared"),
    [
        pytest.param(LLAMA, config(), id="llama"),
        pytest.param(in_layers(gated(), prefix="layers"), config(), id="no model prefix"),
        pytest.param(in_layers(gated() | BIASES), config(mlp_bias=True), id="declared biases"),
        pytest.param(MOE, MIXTRAL, id="experts one by one"),
        pytest.param(stacked(4), MIXTRAL, id="stacked experts"),
        pytest.param(deepseek(), DEEPSEEK, id="dense, sparse and prediction layers"),
        pytest.param(
            deepseek() | in_layers(gated(0, under="mlp.shared_experts"), [1, 2]),
            DEEPSEEK | {"n_shared_experts": 0},
            id="a shared expert 0 wide",
        ),
        pytest.param(t5("plain", ["encoder"]), t5_config("relu"), id="encoder only"),
        pytest.param(LLAMA | in_layers(gated(96), prefix="visual.blocks"), config(), id="vision"),
    ],
)
def test_a_sound_checkpoint_gets_none(tmp_path, tensors, declared):
    assert findings(tmp_path, tensors, declared) == []


def test_an_absent_prediction_layer_is_a_note(tmp_path):
    (finding,) = findings(tmp_path, deepseek(sparse=[1]), DEEPSEEK)
    assert (finding.rule, finding.severity) == ("layer-count-mismatch", "note")


def test_a_wrong_width_comes_with_the_line_to_write(tmp_path):
    (finding,) = findings(tmp_path, LLAMA, config(intermediate_size=2 * F))
    assert finding.fix == (f'"intermediate_size": {F}',)


SUFFIXES = [*READERS, "bias", "scales", "qzeros", "weight_scale", "weight.absmax", "s", "lora_A"]
ENTRIES = st.tuples(
    st.sampled_from(["F16", "I32", "U8", "U32", "I8", "I16", "F8_E4M3"]),
    st.lists(st.sampled_from([0, 1, 2, 16, D, F, 2 * F]), max_size=4).map(tuple),
)


@st.composite
def odd_layers(draw):
    """Known names, with tensors of any type and shape."""
    naming = draw(st.sampled_from(NAMINGS))
    parent = draw(st.sampled_from(["", "mlp.", "mlp.experts.", "mlp.experts.1.", "blocks.2.mlp."]))
    suffixes = draw(st.lists(st.sampled_from(SUFFIXES), max_size=3))
    entries = st.sampled_from(draw(st.lists(ENTRIES, min_size=1, max_size=3)))
    modules = (*naming.names.values(), "router")
    return {f"{parent}{m}.{s}": draw(entries) for m in modules for s in ("weight", *suffixes)}


@settings(max_examples=200)
@given(odd_layers(), st.sampled_from([None, config(), MIXTRAL]))
def test_no_tensors_crash_the_audit_or_give_a_negative_size(tmp_path_factory, layer, declared):
    folder = write_checkpoint(tmp_path_factory.mktemp("odd"), in_layers(layer), declared)
    (model,) = glucli.audit(folder, layers=True).models
    assert model.error is None
    assert all(block.d_ff is None or block.d_ff > 0 for block in model.blocks)


def test_a_tower_that_is_left_out_is_a_note(tmp_path):
    llava = {
        "model_type": "llava",
        "text_config": config(),
        "vision_config": config("clip_vision_model"),
    }
    tensors = in_layers(gated(), prefix="language_model.model.layers")
    (report,) = glucli.audit(write_checkpoint(tmp_path, tensors, llava)).models
    (finding,) = (finding for finding in report.findings if finding.rule.endswith(RULES))
    assert (finding.rule, finding.severity, report.certain) == ("missing-tensor", "note", True)
    assert "declares vision layers" in finding.message


def test_layers_along_an_axis_are_read(tmp_path):
    tensors = {f"layers.{name}": (2, *shape) for name, shape in gated().items()}
    assert (
        glucli.audit(write_checkpoint(tmp_path, tensors, config())).models[0].ffn.params
        == 6 * D * F
    )


@pytest.mark.parametrize(
    ("tensors", "declared", "words"),
    [
        (without(LLAMA, "down_proj"), config(intermediate_size=96), ["no down_proj", "should be [96, 64]"]),
        (in_layers(gated() | BIASES), config(intermediate_size=96), ["have 160", "builds none"]),
        (without(MOE, "moe.gate"), MIXTRAL | {"intermediate_size": 96}, ["have 160", "no router"]),
        (without(MOE, "experts.3"), MIXTRAL | {"intermediate_size": 96}, ["have 160", "experts 0-2"]),
        (without(MOE, "experts.3", "experts.1.w3"), MIXTRAL, ["no w3", "experts 0-2"]),
        (without(MOE, "moe.gate", "experts.1.w3"), MIXTRAL, ["no w3", "no router"]),
        (without(deepseek(), "shared", "experts.1.up"), DEEPSEEK, ["no up_proj", "shared expert"]),
        (without(deepseek(48), "correction"), DEEPSEEK, ["have 48", "no selection bias"]),
        (in_layers(gated(), prefix="_orig_mod.model.layers"), config(intermediate_size=96), ["_orig_mod", "have 160"]),
        (LLAMA, config(intermediate_size=96, num_hidden_layers=3), ["have 160", "has layers 0-1"]),
        (LLAMA, config(intermediate_size=96, hidden_act="swiglu"), ["have 160"]),
    ],
)  # fmt: skip
def test_a_fault_hides_no_other(tmp_path, tensors, declared, words):
    found = [finding.message for finding in findings(tmp_path, tensors, declared)]
    assert [sum(word in message for message in found) for word in words] == [1] * len(found), found
