"""Tell whose config a document is, and hand it to that trainer's reader."""

from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Any

from glucli.ffn.model import KeyPath
from glucli.formats.document import Document
from glucli.identify.keys import shown
from glucli.identify.reading import Doubt, Reading

OpenRelative = Callable[[Document, str], Document | None]

# Each trainer's module, and the top-level keys without which it is not worth importing.
_TRAINERS: Mapping[str, tuple[str, ...]] = {
    "megatron": ("--hidden-size", "MODEL_ARGS", "language_model"),
    "neox": ("hidden_size", "hidden-size"),
    "meta": ("dim", "distributed", "optim"),
    "nanotron": ("parallelism", "general", "is_llama_config", "is_qwen2_config", "model"),
    "litgpt": ("model_config", "n_embd"),
    "foundry": ("model", "models", "parameters"),
    "nemo": ("model", "training", "cfg", "ffn_hidden_size", "encoder"),
    "olmo": ("model", "block_type"),
}
_MAXTEXT_KEYS = ("base_config", "base_emb_dim", "base_mlp_dim", "base_num_decoder_layers")

# A trainer, the key that names a preset, and another key that marks the file as that trainer's.
_PRESETS: tuple[tuple[str, KeyPath, KeyPath], ...] = (
    ("torchtitan", ("model", "flavor"), ("model", "name")),
    ("torchtune", ("model", "_component_"), ("model",)),
    ("litgpt", ("model_name",), ("out_dir",)),
    ("litgpt", ("checkpoint_dir",), ("train", "micro_batch_size")),
    ("llm-foundry", ("model", "pretrained_model_name_or_path"), ("model", "name")),
)


def read_trainer(document: Document, open_relative: OpenRelative | None) -> Reading | None:
    return next(filter(None, _attempts(document, open_relative)), None)


def _attempts(document: Document, open_relative: OpenRelative | None) -> Iterator[Reading | None]:
    top = document.data.keys()
    if not top.isdisjoint(_MAXTEXT_KEYS):
        from glucli.identify.trainers import maxtext

        yield maxtext.read(document, open_relative)
    for name, keys in _TRAINERS.items():
        if not top.isdisjoint(keys):
            yield import_module(f"glucli.identify.trainers.{name}").read(document)


def read_preset(document: Document) -> Reading | None:
    """Recognise a file that only names a model, whose sizes live in the trainer's code."""
    for origin, key, mark in _PRESETS:
        name = _at(document.data, key)
        if isinstance(name, str) and _at(document.data, mark) is not None:
            doubt = Doubt(
                f"this {origin} file holds no sizes, and only names {shown(name)}",
                "audit that model's own config or checkpoint",
                assumed=False,
            )
            return Reading(None, origin, document=document, doubts=(doubt,))
    return None


def _at(value: Any, path: KeyPath) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value
