"""What `glu lint` found."""

from msgspec import Struct

from glucli.ffn.change import Change
from glucli.results.common import Finding, Result


class CheckedFile(Struct, frozen=True):
    file: str
    origin: str
    """Whose conventions it was read by: transformers, a trainer's name, in-house or tensors."""
    certain: bool
    width_known: bool = True
    """Every FFN's width is known, and none is a guess."""
    covered: tuple[str, ...] = ()
    """What was checked in full beyond the config: a target's flag, a budget or a checkpoint."""


class Notice(Struct, frozen=True):
    file: str
    message: str


class FileChange(Struct, frozen=True):
    file: str
    earlier_file: str | None
    """Its path in the repository at the base revision; null if it was no model config then."""
    renamed: bool
    change: Change
    deleted: bool = False


class Lint(Result, kw_only=True):
    findings: list[Finding]
    """In order of file, line, column and rule."""
    failed: bool
    """A finding reaches its file's `fail-on` level."""
    checked: list[CheckedFile]
    files_read: list[str]
    """Every file that the result depends on."""
    ignored: int
    """Findings that a comment or `per-file-ignores` accepts."""
    skipped_rules: dict[str, str]
    """The rules that ran on no file, each with what it needs."""
    notices: list[Notice]
    """What was left unchecked, and why. These don't change the exit status."""
    errors: list[Notice]
    """Inputs that can't be read, or paths with no model at all. Any makes the exit status 2."""
    base: str | None
    """The commit that `--base` named."""
    changes: list[FileChange]
    """The configs whose FFN differs from that commit's."""
    uncompared: list[str] = []
    """The configs that may differ from that commit's in ways that glu can't tell."""
