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


class Walker:
    """Takes and gives absolute paths. Links to folders are not followed."""

    def __init__(self, *, gitignore: bool = True) -> None:
        self._gitignore = gitignore
        self._listings: dict[Path, set[str | OSError]] = {}

    def walk(self, root: str, excluded: Callable[[str], bool]) -> Iterator[str | OSError]:
        """Yield every entry below `root`, and the error of any that can't be listed."""
        # rignore has a callback for exclusion, but it would swallow bad settings and Ctrl-C.
        pruned = "\0"
        for entry in self._entries(Path(root)):
            if isinstance(entry, OSError):
                if pruned not in str(entry):
                    yield entry
            elif entry != root and not entry.startswith(pruned):
                if excluded(entry):
                    pruned = f"{entry}/"  # The walk is depth first.
                else:
                    yield entry

    def passes_over(self, path: str) -> bool:
        """Say whether a walk of the whole project would leave this path out."""
        whole = Path(path)
        top = repository_root(whole) or Path.cwd()
        steps = (step for step in (whole, *whole.parents) if top in step.parents)
        return any(step.as_posix() not in self._listing(step.parent) for step in steps)

    def _listing(self, folder: Path) -> set[str | OSError]:
        if folder not in self._listings:
            self._listings[folder] = set(self._entries(folder, depth=1))
        return self._listings[folder]

    def _entries(self, root: Path, depth: int | None = None) -> Iterator[str | OSError]:
        entries = rignore.walk(
            root,
            ignore_hidden=False,
            read_ignore_files=False,
            read_parents_ignores=self._gitignore,
            read_git_ignore=self._gitignore,
            read_global_git_ignore=self._gitignore,
            read_git_exclude=self._gitignore,
            # Within a repository this stops at its root, as git does. An export has no .git.
            require_git=repository_root(root) is not None,
            overrides=[f"!{name}/" for name in NEVER_WALKED],
            max_depth=depth,
        )
        while True:
            try:
                yield from (entry.as_posix() for entry in entries if entry)
            except OSError as error:
                yield error
            except ValueError:
                yield OSError("passed over a file whose name is not UTF-8")
            else:
                return


def repository_root(path: str | Path) -> Path | None:
    real = Path(path).resolve()
    return next((folder for folder in (real, *real.parents) if (folder / ".git").exists()), None)
