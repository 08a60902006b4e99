"""Whether a quantizer's exclusion list names a module.

Loaders differ: one matches the whole name, one its end, one any part, and some take globs or
regular expressions. So there are two questions: does every loader exclude it, and might any?
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import product

from glucli.ffn import words
from glucli.ffn.model import Block

_MOST_SPELLINGS = 256
_CHOICE = re.compile(r"\((?:\?:)?([^()]*)\)")
_AS_GLOB = {r"\.": ".", ".*": "*", ".+": "?*", r"\d+": "[0-9]*", "[0-9]+": "[0-9]*", ".": "?"}
_AS_GLOB |= {r"\d": "[0-9]"}
_DIGITS = r"\[(?:\d(?:-\d)?)+\]"  # A glob spells these alike.
_TOKEN = re.compile("|".join((*map(re.escape, _AS_GLOB), _DIGITS)))
_ELSEWHERE = (*words.VISION, *words.AUDIO, *words.MTP, *words.NOT_TOWER)
_LAYER_NUMBERS = re.compile(r"layers\\?\.((?:[^.\\]|\\d)+)")
_EXPERT_NUMBER = re.compile(r"experts\\?\.([0-9]{1,6})")
_DENSE_MATRIX = re.compile(r"(mlp|ffn|feed_forward)\\?\.[(?:a-z_|)]+_proj")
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
                if re.search(r"[\\(|$]", pattern):  # It may be an expression without the mark.
                    self._globs += globs_of(f"{pattern}$") or ()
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
        parts = name.split(".")
        spans = ((start, end) for end in range(len(parts) + 1) for start in range(end))
        listed = any(".".join(parts[start:end]) in self._ends for start, end in spans)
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


def is_skipped(block: Block, skips: Iterable[str]) -> bool:
    """Tell whether a list leaves a text block's down matrices, which d_ff feeds, unquantized.

    A config gives no tensor's name to match, so the patterns are read by their words.
    """
    layers = set(block.layers or (0,))
    for pattern in skips:
        layers -= _layers_skipped(pattern, block, layers)
    return not layers


def _layers_skipped(pattern: str, block: Block, layers: set[int]) -> set[int]:
    parts = re.findall(r"[a-z_]+|\d{1,6}", pattern.removeprefix("re:").lower())
    if not (parts and _reaches_down(parts)):
        return set()
    if words.mentions(pattern, _ELSEWHERE) or not _fits_role(pattern, parts, block):
        return set()
    if pattern.startswith("re:"):
        return _layers_matched(pattern, layers)
    numbers = [int(part) for part in parts if part.isdigit()]
    return {numbers[0]} if numbers else set(layers)


def _reaches_down(parts: list[str]) -> bool:
    last = parts[-1]
    if last.endswith(("_proj", "_gate")):  # Also the last of some alternatives.
        return "down_proj" in parts or (last == "_proj" and "down" in parts)
    return last in words.FFN_MODULES or last.isdigit() or "expert" in last


def _fits_role(pattern: str, parts: list[str], block: Block) -> bool:
    if words.mentions(pattern, words.SHARED):
        return block.role == "shared"
    if "experts" not in parts:
        return block.role == "dense" or not _DENSE_MATRIX.search(pattern)
    # A list that names experts one by one is taken to be whole if it gets to the last.
    number = _EXPERT_NUMBER.search(pattern)
    return block.role == "routed" and (not number or int(number[1]) + 1 == block.per_layer)


def _layers_matched(expression: str, layers: set[int]) -> set[int]:
    """What glu can't read of a regular expression excludes nothing."""
    if "(?" in expression.replace("(?:", ""):
        return set()
    if not re.search(r"\d", expression.replace("[0-9]+", "")):
        return set(layers)
    numbers = _LAYER_NUMBERS.search(expression)
    globs = (numbers and globs_of(f"{numbers[1]}$")) or ()
    return {layer for layer in layers if any(fnmatchcase(str(layer), glob) for glob in globs)}
