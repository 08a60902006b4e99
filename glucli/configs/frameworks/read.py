"""Tell whose config a document is, and hand it to that trainer's reader."""

from collections.abc import Callable, Iterator, Mapping
from importlib import import_module

from glucli.formats.text.document import Document
from glucli.reading.reading import Reading

OpenRelative = Callable[[Document, str], Document | None]

IF_NOT_THE_TRAINERS = "if the code is your own, name its width's key under [tool.glu.keys]"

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


def read_trainer(document: Document, open_relative: OpenRelative | None) -> Reading | None:
    return next(filter(None, _attempts(document, open_relative)), None)


def yields_to_in_house(reading: Reading, *, own_keys: bool) -> bool:
    """Drop a mere guess at the trainer where it would refuse the file, or the user names keys."""
    guessed = any(doubt.how_to_know == IF_NOT_THE_TRAINERS for doubt in reading.doubts)
    return guessed and (own_keys or any(r.rule == "activation-unknown" for r in reading.problems))


def _attempts(document: Document, open_relative: OpenRelative | None) -> Iterator[Reading | None]:
    top = document.data.keys()
    if not top.isdisjoint(_MAXTEXT_KEYS):
        from glucli.configs.frameworks import maxtext

        yield maxtext.read(document, open_relative)
    for name, keys in _TRAINERS.items():
        if not top.isdisjoint(keys):
            yield import_module(f"glucli.configs.frameworks.{name}").read(document)
