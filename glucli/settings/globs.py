"""Path patterns, as .gitignore writes them."""

import os
import re
from warnings import catch_warnings

from msgspec import Struct

# Text between two stars of a name can stay at its first match. Left free, *a*a*a*b backtracks.
_BETWEEN_STARS = r"\[\^/\]\*((?:\\.|\[[^\]]+\]|[^/*\\\[(])+?)(?=\[\^/\]\*)"
_CROSSINGS = {".*": ".*?", "(?:.+/)?": "(?:.+?/)??"}
_LAZY = _CROSSINGS | {"[^/]*": "[^/]*?"}
_TOKEN = r"(?s)\(\?:\.\+/\)\?|\.\*|\\.|\[\^/\]\*\??|\[\^?\]?[^\]]*\]|."


def absolute(path: str | os.PathLike[str]) -> str:
    """Return the form of a path that patterns are matched against. Links stay as they are."""
    return os.path.abspath(path).replace(os.sep, "/")


def is_within(path: str, folder: str) -> bool:
    """Say whether one `absolute` path is the other, or lies below it."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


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
        return cls(text, root.rstrip("/") + "/", _compiled(pattern.replace(os.sep, "/")))

    def matches(self, path: str) -> bool:
        """Say whether the pattern names this `absolute` path, or a folder that holds it."""
        return self.regex.search(f"{path.removeprefix(self.root)}/") is not None


def _compiled(pattern: str) -> re.Pattern[str]:
    from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

    inside = re.sub(r"/\*\*$", "/*", f"/{pattern}")
    regex, _ = GitIgnoreBasicPattern.pattern_to_regex(f"{inside}/**")
    crossing = re.sub(r"(?:\[\^/\]\*){2,}", ".*", regex or "(?!)")  # As in runs/**.yaml.
    with catch_warnings(action="ignore", category=FutureWarning):  # Of [[, which is no nested set.
        return re.compile(_first_matches(re.sub(_BETWEEN_STARS, r"(?>[^/]*?\1)", crossing)))


def _first_matches(regex: str) -> str:
    """Keep the text between two crossings at its first match too."""
    pieces = [""]
    for token in re.findall(_TOKEN, regex.replace("(?:/.+)?/", "/(?:.+/)?")):
        pieces += [""] * (token in _CROSSINGS)
        pieces[-1] += _LAZY.get(token, token)
    return "".join(f"(?>{piece})" for piece in pieces[:-1]) + pieces[-1]
