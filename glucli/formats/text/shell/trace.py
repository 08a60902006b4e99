"""Follow a shell script's variables through its statements, without running anything.

A test on known text picks its branch. Any other leaves each variable known only as far as all
branches agree. Statements return whether they succeed, or None if only a run would tell.
"""

import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise

from tree_sitter import Node

from glucli.formats.text.arithmetic import calculate
from glucli.formats.text.shell.expansion import Expander
from glucli.formats.text.shell.flags import SPACE, Value, agreed, text_of

_Arm = tuple[bool | None, Sequence[Node]]
"""Whether a branch is taken, and its statements."""

_OVERWRITERS = {"read", "let", "mapfile", "readarray"}
_PRINTERS = {"echo", "printf", ":"}
_COMPARISONS = {
    f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_SETS = re.compile(r"printf +-v |eval +[\"']?\w+\+?=\S*$")
_EXITED, _RETURNED = "?exit", "?return"  # Kept as variables, so that they stay within a branch.


class ScriptTracer(Expander):
    def __init__(self, file: str, text: str) -> None:
        super().__init__(file, text)
        self.commands: list[Value] = []
        """Each command that may run, with its variables written out."""
        self.here_documents: list[Value] = []
        self.misread: list[Node] = []
        self.functions: dict[str, list[Node]] = {}

    def follow(self, nodes: Iterable[Node]) -> bool | None:
        verdict = None
        for node in nodes:
            self.spend(1)
            if node.is_named and node.type != "comment":
                with self.deeper():
                    verdict = self._statement(node)
        return verdict

    def _statement(self, node: Node) -> bool | None:
        children = node.children
        match node.type:
            case "command":
                return self._command(node)
            case "variable_assignment" if "@" in self.variables and _RETURNED in self.variables:
                self.forget(self.written(children[0]))
            case "variable_assignment":
                self.assign(node)
                return None if "$(" in self.written(node) or "`" in self.written(node) else True
            case "test_command":
                parts = children[1].children if children[1].type.endswith("ary_expression") else []
                return self._test(parts, splits=children[0].type == "[")
            case "negated_command":
                return None if (verdict := self.follow(children)) is None else not verdict
            case "list":
                first, succeeded = self.follow(children[:1]), children[1].type == "&&"
                if first is not None:
                    return self.follow(children[2:]) if first == succeeded else first
                self._choose([(None, children[2:])])
            case "redirected_statement":
                return self._redirected(node)
            case _:
                self._compound(node)
        return None

    def _compound(self, node: Node) -> None:
        children = node.children
        match node.type:
            case "if_statement":
                self._choose(self._if_arms(node))
            case "case_statement":
                self._choose(self._case_arms(node))
            case "for_statement" | "c_style_for_statement" | "while_statement":
                self._loop(node)
            case "function_definition":
                self.functions[self.written(node.child_by_field_name("name"))] = children[1:]
            case "subshell" | "pipeline" | "command_substitution":
                self._apart(children, {})
            case "heredoc_body":
                self._here_document(node)
            case "unset_command" | "compound_statement" if children[0].type != "{":
                self.forget(self.written(node))  # It is unset, or ((arithmetic)).
            case _:
                self.follow(children)
                if children and children[0].type == "local":
                    names = (self.written(child).partition("=")[0] for child in children[1:])
                    self.variables.update({f"?local {name}": () for name in names})

    def _words(self, nodes: Sequence[Node]) -> list[Value]:
        words: list[Value] = []
        for index, node in enumerate(nodes):
            # The grammar ends a word at a backslash and a newline, where the shell goes on.
            joined = index and self.text[nodes[index - 1].end_byte : node.start_byte] == "\\\n"
            words.append(self.paid((words.pop() if joined else ()) + self.expand(node)))
        return words

    def _command(self, node: Node) -> bool | None:
        self._check_lines(node)
        name, raw = self.written(node.child_by_field_name("name")), self.written(node)
        if name in _OVERWRITERS or _SETS.match(raw):
            self.forget(raw)
        elif name == "test":
            return self._test(node.children_by_field_name("argument"), splits=True)
        elif name in self.functions:
            self._call(name, self._words(node.children_by_field_name("argument")))
        elif name in ("exit", "return"):
            self.variables[f"?{name}"] = ()
        else:
            words = self._words([c for c in node.named_children if c.type != "comment"])
            if name not in _PRINTERS:
                self.commands.append(_spaced(words))
            return {"true": True, "false": False}.get(text_of(words[0]) or "") if words else None
        return None

    def _check_lines(self, command: Node) -> None:
        """After A=1 >file, or a word such as ==, the grammar may run on into the next line."""
        for before, after in pairwise(command.children):
            if "\n" in self.text[before.end_byte : after.start_byte + 1].replace("\\\n", ""):
                self.misread.append(before)
                if command.children[0].type == "variable_assignment":
                    self.follow(c for c in command.children if c.type == "variable_assignment")
                return

    def _redirected(self, node: Node) -> bool | None:
        """The grammar files the arguments that follow a redirection under that."""
        before = len(self.commands)
        verdict = self.follow(node.children_by_field_name("body"))
        for redirect in node.children_by_field_name("redirect"):
            field = redirect.children_by_field_name
            if len(self.commands) > before:
                more = _spaced(self._words(field("destination")[1:] + field("argument")))
                self.commands[-1] = self.paid(self.commands[-1] + more, discount=64)
            if redirect.type == "heredoc_redirect":
                self._choose([(None, redirect.children)])
        return verdict

    def _here_document(self, body: Node) -> None:
        """With its name in quotes, it is left for another shell, which has other variables."""
        names = [c for c in (body.parent or body).children if c.type == "heredoc_start"]
        quoted = any(self.text[name.start_byte] in "'\"\\" for name in names)
        expander = Expander(self.file, self.text) if quoted else self
        self.here_documents.append(self.paid(expander.expand(body)))

    def _call(self, name: str, arguments: list[Value]) -> None:
        passed = {str(number): value for number, value in enumerate(arguments, 1)}
        passed["@"] = _spaced(arguments)
        body = self.functions.pop(name)  # So a function that calls itself is followed once.
        changes = self._apart(body, passed)
        self.functions[name] = body
        own = {*passed, _RETURNED, *(key.removeprefix("?local ") for key in changes if " " in key)}
        self.variables.update({k: v for k, v in changes.items() if k not in own and " " not in k})

    def _apart(self, nodes: Sequence[Node], given: dict[str, Value]) -> dict[str, Value]:
        """Follow statements on a copy of the variables, and return those that changed."""
        outer = self.variables
        self.variables = outer.new_child(changes := dict(given))
        self.follow(nodes)
        self.variables = outer
        return changes

    def _choose(self, arms: Iterable[_Arm]) -> None:
        outcomes = []
        for verdict, body in arms:
            if verdict is not False:
                outcomes.append(self._apart(body, {}))
            if verdict:
                break
        else:
            outcomes.append({})
        outcomes = [changes for changes in outcomes if _EXITED not in changes] or outcomes[:1]
        for name in dict.fromkeys(name for changes in outcomes for name in changes):
            values = [self.paid(changes.get(name, self.lookup(name))) for changes in outcomes]
            self.variables[name] = agreed(values, f"${name}")

    def _if_arms(self, node: Node) -> Iterator[_Arm]:
        clauses = [child for child in node.children if child.type.endswith("_clause")]
        for clause in (node, *clauses):
            own = [child for child in clause.children if not child.type.endswith("_clause")]
            then = next((index for index, child in enumerate(own) if child.type == "then"), 0)
            yield clause.type == "else_clause" or self.follow(own[:then]), own[then:]

    def _case_arms(self, node: Node) -> Iterator[_Arm]:
        text = self.known(node.children[1])
        for item in (child for child in node.children if child.type == "case_item"):
            globs = item.children_by_field_name("value")
            patterns, body = list(map(self.known, globs)), item.children[2 * len(globs) :]
            if "*" in patterns or text is None or None in patterns or len(text) > 200:
                yield "*" in patterns or None, body
            else:
                yield any(fnmatchcase(text, str(pattern)[:200]) for pattern in patterns), body

    def _loop(self, node: Node) -> None:
        """Go round twice, which shows every value that changes from round to round."""
        field = node.children_by_field_name
        for counter in field("variable") + field("initializer") + field("update"):
            self.forget(self.written(counter))
        for _ in range(2):
            self._choose([(None, field("condition") + field("body"))])

    def _test(self, parts: list[Node], splits: bool) -> bool | None:
        words = [None if p.type.endswith("_expression") else self.known(p) for p in parts]
        if splits and any(
            w == "" and "string" not in p.type for w, p in zip(words, parts, strict=True)
        ):
            return None  # An empty word without quotes vanishes, and another test is left.
        match words:
            case ["-z" | "-n" as sign, str(text)]:
                return bool(text) == (sign == "-n")
            case [str(left), "=" | "==" | "!=" as sign, str(right)] if not {*"*?[("} & {*right}:
                return (left == right) != (sign == "!=")
            case [str(left), str(sign), str(right)] if sign in _COMPARISONS:
                a, b = calculate(left), calculate(right)
                if isinstance(a, int) and isinstance(b, int):
                    return bool(_COMPARISONS[sign](a, b))
        return None


def _spaced(words: list[Value]) -> Value:
    return tuple(part for word in words for part in (*word, SPACE))
