"""Read a config by the conventions of whoever made it: transformers, a trainer, or in-house."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import get_args

from msgspec.structs import replace

from glucli.configs.keys import Keys, shown
from glucli.configs.vocabulary import BASE_KEYS
from glucli.ffn.dtypes import dtype_spelt
from glucli.ffn.model import Block, Model, SizeFact
from glucli.formats.text.document import Document
from glucli.reading.quantizer import quantizer_in, target_of
from glucli.reading.reading import Doubt, Reading


def read_config(
    document: Document,
    *,
    open_relative: Callable[[Document, str], Document | None] | None = None,
    key_names: Mapping[str, str] = {},
    aliases: Mapping[str, str] = {},
    quantizer_file: Document | None = None,
) -> Reading | None:
    """Return what a config says about its FFNs, or None if it is not a model's config.

    `key_names` maps facts to the keys of an in-house config, and `aliases` model types of the
    user's own to those that glu knows.
    """
    reading = _inherited_reading(document, open_relative, key_names, aliases)
    if reading is None:
        return None
    return _with_guesses(_with_storage(reading, Keys(reading.document or document), quantizer_file))


def _with_storage(reading: Reading, top: Keys, quantizer_file: Document | None) -> Reading:
    """Add the dtype and the quantization, from the top or else from the main model's section."""
    stacks = sorted(reading.model.stacks if reading.model else (), key=lambda s: s.kind != "text")
    main = (block for stack in stacks[:1] for block in stack.blocks[:1])
    paths = (key[:-1] for block in main if (key := block.key_of("d_model")))
    configs = [top, *(top.section(*path) for path in (*paths, ("text_config",)) if path)]
    for keys, name in product(configs, ("dtype", "torch_dtype")):
        written = keys.raw(name)
        if not reading.dtype and isinstance(written, str) and (dtype := dtype_spelt(written)):
            reading = replace(reading, dtype=dtype, dtype_key=(*keys.path, name))
    # Beside a project's own config, such a file may be a plan.
    own_file = quantizer_file if reading.origin == "transformers" else None
    if (quantizer := quantizer_in(*(keys.values for keys in configs), own_file=own_file)) is None:
        return reading
    target = reading.target.over(target_of(quantizer.packing))
    return replace(reading, quantized=True, quantizer=quantizer, target=target)


def _with_guesses(reading: Reading) -> Reading:
    """Mark each fact that a doubt is about, so that no check on it is firm."""
    about = [doubt.about for doubt in reading.doubts if doubt.assumed]
    facts = {fact for each in about for fact in (get_args(SizeFact) if each is None else each)}
    if not (facts and reading.model):
        return reading

    def marked(block: Block) -> Block:
        evidence = block.evidence.items()
        guessed = {fact: replace(each, guessed=True) for fact, each in evidence if fact in facts}
        return replace(block, evidence={**block.evidence, **guessed})

    stacks = (replace(s, blocks=tuple(map(marked, s.blocks))) for s in reading.model.stacks)
    return replace(reading, model=Model(tuple(stacks)))


def _inherited_reading(
    document: Document,
    open_relative: Callable[[Document, str], Document | None] | None,
    key_names: Mapping[str, str],
    aliases: Mapping[str, str],
) -> Reading | None:
    data = document.data
    if data.keys().isdisjoint(("defaults", *BASE_KEYS)) or "transformers_version" in data:
        return _first_reading(document, open_relative, key_names, aliases)
    from glucli.configs import inheritance
    from glucli.configs.frameworks import maxtext

    # MaxText has an order of its own.
    if "base_config" in data and (by_maxtext := maxtext.read(document, open_relative)):
        return by_maxtext
    layers = inheritance.layers_of(document, open_relative)
    whole = inheritance.merged(document, layers)
    if (reading := _first_reading(whole, open_relative, key_names, aliases)) is None:
        return None
    missing = inheritance.doubts_about_missing(layers, reading)
    return replace(reading, doubts=(*reading.doubts, *missing))


def _of_diffusers(document: Document) -> Reading:
    """Its classes size their FFNs in code, and give the usual keys other meanings."""
    name = shown(document.data["_class_name"])
    what = f"this is a diffusers config, and the FFNs of {name} are sized in the library's code"
    how = "run `glu audit --build` on it with diffusers installed, or audit the checkpoint"
    return Reading(None, "diffusers", None, document, doubts=(Doubt(what, how, assumed=False),))


def _first_reading(
    document: Document,
    open_relative: Callable[[Document, str], Document | None] | None,
    key_names: Mapping[str, str],
    aliases: Mapping[str, str],
) -> Reading | None:
    """Each reader is imported only when its turn comes."""
    if "_class_name" in document.data and "_diffusers_version" in document.data:
        return _of_diffusers(document)
    by_type = None
    if "model_type" in document.data:
        from glucli.configs.transformers.provenance import may_be_in_house
        from glucli.configs.transformers.read import read_transformers

        by_type = read_transformers(document, aliases)
        if by_type and not may_be_in_house(by_type):
            return by_type
    from glucli.configs.frameworks.common import yields_to_in_house
    from glucli.configs.frameworks.registry import suggested_by

    attempts = (
        trainer.read(document, open_relative) for trainer in suggested_by(document.data.keys())
    )
    by_trainer: Reading | None = next(filter(None, attempts), None)
    if by_trainer and not yields_to_in_house(by_trainer, own_keys=bool(key_names)):
        return by_trainer
    from glucli.configs.inhouse.read import read_inhouse

    if reading := read_inhouse(document, key_names, aliases):
        return reading
    from glucli.configs.frameworks.presets import read_preset

    return by_trainer or by_type or read_preset(document)
