"""What a failed download leaves under the name of the real file."""

from codecs import BOM_UTF8


def impostor(head: bytes) -> str | None:
    """Say what a file really is, from its first bytes, if it only stands in for another."""
    start = head[:256].removeprefix(BOM_UTF8).lstrip().lower()
    if not head:
        return "the file is empty"
    if start.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the file itself; fetch it with git lfs pull"
    if start.startswith((b"<!doctype html", b"<html", b"<?xml")):
        return "an HTML or XML page, probably an error saved by a failed download"
    return None
