"""Telling a model on the Hugging Face Hub from a mistyped path, with no network."""

import re
from urllib.parse import unquote

from msgspec import Struct

_PART = r"\w[\w.-]{0,95}"
_REPOSITORY = rf"(?P<repository>{_PART}/{_PART})"
_REVISION = r"(?P<revision>refs/(?:pr|convert)/[\w.-]+|\w[\w.%+-]*)"
_PATH = r"(?P<path>(?:/[^/@?]+)*)/?"
_PREFIX = r"(?:hf://(?:models/)?)?"
_FORMS = (
    rf"{_PREFIX}{_REPOSITORY}(?:@{_REVISION})?{_PATH}",
    rf"{_PREFIX}{_REPOSITORY}{_PATH}@{_REVISION}",
    rf"https://(?:huggingface|hf)\.co/{_REPOSITORY}"
    rf"(?:/(?:tree|blob|resolve)/{_REVISION})?{_PATH}(?:\?.*)?",
)


class HubId(Struct, frozen=True):
    repository: str
    revision: str | None = None
    path: str = ""
    """A file or folder within the repository."""

    def __str__(self) -> str:
        return self.repository + (f"@{self.revision}" if self.revision else "")


def parse_hub_id(name: str) -> HubId | None:
    parts = next(filter(None, (re.fullmatch(form, name, re.ASCII) for form in _FORMS)), None)
    if parts is None:
        return None
    revision = parts["revision"] and unquote(parts["revision"])
    path = unquote(parts["path"]).strip("/")
    if ".." in f"{parts['repository']}{revision}" or ".." in path.split("/"):
        return None
    return HubId(parts["repository"], revision, path)
