"""Files as they were at a git revision."""

import os
import subprocess
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import IO

from glucli.errors import UsageError
from glucli.formats.text.document import Document
from glucli.formats.text.parsing import parse_document
from glucli.limits import MAX_CONFIG_BYTES
from glucli.sources.source import Source
from glucli.sources.walk import repository_root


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

    def earlier_self(self, path: str | Path) -> Source | None:
        """Return a config as it was, under the name that it had, or None if it is new."""
        name = self.name_of(path)
        document = self._document(name if name in self._blobs else self._renames.get(name, name))
        if document is None:
            return None
        return Source(document.file, document, open_relative=self._open_relative)

    def _open_relative(self, document: Document, relative: str) -> Document | None:
        name = os.path.normpath(Path(document.file).parent / relative)
        return self._document(Path(name).as_posix())

    def _document(self, name: str) -> Document | None:
        if name not in self._blobs:
            return None
        requests, replies = self._reader
        requests.write(f"{self._blobs[name]}\n".encode())
        requests.flush()
        header = replies.readline().split()
        if len(header) != 3:
            raise UsageError(f"git can't read {name} at {self.commit[:12]}")
        size = int(header[2])
        raw = replies.read(min(size, MAX_CONFIG_BYTES + 1))
        for left in range(size + 1 - len(raw), 0, -(2**20)):  # The rest, and a closing newline.
            replies.read(min(left, 2**20))
        return parse_document(name, raw)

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
        entries = (entry.partition("\t") for entry in self._git("ls-tree", "-rz", self.commit))
        return {name: about.split()[2] for about, _, name in entries if about.startswith("100")}

    @cached_property
    def _renames(self) -> dict[str, str]:
        """From a file's name now to its name then."""
        options = "-z", "--name-status", "--find-renames", "--diff-filter=R"
        fields = self._git("diff-index", *options, self.commit, "--")
        return dict(zip(fields[2::3], fields[1::3], strict=True))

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
        try:
            done = subprocess.run(
                ["git", *arguments],
                cwd=self.root,
                env=os.environ | {"LC_ALL": "C"},
                capture_output=True,
                check=False,
            )
        except FileNotFoundError:
            raise UsageError("--base needs git, which is not installed") from None
        if done.returncode:
            complaint = done.stderr.decode(errors="replace").partition("fatal: ")[2]
            raise UsageError(f"git {arguments[0]} failed: {complaint.partition(chr(10))[0]}")
        return list(filter(None, os.fsdecode(done.stdout).split("\0")))
