"""A value that a config leaves to run time."""

from msgspec import Struct

MORE_FLAGS = "$"
"""A script's key for a variable from elsewhere, which may hold any flags."""


class Unresolved(Struct, frozen=True):
    text: str
    """As it is written, such as $HIDDEN or ${oc.env:WIDTH}."""
    reason: str = "which the file does not define"
    """A clause that can follow the text."""
    likely: object = None
    """The value that holds unless something outside the file steps in."""
    maybe_absent: bool = False
    """Even the key is there only on some runs."""

    def __str__(self) -> str:
        return self.text
