"""The files under a folder that belong to the project."""

from collections.abc import Callable, Iterator
from pathlib import Path

import rignore

from glucli.errors import reading

# Other people's files, which are not always in a .gitignore.
NEVER_WALKED = (
    ".cache",
    ".git",
    ".hg",
    ".ipynb_checkpoints",
    ".mypy_cache",
    ".nox",
    ".svn",
    ".tox",
    ".venv",
    "__pycache__",
    "node_modules",
    "site-packages",
    "venv",
)


def walk(root: str, excluded: Callable[[str], bool], *, gitignore: bool = True) -> Iterator[str]:
    """Yield every entry below `root`, in no order. Links to folders are not followed."""
    entries = rignore.walk(
        Path(root),
        ignore_hidden=False,
        read_ignore_files=False,
        read_parents_ignores=gitignore,
        read_git_ignore=gitignore,
        read_global_git_ignore=gitignore,
        read_git_exclude=gitignore,
        # Within a repository this stops at its root, as git does. An export has no .git at all.
        require_git=repository_root(root) is not None,
        overrides=[f"!{name}/" for name in NEVER_WALKED],
        should_exclude_entry=lambda path: excluded(path.as_posix()),
    )
    with reading(root):
        yield from (path.as_posix() for path in entries if path)


def repository_root(path: str | Path) -> Path | None:
    real = Path(path).resolve()
    return next((folder for folder in (real, *real.parents) if (folder / ".git").exists()), None)
