"""Read a config by the conventions of whoever made it: transformers, a trainer, or in-house."""

from collections.abc import Callable, Mapping
from itertools import product

from msgspec.structs import replace

from glucli.configs.keys import Keys
from glucli.ffn.dtypes import dtype_spelt
from glucli.formats.text.document import Document
from glucli.reading.quantizer import quantizer_in, target_of
from glucli.reading.reading import Reading


def read_config(
    document: Document,
    *,
    open_relative: Callable[[Document, str], Document | None] | None = None,
    key_names: Mapping[str, str] = {},
    aliases: Mapping[str, str] = {},
) -> Reading | None:
    """Return what a config says about its FFNs, or None if it is not a model's config.

    `key_names` maps facts to the keys of an in-house config, and `aliases` model types of the
    user's own to those that glu knows.
    """
    reading = _first_reading(document, open_relative, key_names, aliases)
    return _with_storage(reading, Keys(document)) if reading else None


def _with_storage(reading: Reading, top: Keys) -> Reading:
    """Add the dtype and the quantization, from the top or else from the main model's section."""
    stacks = sorted(reading.model.stacks if reading.model else (), key=lambda s: s.kind != "text")
    main = (block for stack in stacks[:1] for block in stack.blocks[:1])
    paths = (key[:-1] for block in main if (key := block.key_of("d_model")))
    configs = [top.section(*path) for path in ((), *paths, ("text_config",))]
    for keys, name in product(configs, ("dtype", "torch_dtype")):
        written = keys.raw(name)
        if not reading.dtype and isinstance(written, str) and (dtype := dtype_spelt(written)):
            reading = replace(reading, dtype=dtype, dtype_key=(*keys.path, name))
    if (quantizer := quantizer_in(*(keys.values for keys in configs))) is None:
        return reading
    target = reading.target.over(target_of(quantizer.packing))
    return replace(reading, quantized=True, quant_skips=quantizer.skips, target=target)


def _first_reading(
    document: Document,
    open_relative: Callable[[Document, str], Document | None] | None,
    key_names: Mapping[str, str],
    aliases: Mapping[str, str],
) -> Reading | None:
    """Each reader is imported only when its turn comes."""
    by_type = None
    if "model_type" in document.data:
        from glucli.configs.transformers.provenance import may_be_in_house
        from glucli.configs.transformers.read import read_transformers

        by_type = read_transformers(document, aliases)
        if by_type and not may_be_in_house(by_type):
            return by_type
    from glucli.configs.frameworks.common import yields_to_in_house
    from glucli.configs.frameworks.registry import suggested_by

    attempts = (trainer.read(document, open_relative) for trainer in suggested_by(document.data))
    by_trainer: Reading | None = next(filter(None, attempts), None)
    if by_trainer and not yields_to_in_house(by_trainer, own_keys=bool(key_names)):
        return by_trainer
    from glucli.configs.inhouse.read import read_inhouse

    if reading := read_inhouse(document, key_names):
        return reading
    from glucli.configs.frameworks.presets import read_preset

    return by_trainer or by_type or read_preset(document)
