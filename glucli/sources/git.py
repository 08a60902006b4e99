"""Files as they were at a git revision."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import IO

from glucli.errors import UsageError
from glucli.formats.text.document import Document
from glucli.formats.text.parsing import parse_document
from glucli.limits import MAX_CONFIG_BYTES
from glucli.sources.source import Source

_LINK, _SUBMODULE = "120000", "160000"
_MODULES = (".py", ".so", ".pyd")


class Revision(ExitStack):
    """One commit of the repository around `path`. One git process serves all its files."""

    def __init__(self, ref: str, path: str | Path) -> None:
        super().__init__()
        root = repository_root(path)
        if root is None:
            raise UsageError(f"--base needs a git repository, and {path} is not in one")
        self.root = root
        self.commit = self._resolve(ref)

    def holds(self, path: str | Path) -> bool:
        """Say whether a path is this repository's, and not a submodule's or another's."""
        return repository_root(path) == self.root

    def name_of(self, path: str | Path) -> str:
        return Path(path).resolve().relative_to(self.root).as_posix()

    def is_edited(self, path: str | Path) -> bool:
        return self.holds(path) and self.name_of(path) in self._earlier_names

    def has_edited_a_file_named(self, name: str) -> bool:
        return any(path.rpartition("/")[2] == name for path in self._earlier_names)

    def edited(self) -> list[tuple[str, str]]:
        """Return each file that differs, by its name then and its name now."""
        return [(then, now) for _, then, now in self._edits]

    def deleted(self) -> list[str]:
        """Return the absolute paths of the files that are gone."""
        paths = ((self.root / then).as_posix() for status, then, _ in self._edits if status == "D")
        return [path for path in paths if not os.path.lexists(path)]

    def earlier_name(self, path: str | Path) -> str | None:
        """Return the name that a file had, or None if it is new."""
        name = self.name_of(path)
        name = name if name in self._blobs else self._earlier_names.get(name, name)
        return name if name in self._blobs else None

    def has_edits(self) -> bool:
        return bool(self._edits)

    def export(self, folder: Path) -> None:
        """Write the commit's files below a folder. No hook or filter runs, as in a checkout."""
        for mode, object_id, name in self._tree:
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if mode == _SUBMODULE:
                self._export_submodule(object_id, name, path)
            elif mode == _LINK:
                path.symlink_to(os.fsdecode(b"".join(self._chunks(object_id, name))))
            else:
                self._export_file(object_id, name, path)
        # What an install generates, such as _version.py or an extension, is in no commit.
        for name in self._git("ls-files", "-zoi", "--exclude-standard", "--directory"):
            path = folder / name
            if name.endswith(_MODULES) and path.parent.is_dir() and not os.path.lexists(path):
                shutil.copyfile(self.root / name, path)

    def _export_file(self, object_id: str, name: str, path: Path) -> None:
        try:
            with path.open("wb") as file:
                file.writelines(self._chunks(object_id, name))
        except UsageError:  # A partial clone lacks large files, which a model seldom reads.
            path.unlink()
            if name.endswith(_MODULES):
                raise

    def _export_submodule(self, commit: str, name: str, folder: Path) -> None:
        """One that was not fetched is left out, and code that needs it then fails."""
        if not self.holds(self.root / name):
            with suppress(UsageError), Revision(commit, self.root / name) as submodule:
                submodule.export(folder)

    def earlier_self(self, path: str | Path) -> Source | None:
        """Return a config as it was, under the name that it had, or None if it is new."""
        name = self.earlier_name(path)
        document = self._document(name) if name else None
        if document is None:
            return None
        return Source.of_config(document, self._open_relative)

    def _open_relative(self, document: Document, relative: str) -> Document | None:
        name = os.path.normpath(Path(document.file).parent / relative)
        return self._document(Path(name).as_posix())

    def _document(self, name: str) -> Document | None:
        return (
            parse_document(name, self.bytes_of(name), json5=True) if name in self._blobs else None
        )

    def bytes_of(self, name: str) -> bytes:
        """Return a file of the commit, up to just past the limit for a config."""
        raw = b""
        for chunk in self._chunks(self._blobs[name], name):
            raw += chunk[: MAX_CONFIG_BYTES + 1 - len(raw)]
        return raw

    def _chunks(self, object_id: str, name: str) -> Iterator[bytes]:
        requests, replies = self._reader
        requests.write(f"{object_id}\n".encode())
        requests.flush()
        header = replies.readline().split()
        if len(header) != 3:
            raise UsageError(f"git can't read {name} at {self.commit[:12]}")
        for left in range(int(header[2]), 0, -(2**20)):
            yield replies.read(min(left, 2**20))
        replies.read(1)  # A closing newline.

    @cached_property
    def _reader(self) -> tuple[IO[bytes], IO[bytes]]:
        pipe, command = subprocess.PIPE, ["git", "cat-file", "--batch"]
        git = self.enter_context(subprocess.Popen(command, cwd=self.root, stdin=pipe, stdout=pipe))
        assert git.stdin
        assert git.stdout
        return git.stdin, git.stdout

    @cached_property
    def _blobs(self) -> dict[str, str]:
        """The object of each regular file, whose mode is 100644 or 100755."""
        return {name: object_id for mode, object_id, name in self._tree if mode.startswith("100")}

    @cached_property
    def _tree(self) -> list[tuple[str, str, str]]:
        """The mode, object and name of each entry."""
        entries = (entry.partition("\t") for entry in self._git("ls-tree", "-rz", self.commit))
        return [(about.split()[0], about.split()[2], name) for about, _, name in entries]

    @cached_property
    def _edits(self) -> list[tuple[str, str, str]]:
        """The status of each file that differs, with its name then and its name now."""
        options = "-z", "--name-status", "--find-renames", "--ignore-submodules"
        fields, edits = iter(self._git("diff-index", *options, self.commit, "--")), []
        for status in fields:
            then = next(fields)
            edits.append((status, then, next(fields) if status[0] in "RC" else then))
        return edits

    @cached_property
    def _earlier_names(self) -> dict[str, str]:
        return {now: then for _, then, now in self._edits}

    def _resolve(self, ref: str) -> str:
        try:
            [commit] = self._git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        except UsageError:
            self._git("rev-parse", "--git-dir")  # Raises if git or the repository is at fault.
            commit = ""
        if not commit.strip().isalnum():  # Such as ^main, which verifies but excludes.
            raise UsageError(
                f"--base {ref!r} is not a commit in {self.root}; a shallow clone must fetch it"
            )
        return commit.strip()

    def _git(self, *arguments: str) -> list[str]:
        return _git(self.root, *arguments)


def repository_root(path: str | Path) -> Path | None:
    real = Path(path).resolve()
    return next((each for each in (real, *real.parents) if os.path.exists(each / ".git")), None)


def tracked_but_ignored(folder: str | Path) -> list[str]:
    """Return the files below a folder that git tracks although a .gitignore matches them."""
    return _git(folder, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard")


def _git(folder: str | Path, *arguments: str) -> list[str]:
    try:
        done = subprocess.run(
            ["git", "-c", "core.fsmonitor=false", *arguments],  # It would name a program to run.
            cwd=folder,
            env=os.environ | {"LC_ALL": "C"},
            capture_output=True,
            check=False,
        )
    except FileNotFoundError:
        raise UsageError("git is not installed") from None
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").partition("fatal: ")[2]
        raise UsageError(f"git {arguments[0]} failed: {complaint.partition(chr(10))[0]}")
    return list(filter(None, os.fsdecode(done.stdout).split("\0")))
