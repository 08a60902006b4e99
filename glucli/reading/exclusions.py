"""Whether a quantizer's exclusion list names a module.

Loaders differ: one matches the whole name, one its end, one any part, and some take globs or
regular expressions. So there are two questions: does every loader exclude it, and might any?
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import product

_MOST_SPELLINGS = 256
_CHOICE = re.compile(r"\((?:\?:)?([^()]*)\)")
_AS_GLOB = {r"\.": ".", ".*": "*", ".+": "?*", r"\d+": "[0-9]*", "[0-9]+": "[0-9]*", ".": "?"}
_AS_GLOB |= {r"\d": "[0-9]"}
_DIGITS = r"\[(?:\d(?:-\d)?)+\]"  # A glob spells these alike.
_TOKEN = re.compile("|".join((*map(re.escape, _AS_GLOB), _DIGITS)))
_SAME_MODULE = {"block_sparse_moe": "mlp", "w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}
"""transformers renames these on saving, but not in the list."""


class Exclusions:
    def __init__(self, patterns: Iterable[str]) -> None:
        self._names: set[str] = set()
        self._globs: list[str] = []
        self.unread: list[str] = []
        """The regular expressions that are beyond glu, any of which may name any module."""
        for pattern in patterns:
            if pattern.startswith("re:"):
                globs = globs_of(pattern.removeprefix("re:"))
                self.unread += [pattern] * (globs is None)
                self._globs += globs or ()
            elif re.search(r"[*?\\\[(|$]", pattern):
                self._globs.append(pattern)
                self._globs += (
                    globs_of(pattern + "$") or () if re.search(r"[\\(|$]", pattern) else ()
                )
            else:
                self._names.add(pattern)
        self._ends = {_from_layer(name) for name in self._names}
        self._loose = [f"*{_from_layer(glob)}*" for glob in self._globs]

    def surely(self, name: str) -> bool:
        exact = (glob for glob in self._globs if "[0-9]*" not in glob)
        return name in self._names or any(fnmatchcase(name, glob) for glob in exact)

    def perhaps(self, name: str) -> bool:
        renamed = ".".join(_SAME_MODULE.get(word, word) for word in name.split("."))
        fused = re.sub(r"\.(gate|up)_proj$", ".gate_up_proj", renamed)
        stacked = re.sub(r"\.experts\.\d+\.", ".experts.", fused)
        return any(map(self._mentions, {name, renamed, fused, stacked}))

    def _mentions(self, name: str) -> bool:
        words = name.split(".")
        spans = ((start, end) for end in range(len(words) + 1) for start in range(end))
        listed = any(".".join(words[start:end]) in self._ends for start, end in spans)
        return listed or any(fnmatchcase(name, glob) for glob in self._loose)


def _from_layer(pattern: str) -> str:
    """Drop the prefix, which differs between a model's files and its class."""
    at = pattern.find("layers.")
    towers = re.search("vis|audio|mtp", pattern[: max(at, 0)])
    return pattern[at:] if at > 0 and not towers else pattern.strip(".")


def globs_of(expression: str) -> list[str] | None:
    """Spell a simple regular expression as globs, since an input's own is never run."""
    parts = [p.split("|") if n % 2 else [p] for n, p in enumerate(_CHOICE.split(expression))]
    globs = []
    for number, spelling in enumerate(product(*parts)):
        for text in "".join(spelling).split("|"):
            body = text.removeprefix("^").removesuffix("$")
            if number >= _MOST_SPELLINGS or re.search(r"[^\w-]", _TOKEN.sub("", body)):
                return None
            glob = _TOKEN.sub(lambda token: _AS_GLOB.get(token[0], token[0]), body)
            globs.append(glob + "*" * (text[-1:] != "$"))
    return globs
