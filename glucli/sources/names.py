"""What a file is, going by its name."""

import os
import re
from collections.abc import Collection

from glucli.formats.binary.tensors import CheckpointFormat
from glucli.formats.text.parsing import syntax_of
from glucli.sources.unread import is_unread

FORMATS: dict[str, CheckpointFormat] = {
    ".safetensors": "safetensors",
    ".gguf": "gguf",
    ".bin": "pytorch",
    ".pt": "pytorch",
    ".pth": "pytorch",
    ".ckpt": "pytorch",
}
DISTRIBUTED_TABLE = ".metadata"

CONFIGS = (
    "config.json",
    "params.json",  # Meta, Mistral, lingua.
    "model_config.yaml",  # litgpt, NeMo.
    "lit_config.json",
    "model_config.json",  # nanotron.
    "run_config.yaml",  # Megatron Bridge.
    "config.yaml",  # OLMo.
    "config.yml",
    "config.toml",
)
"""The configs that are saved beside weights, the likeliest first."""
_CODE = re.compile(r"(.+?\.py|[^\W\d][\w.]+):(?!//)\s*(\S.*)", re.DOTALL)
ADAPTER_CONFIG = "adapter_config.json"
QUANTIZER_CONFIGS = (
    "quantize_config.json",
    "quantization_config.json",
    "quant_config.json",
    "hf_quant_config.json",
)
PIPELINE_CONFIG = "model_index.json"

_MEGATRON_MARK = "metadata.json"  # Its distributed checkpoints hold all layers in one tensor.
_INDEX = re.compile(r".*\.index(\.\w+)?\.json", re.IGNORECASE)
# What trainers and exporters leave beside the weights, under the same suffixes.
_NOT_WEIGHTS = re.compile(
    r"(training_args|optim(izer)?|scheduler|scaler|rng_state|random_states|openvino|tokenizer)"
    r"([._\d-].*)?\.(bin|pth?)|(train|val|test)\.bin|.*optim_states\.pt|distrib_optim\.pt"
    r"|.*imatrix\.gguf|\._.*",
    re.IGNORECASE,
)
# What else is saved with a model: its tokenizer, other settings, its code and its card.
_COMPANIONS = re.compile(
    r"(.*(token|vocab|merges|chat_template|_config).*\.(json|txt|jinja)|modules\.json|README\.md"
    r"|.*\.(model|tiktoken|py))",
    re.IGNORECASE,
)


def suffix_of(file: str) -> str:
    return os.path.splitext(file)[1].lower()


def is_index(file: str) -> bool:
    return _INDEX.fullmatch(file) is not None and format_of(file) is not None


def format_of(file: str) -> CheckpointFormat | None:
    """Return the format of a checkpoint file, or of the shards that an index lists."""
    if os.path.basename(file) == DISTRIBUTED_TABLE:
        return "pytorch"
    if not _INDEX.fullmatch(file):
        return FORMATS.get(suffix_of(file))
    return next((kind for suffix, kind in FORMATS.items() if f"{suffix}." in file.lower()), None)


def is_config(file: str) -> bool:
    """Say whether a file is one to read alone."""
    return syntax_of(file) is not None and not is_index(file) and file != ADAPTER_CONFIG


def is_adapter(file: str) -> bool:
    return file.startswith(("adapter_model", "adapters."))  # PEFT, and MLX.


def weights_among(files: Collection[str]) -> list[str]:
    """Return the checkpoint files and indexes."""
    if any(file.endswith(".distcp") for file in files) and _MEGATRON_MARK in files:
        files = [file for file in files if format_of(file) != "pytorch"]
    found = [file for file in files if format_of(file) and not _NOT_WEIGHTS.fullmatch(file)]
    return sorted(file for file in found if not is_unread(file))


def unread_among(files: Collection[str]) -> list[str]:
    """Return the weights in formats that glu does not read."""
    return sorted(filter(is_unread, files))


def model_files_among(files: Collection[str]) -> list[str]:
    """Return all that is saved as part of a model, whether or not glu reads it."""
    own = [f for f in files if format_of(f) or is_unread(f) or f in CONFIGS]
    return own + [file for file in files if own and _COMPANIONS.fullmatch(file)]


def quantizer_configs_for(config: str) -> tuple[str, ...]:
    """Return the files beside a config in which a quantizer may have left its settings."""
    return QUANTIZER_CONFIGS if os.path.basename(config) == "config.json" else ()


def config_for(weights: str, files: Collection[str]) -> str | None:
    """Return the config that describes a checkpoint file or index."""
    # A folder can hold two copies of one model, each with the config of its own framework.
    own = {"consolidated": "params.json", "lit_model": "model_config.yaml"}
    first = [config for stem, config in own.items() if weights.startswith(stem)]
    stem = weights.removesuffix(suffix_of(weights))
    namesakes = [f"{stem}{suffix}" for suffix in (".json", ".yaml", ".yml", ".toml")]
    configs = (*first, *CONFIGS, *namesakes)
    return next((file for file in configs if file in files and file != weights), None)


def split_code(name: str) -> tuple[str, str] | None:
    """Split `model.py:GPT()` into its file or module and its expression. A path is not code."""
    found = None if os.path.lexists(name) else _CODE.fullmatch(name)
    return (found[1], found[2]) if found else None


def settings_path(name: str) -> str:
    """Return the path whose settings apply to a source."""
    return code[0] if (code := split_code(name)) else name
