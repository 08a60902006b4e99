"""Names, orientations and slices of unquantized weights, and what stays uncertain."""

# The tables read best with one case a line.
# ruff: noqa: E501

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glucli.errors import InputError
from glucli.limits import MAX_EXPERTS, MAX_LAYERS
from tests.support.headers import D, F, config, gated, in_layers, read, routed, units, without

UP, DOWN, FUSED = (F, D), (D, F), (2 * F, D)
FIRST, SECOND = "first-half", "second-half"


def weights(shapes):
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def first_unit(reading):
    return next(reading.weights.units())


def assumed(reading):
    return " ".join(doubt.what for doubt in reading.doubts if doubt.assumed)


@pytest.mark.parametrize("prefix", ["layers", "module.layers", "_orig_mod.transformer.h"])
@pytest.mark.parametrize(
    ("shapes", "gate", "part"),
    [
        pytest.param({"feed_forward.w1": UP, "feed_forward.w3": UP, "feed_forward.w2": DOWN}, "w1", "whole", id="meta"),
        pytest.param({"mlp.w1": UP, "mlp.w2": UP, "mlp.w3": DOWN}, "w1", "whole", id="xformers"),
        pytest.param({"mlp.w1": UP, "mlp.w2": UP, "mlp.c_proj": DOWN}, "w2", "whole", id="qwen-1"),
        pytest.param({"mlp.fc_1": UP, "mlp.fc_2": UP, "mlp.proj": DOWN}, "fc_1", "whole", id="litgpt"),
        pytest.param({"mlp.fc1_g": UP, "mlp.fc1_x": UP, "mlp.fc2": DOWN}, "fc1_g", "whole", id="timm"),
        pytest.param({"mlp.c_fc1": UP, "mlp.c_fc2": UP, "mlp.c_proj": DOWN}, "c_fc1", "whole", id="lit-llama"),
        pytest.param({"mlp.c_fc": UP, "mlp.c_fc2": UP, "mlp.c_proj": DOWN}, "c_fc2", "whole", id="jais"),
        pytest.param({"ff_proj": UP, "up_proj": UP, "ff_out": DOWN}, "ff_proj", "whole", id="llada"),
        pytest.param({"ffn.proj_1": FUSED, "ffn.proj_2": DOWN}, "proj_1", FIRST, id="openelm"),
        pytest.param({"gating.linear_in": FUSED, "gating.linear_out": DOWN}, "linear_in", FIRST, id="moshi"),
        pytest.param({"ffn.proj_up_gate_z": FUSED, "ffn.proj_down": DOWN}, "proj_up_gate_z", FIRST, id="xlstm"),
        pytest.param({"mlp.gate": UP, "mlp.up": UP, "mlp.down": DOWN}, "gate", "whole", id="no-router"),
        pytest.param({"ffn.value_in": UP, "ffn.the_gate": UP, "ffn.back": DOWN}, "the_gate", "whole", id="never-seen"),
        pytest.param({"mlp.linear_fc1": FUSED, "mlp.linear_fc2": DOWN}, "linear_fc1", FIRST, id="megatron"),
        pytest.param({"ff_proj": FUSED, "ff_out": DOWN}, "ff_proj", SECOND, id="olmo"),
        pytest.param({"ff.net.0.proj": FUSED, "ff.net.2": DOWN}, "proj", SECOND, id="diffusers"),
        pytest.param({"mlp.c_fc": UP, "mlp.c_proj": DOWN}, None, None, id="nanogpt"),
        pytest.param({"mlp.fc1": (*UP, 1, 1), "mlp.fc2": (*DOWN, 1, 1)}, None, None, id="convolutions"),
    ],
)  # fmt: skip
def test_native_names_give_the_structure_and_the_gate(tmp_path, prefix, shapes, gate, part):
    reading = read(tmp_path, in_layers(weights(shapes), prefix=prefix))
    assert reading.certain
    assert units(reading) == [(gate is not None, D, F, 2)]
    unit = first_unit(reading)
    assert unit.caveat is None
    assert (unit.up.shape, unit.down.shape, unit.up.transposed) == (UP, DOWN, False)
    if gate:
        assert (unit.gate.weight.split(".")[-2], unit.gate.part) == (gate, part)


def test_without_a_config_the_activation_and_top_k_are_unknown(tmp_path):
    reading = read(tmp_path, in_layers(routed(range(4))))
    assert reading.certain
    assert (first_unit(reading).unit.activation, reading.model.active_params) == (None, None)
    assert [doubt.assumed for doubt in reading.doubts] == [False, False]
    assert "config.json" in reading.doubts[0].how_to_know


def test_an_unknown_model_type_has_its_tensors_structure_and_is_inferred(tmp_path):
    settings = config("never_seen", hidden_act="gelu", intermediate_size=2 * F)
    reading = read(tmp_path, in_layers(gated()), settings)
    assert units(reading) == [(True, D, F, 2)]
    assert [(each.rule, each.severity) for each in reading.problems] == [("shape-mismatch", "note")]


@pytest.mark.parametrize(
    ("shapes", "transposed"),
    [
        pytest.param({"mlp.c_fc.weight": DOWN, "mlp.c_proj.weight": UP}, True, id="gpt-2"),
        pytest.param({"mlp.experts.gate_up_proj": (4, D, 2 * F), "mlp.experts.down_proj": (4, F, D)}, True, id="llama-4"),
        pytest.param({"mlp.experts.gate_up_proj": (4, 2 * F, D), "mlp.experts.down_proj": (4, D, F)}, False, id="in-memory"),
    ],
)  # fmt: skip
def test_orientation_follows_from_the_shapes(tmp_path, shapes, transposed):
    unit = first_unit(read(tmp_path, in_layers(shapes)))
    assert (unit.up.shape, unit.up.transposed, unit.down.transposed) == (UP, *[transposed] * 2)


def test_flattened_experts_are_counted_by_their_router(tmp_path):
    ffn = {f"ffn.experts.mlp.{name}": (3 * F, D) for name in ("w1", "v1", "w2")}
    reading = read(tmp_path, in_layers(ffn | {"ffn.router.layer.weight": (3, D)}))
    assert units(reading) == [(True, D, F, 6)]
    last = list(reading.weights.units(layer=1))[-1]
    assert (last.up.expert, last.up.transposed, last.down.transposed) == ((2, 3), False, True)
    assert last.router.logits.weight == "model.layers.1.ffn.router.layer.weight"


def test_transformer_engine_numbers_its_experts_in_the_suffix(tmp_path):
    shapes = {"linear_fc1": FUSED, "linear_fc2": DOWN}
    ffn = {f"mlp.experts.{n}.weight{e}": shape for n, shape in shapes.items() for e in range(12)}
    found = list(read(tmp_path, in_layers(ffn)).weights.units(layer=0))
    assert [unit.number for unit in found] == list(range(12))
    assert found[10].down.weight == "model.layers.0.mlp.experts.linear_fc2.weight10"


@pytest.mark.parametrize(
    "extra",
    [
        in_layers(gated() | {"eh_proj.weight": (D, 2 * D)}, [2]),
        in_layers(gated(), [0], "mtp.layers") | {"mtp.fc.weight": (D, 2 * D)},
    ],
)
def test_prediction_layers_stand_apart(tmp_path, extra):
    plain = read(tmp_path / "plain", in_layers(gated()), config())
    reading = read(tmp_path / "mtp", in_layers(gated()) | extra, config())
    assert [stack.kind for stack in reading.model.stacks] == ["text", "mtp"]
    assert (units(reading), reading.total_params) == (units(plain), plain.total_params)
    assert (reading.certain, reading.problems) == (True, ())


def test_towers_are_named_with_the_language_model_first(tmp_path):
    vision = weights({"mlp.fc1": UP, "mlp.fc2": DOWN})
    tensors = in_layers(vision, range(3), "model.vision_tower.layers") | in_layers(gated())
    tensors |= in_layers(vision, [0], "model.connector.layers")
    stacks = read(tmp_path, tensors).model.stacks
    assert [(stack.name, stack.blocks[0].count) for stack in stacks] == [("text", 2), ("vision", 3)]


@pytest.mark.parametrize(
    ("tensors", "doubt"),
    [
        (in_layers(without(gated(), "gate") | {"mlp.other.weight": UP}), "mlp.other [160, 64]"),
        (in_layers(gated()) | in_layers({"mystery.weight": UP}, prefix="eye"), "0-1 of eye"),
        (in_layers(gated(), [0, 1, 3]), "only layers 0-1, 3"),
        (in_layers(gated(D, F)), "may be stored transposed"),
        (in_layers(routed(range(2), router=4)), "has 2 experts"),
        (without(in_layers(gated()), "1.mlp.gate"), "missing"),
        (gated(), "no numbered layer"),
        ({"embedding.weight": UP}, "no FFN"),
    ],
)
def test_what_the_tensors_leave_open_is_not_certain(tmp_path, tensors, doubt):
    assert doubt in assumed(read(tmp_path, tensors))


@pytest.mark.parametrize(
    ("ffn", "settings", "caveat", "gate_guessed"),
    [
        (gated() | {"mlp.ffn_sub_norm.weight": (F,)}, config("bitnet"), "a norm sits", False),
        (gated() | {"mlp.suv_gate": (F,), "mlp.suv_up": (F,)}, config("dory"), "learnt vectors", False),
        (gated(), config("falcon_h1"), "multiplied by constants", False),
        (weights({"mlp.fc1": FUSED, "mlp.fc2": DOWN}), None, "in which order", True),
        (weights({"mlp.a": UP, "mlp.b": UP, "mlp.c": DOWN}), None, "don't tell the gate", True),
    ],
)  # fmt: skip
def test_a_unit_says_when_its_matrices_are_not_the_whole_story(
    tmp_path, ffn, settings, caveat, gate_guessed
):
    unit = first_unit(read(tmp_path, in_layers(ffn), settings))
    assert caveat in unit.caveat
    assert unit.gate_guessed is gate_guessed


@pytest.mark.parametrize("modules", ["HL", "LH"])
def test_equal_stacks_are_told_apart_by_name_in_any_order(tmp_path, modules):
    lists = (in_layers(gated(), prefix=f"model.{name}_module.layers") for name in modules)
    tensors = {name: shape for layers in lists for name, shape in layers.items()}
    reading = read(tmp_path, tensors, config("hrm_text", num_layers_per_stack=2))
    found = {unit.stack: unit.up.weight.split(".")[1] for unit in reading.weights.units()}
    assert found == {"high": "H_module", "low": "L_module"}


@pytest.mark.parametrize("copy", ["_orig_mod.model.layers", "model_ema.layers"])
def test_a_second_copy_in_one_file_is_doubted(tmp_path, copy):
    reading = read(tmp_path, in_layers(gated()) | in_layers(gated(), prefix=copy), config())
    assert f"{copy} is counted, but it may be a second copy" in assumed(reading)


@pytest.mark.parametrize(
    "tensors",
    [
        {f"layers.{n}.norm.weight": (1,) for n in range(MAX_LAYERS + 1)},
        {f"h.0.moe.{name}": ("F16", (MAX_EXPERTS + 1, 2, 2)) for name in ("fc1", "fc2")},
    ],
    ids=["layers", "experts"],
)
def test_more_than_the_limit_is_refused(tmp_path, tensors):
    with pytest.raises(InputError, match="glu's limit"):
        read(tmp_path, tensors)


@given(st.permutations(list(in_layers(routed(range(3)) | gated(), range(3)).items())))
def test_the_order_of_tensors_makes_no_difference(tmp_path_factory, tensors):
    reading = read(tmp_path_factory.mktemp("order"), dict(tensors))
    assert sorted(units(reading)) == [(True, D, F, 3), (True, D, F, 9)]
    assert len(reading.model.stacks[0].blocks[0].layers) == 3


def test_edgetams_perceiver_is_a_bridge_and_no_tower(tmp_path):
    plain = {"mlp.up_proj.weight": (F, D), "mlp.down_proj.weight": (D, F)}
    tower = in_layers(plain, prefix="memory_attention.layers")
    bridge = in_layers(plain, prefix="spatial_perceiver.layers")
    assert read(tmp_path, tower | bridge).model.params == 2 * 2 * D * F
