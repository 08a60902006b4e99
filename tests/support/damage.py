"""Damaged copies of a sound file, for the property that a reader answers or refuses cleanly."""

from hypothesis import strategies as st


class Bytes:
    """A ByteSource in memory."""

    def __init__(self, data, name="file"):
        self.name = name
        self.data = bytes(data)
        self.size = len(self.data)

    def read(self, offset, length):
        assert offset >= 0
        assert length >= 0
        return self.data[offset : offset + length]


@st.composite
def damaged(draw, data):
    """Overwrite, insert or cut out a few stretches, or cut the end off."""
    copy = bytearray(data)
    filler = st.one_of(st.binary(max_size=3), st.sampled_from([b"\xff" * 8, b"\0" * 8, b"-", b"9"]))
    for _ in range(draw(st.integers(1, 4))):
        start, new = draw(st.integers(0, len(data))), draw(filler)
        replaced = draw(st.sampled_from([len(new)] * 6 + [0, 5, len(data)]))
        copy[start : start + replaced] = new
    return bytes(copy)
