"""A launch script, as the flags that it passes to its trainer. It is parsed and never run."""

import re
from collections.abc import Iterator
from functools import partial

from msgspec import structs

from glucli.errors import InputError
from glucli.ffn.model import KeyPath
from glucli.formats.text.document import Document, Span, span_at
from glucli.formats.text.shell.flags import Flag, Text, Value, agreed_flags, flags_in, likely_text
from glucli.formats.text.shell.syntax import refuse_conflicts, syntax_tree, unparsed_line
from glucli.formats.text.shell.trace import ScriptTracer
from glucli.formats.text.unresolved import MORE_FLAGS, Unresolved
from glucli.wording import byte_size

_LAUNCH_FLAG = "--hidden-size"
"""What tells the trainer's command from the others in a script."""

_LONGEST_SCRIPT = 2**20
_WRITTEN_VALUE = re.compile(r"(?:=|[ \t]+)(?!--|#)(\$\(\(.*\)\)|[^\s\\]*[^\s\\\"')]|\S*\))")
_CRLF = "which the shell may not pass, since a backslash before CRLF continues no line"
_CUT_OFF = "which follows a line that ends the command, so the shell does not pass it"


def parse_shell(file: str, text: str) -> Document:
    """Keys are flags, such as --swiglu. A script that launches no model has none."""
    refuse_conflicts(file, text)
    flags = _flags(file, text) if _LAUNCH_FLAG in text else {}
    data = {name: _meaning(flag.value) for name, flag in flags.items()}
    return Document(file, "shell", text, data, partial(_locate, file, text, flags))


def doubted_for_crlf(document: Document) -> Document:
    """A backslash before a carriage return continues no line, so the launch can't be certain."""
    if not isinstance(width := document.data.get(_LAUNCH_FLAG), int):
        return document
    doubted = Unresolved(str(width), _CRLF, width)
    return structs.replace(document, data={**document.data, _LAUNCH_FLAG: doubted})


def _flags(file: str, text: str) -> dict[str, Flag]:
    if len(text) > _LONGEST_SCRIPT:
        raise InputError(
            file, f"larger than any launch script (limit {byte_size(_LONGEST_SCRIPT)})"
        )
    root, trace = syntax_tree(file, text), ScriptTracer(file, text)
    trace.follow([root])
    flags = agreed_flags(_launches(trace), "what the commands pass")
    if line := unparsed_line(file, text, root, trace.misread):
        if _LAUNCH_FLAG not in flags:
            raise InputError(file, f"glu can't follow the shell syntax at line {line}")
        flags[MORE_FLAGS] = Flag(Text(""), (Unresolved(f"line {line}", "which glu can't parse"),))
    return flags


def _launches(trace: ScriptTracer) -> list[dict[str, Flag]]:
    if launches := [flags for flags in _commands(trace.commands) if _LAUNCH_FLAG in flags]:
        return launches
    # A file that is only sourced, or that writes another script, launches nothing itself.
    texts = [*map(trace.paid, trace.variables.values()), *trace.here_documents]
    found = list(map(flags_in, texts))
    others = [flags for flags in found if _LAUNCH_FLAG not in flags]
    common = {name: flag for flags in others for name, flag in flags.items()}
    return [common | agreed_flags([f for f in found if _LAUNCH_FLAG in f], "what the script sets")]


def _commands(commands: list[Value]) -> Iterator[dict[str, Flag]]:
    """Yield each command's flags, with those that a comment or a lost backslash cut off."""
    flags: dict[str, Flag] = {}
    for command in commands:
        found = flags_in(command)
        if command and not command[0].text.startswith("--"):
            yield flags
            flags = found
            continue
        for name, flag in found.items():
            text = likely_text(flag.value)
            likely = True if text == "" else text
            flags[name] = Flag(flag.name, (Unresolved(text or "given", _CUT_OFF, likely, True),))
    yield flags


def _meaning(value: Value) -> object:
    """Return True for a switch, a whole number, other text, or why it is not known."""
    text = likely_text(value)
    plain = text and text.strip("\"'")
    meant = int(plain) if plain and re.fullmatch(r"-?[0-9]{1,30}", plain) else plain or None
    open_pieces = [piece for piece in value if not isinstance(piece, Text)]
    if not open_pieces:
        return True if meant is None else meant
    cause = next((piece for piece in open_pieces if piece.likely is None), open_pieces[0])
    written = "".join(piece.text for piece in value)
    return Unresolved(written, cause.reason, meant, cause.maybe_absent)


def _locate(file: str, text: str, flags: dict[str, Flag], path: KeyPath) -> Span | None:
    flag = flags.get(str(path[0])) if path else None
    if flag is None or flag.name.start < 0:
        return None
    end = flag.name.start + len(flag.name.text)
    value = _WRITTEN_VALUE.match(text, end, end + 200) if flag.value else None
    return span_at(file, text, *(value.span(1) if value else (flag.name.start, end)))
