"""Read a config by the conventions of whoever made it: transformers, a trainer, or in-house."""

from collections.abc import Callable, Mapping
from types import MappingProxyType

from glucli.formats.text.document import Document
from glucli.reading.reading import Reading

_NONE: Mapping[str, str] = MappingProxyType({})


def read_config(
    document: Document,
    *,
    open_relative: Callable[[Document, str], Document | None] | None = None,
    key_names: Mapping[str, str] = _NONE,
    aliases: Mapping[str, str] = _NONE,
) -> Reading | None:
    """Return what a config says about its FFNs, or None if it is not a model's config.

    `key_names` maps facts to the keys of an in-house config, and `aliases` model types of the
    user's own to those that glu knows. Each reader is imported only when its turn comes.
    """
    by_type = None
    if "model_type" in document.data:
        from glucli.configs.transformers.provenance import may_be_in_house
        from glucli.configs.transformers.read import read_transformers

        by_type = read_transformers(document, aliases)
        if by_type and not may_be_in_house(by_type):
            return by_type
    from glucli.configs.frameworks.read import read_trainer, yields_to_in_house

    by_trainer = read_trainer(document, open_relative)
    if by_trainer and not yields_to_in_house(by_trainer, own_keys=bool(key_names)):
        return by_trainer
    from glucli.configs.inhouse.read import read_inhouse

    if reading := read_inhouse(document, key_names):
        return reading
    from glucli.configs.frameworks.presets import read_preset

    return by_trainer or by_type or read_preset(document)
