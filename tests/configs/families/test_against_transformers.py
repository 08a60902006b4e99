"""Every model type of the installed transformers, as glu reads it and as transformers builds it.

After an upgrade, the failures here are the list of what drifted: families that changed, and new
model types with an FFN. `GLU_FAMILY_SEEDS=20 pytest tests/families -k llava` searches deeper.
"""

import json
import os
from collections import Counter

import pytest
from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

from tests.configs.families.gaps import NEEDS, NOT_CERTAIN, NOT_KNOWN
from tests.configs.families.variations import attempt, classes_of, variations
from tests.support.activation_probe import CURVES
from tests.support.family_configs import read
from tests.support.referee import Shape, load_config, referee

pytestmark = pytest.mark.filterwarnings("ignore")
SEEDS = int(os.environ.get("GLU_FAMILY_SEEDS", "2"))


def units_of(reading, truth):
    """Count glu's units as the referee does, leaving out activations that it could not run."""
    units = Counter()
    for _, block in reading.model.blocks():
        unit = block.unit
        shape = Shape(unit.gated, unit.d_model, unit.d_ff, None)
        if shape not in truth.units and unit.activation:
            shape = shape._replace(
                activation=unit.activation if unit.activation in CURVES else "other"
            )
        units[shape] += block.count or 0
    return +units


def assert_agrees(config, truth):
    """A family may admit that a switch is not modelled. Otherwise it must be exact."""
    reading = read(config)
    context = f"{json.dumps(config)}\n{truth.paths}"
    assert reading.model.params is not None, context
    if not reading.certain:
        return
    assert units_of(reading, truth) == truth.units, context
    assert reading.model.params == truth.params, context
    assert truth.active_params in (None, reading.model.active_params), context
    assert reading.total_params in (None, truth.total_params), context


def as_saved(config):
    """Return the config as save_pretrained writes it, with its defaults and derived keys."""
    return json.loads(load_config(config).to_json_string())


def first_built(configs):
    return next(((c, truth) for c in configs if (truth := attempt(c))), (None, None))


@pytest.mark.slow
@pytest.mark.parametrize("model_type", sorted(CONFIG_MAPPING_NAMES))
def test_family_is_read_as_transformers_builds_it(model_type):
    classes = classes_of(model_type)
    base = {"model_type": model_type, **NEEDS.get(model_type, {})}
    config, truth = first_built(base | {"architectures": [name]} for name in classes)
    if truth is None:
        pytest.skip("no class builds it alone" if classes else "only a part of other models")
    if (reading := read(config)) is None or model_type in NOT_KNOWN:
        assert reading is None, "glu knows this type now: take it out of NOT_KNOWN"
        assert model_type in NOT_KNOWN or not truth.units, f"an unknown FFN: {truth.paths}"
        return
    assert reading.certain or model_type in NOT_CERTAIN, reading.doubts
    assert_agrees(config, truth)
    for seed in range(max(SEEDS, len(classes))):
        name = classes[-seed % len(classes)]
        config, truth = first_built(variations(base | {"architectures": [name]}, seed))
        if truth:
            assert_agrees(config, truth)
            assert_agrees(as_saved(config), truth)


def test_the_referee_finds_the_published_ffn_of_mixtral():
    truth = referee({"model_type": "mixtral", "architectures": ["MixtralForCausalLM"]})
    assert truth.units == {Shape(gated=True, d_model=4096, d_ff=14336, activation="silu"): 256}
    assert (truth.total_params, truth.params // truth.active_params) == (46_702_792_704, 4)
