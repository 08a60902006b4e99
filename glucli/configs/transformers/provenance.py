"""Tell a transformers config from another file with a `model_type`.

In-house configs and training arguments name a type too. Read over the class's defaults, they
would come out as some other model.
"""

from pathlib import PurePath

from glucli.configs.keys import Keys, shown
from glucli.configs.transformers.registry import family_named
from glucli.configs.vocabulary import fact_named
from glucli.ffn.model import Model
from glucli.formats.text.document import Document
from glucli.reading.reading import Reading

_MARKS = ("architectures", "transformers_version", "auto_map")
_DECIDING_FACTS = ("activation", "d_ff", "ratio", "layers", "gated", "swiglu", "geglu")


def is_meant_for_transformers(document: Document) -> bool:
    return _is_marked(document) or PurePath(document.file).name == "config.json"


def states_a_fact(model: Model) -> bool:
    """Whether anything about its FFNs is written in the file."""
    return any(each.key for _, block in model.blocks() for each in block.evidence.values())


def may_be_in_house(reading: Reading) -> bool:
    """Whether it lacks transformers' own keys, and seems to go by others than the family's."""
    document = reading.document
    if document is None or reading.model is None or _is_marked(document):
        return False
    if document.syntax != "json" and _has_foreign_keys(document, reading):
        return True
    widths = [block.evidence.get("d_model") for _, block in reading.model.blocks()]
    return bool(widths) and all(width and width.defaulted for width in widths)


def respelt_type(keys: Keys, written: str) -> str | None:
    """Return the known type that this is but for its letter case, dashes or spaces, and remark."""
    bare = written.strip().lower()
    meant = next(filter(family_named, (bare, bare.replace("-", "_"), bare.replace("_", "-"))), None)
    if meant:
        message = f"model_type is {shown(written)}, which transformers does not know"
        instead = {"model_type": meant}
        keys.remark("invalid-value", ("model_type",), message, f"write {meant}", instead)
    return meant


def _has_foreign_keys(document: Document, reading: Reading) -> bool:
    """In JSON these are left to the rule ignored-key: transformers reads no other syntax."""
    family = family_named(reading.family or "")
    known = {*family.defaults, *family.aliases} if family else set()
    blocks = (block for _, block in reading.model.blocks()) if reading.model else ()
    known.update(str(e.key[0]) for block in blocks for e in block.evidence.values() if e.key)
    return any(fact_named(key) in _DECIDING_FACTS for key in document.data.keys() - known)


def _is_marked(document: Document) -> bool:
    return any(key in document.data for key in _MARKS)
