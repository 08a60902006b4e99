"""The files under a folder that belong to the project."""

import os
import posixpath
from collections.abc import Callable, Iterator
from pathlib import Path

import rignore

from glucli.errors import InputError, UsageError, reading
from glucli.sources.git import repository_root, tracked_but_ignored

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
        self._tracked_below: dict[str, set[str]] = {}
        self._listings: dict[Path, set[str | OSError]] = {}

    def walk(self, root: str, excluded: Callable[[str], bool]) -> Iterator[str | Exception]:
        """Yield every entry below `root`.

        An InputError stands for a folder that can't be listed, and another error for less.
        """
        # rignore has a callback for exclusion, but it would swallow bad settings and Ctrl-C.
        pruned, last = "\0", root
        for entry in self._entries(Path(root)):
            if isinstance(entry, OSError):
                if not f"{last}/".startswith(pruned):
                    yield _failure(entry, last)
                continue
            last = entry
            if entry != root and not entry.startswith(pruned):
                if excluded(entry):
                    pruned = f"{entry}/"  # The walk is depth first.
                else:
                    yield entry
        try:
            yield from (path for path in sorted(self._tracked(root)) if not excluded(path))
        except UsageError as error:
            yield UsageError(f"passed over any tracked file that .gitignore matches: {error}")

    def _tracked(self, folder: str) -> set[str]:
        """Return the files that .gitignore has no say in, since git tracks them."""
        if folder not in self._tracked_below:
            self._tracked_below[folder] = set()
            if self._gitignore and repository_root(folder):
                names = tracked_but_ignored(folder)
                own = (name for name in names if {*name.split("/")}.isdisjoint(NEVER_WALKED))
                self._tracked_below[folder] = {posixpath.join(folder, name) for name in own}
        return self._tracked_below[folder]

    def passes_over(self, path: str) -> bool:
        """Say whether a walk of the whole project would leave this path out."""
        whole = Path(path)
        top = repository_root(whole) or Path.cwd()
        steps = (step for step in (whole, *whole.parents) if top in step.parents)
        if all(step.as_posix() in self._listing(step.parent) for step in steps):
            return False
        try:
            return path not in self._tracked(top.as_posix())
        except UsageError:  # Without git's word, it is safer to check the file.
            return False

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


def _failure(error: OSError, last: str) -> Exception:
    """rignore's errors carry no code, so list the folder that it had just entered once more."""
    try:
        with reading(last):
            if os.path.isdir(last) and not os.path.islink(last):
                os.scandir(last).close()
    except InputError as unlisted:
        return unlisted
    return error
