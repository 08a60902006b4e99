"""Tell from its bytes alone whether a file is worth parsing as a model's config."""

import re
from collections.abc import Iterable
from functools import cache

from glucli.configs.vocabulary import BASE_KEYS, NAMES
from glucli.formats.text.parsing import decode

# Configs that list their data reach half a megabyte. Vocabularies and data sets go far beyond.
_LARGEST_FOUND = 2 * 2**20
_MOST_QUOTED_KEYS = 10_000
_SURE_MARKS = (b"--hidden-size", b"base_config", b"_mlp_dim", b"_component_:")
# The keys that name a preset in llm-foundry, torchtitan and LitGPT.
_PRESET_MARKS = (
    ("pretrainedmodelnameorpath:", "model:"),
    ("flavor:", "[model]"),
    ("modelname:", "outdir:"),
    ("checkpointdir:", "microbatchsize:"),
)
# Every mark and every name for d_model holds one of these, and most other files hold none.
_STEMS = ("model", "dim", "emb", "hidden", "width:", "linearunits", "baseconfig", "architectures")
_INHERITS = re.compile(
    rb'\n(?: {0,4}")?(?:%b)"? *[:=]' % "|".join(("defaults", *BASE_KEYS)).encode()
)
_FFN_WORDS = ["dff:", "ffn", "mlp", "glu", "gated", "expert", "activation", "hidden"]
_FFN_WORDS += ["intermediate", "feedforward", "dmodel:", "dim:", "embd:", "layers:", "heads:"]
_AS_KEYS = bytes.maketrans(b"=ABCDEFGHIJKLMNOPQRSTUVWXYZ", b":abcdefghijklmnopqrstuvwxyz")


def may_be_config(raw: bytes, extra_keys: Iterable[str] = ()) -> bool:
    """Say, without parsing, whether a file may hold a model's sizes.

    `extra_keys` are the user's own names for them, dotted or not.
    """
    if len(raw) > _LARGEST_FOUND:
        return False
    if b"\0" in raw[:4]:  # UTF-16 or UTF-32.
        raw = decode(raw, "replace").encode()
    text = _squeezed(raw)
    own = any(_squeezed(f"{key.rpartition('.')[2]}:".encode()) in text for key in extra_keys)
    if _INHERITS.search(b"\n" + raw) and any(map(text.__contains__, _FFN_WORDS)):
        return True  # Its parent may hold the rest.
    for mark, companion in _PRESET_MARKS:
        if mark in text and companion in text:
            return True
    if not (own or any(map(text.__contains__, _STEMS))) or raw.count(b'":') > _MOST_QUOTED_KEYS:
        return False
    if own or any(mark in raw for mark in _SURE_MARKS) or _names_a_class(raw):
        return True
    widths, companions = _key_endings()
    return any(map(text.__contains__, widths)) and any(map(text.__contains__, companions))


def _names_a_class(raw: bytes) -> bool:
    """Look for transformers' own keys at the top of a JSON object: deeper, anyone uses them."""
    for key in (b'"model_type"', b'"architectures"'):
        depth = 0
        for before in raw.split(key)[:-1]:
            depth += before.count(b"{") - before.count(b"}")
            if depth == 1:
                return True
    return False


def _squeezed(raw: bytes) -> str:
    """Make `"D-Model" = 8` and every other way to write it read `dmodel:8`."""
    return raw.translate(_AS_KEYS, b"_-\"' \t").decode("latin-1")  # A str is searched faster.


@cache
def _key_endings() -> tuple[list[str], list[str]]:
    """Return how the keys for d_model end, and how those end that make it a transformer's."""

    def shortest(names: list[str]) -> list[str]:
        return [f"{n}:" for n in names if not any(n != m and n.endswith(m) for m in names)]

    companions = [name for fact in ("heads", "layers", "d_ff", "ratio") for name in NAMES[fact]]
    anywhere = ["glu", "gated", "ffn", "mlp", "feedforward"]
    return shortest([*NAMES["d_model"], "outputsize"]), [*anywhere, *shortest(companions)]
