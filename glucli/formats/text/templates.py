"""Telling a template from a broken config: a template parses once it is filled in."""

import re
from contextlib import suppress

from glucli.errors import InputError
from glucli.ffn.dtypes import dtype_spelt
from glucli.ffn.variants import kind_named
from glucli.formats.text.parsing import decode, parse_document, syntax_of

# Jinja's, Helm's and cookiecutter's.
_EXPRESSION = r"(?<!\$)\{\{[^{}\n]{1,500}\}\}"
_STATEMENT = re.compile(rf"(?m)\{{%[^%]{{1,500}}%\}}|\{{#[^#]{{0,500}}#\}}|^[ \t]*{_EXPRESSION}$")
_OTHERWISE = re.compile(r"(?s)\{%-? *el(?:se|if)\b(?:(?!\{%).)*+")
# What sed, envsubst and CMake replace, where a value should stand.
_MARK = r"\$\w+|\$\{\w+\}|@\w+@|%\w+%|<\w+>|\{\w+\}|_*[A-Z][A-Z0-9]*+(?:_\w*)?"
_BARE_VALUE = re.compile(rf"(?m)(?<=[:=\[,])[ \t]*({_MARK})(?=[ \t]*(?:[,\]}}]|$))")
_LITERALS = ("true", "false", "null", "none", "nan")


def is_template(file: str, raw: bytes) -> bool:
    """Say whether placeholders are all that keeps a file from parsing."""
    text = decode(raw, "replace")
    filled = re.sub(_EXPRESSION, "0", _STATEMENT.sub("", _OTHERWISE.sub("", text)))
    if syntax_of(file) != "yaml":  # There a bare word is text, and breaks nothing.
        filled = _BARE_VALUE.sub(_filled, filled)
    with suppress(InputError):
        return filled != text and parse_document(file, filled.encode()) is not None
    return False


def _filled(found: re.Match[str]) -> str:
    """TRUE, SILU and BF16 are values that lost their spelling or their quotes."""
    word = found[1].lower()
    return found[0] if word in _LITERALS or kind_named(word) or dtype_spelt(word) else "0"
