"""MaxText's inheritance: a file over its base_config, and the model_name's file over both."""

from collections.abc import Sequence
from pathlib import PurePath

from msgspec import Struct, structs

from glucli.configs.frameworks.read import OpenRelative
from glucli.errors import InputError
from glucli.ffn.model import KeyPath
from glucli.formats.text.document import Document, Span
from glucli.limits import MAX_INHERITANCE

AS_WRITTEN = "as written"
"""Starts a path to a key in the file itself, even where another file overrides it."""

_FOLDERS_UP = 4  # The configs folder is where MaxText looks last, and is at most this far above.


class Inherited(Struct, frozen=True):
    document: Document
    """The merged keys, each located in the file that sets it."""
    missing: str | None
    """A file that is named but not found."""
    model_file: Document | None


def inherit(document: Document, open_relative: OpenRelative | None) -> Inherited:
    def find(near: Document, name: str) -> Document | None:
        if open_relative is None or PurePath(name).is_absolute() or not _is_yaml(name):
            return None
        places = ("../" * up + name for up in range(_FOLDERS_UP))
        return next(filter(None, (open_relative(near, place) for place in places)), None)

    chain, missing = [document], None
    while isinstance(name := chain[-1].data.get("base_config"), str):
        if (parent := find(chain[-1], name)) is None:
            missing = name
            break
        if len(chain) > MAX_INHERITANCE or any(parent.file == link.file for link in chain):
            raise InputError(document.file, "inherits from itself, through base_config")
        chain.append(parent)
    is_model_file = "base_config" not in document.data and _folder(document) == "models"
    if is_model_file and (base := find(document, "../base.yml")):
        chain.append(base)
    model_name, model_file = _merged(chain).data.get("model_name"), None
    if isinstance(model_name, str) and model_name not in ("", "default") and not is_model_file:
        name = f"models/{model_name.replace('-Instruct', '')}.yml"
        model_file = find(document, name)
        missing = missing if model_file else name
    return Inherited(_merged(chain, model_file), missing, model_file)


def _is_yaml(name: str) -> bool:
    return name.endswith((".yml", ".yaml")) and name.isprintable()


def _folder(document: Document) -> str:
    return PurePath(document.file).parent.name


def _merged(chain: Sequence[Document], model_file: Document | None = None) -> Document:
    strongest_first = [*filter(None, [model_file]), *chain]

    def locate(path: KeyPath) -> Span | None:
        if path[:1] == (AS_WRITTEN,):
            return chain[0].locate(path[1:])
        setter = next((link for link in strongest_first if path and path[0] in link.data), None)
        return setter.locate(path) if setter else None

    data = {key: value for link in reversed(strongest_first) for key, value in link.data.items()}
    return structs.replace(chain[0], data=data, locate=locate)
