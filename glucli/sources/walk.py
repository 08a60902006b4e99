"""The files under a folder that belong to the project."""

from collections.abc import Callable, Iterator
from pathlib import Path

import rignore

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


def walk(
    root: str, excluded: Callable[[str], bool], *, gitignore: bool = True
) -> Iterator[str | OSError]:
    """Yield every entry below `root`, in no order. Links to folders are not followed.

    A folder that can't be listed, or a .gitignore that can't be understood, yields its error.
    """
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
    )
    # rignore has a callback for this, but it would swallow bad settings and Ctrl-C.
    pruned = "\0"
    for entry in _past_errors(entries):
        if isinstance(entry, OSError):
            if pruned not in str(entry):
                yield entry
        elif entry != root and not entry.startswith(pruned):
            if excluded(entry):
                pruned = f"{entry}/"  # The walk is depth first.
            else:
                yield entry


def _past_errors(entries: rignore.Walker) -> Iterator[str | OSError]:
    while True:
        try:
            yield from (entry.as_posix() for entry in entries if entry)
        except OSError as error:
            yield error
        else:
            return


def repository_root(path: str | Path) -> Path | None:
    real = Path(path).resolve()
    return next((folder for folder in (real, *real.parents) if (folder / ".git").exists()), None)
