"""Path patterns, as .gitignore writes them."""

import os
import re

from msgspec import Struct

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_TOKEN = re.compile(r"\*\*/|\*\*|\[!?[^\]/]+\]|.", re.DOTALL)


def absolute(path: str | os.PathLike[str]) -> str:
    """Return the form of a path that patterns are matched against. Links stay as they are."""
    return os.path.abspath(path).replace(os.sep, "/")


class Glob(Struct, frozen=True):
    text: str
    root: str
    regex: re.Pattern[str]

    @classmethod
    def under(cls, root: str, text: str) -> "Glob":
        """A pattern with a slash starts at `root`; one without matches a name at any depth."""
        pattern = text.replace("\\", "/").rstrip("/")
        pattern = os.path.normpath(pattern.lstrip("/")) if "/" in pattern else f"**/{pattern}"
        while pattern.startswith(f"..{os.sep}"):
            root, pattern = absolute(f"{root}/.."), pattern[3:]
        body = "".join(map(_translate, _TOKEN.findall(pattern.replace(os.sep, "/"))))
        return cls(text, root.rstrip("/") + "/", re.compile(f"{body}(?:/|$)"))

    def matches(self, path: str) -> bool:
        """Say whether the pattern names this `absolute` path, or a folder that holds it."""
        return self.regex.match(path.removeprefix(self.root)) is not None


def _translate(token: str) -> str:
    if len(token) > 2 and token[0] == "[":
        members = re.escape(token[1:-1].removeprefix("!")).replace(r"\-", "-")
        return f"[{'^' if token[1] == '!' else ''}{members}]"
    return _WILDCARDS.get(token) or re.escape(token)
