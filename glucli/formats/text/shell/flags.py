"""The --flags in a shell's text of which only parts are known, and what alternatives agree on."""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from glucli.formats.text.unresolved import MORE_FLAGS, Unresolved


class Text(Struct, frozen=True):
    text: str
    start: int = -1
    """Its offset in the script, if it stands there."""


Fragment = Text | Unresolved
Value = tuple[Fragment, ...]

_DIFFERS = "which differs between the script's branches"
_SOME = "which only some of the script's branches pass"
_RUNS = re.compile(r"\s+|\S+")
_FLAG = re.compile(r"[\"']*(--[A-Za-z][\w-]*)(=?)")
SPACE = Text(" ")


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
    them. An unknown word that belongs to no flag may hold flags, and is kept under MORE_FLAGS.
    """
    flags: dict[str, Flag] = {}
    last: Flag | None = None
    unknown: list[Fragment] = []
    for word in _words(value):
        first = word[0]
        if isinstance(first, Text) and (match := _FLAG.match(first.text)):
            attached = (Text(first.text[match.end() :]), *word[1:]) if match[2] else ()
            last = Flag(Text(match[1], first.start + match.start(1)), attached)
        elif _may_hold_flags(word, after_value=bool(last.value if last else unknown)):
            unknown += word
            last = None
        elif last and not last.value:
            last = Flag(last.name, word)
        elif last and _is_number(last.value) and _is_number(word):  # A list: two items show it.
            last = Flag(last.name, (*last.value, Text(","), *word))
        if last:
            flags[last.name.text] = last
    return flags | {MORE_FLAGS: _more_flags(unknown)} if unknown else flags


def _more_flags(pieces: Iterable[Fragment]) -> Flag:
    """Keep each unknown word once, so that an edit to any of them shows."""
    words = dict.fromkeys(piece for piece in pieces if isinstance(piece, Unresolved))
    return Flag(Text(""), tuple(piece for word in words for piece in (SPACE, word))[1:])


def abridged(value: Value) -> Value:
    """Cut each long list of words, such as a data blend, down to what can bear on a flag."""
    kept: list[Fragment] = [SPACE] if value[0].text[:1].isspace() else []
    words, run = list(_words(value)), 0
    for index, word in enumerate(words, 1):
        run = 0 if "--" in word[0].text else run + 1
        if run < 5 or index == len(words) or _may_hold_flags(word, after_value=True):
            kept += (*word, SPACE)
        elif run == 5:
            kept += (Text("..."), SPACE)
    return tuple(kept if value[-1].text[-1:].isspace() else kept[:-1])


def _is_number(word: Value) -> bool:
    return (text_of(word) or "").isdecimal()


def _may_hold_flags(word: Value, after_value: bool) -> bool:
    """Straight after a flag, an unknown word is that flag's value unless its name says not."""
    match word:
        case [Unresolved(text, reason, None)] if reason not in (_DIFFERS, _SOME):
            return after_value or text.upper().endswith(("ARGS", "OPTS", "OPTIONS", "FLAGS", "@"))
    return False


def _words(value: Value) -> Iterator[Value]:
    word: list[Fragment] = []
    in_comment = False
    for run in _runs((*value, SPACE)):
        if isinstance(run, Text) and run.text.isspace():
            if word:
                yield tuple(word)
            word, in_comment = [], in_comment and "\n" not in run.text
        elif in_comment or (not word and run.text.startswith("#")):
            in_comment = True
        else:
            word.append(run)


def _runs(value: Value) -> Iterator[Fragment]:
    for piece in value:
        if isinstance(piece, Text):
            yield from (Text(m[0], piece.start + m.start()) for m in _RUNS.finditer(piece.text))
        elif piece.likely != "":
            yield piece


def agreed(alternatives: Sequence[Value], name: str) -> Value:
    """Return one value that is known only as far as all the alternatives are the same."""
    if len({text_of(value) or value for value in alternatives}) == 1:
        return alternatives[0]
    flags = agreed_flags([flags_in(value) for value in alternatives], name)
    pieces = [p for flag in flags.values() for p in (SPACE, flag.name, SPACE, *flag.value)]
    return (*pieces, SPACE) if flags else (Unresolved(name, _DIFFERS),)


def agreed_flags(alternatives: Sequence[dict[str, Flag]], name: str) -> dict[str, Flag]:
    found: dict[str, list[Flag]] = {}
    for flags in alternatives:
        for key, flag in flags.items():
            found.setdefault(key, []).append(flag)
    return {
        key: _more_flags(piece for flag in same for piece in flag.value)
        if key == MORE_FLAGS
        else _agreed_flag(same, len(alternatives), name)
        for key, same in found.items()
    }


def _agreed_flag(flags: list[Flag], alternatives: int, name: str) -> Flag:
    everywhere = len(flags) == alternatives
    if everywhere and len({text_of(flag.value) or flag.value for flag in flags}) == 1:
        return flags[0]
    pieces = (piece for flag in flags for piece in flag.value if isinstance(piece, Unresolved))
    absent = not everywhere or any(piece.maybe_absent for piece in pieces)
    return Flag(flags[0].name, (Unresolved(name, _SOME if absent else _DIFFERS, None, absent),))
