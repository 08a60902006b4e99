"""What a failed download leaves under the name of the real file."""

from codecs import BOM_UTF8

from glucli.errors import InputError


class LfsPointerError(InputError):
    """A checkout holds only the pointer to a file."""


def failed_download(file: str, head: bytes) -> InputError | None:
    """Say what a file really is, from its first bytes, if it only stands in for another."""
    start = head[:256].removeprefix(BOM_UTF8).lstrip().lower()
    if not head:
        return InputError(file, "the file is empty")
    if start.startswith(b"version https://git-lfs"):
        cause = "a Git LFS pointer, not the file itself; fetch it with git lfs pull"
        return LfsPointerError(file, cause)
    if start.startswith((b"<!doctype html", b"<html", b"<?xml")):
        return InputError(file, "an HTML or XML page, probably an error saved by a failed download")
    return None
