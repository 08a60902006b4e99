"""Search the Python of the project that a file belongs to. It is only read as text."""

import os
import re
from functools import lru_cache
from pathlib import Path

from glucli.errors import InputError
from glucli.limits import MAX_CONFIG_BYTES
from glucli.sources.git import repository_root
from glucli.sources.local import LocalFile
from glucli.sources.walk import Walker

_PROJECT_FILES = ("pyproject.toml", "setup.py", "requirements.txt")
_TESTS = re.compile(r"tests?|test_.*\.py|.*_test\.py")  # They spell out wrong values on purpose.


def source_with(file: str, *patterns: str) -> str | None:
    """Return a source file of the project in which every pattern occurs, from the project's top."""
    root = _project_of(file) if os.path.isfile(file) else None
    return _search(root.as_posix(), patterns) if root else None


def classes_beside(file: str, tails: tuple[str, ...], names: str) -> list[Path]:
    """Return the project's files that end in one of these paths and define such a class."""
    root = _project_of(file) if os.path.isfile(file) else None
    return _defining(root, tails, names) if root else []


def definitions(source: bytes, names: str) -> list[bytes]:
    """Return the lines of the classes whose names match, less blanks, comments and docstrings."""
    source = re.sub(rb'(?s):\r?\n\s*r?""".*?"""', b":", source)
    bodies = re.findall(rf"(?m)^class (?:{names})\b.*(?:\n(?![A-Za-z_@]).*)*".encode(), source)
    lines = (line.rstrip() for body in bodies for line in body.splitlines())
    return [line for line in lines if line and not line.lstrip().startswith(b"#")]


@lru_cache
def _defining(root: Path, tails: tuple[str, ...], names: str) -> list[Path]:
    """A package may be renamed, or lie in src or a submodule. An environment's lie deeper."""
    folders = (folder for depth in (1, 2, 3) for folder in root.glob("*/" * depth))
    paths = filter(os.path.isfile, (folder / tail for folder in folders for tail in tails))
    return sorted(path for path in paths if definitions(source_of(path), names))


def source_of(path: str | Path) -> bytes:
    try:
        return LocalFile(str(path)).read(0, MAX_CONFIG_BYTES)
    except InputError:
        return b""


def _project_of(file: str) -> Path | None:
    """An export has no .git."""
    folders = Path(file).resolve().parents
    tops = (each for each in folders if any(os.path.isfile(each / n) for n in _PROJECT_FILES))
    return repository_root(file) or next(tops, None)


@lru_cache
def _search(root: str, patterns: tuple[str, ...]) -> str | None:
    wanted = [re.compile(pattern.encode(errors="replace")) for pattern in patterns]
    entries = Walker().walk(root, lambda path: bool(_TESTS.fullmatch(os.path.basename(path))))
    for path in sorted(each for each in entries if isinstance(each, str) and each.endswith(".py")):
        text = source_of(path)
        if all(pattern.search(text) for pattern in wanted):
            return os.path.relpath(path, root)
    return None
