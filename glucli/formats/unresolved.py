"""A value that a config leaves to run time."""

from msgspec import Struct


class Unresolved(Struct, frozen=True):
    text: str
    """As it is written, such as $HIDDEN or ${oc.env:WIDTH}."""
    reason: str = "which the file does not define"
    """A clause that can follow the text."""

    def __str__(self) -> str:
        return self.text
