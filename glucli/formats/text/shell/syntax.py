"""A shell script's syntax tree, from tree-sitter. Its byte offsets are the text's own offsets."""

import re
from time import thread_time

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from glucli.errors import InputError, ParseError
from glucli.formats.text.document import MERGE_CONFLICT, span_at

_SECONDS = 2  # A real script takes milliseconds, but recovery from errors can be quadratic.
_CHUNK = 256
_MOST_PIPES = 2_000  # Recovery from an error after a long pipeline can't be interrupted.
# The grammar misreads these, so it is shown a blank or a plain word of the same length:
# `# a comment` among flags, NAME=<fill this in>, and variables in a word such as $A/$B.log.
VARIABLE = r"\$(?P<bare>[A-Za-z_]\w*+|[\d@*])|\$\{(?P<braced>\w++|[@*])(?:\[[@*]\])?\}"
_INLINE_COMMENT = re.compile(r"`#[^`\n]*+`")
_PLACEHOLDER = re.compile(r"^([ \t]*+(?:export )?\w++=)<(\w[^<>\n]*+>.*)", re.MULTILINE)
_CLOSERS = {'"': '"', "'": "'", "`": "`", "(": ")", "$(": ")", "${": "}"}
_CONFLICT = re.compile(r"(?m)^<{7} ")
_CONFLICT_END = re.compile(r"(?m)^>{7} ")
_FLAG_OR_VARIABLE = re.compile(r"--[A-Za-z]|\$[\w{]")


def syntax_tree(file: str, text: str) -> Node:
    if re.findall(r"\\.|\|\|?", text).count("|") > _MOST_PIPES:
        raise InputError(file, f"has more than {_MOST_PIPES:,} pipes")
    text = re.sub(rf"{VARIABLE}|\$(?=\s)", lambda found: "_" * len(found[0]), text, flags=re.ASCII)
    text = _INLINE_COMMENT.sub(lambda found: " " * len(found[0]), text)
    text = _PLACEHOLDER.sub(lambda found: f"{found[1]}`{'_' * (len(found[2]) - 1)}`", text)
    source = re.sub(r"[^\x01-\x7f]", ".", text).encode() + b"\n\n"
    deadline = thread_time() + _SECONDS

    def read(offset: int, _: object) -> bytes:
        return source[offset : offset + _CHUNK] if thread_time() < deadline else b""

    root = Parser(Language(tree_sitter_bash.language())).parse(read).root_node
    if thread_time() >= deadline:
        raise InputError(file, f"takes more than {_SECONDS} seconds to parse")
    return root


def refuse_conflicts(file: str, text: str) -> None:
    """The grammar reads on past a merge conflict.

    In a here-document its markers are plain text, unless they may enclose a trainer's flags.
    """
    root, start = None, 0
    while marker := _CONFLICT.search(text, start):
        root = root or syntax_tree(file, text)
        node = root.descendant_for_byte_range(*marker.span())
        while node and node.type != "heredoc_body":
            node = node.parent
        if node is None or _may_pass_both_sides(text[node.start_byte : node.end_byte]):
            raise ParseError(file, MERGE_CONFLICT, text.count("\n", 0, marker.start()) + 1, 1)
        start = node.end_byte


def _may_pass_both_sides(here_document: str) -> bool:
    return bool(_CONFLICT_END.search(here_document) and _FLAG_OR_VARIABLE.search(here_document))


def unparsed_line(file: str, text: str, root: Node, misread: list[Node]) -> int | None:
    """Return the first line that the grammar gave up on. Only a cut-off script is refused.

    Any other fault may be the grammar's, which knows less than the shell does.
    """
    if not root.has_error:
        return text.count("\n", 0, misread[0].start_byte) + 1 if misread else None
    node = root
    while inner := next((c for c in node.children if c.has_error and not c.is_missing), None):
        node = inner
    kinds = [child.type for child in node.children if not child.is_missing]
    for opener in node.children if node.end_byte >= len(text.rstrip()) else ():
        closer = _CLOSERS.get(opener.type)
        if closer and kinds.count(closer) == (closer == opener.type):
            at = span_at(file, text, opener.start_byte, opener.end_byte)
            raise ParseError(file, "a quote or bracket is never closed", at.line, at.column)
        if closer:
            break
    return text.count("\n", 0, min(node.start_byte, len(text.rstrip()))) + 1
