"""Cut a shell script into operators and words, and each word into text and expansions."""

import re

from msgspec import Struct

from glucli.errors import InputError, ParseError
from glucli.formats.text.document import span_at
from glucli.limits import MAX_NESTING


class Text(Struct, frozen=True):
    text: str
    start: int = -1
    """Its offset in the script, if it stands there."""


class Expansion(Struct, frozen=True):
    """$NAME, ${NAME:-argument} or $((argument)). With no name or operator, glu can't follow it."""

    raw: str
    name: str = ""
    operator: str = ""
    argument: "Parts" = ()


Parts = tuple[Text | Expansion, ...]


class Word(Struct, frozen=True):
    raw: str
    parts: Parts


Token = Word | str
ARITHMETIC = "(("

_GAP = re.compile(r"(?:[ \t]|\\\n)*+(?:#[^\n]*)?")
_HERE_DOCUMENT = re.compile(r"<<-?[ \t]*\\?(['\"]?)([\w.-]+)\1")
_OPERATOR = re.compile(r"\d?(?:<<<|[<>]&|>>|[<>](?!\())|&>>?|;;&?|;&|&&|\|\||\|&|[\n;&|()]")
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?!$]")
_BRACED = re.compile(r"\{(\w+|[@*])(?:\[[@*]\])?(:?[-=+?]|(?=\}))")
_LINE = re.compile(r".+")

# Runs of ordinary characters, by what ends the construct that they are in.
_PLAIN = {
    "": re.compile(r"[^ \t\n;&|()<>\\'\"$`]+"),
    '"': re.compile(r'[^\\"$`]+'),
    "}": re.compile(r"[^}\\'\"$`]+"),
    ")": re.compile(r"[^()\\'\"$`#]+"),
    "\0": re.compile(r"[^\\$`]+"),
}


class Lexer:
    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self.text = text
        self.at = 0
        self.end = len(text)
        self.depth = 0
        self.here_documents: list[Word] = []

    def tokens(self) -> list[Token]:
        tokens: list[Token] = []
        delimiters: list[str] = []
        while self._take(_GAP) and self.at < self.end:
            if opening := self._take(_HERE_DOCUMENT):
                delimiters.append(opening[2])
            elif self.text.startswith(("((", "<(", ">("), self.at):
                start, self.at = self.at, self.text.index("(", self.at) + 1
                self._parts(")")
                raw = self.text[start : self.at]
                tokens.append(Word(raw, (Expansion(raw),)))
            elif operator := self._take(_OPERATOR):
                tokens.append(operator[0])
                if operator[0] == "\n":
                    self.here_documents += map(self._here_document, delimiters)
                    delimiters.clear()
            else:
                tokens.append(self._word())
        return tokens

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.at, self.end):
            self.at = match.end()
        return match

    def _word(self) -> Word:
        start = self.at
        parts = self._parts("")
        if self.text.startswith("=(", self.at - 1):
            parts += self._array()
        return Word(self.text[start : self.at], parts)

    def _array(self) -> Parts:
        """Read the items of NAME=(...) as one text, an item to a line."""
        opened, parts = self.at, list[Text | Expansion]()
        self.at += 1
        while self._take(_GAP) and not self.text.startswith(")", self.at):
            if self.at >= self.end:
                raise self._unclosed(opened)
            if not self._take(_OPERATOR):
                before = self.at
                parts += (Text("\n"), *self._parts(""))
                self.at = max(self.at, before + 1)
        self.at += 1
        return tuple(parts)

    def _here_document(self, delimiter: str) -> Word:
        lines = _LINE.finditer(self.text, self.at)
        closing = next((line for line in lines if line[0].lstrip("\t") == delimiter), None)
        inner = Lexer(self.file, self.text)
        inner.at, inner.end = self.at, closing.start() if closing else self.end
        self.at = closing.end() if closing else self.end
        try:
            return Word("", inner._parts("\0"))
        except ParseError:  # It is free text, in which a quote need not close.
            return Word("", ())

    def _parts(self, closer: str) -> Parts:
        """Read up to and past `closer`; with none, to the end of the word."""
        opened, parts = self.at - 1, list[Text | Expansion]()
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise InputError(self.file, f"nested more than {MAX_NESTING} levels deep")
        while True:
            if plain := self._take(_PLAIN[closer]):
                parts.append(Text(plain[0], plain.start()))
            char = self.text[self.at] if self.at < self.end else ""
            if not char and closer not in ("", "\0"):
                raise self._unclosed(opened)
            if not char or char == closer or (not closer and char not in "\\'\"$`"):
                break
            self.at += 1
            parts += self._special(char)
        self.at += bool(closer)
        self.depth -= 1
        return tuple(parts)

    def _special(self, char: str) -> Parts:
        """Read what `char`, just passed, opens."""
        start = self.at - 1
        match char:
            case "\\":
                self.at += 1
                escaped = self.text[start + 1 : self.at]
                joins = escaped == "\n" and self.text[start - 1] not in " \t"
                return () if joins else (Text(escaped, start + 1),)
            case "'":
                self._skip_past("'", escapes=self.text[start - 1] == "$")
                quoted = self.text[start + 1 : self.at - 1]
                return (Text(quoted.replace("\\\n", " \n"), start + 1),)
            case "`":
                self._skip_past("`", escapes=True)
                raw = self.text[start : self.at]
                return () if raw.startswith("`#") else (Expansion(raw),)
            case '"':
                return self._parts('"')
            case "(":
                return (Text("("), *self._parts(")"), Text(")"))
            case "#":
                if self.text[start - 1].isspace():
                    self.at = start
                    self._take(_GAP)
                return (Text("#"),)
        return (self._expansion(start),)

    def _expansion(self, start: int) -> Text | Expansion:
        if name := self._take(_NAME):
            return Expansion(self.text[start : self.at], name[0])
        if braced := self._take(_BRACED):
            argument = self._parts("}")
            return Expansion(self.text[start : self.at], braced[1], braced[2], argument)
        closer = {"{": "}", "(": ")"}.get(self.text[self.at : self.at + 1])
        if closer is None:
            return Text("$", start)
        self.at += 1
        argument = self._parts(closer)
        raw = self.text[start : self.at]
        return Expansion(raw, "", ARITHMETIC, argument) if raw[:3] == "$((" else Expansion(raw)

    def _skip_past(self, quote: str, *, escapes: bool) -> None:
        opened = self.at - 1
        body = rf"(?:[^{quote}\\]|\\.)*+" if escapes else f"[^{quote}]*+"
        if not self._take(re.compile(body + quote, re.S)):
            raise self._unclosed(opened)

    def _unclosed(self, opened: int) -> ParseError:
        span = span_at(self.file, self.text, opened, opened + 1)
        return ParseError(self.file, "a quote or bracket is never closed", span.line, span.column)
