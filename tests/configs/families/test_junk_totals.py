"""Junk under any key that a total reads gives a count or none, and never a crash."""

import copy
import random
from contextlib import suppress

import pytest

from glucli.configs.transformers.config import Config
from glucli.configs.transformers.declared import declared_for
from glucli.configs.transformers.registry import family_named
from glucli.configs.transformers.totals.count import tables
from glucli.errors import InputError
from tests.configs.families.gaps import NEEDS
from tests.support.family_configs import read

BODIES = {name: body for table in tables() for name, body in table.items() if body.classes}
JUNK = [None, 0, -1, 1, True, 0.5, 1e-320, 1e308, 10**30, "", "x", [], [0], [[1]], [None] * 99, {}]


def classes_of(model_type):
    known = declared_for({"kimi_k2": "deepseek_v3"}.get(model_type, model_type)).classes
    return [name for name in BODIES[model_type].classes if name in known or not known]


def usual(model_type):
    """A total needs each nested config to be written."""
    parts = family_named(model_type).parts
    config = {p.key: usual(p.family) for p in parts if isinstance(p.family, str)}
    return {"model_type": model_type} | config | NEEDS.get(model_type, {})


def keys_read(config, monkeypatch):
    found, find = set(), Config.find

    def watched(c, name):
        found.add((*c.keys.path, *(step for step in name.split(".") if not step.isdecimal())))
        return find(c, name)

    with monkeypatch.context() as patch:
        patch.setattr(Config, "find", watched)
        assert read(config).total_params, config
    return found


def holding(config, path, value):
    config = inner = copy.deepcopy(config)
    for step in path[:-1]:
        if not isinstance(inner.get(step), dict):
            inner[step] = {}
        inner = inner[step]
    inner[path[-1]] = value
    return config


def trials(model_type, monkeypatch):
    places = {}
    for name in classes_of(model_type):
        config = usual(model_type) | {"architectures": [name]}
        places = dict.fromkeys(sorted(keys_read(config, monkeypatch)), config) | places
    return [(config, path, value) for path, config in places.items() for value in JUNK]


def assert_counts_or_declines(config):
    with suppress(InputError):
        reading = read(config)
        assert reading.total_params is None or (
            type(reading.total_params) is int and reading.total_params >= reading.model.params
        ), config


def test_some_junk(monkeypatch):
    rng = random.Random(0)
    for model_type in rng.sample(sorted(BODIES), 20):
        for trial in rng.sample(trials(model_type, monkeypatch), 10):
            assert_counts_or_declines(holding(*trial))


@pytest.mark.slow
@pytest.mark.parametrize("model_type", BODIES)
def test_all_junk(model_type, monkeypatch):
    for trial in trials(model_type, monkeypatch):
        assert_counts_or_declines(holding(*trial))
