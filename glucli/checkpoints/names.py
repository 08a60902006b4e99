"""Take a tensor's name apart."""

import re

from glucli.ffn import words
from glucli.ffn.words import mentions

# Swin's blocks.3, Funnel's 3, MobileViT's transformer.layer.3; not T5's layer.1 or mlp.layers.0.
_NESTED = re.compile(
    r"(?:(?:(?!mlp|ffn)[a-z_]+\.){0,3}"
    r"(?:[a-z_]{0,20}blocks?|layers|attentions|stage|(?<=\.)layer)\.)?([0-9]{1,9})\."
)


def leaf(name: str) -> str:
    return name.rpartition(".")[2]


def parent_of(name: str) -> str:
    """Return all before the last part, with its dot."""
    return name[: name.rfind(".") + 1]


def names_router(name: str) -> bool:
    named = f".{name.lower()}".endswith(words.ROUTERS + words.INPUT_FIRST_ROUTERS)
    return named and not mentions(name, words.ATTENTION)


def is_ffn_place(parent: str, up: str) -> bool:
    """Two matrices called fc1 and fc2 can as well be a squeeze-and-excitation block."""
    inner = unnested(parent)[1]
    return not inner or mentions(f".{inner}{up}", words.FFN_PLACE)


def unnested(name: str) -> tuple[tuple[int, ...], str]:
    """Split a name within a stage into the numbers of its layer there, and the rest."""
    numbers: list[int] = []
    start = 0
    while found := _NESTED.match(name, start):
        numbers.append(int(found[1]))
        start = found.end()
    return tuple(numbers), name[start:]
