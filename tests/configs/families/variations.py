"""Seeded configs for any model type, with other sizes and switches than its defaults."""

import importlib
import random
import re

import transformers
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.activations import ACT2FN

from tests.support.referee import load_config, referee

IN_TRANSFORMERS = ["relu", "relu2", "gelu", "gelu_new", "quick_gelu", "silu", "sigmoid", "mish"]
DEPTH = re.compile(r"(layers?|depths?|blocks|block_sizes|groups|group_num|networks)$")
EXPERTS = re.compile(r"experts|top_?k|first_k|sparse_step|_(step|freq|period|offset|interval)$")
INNER_WIDTH = re.compile(
    r"intermediate|ffn|ff_|_ff$|inner|mlp_(dim|size|hidden)|^feed_?forward|_feedforward"
)
RATIO = re.compile(r"(mlp|ffn?|hidden|feedforward|expansion)\w*_(ratios?|mult(iplier)?|factor)$")
MODEL_WIDTH = re.compile(r"(hidden_(size|dim)|d_model|n_embd|embed_dim|emb_dim|^dim|latent_size)$")
NOT_A_SWITCH = re.compile(r"output_|return_dict|use_cache|is_encoder_decoder|timm|pretrained")
SHARES = (0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05)


def classes_of(model_type):
    """Return the names of the public model classes that take this type's config."""
    config_class = transformers.CONFIG_MAPPING[model_type]
    package = importlib.import_module(config_class.__module__.rpartition(".")[0])
    names = [name for name in package.__all__ if not re.search("Token[i]|Proces|Extractor", name)]
    classes = (
        name
        for name in names
        if isinstance(found := getattr(package, name), type)
        and issubclass(found, PreTrainedModel)
        and found.config_class is config_class
        and not re.search("Pre[Tt]rained", name)
    )
    return sorted(classes, key=lambda name: ("For" not in name, name))  # Whole models first.


def attempt(config):
    """Return the referee's account, or None if transformers refuses the config."""
    try:
        return referee(config)
    except Exception:  # It refuses with every kind of error.
        return None


def variations(base, seed):
    """Yield variations of a config, with few layers. Each changes fewer keys than the last."""
    rng = random.Random(f"{base['architectures'][0]} {seed}")
    defaults = load_config(base)
    for share in SHARES:
        yield _merged(base, _changes(defaults, rng, share))


def _merged(base, changes):
    nested = {key for key in base.keys() & changes.keys() if isinstance(base[key], dict)}
    return base | changes | {key: _merged(base[key], changes[key]) for key in nested}


def _changes(config, rng, share):
    # DBRX sizes its experts before it applies its aliases, and then builds a model that can't run.
    usable = {} if config.model_type == "dbrx" else config.attribute_map
    aliases = {name: alias for alias, name in usable.items()}
    changes = {}
    for key, value in config.to_dict().items():
        if isinstance(section := vars(config).get(key), PreTrainedConfig):
            named = {"model_type": section.model_type} if section.model_type else {}
            changes[key] = named | _changes(section, rng, share)
        elif rng.random() < share + 0.3 * bool(DEPTH.search(key)):
            name = aliases.get(key, key) if rng.random() < 0.2 else key
            if (other := _other(key, value, rng)) != value:
                changes[name] = other
    return changes


def _other(key, value, rng):
    if isinstance(value, bool):
        return value if NOT_A_SWITCH.search(key) else rng.random() < 0.5
    if isinstance(value, str):
        prefix = "gated-" * rng.randrange(2) if key == "feed_forward_proj" else ""
        known = value.removeprefix("gated-") in ACT2FN and re.search("act|afn|_proj$", key)
        return prefix + rng.choice(IN_TRANSFORMERS) if known else value
    if isinstance(value, list):
        resizable = DEPTH.search(key) or RATIO.search(key) or INNER_WIDTH.search(key)
        return [_other(key, item, rng) for item in value] if resizable else value
    return _other_number(key, value, rng) if isinstance(value, int | float | None) else value


def _other_number(key, value, rng):
    if RATIO.search(key):
        return rng.choice([1.25, 2.5, 2.7] if isinstance(value, float) else [2, 3, 5])
    if isinstance(value, float) or (value is not None and value < 0):
        return value
    if DEPTH.search(key) or EXPERTS.search(key):
        least = 4 if re.search(r"(num|n|local|routed)_experts$", key) else 1
        return rng.randint(least, least + 4) if value is not None else value
    if INNER_WIDTH.search(key):
        return 64 * rng.randint(3, 200)
    return value * rng.randint(1, 3) if value and MODEL_WIDTH.search(key) else value
