"""The header of a checkpoint file in whichever format its first bytes show."""

import re

from glucli.errors import InputError
from glucli.formats.binary.tensors import ByteSource, CheckpointFormat, Header
from glucli.formats.failed_downloads import failed_download

_HEAD_BYTES = 256
# A version, then the length and the name of the model's specification.
_CTRANSLATE2 = re.compile(rb"(?s).\0\0\0.\0\w+Spec\0")


class OtherFormatError(InputError):
    """Sound weights, in a format that shares a suffix with one that glu reads."""


def format_by_content(source: ByteSource) -> CheckpointFormat | None:
    head = source.read(0, _HEAD_BYTES)
    if head.startswith(b"GGUF"):
        return "gguf"
    if head.startswith(b"PK\x03\x04"):
        return "pytorch"
    # Before the pickle's test: a header's length can begin with the same two bytes.
    if head[6:8] == b"\0\0" and head[8:].lstrip().startswith(b"{"):
        return "safetensors"
    if head[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"):
        return "pytorch"
    # safetensors has no magic number, so a damaged file has only its name to show what it was.
    could_be_length = any(head[:8]) and (b"\0" in head[:8] or b"\xff" in head[:8])
    return "safetensors" if could_be_length and source.name.endswith(".safetensors") else None


def read_header(source: ByteSource) -> Header:
    # Each reader is imported on use: safetensors should not pay for zipfile and pickletools.
    match format_by_content(source):
        case "safetensors":
            from glucli.formats.binary.safetensors_header import read_safetensors

            return read_safetensors(source)
        case "gguf":
            from glucli.formats.binary.gguf_header import read_gguf

            return read_gguf(source)
        case "pytorch":
            from glucli.formats.binary.torch_header import read_torch

            return read_torch(source)
    head = source.read(0, _HEAD_BYTES)
    if _CTRANSLATE2.match(head):
        how = "give glu the checkpoint that it was converted from"
        raise OtherFormatError(source.name, f"a CTranslate2 model, which glu doesn't read; {how}")
    raise failed_download(source.name, head) or InputError(source.name, _what_else(head))


def _what_else(head: bytes) -> str:
    if len(head) < 4:
        return "truncated: too short to hold a header; download or copy it again"
    if not any(head):
        return "it begins with zeros, as an unfinished download does"
    return f"not a safetensors, GGUF or PyTorch file: it begins {repr(head[:24])[1:]}"
