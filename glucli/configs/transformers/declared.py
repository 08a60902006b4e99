"""What transformers itself declares: each type's model classes, and its keys about the FFN.

declared.txt is generated. After the version, each line is one model's `types | classes | keys`.
"""

import re
from functools import cache, lru_cache
from pathlib import Path

from msgspec import Struct

from glucli.wording import bare

FILE = Path(__file__).with_suffix(".txt")


class Declarations(Struct, frozen=True):
    types: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()

    def has_class(self, name: str) -> bool:
        """Early files spell some differently, as LLaMAForCausalLM."""
        return bare(name) in map(bare, self.classes)


@cache
def _lines() -> list[str]:
    return FILE.read_text(encoding="ascii").splitlines()


def tabled_version() -> str:
    return _lines()[0]


def is_newer(version: object) -> bool:
    """Say whether a config was saved by a later release than the one that was tabled."""
    saved, tabled = (re.findall(r"\d{1,9}", str(each))[:2] for each in (version, tabled_version()))
    return [*map(int, saved)] > [*map(int, tabled)]


def _with(word: str, column: int) -> Declarations:
    rows = (
        [tuple(part.split()) for part in line.split("|")] for line in _lines()[1:] if word in line
    )
    return next((Declarations(*row) for row in rows if word in row[column]), Declarations())


@lru_cache
def declared_for(model_type: str) -> Declarations:
    return _with(model_type, 0)


def declaring(class_name: str) -> Declarations:
    return _with(class_name, 1)
