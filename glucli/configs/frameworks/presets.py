"""Files that only name a model, whose sizes live in the trainer's code."""

from glucli.configs.keys import Keys, shown
from glucli.ffn.model import Block, Evidence, KeyPath, Model, Stack, Unit
from glucli.ffn.released import Released, released_named
from glucli.ffn.variants import VARIANTS
from glucli.formats.text.document import Document
from glucli.reading.reading import Doubt, Reading

# A trainer, the key that names a preset, and another key that marks the file as that trainer's.
_PRESETS: tuple[tuple[str, KeyPath, KeyPath], ...] = (
    ("torchtitan", ("model", "flavor"), ("model", "name")),
    ("torchtune", ("model", "_component_"), ("model",)),
    ("litgpt", ("model_name",), ("out_dir",)),
    ("litgpt", ("checkpoint_dir",), ("train", "micro_batch_size")),
    ("llm-foundry", ("model", "pretrained_model_name_or_path"), ("model", "name")),
)


def read_preset(document: Document) -> Reading | None:
    """The trainers' tables are not copied here; only a released model's name gives sizes."""
    for origin, key, mark in _PRESETS:
        name = _at(document, key)
        if not isinstance(name, str) or _at(document, mark) is None:
            continue
        if origin == "llm-foundry" and not str(_at(document, mark)).startswith("hf_"):
            continue  # Many trainers have these two keys.
        what = f"this {origin} file holds no sizes, and only names {shown(name)}"
        how = "audit that model's own config or checkpoint"
        released = released_named(name)
        if not (released and released.layers):
            return Reading(None, origin, None, document, doubts=(Doubt(what, how, assumed=False),))
        doubt = Doubt(f"{what}, taken to be the released {released.name}", how)
        model = _model(released, released.layers, key)
        return Reading(model, origin, released.family, document, doubts=(doubt,))
    return None


def _model(released: Released, layers: int, key: KeyPath) -> Model:
    variant = VARIANTS[released.variant]
    unit = Unit(variant.gated, variant.activation, released.d_model, released.d_ff)
    named = Evidence(f"as released in {released.name}", key, rewrite=lambda _: {})
    block = Block(unit, tuple(range(layers)), evidence={"d_model": named, "d_ff": named})
    return Model((Stack("text", "text", (block,)),))


def _at(document: Document, path: KeyPath) -> object:
    return Keys(document, path[:-1]).raw(str(path[-1]))
