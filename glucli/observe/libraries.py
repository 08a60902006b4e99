"""Build a transformers or diffusers config with the installed library, and never remote code."""

from collections.abc import Mapping
from copy import deepcopy
from importlib import import_module
from typing import Any

from torch import nn

from glucli.errors import GluError
from glucli.observe.building import as_module, weightless


def build_config(data: Mapping[str, Any]) -> nn.Module:
    build = _by_diffusers if "_class_name" in data else _by_transformers
    return build(deepcopy(dict(data)))


def _model_class(library: Any, name: object) -> Any:
    found = getattr(library, name, None) if isinstance(name, str) else None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise GluError(
            f"{library.__name__} {library.__version__} has no model class {name}; upgrade it, "
            "or build the model from its own code, as in model.py:Model(config)"
        )
    return found


def _by_diffusers(data: dict[str, Any]) -> nn.Module:
    model_class = _model_class(import_module("diffusers"), data["_class_name"])
    return as_module(weightless(lambda: model_class.from_config(data)))


def _by_transformers(data: dict[str, Any]) -> nn.Module:
    library = import_module("transformers")
    if data["model_type"] not in library.CONFIG_MAPPING:
        raise GluError(
            f"transformers {library.__version__} has no model type {data['model_type']}, and glu "
            "runs no remote code; upgrade it, or build the model as in model.py:Model(config)"
        )
    config_class = library.CONFIG_MAPPING[data["model_type"]]
    # These name kernels, which may be fetched from the Hub, and change no parameter.
    for values in _sections(data):
        for key in [key for key in values if key.endswith("_implementation")]:
            del values[key]
    decoded = getattr(config_class, "_decode_special_floats", dict)(data)
    config = config_class.from_dict(decoded)
    if names := data.get("architectures"):
        model_class = _model_class(library, names[0])
    else:
        causal = library.MODEL_FOR_CAUSAL_LM_MAPPING
        model_class = (causal if config_class in causal else library.MODEL_MAPPING)[config_class]
    return as_module(weightless(lambda: model_class(config)))


def _sections(values: dict[str, Any]) -> list[dict[str, Any]]:
    inner = (value for value in values.values() if isinstance(value, dict))
    return [values, *(section for value in inner for section in _sections(value))]
