"""The --flags in a shell's text of which only parts are known, and what alternatives agree on."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from glucli.formats.shell_words import Text
from glucli.formats.unresolved import Unresolved

Piece = Text | Unresolved
Value = tuple[Piece, ...]

_DIFFERS = "which differs between the script's branches"
_RUNS = re.compile(r"\s+|\S+")
_FLAG = re.compile(r"[\"']*(--[A-Za-z][\w-]*)(=?)")
_SPACE = Text(" ")


class Flag(Struct, frozen=True):
    name: Text
    value: Value = ()


def text_of(value: Value) -> str | None:
    """Return the text of a value that is wholly known."""
    known = [piece.text for piece in value if isinstance(piece, Text)]
    return "".join(known) if len(known) == len(value) else None


def likely_text(value: Value) -> str | None:
    """Return the text that a value has unless the environment overrides a default in it."""
    texts = [piece.text if isinstance(piece, Text) else piece.likely for piece in value]
    return None if None in texts else "".join(map(str, texts))


def flags_in(value: Value) -> dict[str, Flag]:
    """Return each flag with the word after it; the last one wins.

    Quotes are long gone, so words end at any space, as they do once `eval` or `bash -c` gets
    them. An unknown word that belongs to no flag may hold flags, and is kept under "".
    """
    flags: dict[str, Flag] = {}
    waiting: Text | None = None
    for word in _words(value):
        first = word[0]
        if isinstance(first, Text) and (match := _FLAG.match(first.text)):
            waiting = Text(match[1], first.start + match.start(1))
            attached = (Text(first.text[match.end() :]), *word[1:]) if match[2] else ()
            flags[waiting.text] = Flag(waiting, attached)
            waiting = None if attached else waiting
        elif waiting:
            flags[waiting.text], waiting = Flag(waiting, word), None
        elif flags and isinstance(first, Unresolved) and first.likely is None:
            flags[""] = Flag(Text(""), word)
    return flags


def _words(value: Value) -> Iterator[Value]:
    word: list[Piece] = []
    in_comment = False
    for run in _runs((*value, _SPACE)):
        if isinstance(run, Text) and run.text.isspace():
            if word:
                yield tuple(word)
            word, in_comment = [], in_comment and "\n" not in run.text
        elif in_comment or (not word and run.text.startswith("#")):
            in_comment = True
        else:
            word.append(run)


def _runs(value: Value) -> Iterator[Piece]:
    for piece in value:
        if isinstance(piece, Text):
            yield from (Text(m[0], piece.start + m.start()) for m in _RUNS.finditer(piece.text))
        elif piece.likely != "":
            yield piece


def agreed(alternatives: Sequence[Value], name: str) -> Value:
    """Return one value that is known only as far as all the alternatives are the same."""
    same = zip(*alternatives, strict=False)
    shared = next((i for i, pieces in enumerate(same) if len({*pieces}) > 1), None)
    shared = min(map(len, alternatives)) if shared is None else shared
    head, tails = alternatives[0][:shared], [value[shared:] for value in alternatives]
    if len({text_of(tail) or tail for tail in tails}) == 1:
        return alternatives[0]
    flags = agreed_flags([flags_in(tail) for tail in tails], name)
    if not flags:
        return (*head, Unresolved(name, _DIFFERS))
    pieces = (piece for flag in flags.values() for piece in _written(flag))
    return (*head, *pieces, _SPACE)


def agreed_flags(alternatives: Sequence[dict[str, Flag]], name: str) -> dict[str, Flag]:
    found: dict[str, list[Flag]] = {}
    for flags in alternatives:
        for key, flag in flags.items():
            found.setdefault(key, []).append(flag)
    merged = {}
    for key, (first, *others) in found.items():
        value = first.value
        if key and len(others) + 1 < len(alternatives):
            reason = "which only some of the script's branches pass"
            value = (Unresolved(name, reason, maybe_absent=True),)
        elif key and len({text_of(flag.value) or flag.value for flag in (first, *others)}) > 1:
            absent = any(_maybe_absent(flag.value) for flag in (first, *others))
            value = (Unresolved(name, _DIFFERS, maybe_absent=absent),)
        merged[key] = Flag(first.name, value)
    return merged


def _maybe_absent(value: Value) -> bool:
    return any(isinstance(piece, Unresolved) and piece.maybe_absent for piece in value)


def _written(flag: Flag) -> Value:
    return (_SPACE, flag.name, _SPACE, *flag.value)
