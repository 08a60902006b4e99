"""The two containers that torch.save writes: a zip, and before 1.6 a run of pickles."""

import io
import struct
import zipfile
from collections.abc import Mapping

from msgspec import Struct

from glucli.errors import InputError
from glucli.formats.binary.inert_pickle import Name, Reference, read_pickle
from glucli.formats.binary.safetensors_header import DTYPE_BITS
from glucli.formats.binary.tensors import ByteSource, require_bytes
from glucli.limits import MAX_PICKLE_BYTES
from glucli.wording import byte_size

_STORAGE_DTYPES = {
    "DoubleStorage": "F64",
    "FloatStorage": "F32",
    "HalfStorage": "F16",
    "BFloat16Storage": "BF16",
    "LongStorage": "I64",
    "IntStorage": "I32",
    "ShortStorage": "I16",
    "CharStorage": "I8",
    "ByteStorage": "U8",
    "BoolStorage": "BOOL",
    "ComplexFloatStorage": "C64",
    "UntypedStorage": "U8",
}
_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ALIGNMENT = 64
_TOO_LARGE = f"it is larger than the limit of {byte_size(MAX_PICKLE_BYTES)}"


class Storage(Struct, frozen=True):
    key: str
    dtype: str
    size: int
    """In bytes."""


class Archive(Struct, frozen=True):
    saved: object
    extents: Mapping[str, tuple[int, int]]
    """Each storage's offset in the file and its length, by key."""


def storage_of(reference: object) -> Storage:
    match reference:
        case Reference(
            ("storage", Name(_, kind), str(key), _, int(count))
            | ("storage", Name(_, kind), str(key), _, int(count), None)
        ) if 0 <= count < 2**63:
            if kind not in _STORAGE_DTYPES:
                raise ValueError(f"glu does not read a {kind}")
            dtype = _STORAGE_DTYPES[kind]
            return Storage(key, dtype, count * DTYPE_BITS[dtype] // 8)
    raise ValueError("a tensor has no storage")


def read_archive(source: ByteSource) -> Archive:
    """Raise ValueError for a fault in the pickle, and InputError for one in its container."""
    return _read_zip(source) if source.read(0, 2) == b"PK" else _read_old_form(source)


def _read_zip(source: ByteSource) -> Archive:
    members, directory_start = _members(source)
    pickled = next((m for m in members if m.filename.partition("/")[2] == "data.pkl"), None)
    if pickled is None:
        raise InputError(source.name, "a zip archive, but not one that torch.save wrote")
    top = pickled.filename.removesuffix("data.pkl")
    ends = [*(member.header_offset for member in members[1:]), directory_start]
    extents = {
        member.filename.removeprefix(top): _extent(source, member, end)
        for member, end in zip(members, ends, strict=True)
        if member.filename.startswith((f"{top}data", f"{top}byteorder")) and not member.is_dir()
    }
    if "byteorder" in extents and source.read(extents["byteorder"][0], 3) == b"big":
        raise InputError(source.name, "saved on a big-endian machine, which glu does not read")
    if pickled.file_size > MAX_PICKLE_BYTES:
        raise ValueError(_TOO_LARGE)
    saved = read_pickle(io.BytesIO(source.read(*extents["data.pkl"]))).value
    return Archive(saved, {name.removeprefix("data/"): at for name, at in extents.items()})


def _members(source: ByteSource) -> tuple[list[zipfile.ZipInfo], int]:
    """Return the members in file order, and where the last one ends."""
    try:
        with zipfile.ZipFile(_Seekable(source)) as archive:
            return sorted(archive.infolist(), key=lambda m: m.header_offset), archive.start_dir
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        cause = "truncated or damaged: the zip has no sound directory at its end"
        raise InputError(source.name, f"{cause}; download or copy it again") from None


def _extent(source: ByteSource, member: zipfile.ZipInfo, end: int) -> tuple[int, int]:
    if member.compress_type != zipfile.ZIP_STORED:
        raise InputError(source.name, "zipped again with compression; save it with torch.save")
    # torch pads each member's header to a fixed alignment. Where that accounts for every byte up
    # to the next member, the header need not be read, which spares a server a request a tensor.
    is_zip64 = max(member.file_size, member.header_offset) >= 2**32 - 1
    trailer = 0 if not member.flag_bits & 8 else 24 if is_zip64 else 16
    start = end - trailer - member.file_size
    padding = start - member.header_offset - _LOCAL_HEADER.size - len(member.filename.encode())
    if member.header_offset < 0 or start % _ALIGNMENT or not 0 < padding < 2 * _ALIGNMENT:
        start = _data_start(source, member)
    require_bytes(source, start + member.file_size)
    return start, member.file_size


def _data_start(source: ByteSource, member: zipfile.ZipInfo) -> int:
    header = source.read(max(0, member.header_offset), _LOCAL_HEADER.size)
    magic, name_length, extra_length = _LOCAL_HEADER.unpack(header.ljust(_LOCAL_HEADER.size))
    if member.header_offset < 0 or magic != b"PK\x03\x04":
        raise InputError(source.name, f"damaged: {member.filename} is not where the zip says")
    return int(member.header_offset + _LOCAL_HEADER.size + name_length + extra_length)


def _read_old_form(source: ByteSource) -> Archive:
    # Nothing says where the pickles end, so read more until they do.
    length = 2**17
    while True:
        stream = io.BytesIO(source.read(0, length))
        try:
            return _old_archive(source, stream)
        except ValueError:
            if stream.tell() < min(length, source.size):
                raise
        require_bytes(source, min(length, source.size) + 1)
        if length >= MAX_PICKLE_BYTES:
            raise ValueError(_TOO_LARGE)
        length *= 4


def _old_archive(source: ByteSource, stream: io.BytesIO) -> Archive:
    if read_pickle(stream).value != _OLD_MAGIC:
        raise InputError(source.name, "a pickle, but not one that torch.save wrote")
    _version, _machine, saved, keys = (read_pickle(stream) for _ in range(4))
    # The ids of other kinds hold the source code of pickled modules.
    storages = (storage_of(ref) for ref in saved.references if _is_storage(ref))
    sizes = {storage.key: storage.size for storage in storages}
    extents, position = {}, stream.tell()
    for key in keys.value if isinstance(keys.value, list) else [None]:
        if not isinstance(key, str) or key not in sizes:
            raise ValueError("its list of storages is not that of its tensors")
        extents[key] = (position + 8, sizes[key])  # Each begins with its count of elements.
        position += 8 + sizes[key]
    require_bytes(source, position)
    return Archive(saved.value, extents)


def _is_storage(reference: Reference) -> bool:
    return isinstance(reference.id, tuple) and reference.id[:1] == ("storage",)


class _Seekable(io.RawIOBase):
    """A ByteSource as the file object that zipfile wants."""

    def __init__(self, source: ByteSource) -> None:
        self._source = source
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._source.size)[whence]
        if position < 0:
            raise OSError("before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        if size > MAX_PICKLE_BYTES:
            raise ValueError(_TOO_LARGE)
        data = self._source.read(self._position, MAX_PICKLE_BYTES if size < 0 else size)
        self._position += len(data)
        return data
