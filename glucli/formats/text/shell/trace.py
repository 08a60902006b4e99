"""Follow a shell script's variables through its steps, without running anything.

A test on known text picks its branch. Any other leaves each variable known only as far as all
branches agree. The environment and the script's arguments are never known.
"""

import operator
import re
from collections import ChainMap
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase

from glucli.errors import InputError
from glucli.formats.text.arithmetic import calculate
from glucli.formats.text.shell.flags import Piece, Value, agreed, likely_text, text_of
from glucli.formats.text.shell.steps import Choice, Command, Function, Pattern, Steps
from glucli.formats.text.shell.words import ARITHMETIC, Expansion, Parts, Text, Word
from glucli.formats.text.unresolved import Unresolved
from glucli.limits import MAX_EXPANDED_VALUES, MAX_NESTING

Verdict = bool | None
"""Whether a step succeeds. None when only running it would tell."""

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=")
_IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*")
_DECLARERS = {"export", "local", "declare", "readonly", "typeset"}
_OVERWRITERS = {"read", "let", "unset", "mapfile", "readarray"}
_PRINTERS = {"echo", "printf", ":"}
_OVERRIDABLE = "a default that the environment or an argument can override"
_COMPARISONS: Mapping[str, Callable[[int, int], bool]] = {
    f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_EXITED = "?exited"  # Kept as a variable, so that it stays within its branch.


class Trace:
    def __init__(self, file: str) -> None:
        self.file = file
        self.variables = ChainMap[str, Value]()
        self.commands: list[Value] = []
        """Each command that may run, with its variables written out."""
        self.functions: dict[str, Steps] = {}
        self.work = 0
        self.depth = 0

    def follow(self, steps: Steps) -> Verdict:
        self.depth += 1
        if self.depth > 2 * MAX_NESTING:
            raise InputError(self.file, f"nested more than {MAX_NESTING} levels deep")
        verdict: Verdict = True
        for step in steps:
            self._spend(5 + len(self.variables.maps))
            match step:
                case Command(words):
                    verdict = self._command(words) if words else None
                case Pattern(subject, globs):
                    verdict = self._matches(subject, globs)
                case Choice(arms):
                    self._choose(arms)
                    verdict = None
                case Function(name, body):
                    self.functions[name] = body
        self.depth -= 1
        return verdict

    def expand(self, parts: Parts) -> Value:
        pieces: list[Piece] = []
        for part in parts:
            value = (part,) if isinstance(part, Text) else self._expansion(part)
            self._spend(sum(1 + len(piece.text) // 8 for piece in value))
            pieces += value
        return tuple(pieces)

    def _spend(self, work: int) -> None:
        self.work += work
        if self.work > MAX_EXPANDED_VALUES:
            raise InputError(self.file, f"expands to more than {MAX_EXPANDED_VALUES:,} values")

    def _lookup(self, name: str) -> Value:
        return self.variables.get(name, (Unresolved(f"${name}"),))

    def _expansion(self, part: Expansion) -> Value:
        if part.operator == ARITHMETIC:
            return self._arithmetic(part)
        if not part.name or "+" in part.operator:
            return (Unresolved(part.raw, "which is only worked out at run time"),)
        value = self.variables.get(part.name)
        emptied = value is not None and text_of(value) == "" and ":" in part.operator
        if part.operator[-1:] not in ("-", "=") or not (value is None or emptied):
            return self._lookup(part.name)
        value = self.expand(part.argument)
        default = likely_text(value)
        if not emptied and default is not None and "--" not in default:
            value = (Unresolved(part.raw, _OVERRIDABLE, default),)
        if part.operator.endswith("="):
            self.variables[part.name] = value
        return value

    def _arithmetic(self, part: Expansion) -> Value:
        used = list(self.expand(part.argument))

        def substitute(name: re.Match[str]) -> str:
            value = self.expand((Expansion("", name[0]),))
            used.extend(value)
            return f"({likely_text(value)})"

        number = calculate(_IDENTIFIER.sub(substitute, likely_text(tuple(used)) or ""))
        if not isinstance(number, int):
            return (Unresolved(part.raw, "which is only worked out at run time"),)
        if text_of(tuple(used)) is None:
            return (Unresolved(part.raw, _OVERRIDABLE, str(number)),)
        return (Text(str(number)),)

    def _command(self, words: list[Word]) -> Verdict:
        name = words[0].raw
        if name in _DECLARERS or all(_ASSIGNMENT.match(word.raw) for word in words):
            for word in words:
                self._assign(word)
            return True
        if name in _OVERWRITERS or name.startswith(ARITHMETIC):
            for variable in _IDENTIFIER.findall(" ".join(word.raw for word in words)):
                self.variables[variable] = (Unresolved(f"${variable}", "which is set at run time"),)
            return None
        values = [self.expand(word.parts) for word in words]
        if name in ("[", "[[", "test"):
            return _test([text_of(value) for value in values[1 : None if name == "test" else -1]])
        if name in self.functions:
            self._call(name, values[1:])
        elif name == "exit":
            self.variables[_EXITED] = ()
        elif name not in _PRINTERS:
            self.commands.append(tuple(p for value in values for p in (*value, Text(" "))))
        return {"true": True, "false": False}.get(text_of(values[0]) or "")

    def _assign(self, word: Word) -> None:
        if match := _ASSIGNMENT.match(word.raw):
            first, *rest = self.expand(word.parts)
            assert isinstance(first, Text)
            value = (Text(first.text[match.end() :], first.start + match.end()), *rest)
            before = self.expand((Expansion("", match[1]),)) if match[2] else ()
            self.variables[match[1]] = (*before, *(piece for piece in value if piece.text))

    def _call(self, name: str, arguments: list[Value]) -> None:
        passed = {str(number): value for number, value in enumerate(arguments, 1)}
        passed["@"] = tuple(piece for value in arguments for piece in (*value, Text(" ")))
        body = self.functions.pop(name)  # So a function that calls itself is followed once.
        changes = self._apart(body, passed)
        self.functions[name] = body
        self.variables.update({key: changes[key] for key in changes if key not in passed})

    def _apart(self, steps: Steps, given: dict[str, Value]) -> dict[str, Value]:
        """Follow steps on a copy of the variables, and return those that changed."""
        outer = self.variables
        self.variables = outer.new_child(changes := dict(given))
        self.follow(steps)
        self.variables = outer
        return changes

    def _matches(self, subject: Word, globs: list[Word]) -> Verdict:
        text, *patterns = (text_of(self.expand(word.parts)) for word in (subject, *globs))
        if "*" in patterns:
            return True
        if text is None or None in patterns or len(text) > 200:
            return None
        return any(fnmatchcase(text, str(pattern)[:200]) for pattern in patterns)

    def _choose(self, arms: list[tuple[Steps, Steps]]) -> None:
        outcomes = []
        for test, body in (*arms, ([], [])):
            if (verdict := self.follow(test)) is not False:
                outcomes.append(self._apart(body, {}))
            if verdict:
                break
        outcomes = [changes for changes in outcomes if _EXITED not in changes] or outcomes[:1]
        for name in dict.fromkeys(name for changes in outcomes for name in changes):
            values = [changes.get(name, self._lookup(name)) for changes in outcomes]
            self._spend(sum(1 + len(piece.text) // 8 for value in values for piece in value))
            self._spend(len(values))
            self.variables[name] = agreed(values, f"${name}")


def _test(words: list[str | None]) -> Verdict:
    match words:
        case ["-z" | "-n" as sign, str(text)]:
            return bool(text) == (sign == "-n")
        case [str(left), "=" | "==" | "!=" as sign, str(right)] if not {*"*?["} & {*right}:
            return (left == right) != (sign == "!=")
        case [str(left), str(sign), str(right)] if sign in _COMPARISONS:
            a, b = calculate(left), calculate(right)
            return _COMPARISONS[sign](a, b) if isinstance(a, int) and isinstance(b, int) else None
    return None
