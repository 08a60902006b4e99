"""Path patterns, as .gitignore writes them."""

import os
import re

from msgspec import Struct

_MOST_CROSSINGS = 3
# Text between two stars of a name can stay at its first match. Left free, *a*a*a*b backtracks.
_BETWEEN_STARS = re.compile(r"\[\^/\]\*((?:\\.|\[[^\]]+\]|[^/*\\\[(])+?)(?=\[\^/\]\*)")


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
        return cls(text, root.rstrip("/") + "/", _compiled(pattern.replace(os.sep, "/")))

    def matches(self, path: str) -> bool:
        """Say whether the pattern names this `absolute` path, or a folder that holds it."""
        return self.regex.search(f"{path.removeprefix(self.root)}/") is not None


def _compiled(pattern: str) -> re.Pattern[str]:
    from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

    if pattern.strip("*/").count("**") > _MOST_CROSSINGS:
        raise re.error(f"it has ** more than {_MOST_CROSSINGS} times")
    inside = re.sub(r"/\*\*$", "/*", f"/{pattern}")
    regex, _ = GitIgnoreBasicPattern.pattern_to_regex(f"{inside}/**")
    crossing = re.sub(r"(?:\[\^/\]\*){2,}", ".*", regex or "(?!)")  # As in runs/**.yaml.
    return re.compile(_BETWEEN_STARS.sub(r"(?>[^/]*?\1)", crossing))
