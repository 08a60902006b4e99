"""The modules of this package, each of which is imported only when it is needed."""

from collections.abc import Iterator, Set
from importlib import import_module
from types import ModuleType

from glucli.configs.frameworks.writing import Framework
from glucli.errors import choose
from glucli.ffn.sizing import Rounding

# For each module: the names in its FRAMEWORKS, and the top-level keys without which its `read`
# is not tried. The first to read a file wins.
_MODULES = {
    "maxtext": ("maxtext", "base_config base_emb_dim base_mlp_dim base_num_decoder_layers"),
    "megatron": ("megatron", "--hidden-size MODEL_ARGS language_model"),
    "neox": ("gpt-neox", "hidden_size hidden-size"),
    "meta": ("llama mistral lingua torchtitan", "dim distributed optim"),
    "bridge": ("", "model config"),
    "nanotron": ("nanotron", "parallelism general is_llama_config is_qwen2_config model"),
    "litgpt": ("litgpt", "model_config n_embd"),
    "foundry": ("llm-foundry", "model models parameters"),
    "nemo": ("nemo", "model training cfg ffn_hidden_size encoder"),
    "olmo": ("olmo", "model block_type"),
    "libraries": (
        "transformers torchtune timm dinov2 xformers x-transformers flash-attn fla palm",
        "",
    ),
}
HOMES = {name: module for module, (names, _) in _MODULES.items() for name in names.split()}


def framework_named(written: str) -> Framework:
    name = choose("framework", written, {name: name for name in sorted(HOMES)})
    framework: Framework = import_module(f"{__package__}.{HOMES[name]}").FRAMEWORKS[name]
    return framework


def unusual_roundings() -> Iterator[Rounding]:
    """Yield those whose widths Llama's rule does not explain."""
    return (framework_named(name).rounding for name in ("megatron", "dinov2"))


def suggested_by(top_keys: Set[str]) -> Iterator[ModuleType]:
    for module, (_, keys) in _MODULES.items():
        if not top_keys.isdisjoint(keys.split()):
            yield import_module(f"{__package__}.{module}")
